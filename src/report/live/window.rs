//! The rate and the times of a source's latest frames.

use std::collections::VecDeque;

use serde::Serialize;

use crate::base::time::{Nanos, SECOND, micros};

const WINDOW: Nanos = 2 * SECOND;
const MOST_SAMPLES: usize = 1024;

/// The times of the last two seconds' frames, or of the last two frames, each with when it ended.
#[derive(Default)]
pub(super) struct Window(VecDeque<(Nanos, Nanos)>);

#[derive(Serialize)]
pub(super) struct Times {
    p50: f64,
    max: f64,
}

impl Window {
    pub(super) fn add(&mut self, ended_at: Nanos, took: Nanos) {
        self.0.push_back((ended_at, took));
        while self.0.len() > MOST_SAMPLES || (self.0.len() > 2 && self.0[0].0 + WINDOW < ended_at) {
            self.0.pop_front();
        }
    }

    pub(super) fn rate(&self) -> Option<f64> {
        let length = self.0.back()?.0.saturating_sub(self.0.front()?.0);
        (length > 0).then(|| (self.0.len() - 1) as f64 * SECOND as f64 / length as f64)
    }

    pub(super) fn times(&self) -> Option<Times> {
        let mut times: Vec<_> = self.0.iter().map(|&(_, took)| took).collect();
        times.sort_unstable();
        Some(Times { max: micros(*times.last()?), p50: micros(times[(times.len() - 1) / 2]) })
    }
}
