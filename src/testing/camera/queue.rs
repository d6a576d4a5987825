//! The scripted camera's buffers and frames. Tegra's stamps and sequence follow NVIDIA's
//! `vi5_fops.c`, and Nano's `vi2_fops.c`.

use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut;

use v4l::v4l_sys as abi;
use v4l::v4l2::vidioc::*;

use super::{Answer, BUFFER_SPACING, Driver, SIZE, State};
use crate::base::time::{self, MILLISECOND, Nanos, SECOND};
use crate::sys::v4l2::Request;

/// The interval between Tegra's stamps, unless the camera is paced.
const TEGRA_INTERVAL: Nanos = 33 * MILLISECOND;
/// Tegra's counter is a clock of its own, which is this far ahead.
const TEGRA_CLOCK_AHEAD: Nanos = 9_000_000 * SECOND;

/// What is wrong with a captured frame.
#[derive(Clone, Copy)]
pub(super) enum Defect {
    None,
    ErrorFlag,
    /// One byte is missing.
    Short,
    StampOffBy(i64),
}

impl State {
    /// Has the sensor take a frame, and returns when that frame is complete.
    pub(super) fn next_sensor_frame(&mut self) -> Nanos {
        self.sensor_frames += 1;
        match (self.interval, self.next_due_at) {
            (Some(interval), Some(due_at)) => {
                self.next_due_at = Some(due_at + interval);
                due_at
            }
            _ if self.is_tegra() => self.sensor_frames * TEGRA_INTERVAL,
            _ => time::now(),
        }
    }

    /// Updates `picture` for the frame that has this `number` in its stream.
    fn draw(&mut self, number: usize) {
        if let Some(turn) = number.saturating_sub(1).checked_rem(self.jpegs.len()) {
            self.picture = self.jpegs[turn].clone();
        } else if let Some(content) = self.contents.get(number).or(self.contents.last()) {
            self.picture = content.clone();
        } else if let Some(shift) = self.raw_shift {
            self.picture = self.raw_picture(shift);
        } else if self.numbers_its_frames {
            self.picture[..2 * SIZE.0 as usize].fill(number as u8);
        }
    }

    /// Returns an RGGB picture of grey with a green cast, at the present exposure and gain.
    fn raw_picture(&self, shift: u32) -> Vec<u8> {
        const BLACK_LEVEL: i64 = 64;
        let light = (self.controls["Exposure"] * self.sensor_gain / 1600) >> self.stops_darker;
        let words_in_a_row = self.stride as usize / 2;
        let word = |index: usize| {
            let is_green = (index + index / words_in_a_row) % 2 == 1;
            let signal = if is_green { light } else { light / 2 };
            let noise = index as i64 % 7;
            let sample = (BLACK_LEVEL + noise + signal).min(1023) as u16;
            (sample << shift).to_le_bytes()
        };
        let two_rows: Vec<_> = (0..2 * words_in_a_row).flat_map(word).collect();
        two_rows.repeat(self.current_mode.size.1 as usize / 2)
    }

    /// Returns the stamp and the sequence that the driver gives the stream's last frame.
    fn stamp_and_sequence(&self) -> (Nanos, u32) {
        let number = self.stamps.len() - 1;
        let milliseconds = (self.interval.unwrap_or(TEGRA_INTERVAL) / MILLISECOND) as u32;
        match self.driver {
            _ if self.repeats_its_stamp => (self.stamps[0], self.sensor_frames as u32),
            Driver::Uvc | Driver::Hdmi => (self.stamps[number], self.sensor_frames as u32),
            Driver::Tegra => (self.stamps[number] + TEGRA_CLOCK_AHEAD, number as u32),
            // A buffer is armed when the frame two before has ended, and the first two at the start.
            // The spare ones are requeued every millisecond, and each time counts.
            Driver::Nano => {
                let started_at = self.stamps[0] - u64::from(milliseconds) * MILLISECOND;
                let armed_at =
                    number.checked_sub(2).map_or(started_at, |earlier| self.stamps[earlier]);
                (armed_at, (number as u32 + 1) * milliseconds)
            }
        }
    }

    /// Takes a frame into the oldest queued buffer. If none is queued, the frame is dropped.
    pub(super) fn capture(&mut self, defect: Defect) {
        let complete_at = self.next_sensor_frame();
        let Some((index, address)) = self.queued.pop_front() else { return };
        let number = self.stamps.len();
        self.stamps.push(complete_at);
        self.draw(number);
        let written = if self.ignores_our_memory && self.addresses.contains(&address) {
            0
        } else if number < self.partial_frames as usize {
            self.picture.len() / 2
        } else {
            self.picture.len()
        };
        // SAFETY: all zeros is a valid buffer, and a queued one is the driver's to write to.
        let mut buffer: abi::v4l2_buffer = unsafe {
            with_exposed_provenance_mut::<u8>(address).copy_from(self.picture.as_ptr(), written);
            std::mem::zeroed()
        };
        let (mut stamp, sequence) = self.stamp_and_sequence();
        buffer.index = index;
        buffer.bytesused = self.picture.len() as u32;
        match defect {
            Defect::None => {}
            Defect::ErrorFlag => buffer.flags = abi::V4L2_BUF_FLAG_ERROR,
            Defect::Short => buffer.bytesused -= 1,
            Defect::StampOffBy(error) => stamp = stamp.wrapping_add_signed(error),
        }
        buffer.timestamp.tv_sec = (stamp / SECOND) as _;
        buffer.timestamp.tv_usec = (stamp % SECOND / 1000) as _;
        buffer.sequence = sequence;
        self.done.push_back(buffer);
    }

    /// # Safety
    /// The buffer's memory must be the driver's to write to.
    unsafe fn queue(&mut self, buffer: &abi::v4l2_buffer, own_memory: usize) -> Result<(), i32> {
        let is_user_ptr = buffer.memory == abi::v4l2_memory_V4L2_MEMORY_USERPTR;
        // SAFETY: the union holds plain numbers.
        let user_address = unsafe { buffer.m.userptr } as usize;
        let address = if is_user_ptr {
            user_address
        } else {
            own_memory + buffer.index as usize * BUFFER_SPACING
        };
        let is_aligned = address.is_multiple_of(4096) && buffer.length.is_multiple_of(4096);
        let is_queued_already = self.queued.iter().any(|(index, _)| *index == buffer.index);
        if (is_user_ptr && !is_aligned) || is_queued_already {
            return Err(libc::EINVAL);
        }
        if is_user_ptr && !self.addresses.contains(&address) {
            self.addresses.push(address);
        }
        // A real driver may write at once, so anything that still reads the buffer must notice.
        // SAFETY: the caller gives the buffer up, and it has whole pages.
        unsafe { with_exposed_provenance_mut::<u8>(address + 64).write_bytes(0x33, 2048) };
        self.queued.push_back((buffer.index, address));
        Ok(())
    }

    fn dequeue(&mut self) -> Result<abi::v4l2_buffer, i32> {
        if self.failed_starts > 0 {
            self.failed_starts -= 1;
            return Err(libc::EIO);
        }
        match self.error {
            Some(error) => Err(error),
            None => self.done.pop_front().ok_or(libc::EAGAIN),
        }
    }

    fn stop(&mut self) {
        if std::mem::take(&mut self.is_streaming) {
            self.timeouts_at_stop.extend(self.controls.get("Override Capture Timeout ms"));
        }
        self.queued.clear();
        self.done.clear();
        self.stamps.clear();
        self.next_due_at = None;
    }

    /// Handles the ioctls for buffers and streaming.
    ///
    /// # Safety
    /// The same as for [`Node::ioctl`](crate::sys::v4l2::Node::ioctl).
    pub(super) unsafe fn answer_on_queue(
        &mut self,
        request: Request,
        argument: *mut c_void,
        own_memory: usize,
    ) -> Answer {
        // SAFETY: the caller guarantees that the argument is the request's struct.
        unsafe {
            match request {
                VIDIOC_REQBUFS => {
                    let count = (*argument.cast::<abi::v4l2_requestbuffers>()).count;
                    if count > 0 && self.refusals > 0 {
                        self.refusals -= 1;
                        return Some(Err(libc::EINVAL));
                    }
                }
                VIDIOC_QUERYBUF => {
                    let buffer = &mut *argument.cast::<abi::v4l2_buffer>();
                    buffer.m.offset = buffer.index * BUFFER_SPACING as u32;
                    buffer.length = self.stride * self.current_mode.size.1;
                }
                VIDIOC_QBUF => return Some(self.queue(&*argument.cast(), own_memory)),
                VIDIOC_DQBUF => {
                    return Some(self.dequeue().map(|buffer| *argument.cast() = buffer));
                }
                VIDIOC_STREAMON => self.is_streaming = true,
                VIDIOC_STREAMOFF => self.stop(),
                _ => return None,
            }
        }
        Some(Ok(()))
    }
}
