//! `--submit armed`: the graph is queued ahead of its frame, and waits at the gate.

use std::time::Duration;

use super::engine::{Arming, CudaEngine, POLL_INTERVAL};
use super::gate::{Gate, LONGEST_CLOSED};
use super::params;
use crate::backend::ArmingTimes;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::span::UNPACK;
use crate::base::time::{self, MILLISECOND, Nanos, SECOND};
use crate::memory::Allocator;
use crate::sys::cuda::CallError;

/// The frame thread arms afresh before the gate's timeout, so that a frame from a slow or
/// triggered camera finds a graph armed too.
const RENEW_AFTER: Nanos = LONGEST_CLOSED - 8 * MILLISECOND;

/// How long the test at set-up keeps the gate closed. That is enough for a skip job to run through
/// a gate that does not hold.
const HOLD_TEST: Duration = Duration::from_millis(3);
/// A stall at the wrong moment lets the timeout open the gate, so that test gets several tries.
const HOLD_TEST_TRIES: usize = 3;
/// A graph that is still waiting this long after its gate was opened will never run.
const OPEN_TEST_LIMIT: Nanos = 2 * SECOND;

impl CudaEngine {
    /// Changes from `graph` to `armed`, after testing that a gate works with this driver. If it
    /// does not, the mode stays `graph` and the reason is returned.
    pub(crate) fn arm_from_now_on(&mut self) -> Result<Option<String>> {
        if self.needs_synchronize {
            return Ok(Some("this GPU shows its results only after a synchronize".into()));
        }
        let gate = Gate::new(&Allocator::Cuda(self.context.clone()))?;
        let ungated = match self.capture(Some(&gate)) {
            Ok(gated) => self.graph.replace(gated),
            Err(error) => return reason_not_to_arm(error),
        };
        self.arming = Some(Arming { gate, armed: None, error: None });

        let hold_test = self.test_that_gate_holds();
        let has_held = matches!(hold_test, Ok(true));
        if has_held && !self.test_that_gate_opens()? {
            self.context.abandon();
            let message = "this driver cannot arm: a graph stayed at its gate after that was \
                           opened. Restart the process with --submit graph";
            return Err(Error::new(ErrorKind::Hang, message));
        }
        self.disarm()?;
        if !has_held {
            self.arming = None;
            self.graph = ungated;
        }
        match hold_test {
            Ok(true) => Ok(None),
            Ok(false) => Ok(Some("a graph did not wait at its gate".into())),
            Err(error) => reason_not_to_arm(error),
        }
    }

    /// Arms, and returns whether the graph waits at the closed gate.
    fn test_that_gate_holds(&mut self) -> Result<bool, CallError> {
        for _ in 0..HOLD_TEST_TRIES {
            self.arm()?;
            std::thread::sleep(HOLD_TEST);
            if !self.main_stream().has_graph_ended()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Opens the gate, and returns whether the graph then ends. It polls, because a synchronize
    /// might never return.
    fn test_that_gate_opens(&self) -> Result<bool, CallError> {
        if let Some(arming) = &self.arming {
            arming.gate.open_as_skip();
        }
        let give_up_at = time::now() + OPEN_TEST_LIMIT;
        loop {
            let is_overdue = time::now() > give_up_at;
            let has_ended = self.main_stream().has_graph_ended()?;
            if has_ended || is_overdue {
                return Ok(has_ended);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Closes the gate and launches a graph, in place of any that is armed already. The last
    /// frame's graph must have passed the gate and read its job.
    fn arm(&mut self) -> Result<(), CallError> {
        let began = time::now();
        self.disarm()?;
        let disarmed = time::now();
        let (Some(arming), Some(graph)) = (&mut self.arming, &self.graph) else { return Ok(()) };
        arming.gate.close(&mut self.scratch.mailbox);
        // SAFETY: the job is a skip until `submit` names a frame, and its caller vouches for that.
        let launched = unsafe { self.stages[UNPACK].stream.launch_graph(graph) };
        arming.armed = Some(ArmingTimes {
            began,
            disarmed,
            since: time::now(),
            until: disarmed + RENEW_AFTER,
        });
        launched
    }

    /// Lets an armed graph run as a skip, and blocks until it has ended. After that the mailbox is
    /// free for another job.
    pub(super) fn disarm(&mut self) -> Result<(), CallError> {
        let Some(arming) = &mut self.arming else { return Ok(()) };
        if arming.armed.take().is_none() {
            return Ok(());
        }
        arming.gate.open_as_skip();
        self.synchronize()
    }

    /// Arms, unless a graph is armed and not yet due for renewal. Returns `None` in other submit
    /// modes, and after an error, which is kept for the next job to return.
    pub(super) fn keep_armed(&mut self) -> Option<ArmingTimes> {
        let arming = self.arming.as_ref()?;
        if arming.error.is_some() {
            return None;
        }
        if arming.armed.is_some_and(|armed| time::now() < armed.until) {
            return arming.armed;
        }
        let armed = self.arm();
        let arming = self.arming.as_mut()?;
        match armed {
            Ok(()) => arming.armed,
            Err(error) => {
                arming.error = Some(error);
                None
            }
        }
    }

    /// Returns the error that [`keep_armed`](Self::keep_armed) has kept, if there is one.
    pub(super) fn check_arming_error(&self) -> Result<(), CallError> {
        match self.arming {
            Some(Arming { error: Some(error), .. }) => Err(error),
            _ => Ok(()),
        }
    }

    /// Gives the job to the armed graph, with no CUDA call. Returns false if no graph is waiting.
    /// The gate is then open, and the caller must launch the work itself.
    ///
    /// # Safety
    /// As for [`Engine::process`](crate::backend::Engine::process).
    pub(super) unsafe fn start_armed_graph(&mut self, job: params::Job) -> Result<bool, CallError> {
        self.check_arming_error()?;
        let Some(arming) = &mut self.arming else { return Ok(false) };
        if arming.armed.is_some() && arming.gate.open_with(&mut self.scratch.mailbox, job) {
            arming.armed = None;
            return Ok(true);
        }
        // If the timeout has opened the gate, that graph must end before the next job is posted.
        self.disarm()?;
        Ok(false)
    }
}

/// A sticky error has left the context unusable, so it stays an error. Any other only rules out
/// arming.
fn reason_not_to_arm(error: CallError) -> Result<Option<String>> {
    if error.is_sticky() { Err(error.into()) } else { Ok(Some(error.describe(&[]))) }
}
