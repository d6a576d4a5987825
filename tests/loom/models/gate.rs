//! The gate: an armed graph runs either a whole job or a skip, whoever opens it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::check;
use crate::base::time;
use crate::gate::{Gate, LONGEST_CLOSED};
use crate::mailbox::JobMailbox;
use crate::memory::{Allocator, HostBlock};
use crate::params::Job;
use crate::stand_ins::os::spawn;
use crate::sync::{AtomicBool, JoinHandle};

const SKIP: Job = Job { ticket: 0, skip: 1 };
const FRAME: Job = Job { ticket: 7, skip: 0 };

/// One launch of the gated graph, as the GPU sees it.
struct Graph {
    /// The launch is a relaxed store: the model does not count on a barrier inside the driver.
    is_launched: AtomicBool,
    word: HostBlock,
    mailbox: HostBlock,
}

impl Graph {
    /// Runs the graph if it can pass its wait node now, and returns the job that `unpack` read.
    fn try_to_run(&self) -> Option<Job> {
        let can_run = self.is_launched.load(Acquire) && self.word.word.load(Acquire) != 0;
        can_run.then(|| bytemuck::pod_read_unaligned(&self.mailbox.bytes.read()))
    }
}

/// A graph, and the thread that is the GPU. That thread tries the gate just once instead of
/// spinning, since loom puts that try at every possible moment.
struct ArmedGraph {
    graph: Arc<Graph>,
    gpu: JoinHandle<Option<Job>>,
}

impl ArmedGraph {
    /// `CudaEngine::arm`.
    fn arm(gate: &Gate, mailbox: &mut JobMailbox) -> Self {
        let graph = Arc::new(Graph {
            is_launched: AtomicBool::new(false),
            word: gate.word().clone(),
            mailbox: mailbox.block.clone(),
        });
        // The thread starts first, because starting it orders all that came before.
        let gpu = spawn({
            let graph = graph.clone();
            move || graph.try_to_run()
        });
        gate.close(mailbox);
        graph.is_launched.store(true, Relaxed);
        Self { graph, gpu }
    }

    /// Waits for the graph to end, and returns the job that it ran.
    fn synchronize(self) -> Job {
        let job = self.gpu.join().unwrap().or_else(|| self.graph.try_to_run());
        job.expect("the graph is stuck at its gate")
    }
}

fn set_up() -> (Gate, JobMailbox) {
    let Ok(gate) = Gate::new(&Allocator);
    let Ok(mailbox) = JobMailbox::new(&Allocator);
    (gate, mailbox)
}

#[test]
fn a_graph_waits_for_its_job() {
    check(3, || {
        let (gate, mut mailbox) = set_up();
        let armed = ArmedGraph::arm(&gate, &mut mailbox);
        assert!(gate.open_with(&mut mailbox, FRAME));
        assert_eq!(armed.synchronize(), FRAME);
    });
}

/// Whichever thread wins, the timeout thread's store must not open the next graph's gate.
#[test]
fn a_frame_races_the_timeout() {
    check(3, || {
        let (gate, mut mailbox) = set_up();
        let armed = ArmedGraph::arm(&gate, &mut mailbox);
        time::advance(LONGEST_CLOSED);
        let was_in_time = gate.open_with(&mut mailbox, FRAME);
        assert_eq!(armed.synchronize(), if was_in_time { FRAME } else { SKIP });

        gate.close(&mut mailbox);
        let word = gate.word().clone();
        drop(gate);
        assert_eq!(word.word.load(Relaxed), 0, "the next gate was opened before its time");
    });
}

#[test]
fn disarming_races_the_timeout() {
    check(3, || {
        let (gate, mut mailbox) = set_up();
        let armed = ArmedGraph::arm(&gate, &mut mailbox);
        time::advance(LONGEST_CLOSED);
        gate.open_as_skip();
        assert_eq!(armed.synchronize(), SKIP);
    });
}

/// The frame thread is as if stuck in the driver, behind a call that waits for the graph.
#[test]
fn the_timeout_opens_an_overdue_gate() {
    check(4, || {
        let (gate, mut mailbox) = set_up();
        gate.close(&mut mailbox);
        time::advance(LONGEST_CLOSED);
        while gate.word().word.load(Relaxed) == 0 {
            loom::thread::yield_now();
        }
        assert!(!gate.open_with(&mut mailbox, FRAME));
    });
}
