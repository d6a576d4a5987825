//! Writes to a stream on a thread of its own, so that a reader that has stalled holds up no other.

use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

/// A write waits this long, which keeps two streams in their order on one terminal.
const WRITE_WAIT: Duration = Duration::from_millis(100);
/// A stream that takes nothing for so long is blocked.
const PATIENCE: Duration = Duration::from_secs(2);
const LARGEST_BACKLOG: usize = 1 << 20;
/// Small enough for a slow reader's progress to show.
const PIECE_BYTES: usize = 4096;
const POLL: Duration = Duration::from_micros(200);

pub(crate) struct Spool {
    texts: Sender<Vec<u8>>,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    backlog: AtomicUsize,
    dropped: AtomicUsize,
    error: OnceLock<io::Error>,
}

impl Spool {
    pub(crate) fn new(mut stream: File) -> io::Result<Self> {
        let (texts, queued) = crossbeam_channel::unbounded::<Vec<u8>>();
        let state = Arc::new(State::default());
        let theirs = state.clone();
        let write_all = move || {
            for text in queued {
                for piece in text.chunks(PIECE_BYTES) {
                    if let Err(error) = stream.write_all(piece) {
                        theirs.error.get_or_init(|| error);
                    }
                    theirs.backlog.fetch_sub(piece.len(), SeqCst);
                }
            }
        };
        std::thread::Builder::new().name("sf-spool".into()).spawn(write_all)?;
        Ok(Self { texts, state })
    }

    /// Behind a large backlog the text is dropped, and a later one says so. It returns the first
    /// error of any write so far.
    pub(crate) fn write(&self, text: &[u8]) -> io::Result<()> {
        let state = &self.state;
        let backlog = state.backlog.load(SeqCst);
        if backlog > LARGEST_BACKLOG {
            state.dropped.fetch_add(text.len(), SeqCst);
            return self.error();
        }
        let text = match state.dropped.swap(0, SeqCst) {
            0 => text.to_vec(),
            bytes => {
                [format!("({bytes} bytes were lost while nobody read)\n").as_bytes(), text].concat()
            }
        };
        state.backlog.fetch_add(text.len(), SeqCst);
        let _ = self.texts.send(text);
        let until = Instant::now() + WRITE_WAIT;
        while backlog == 0 && state.backlog.load(SeqCst) > 0 && Instant::now() < until {
            std::thread::sleep(POLL);
        }
        self.error()
    }

    /// Waits until all is written, or until the stream is blocked and `may_give_up` says so.
    pub(crate) fn drain(&self, mut may_give_up: impl FnMut() -> bool) -> io::Result<()> {
        let mut left = usize::MAX;
        let mut moved_at = Instant::now();
        loop {
            match self.state.backlog.load(SeqCst) {
                0 => return self.error(),
                backlog if backlog != left => {
                    left = backlog;
                    moved_at = Instant::now();
                }
                _ if moved_at.elapsed() >= PATIENCE && may_give_up() => {
                    return Err(io::Error::new(io::ErrorKind::TimedOut, "nobody reads it"));
                }
                _ => std::thread::sleep(10 * POLL),
            }
        }
    }

    fn error(&self) -> io::Result<()> {
        let copy = |error: &io::Error| Err(io::Error::new(error.kind(), error.to_string()));
        self.state.error.get().map_or(Ok(()), copy)
    }
}
