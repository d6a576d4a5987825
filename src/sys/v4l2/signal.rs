//! Digital video inputs such as HDMI, whose size and rate are those of the incoming signal.

use std::io;

use v4l::v4l_sys as abi;

use super::device::Device;
use super::node::Request;

// The `v4l` crate lacks these requests.
const V: u32 = b'V' as u32;
pub(crate) const VIDIOC_S_DV_TIMINGS: Request = libc::_IOWR::<abi::v4l2_dv_timings>(V, 87);
pub(crate) const VIDIOC_G_DV_TIMINGS: Request = libc::_IOWR::<abi::v4l2_dv_timings>(V, 88);
pub(crate) const VIDIOC_DQEVENT: Request = libc::_IOR::<abi::v4l2_event>(V, 89);
pub(crate) const VIDIOC_SUBSCRIBE_EVENT: Request =
    libc::_IOW::<abi::v4l2_event_subscription>(V, 90);
pub(crate) const VIDIOC_QUERY_DV_TIMINGS: Request = libc::_IOR::<abi::v4l2_dv_timings>(V, 99);

/// What a receiver detects on its input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Signal {
    /// There is no cable or no lock, or the receiver cannot take the signal's timings.
    Absent,
    Present {
        fps: Option<f64>,
    },
}

/// Returns the BT.656/1120 timings, which are the only type that V4L2 has.
fn bt_timings(timings: &abi::v4l2_dv_timings) -> abi::v4l2_bt_timings {
    // SAFETY: all members of the union are plain numbers.
    unsafe { timings.__bindgen_anon_1.bt }
}

fn frame_rate(timings: &abi::v4l2_dv_timings) -> Option<f64> {
    let bt = bt_timings(timings);
    let total = |parts: &[u32]| parts.iter().copied().map(f64::from).sum::<f64>();
    let columns = total(&[bt.width, bt.hfrontporch, bt.hsync, bt.hbackporch]);
    let rows = total(&[bt.height, bt.vfrontporch, bt.vsync, bt.vbackporch])
        + total(&[bt.il_vfrontporch, bt.il_vsync, bt.il_vbackporch]);
    let fps = bt.pixelclock as f64 / (columns * rows);
    // Receivers measure the pixel clock, so its last digits differ from one query to the next.
    fps.is_normal().then(|| (fps * 100.0).round() / 100.0)
}

/// Compares the size, the interlacing, and the rate to the nearest whole number.
fn is_same_mode(a: &abi::v4l2_dv_timings, b: &abi::v4l2_dv_timings) -> bool {
    let key = |timings| {
        let bt = bt_timings(timings);
        (bt.width, bt.height, bt.interlaced, frame_rate(timings).map(f64::round))
    };
    key(a) == key(b)
}

impl Device {
    /// Sets the receiver to the timings of its signal, which V4L2 forbids a driver to do by itself,
    /// and subscribes to changes of the signal. Returns `None` if the device has no such input.
    pub(crate) fn adopt_signal(&self) -> Option<Signal> {
        let signal = match self.read_timings(VIDIOC_QUERY_DV_TIMINGS) {
            Ok(detected) => {
                self.set_timings_if_changed(detected);
                Signal::Present { fps: frame_rate(&detected) }
            }
            Err(error) => match error.raw_os_error() {
                Some(libc::ENOLINK | libc::ENOLCK | libc::ERANGE) => Signal::Absent,
                _ => return None,
            },
        };
        self.subscribe_to_signal_changes();
        Some(signal)
    }

    /// Dequeues an event, if one is waiting, and returns whether it says that the signal has
    /// changed. Does not block or allocate.
    pub(crate) fn take_signal_change(&self) -> bool {
        // SAFETY: the request takes this struct, which has no pointers.
        let event = unsafe { self.ioctl(VIDIOC_DQEVENT, |_: &mut abi::v4l2_event| {}) };
        event.is_ok_and(|event| event.type_ == abi::V4L2_EVENT_SOURCE_CHANGE)
    }

    /// Makes `VIDIOC_QUERY_DV_TIMINGS` or `VIDIOC_G_DV_TIMINGS`.
    fn read_timings(&self, request: Request) -> io::Result<abi::v4l2_dv_timings> {
        // SAFETY: both requests take this struct, which has no pointers.
        unsafe { self.ioctl(request, |_| {}) }
    }

    /// A busy device refuses. That error is ignored here, as setting the format reports it.
    fn set_timings_if_changed(&self, detected: abi::v4l2_dv_timings) {
        let current = self.read_timings(VIDIOC_G_DV_TIMINGS);
        if !current.is_ok_and(|current| is_same_mode(&current, &detected)) {
            // SAFETY: the request takes this struct, which has no pointers.
            let _ = unsafe { self.ioctl(VIDIOC_S_DV_TIMINGS, |timings| *timings = detected) };
        }
    }

    /// A refusal is ignored: without the event, a change still shows when the frames stop.
    fn subscribe_to_signal_changes(&self) {
        let fill = |subscription: &mut abi::v4l2_event_subscription| {
            subscription.type_ = abi::V4L2_EVENT_SOURCE_CHANGE;
        };
        // SAFETY: the request takes this struct, which has no pointers.
        let _ = unsafe { self.ioctl(VIDIOC_SUBSCRIBE_EVENT, fill) };
    }
}
