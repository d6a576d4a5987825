//! An open V4L2 device: its identity, and the timed ioctl on which the other files build.

use std::io;
use std::path::Path;
use std::sync::Arc;

use v4l::v4l_sys as abi;
use v4l::v4l2::vidioc;

use super::node::{Node, Opener, Request};
use crate::base::span::{self, Activity};
use crate::base::time::Nanos;
use crate::sys::cuda;

/// The names of the five activities below, whose numbers follow those of the CUDA driver's calls.
pub(crate) const ACTIVITY_NAMES: [&str; 5] =
    ["VIDIOC_DQBUF", "VIDIOC_QBUF", "VIDIOC_ set-up", "copying the frame", "decoding"];
const DEQUEUEING: Activity = Activity(cuda::ACTIVITY_COUNT);
const QUEUEING: Activity = Activity(DEQUEUEING.0 + 1);
const OTHER_IOCTL: Activity = Activity(DEQUEUEING.0 + 2);
pub(crate) const COPYING: Activity = Activity(DEQUEUEING.0 + 3);
pub(crate) const DECODING: Activity = Activity(DEQUEUEING.0 + 4);

/// Some drivers ignore the index of an enumeration, and would go on answering for ever.
const MAX_ENUMERATED: u32 = 256;

/// The names by which a device identifies itself. They stay the same when it is plugged in again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) driver: String,
    pub(crate) card: String,
    pub(crate) bus: String,
}

impl Identity {
    pub(crate) fn is_tegra(&self) -> bool {
        self.driver == "tegra-video"
    }
}

/// An open V4L2 device. Its clones share one descriptor.
#[derive(Clone)]
pub(crate) struct Device {
    pub(super) node: Arc<dyn Node>,
    pub(crate) identity: Identity,
    /// False for a metadata node, an output or a codec.
    pub(crate) is_camera: bool,
    pub(crate) is_multi_planar: bool,
}

impl Device {
    /// Opens the node at `path`, and queries its capabilities.
    pub(crate) fn open(opener: &Opener, path: &Path) -> io::Result<Self> {
        let mut device = Self {
            node: opener(path)?.into(),
            identity: Identity::default(),
            is_camera: false,
            is_multi_planar: false,
        };
        // SAFETY: the request takes this struct, which has no pointers.
        let info: abi::v4l2_capability = unsafe { device.ioctl(vidioc::VIDIOC_QUERYCAP, |_| {}) }?;
        device.identity = Identity {
            driver: decode_name(&info.driver),
            card: decode_name(&info.card),
            bus: decode_name(&info.bus_info),
        };

        // `capabilities` covers all nodes of the physical device, and `device_caps` only this one.
        let has_device_caps = info.capabilities & abi::V4L2_CAP_DEVICE_CAPS != 0;
        let capabilities = if has_device_caps { info.device_caps } else { info.capabilities };
        let has_any = |flags: u32| capabilities & flags != 0;
        device.is_multi_planar = !has_any(abi::V4L2_CAP_VIDEO_CAPTURE);
        device.is_camera =
            has_any(abi::V4L2_CAP_VIDEO_CAPTURE | abi::V4L2_CAP_VIDEO_CAPTURE_MPLANE)
                && has_any(abi::V4L2_CAP_STREAMING)
                && !has_any(abi::V4L2_CAP_VIDEO_M2M | abi::V4L2_CAP_VIDEO_M2M_MPLANE);
        Ok(device)
    }

    pub(crate) fn is_tegra(&self) -> bool {
        self.identity.is_tegra()
    }

    /// Blocks until the device is ready, as [`Node::wait`] does.
    pub(crate) fn wait(&self, timeout: Nanos) -> bool {
        self.node.wait(timeout)
    }

    pub(super) fn buffer_type(&self) -> u32 {
        if self.is_multi_planar {
            abi::v4l2_buf_type_V4L2_BUF_TYPE_VIDEO_CAPTURE_MPLANE
        } else {
            abi::v4l2_buf_type_V4L2_BUF_TYPE_VIDEO_CAPTURE
        }
    }

    /// Makes an ioctl with a zeroed struct that `fill` has filled in, and returns the struct as the
    /// driver left it. The call is timed as a span, and is repeated if a signal interrupts it.
    ///
    /// # Safety
    /// `T` must be the struct that `request` takes, and `fill` must store only valid pointers.
    pub(super) unsafe fn ioctl<T>(
        &self,
        request: Request,
        fill: impl FnOnce(&mut T),
    ) -> io::Result<T> {
        let activity = match request {
            vidioc::VIDIOC_DQBUF => DEQUEUEING,
            vidioc::VIDIOC_QBUF => QUEUEING,
            _ => OTHER_IOCTL,
        };
        // SAFETY: `T` is a struct of the kernel's, for which all zeros is valid. Zeroing also
        // covers the fields that only newer headers have.
        let mut argument: T = unsafe { std::mem::zeroed() };
        fill(&mut argument);
        span::timed(activity, || {
            loop {
                let pointer = std::ptr::from_mut(&mut argument).cast();
                // SAFETY: the caller guarantees that the argument suits the request.
                match unsafe { self.node.ioctl(request, pointer) } {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    result => return result,
                }
            }
        })?;
        Ok(argument)
    }

    /// Returns the entries of one of the driver's lists, by asking for index 0, 1 and so on until
    /// the ioctl fails.
    ///
    /// # Safety
    /// The same as for [`ioctl`](Self::ioctl).
    pub(super) unsafe fn enumerate<T>(
        &self,
        request: Request,
        fill: impl Fn(&mut T, u32),
    ) -> Vec<T> {
        let mut entries = Vec::new();
        for index in 0..MAX_ENUMERATED {
            // SAFETY: the caller makes the guarantees that `ioctl` needs.
            match unsafe { self.ioctl(request, |entry| fill(entry, index)) } {
                Ok(entry) => entries.push(entry),
                Err(_) => break,
            }
        }
        entries
    }
}

/// Decodes a name from a driver, which promises neither a final zero nor UTF-8. Control characters
/// are replaced, because names are printed to terminals.
pub(super) fn decode_name(bytes: &[u8]) -> String {
    let bytes = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(bytes).trim().replace(char::is_control, "?")
}
