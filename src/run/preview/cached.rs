//! A response that another thread prepares, and that all viewers share for a while. However many of
//! them ask, and however often, it is made only so often.

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, TryRecvError};

use crate::run::http::Response;

/// An answer that nobody has come for within this time is out of date.
const LONGEST_PENDING: Duration = Duration::from_secs(5);

pub(super) struct Cached<T> {
    lifetime: Duration,
    /// The response, and when it was made.
    latest: Option<(Instant, Response)>,
    /// The answer to come, and when it was last looked for.
    pending: Option<(Instant, Receiver<T>)>,
}

impl<T> Cached<T> {
    pub(super) fn new(lifetime: Duration) -> Self {
        Self { lifetime, latest: None, pending: None }
    }

    /// Returns the response, or `None` while it is being prepared. `ask` starts that, and `finish`
    /// turns its result into the response.
    pub(super) fn get(
        &mut self,
        ask: impl FnOnce() -> Receiver<T>,
        finish: impl FnOnce(T) -> Response,
    ) -> Option<Response> {
        self.latest.take_if(|(made_at, _)| made_at.elapsed() >= self.lifetime);
        if let Some((_, response)) = &self.latest {
            return Some(response.clone());
        }
        let pending = self.pending.take().filter(|(at, _)| at.elapsed() < LONGEST_PENDING);
        let answer = pending.map_or_else(ask, |(_, answer)| answer);
        let response = match answer.try_recv() {
            Ok(result) => finish(result),
            Err(TryRecvError::Disconnected) => Response::error(
                "503 Service Unavailable",
                "The run is busy or is ending: try again.",
            ),
            Err(TryRecvError::Empty) => {
                self.pending = Some((Instant::now(), answer));
                return None;
            }
        };
        self.latest = Some((Instant::now(), response.clone()));
        Some(response)
    }
}
