//! The loans of one frame of each source.

use std::time::Duration;

use crate::pipeline::consumer::Frame;

/// What [`Live::wait_set`](crate::Live::wait_set) ended with.
#[derive(Debug)]
#[non_exhaustive]
pub enum NextSet {
    /// The newest set.
    Set(FrameSet),
    /// No new set came in time.
    Timeout,
    /// The run has ended. [`Live::stop`](crate::Live::stop) says whether it failed.
    End,
}

/// One frame of each source, whose stamps are within the
/// [tolerance](crate::Pipeline::sync_tolerance). Dropping it ends their loans.
///
/// While a source is silent, or once it has ended, the sets lack its frame. No set is empty.
#[derive(Debug)]
pub struct FrameSet {
    frames: Vec<Frame>,
    source_count: usize,
}

impl FrameSet {
    pub(super) fn new(frames: Vec<Frame>, source_count: usize) -> Self {
        Self { frames, source_count }
    }

    /// Whether the set has a frame of every source.
    pub fn is_complete(&self) -> bool {
        self.frames.len() == self.source_count
    }

    /// The frames that the set has, in the order of their sources.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// The frame of the source at this position, or `None` if the set lacks it.
    pub fn frame(&self, source: usize) -> Option<&Frame> {
        self.frames.iter().find(|frame| frame.source() == source)
    }

    /// Takes the set apart, so that each loan can end by itself, as with [`Frame::finish_on`].
    pub fn into_frames(self) -> Vec<Frame> {
        self.frames
    }

    /// The earliest of the frames' stamps, on `CLOCK_MONOTONIC`.
    pub fn captured_at_monotonic(&self) -> Duration {
        self.frames.iter().map(Frame::captured_at_monotonic).min().unwrap_or_default()
    }

    /// The time from the earliest of the frames' stamps to the latest.
    pub fn skew(&self) -> Duration {
        let latest = self.frames.iter().map(Frame::captured_at_monotonic).max();
        latest.unwrap_or_default() - self.captured_at_monotonic()
    }

    /// As [`Frame::time`], for all the frames.
    pub fn time<T>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        let outer: Vec<_> = self.frames.iter().map(|frame| frame.enter_span(name)).collect();
        let result = work();
        for (frame, outer) in self.frames.iter().zip(outer) {
            frame.leave_span(outer);
        }
        result
    }

    /// As [`Frame::span`], for all the frames.
    pub fn span(&self, name: Option<&str>) {
        self.frames.iter().for_each(|frame| frame.span(name));
    }

    /// As [`Frame::finish`], for all the frames.
    pub fn finish(self) {
        self.frames.into_iter().for_each(Frame::finish);
    }
}
