//! Writes to a stream on a thread of its own, so that a stalled reader blocks no other thread.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use crate::base::error::{Error, Result};
use crate::options::support::file_behind;

/// A write waits up to this long for its text to go out, which keeps the text of two streams in
/// order on one terminal.
const WRITE_WAIT: Duration = Duration::from_millis(100);
/// A stream that accepts nothing for this long counts as blocked.
const BLOCKED_AFTER: Duration = Duration::from_secs(2);
const MAX_BACKLOG_BYTES: usize = 1 << 20;
/// Text is written in chunks that are small enough for a slow reader's progress to show.
const CHUNK_BYTES: usize = 4096;
const WRITE_POLL_INTERVAL: Duration = Duration::from_micros(200);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(2);

pub(super) struct Spool {
    queue: Sender<Vec<u8>>,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// The bytes that are queued and not yet written.
    backlog: AtomicUsize,
    /// The bytes that were dropped, and that no later text has mentioned yet.
    dropped: AtomicUsize,
    first_error: OnceLock<io::Error>,
}

impl Spool {
    /// Returns a spool for one of the standard streams.
    pub(super) fn behind(stream: impl AsFd) -> Result<Self> {
        let need = "cannot start a thread, which a higher `ulimit -u` or `ulimit -v` may allow";
        file_behind(stream).and_then(Self::new).map_err(|error| Error::system(need, error))
    }

    pub(super) fn new(stream: File) -> io::Result<Self> {
        let (sender, receiver) = crossbeam_channel::unbounded();
        let state = Arc::new(State::default());
        let thread_state = state.clone();
        let thread = std::thread::Builder::new().name("sf-spool".into());
        thread.spawn(move || write_queued(stream, &receiver, &thread_state))?;
        Ok(Self { queue: sender, state })
    }

    /// Queues `text`, and returns the first error of any write so far. If the backlog is too large
    /// the text is dropped, and the next text that gets through says so.
    pub(super) fn write(&self, text: &[u8]) -> io::Result<()> {
        let state = &self.state;
        let earlier_backlog = state.backlog.load(SeqCst);
        if earlier_backlog > MAX_BACKLOG_BYTES {
            state.dropped.fetch_add(text.len(), SeqCst);
            return self.result();
        }

        let mut bytes = match state.dropped.swap(0, SeqCst) {
            0 => Vec::new(),
            1 => b"(1 byte was lost while nobody read)\n".to_vec(),
            dropped => format!("({dropped} bytes were lost while nobody read)\n").into_bytes(),
        };
        bytes.extend(text);
        state.backlog.fetch_add(bytes.len(), SeqCst);
        let _ = self.queue.send(bytes);

        // A reader that is already behind is not waited for.
        if earlier_backlog == 0 {
            let deadline = Instant::now() + WRITE_WAIT;
            while state.backlog.load(SeqCst) > 0 && Instant::now() < deadline {
                std::thread::sleep(WRITE_POLL_INTERVAL);
            }
        }
        self.result()
    }

    /// Blocks until everything is written, or until the stream is blocked and `may_give_up` is true.
    pub(super) fn drain(&self, mut may_give_up: impl FnMut() -> bool) -> io::Result<()> {
        let mut last_backlog = usize::MAX;
        let mut progressed_at = Instant::now();
        loop {
            let backlog = self.state.backlog.load(SeqCst);
            if backlog == 0 {
                return self.result();
            } else if backlog != last_backlog {
                last_backlog = backlog;
                progressed_at = Instant::now();
            } else if progressed_at.elapsed() >= BLOCKED_AFTER && may_give_up() {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "nobody reads it"));
            } else {
                std::thread::sleep(DRAIN_POLL_INTERVAL);
            }
        }
    }

    /// Returns a copy of the first error, if there has been one.
    fn result(&self) -> io::Result<()> {
        match self.state.first_error.get() {
            Some(error) => Err(io::Error::new(error.kind(), error.to_string())),
            None => Ok(()),
        }
    }
}

/// The body of the spool's thread. It ends once the spool is dropped and the queue is empty.
fn write_queued(mut stream: File, queue: &Receiver<Vec<u8>>, state: &State) {
    for text in queue {
        for chunk in text.chunks(CHUNK_BYTES) {
            if let Err(error) = stream.write_all(chunk) {
                state.first_error.get_or_init(|| error);
            }
            state.backlog.fetch_sub(chunk.len(), SeqCst);
        }
    }
}
