//! Frames that a backend cannot read as they come: MJPEG and packed samples. A thread of its own
//! takes the camera's newest frame, as the frame thread otherwise would, and decodes it into a
//! capture buffer.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::formats::Encoding;
use super::mode::Mode;
use super::receiver::CameraReceiver;
use super::state::CameraState;
use super::{mjpeg, packed};
use crate::base::error::Error;
use crate::base::time;
use crate::memory::{Pool, Stamps};
use crate::source::{
    CapturedFrame, FrameReceiver, Helper, Pace, Playback, Rate, SourceControl, Started,
};
use crate::timing::{Observed, SourceCounts};

pub(super) fn start(
    mut camera: CameraReceiver,
    reconnector: Helper,
    pool: Pool,
    mode: Mode,
) -> Started {
    let state = camera.state.clone();
    let playback = Playback::new(pool, Pace::FreeRunning(Rate::None), None);
    let receiver = playback.receiver();
    let control = Arc::new(Decoded { state, playback: playback.clone() });
    let decoder = Box::new(move || {
        decode_all(&mut camera, &playback, &mode);
        playback.finish();
    });
    Started { receiver, control, helpers: vec![reconnector, ("decoder", decoder)] }
}

fn decode_all(camera: &mut CameraReceiver, playback: &Playback, mode: &Mode) -> Option<()> {
    let mut has_warned = false;
    loop {
        // Before the frame, so that waiting for a buffer cannot make that an old one.
        let mut buffer = playback.claim()?;
        let mut first = None;
        let CapturedFrame { number, sequence, before, complete_at, readout, .. } = loop {
            let arrival = camera.next(&mut Default::default(), &mut || None)?;
            first.get_or_insert(arrival);
            // SAFETY: a camera's frame is in a block. It is held, so the driver does not write to it.
            let bytes = unsafe { camera.input().host_bytes() };
            let decoded =
                decode(&bytes[..camera.bytes_used().min(bytes.len())], mode, buffer.bytes_mut());
            camera.release();
            let Err(error) = decoded else { break arrival };
            camera.count_last_as_corrupt();
            if !std::mem::replace(&mut has_warned, true) {
                log::warn!(
                    "frame {} of {} cannot be decoded: {error}. Such frames count as corrupt; check the cable, or try another mode",
                    arrival.number,
                    camera.state.name
                );
            }
        };
        let CapturedFrame { pending_since, delivered_at, .. } = first?;
        let filled_at = time::now();
        let lost_before = before.lost;
        let corrupt_before = before.corrupt;
        playback.publish(
            buffer,
            Stamps {
                number,
                sequence,
                complete_at,
                filled_at,
                lost_before,
                corrupt_before,
                readout,
                pending_since,
                delivered_at,
                ..Stamps::default()
            },
        );
    }
}

/// `sent` is a whole frame of this `mode`.
fn decode(sent: &[u8], mode: &Mode, decoded: &mut [u8]) -> Result<(), String> {
    if mode.encoding == Encoding::Jpeg {
        return mjpeg::decode(sent, (mode.format.width, mode.format.height), decoded)
            .map_err(|error| error.to_string().trim().into());
    }
    packed::unpack(sent, &mode.planes[0], &mode.format, decoded);
    Ok(())
}

/// The camera keeps the count, but a stop must not wait for a decoder that is stuck in its driver.
struct Decoded {
    state: Arc<CameraState>,
    playback: Arc<Playback>,
}

impl SourceControl for Decoded {
    fn stop(&self) {
        self.state.stop();
        self.playback.stop();
    }

    fn is_stopped(&self) -> bool {
        self.state.is_stopped()
    }

    fn close(&self) -> (SourceCounts, Vec<String>, Option<Error>) {
        self.stop();
        let (mut source_counts, warnings, error) = self.state.close();
        // A frame that was being decoded at a stop has missed nothing, and is no part of the run.
        let taken = self.playback.taken();
        if source_counts == (SourceCounts { total: taken.total + 1, ..taken }) {
            source_counts = taken;
        }
        (source_counts, warnings, error)
    }

    fn observed(&self) -> Observed {
        self.state.observed()
    }
}
