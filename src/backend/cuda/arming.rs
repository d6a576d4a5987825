//! `--submit armed`: the graph is queued ahead of its frame, behind a gate.

use std::time::Duration;

use bytemuck::Zeroable;

use super::gate::{Gate, LONGEST_CLOSED};
use super::{CudaEngine, params};
use crate::backend::Readiness;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::span::UNPACK;
use crate::base::time::{self, MILLISECOND, Nanos, SECOND};
use crate::memory::Allocator;
use crate::sys::cuda::CallError;

/// Before the gate's keeper would step in, so that a slow or triggered camera finds it armed too.
const RENEW_AFTER: Nanos = LONGEST_CLOSED - 8 * MILLISECOND;
/// Long enough for a skip job to run through a gate that does not hold.
const HOLD: Duration = Duration::from_millis(3);

/// A graph that is still at its gate so long after it was opened will stay there.
const LONGEST_PASSAGE: Nanos = 2 * SECOND;

pub(super) struct Arming {
    pub(super) gate: Gate,
    /// While a graph is queued ahead.
    readiness: Option<Readiness>,
    error: Option<CallError>,
}

impl CudaEngine {
    /// Changes from `graph` to `armed`, or says why this driver cannot.
    pub(crate) fn arm_from_now_on(&mut self) -> Result<Option<String>> {
        if self.needs_synchronize {
            return Ok(Some("this GPU shows its results only after a synchronize".into()));
        }
        let gate = Gate::new(&Allocator::Cuda(self.context.clone()))?;
        let ungated = match self.capture(Some(&gate)) {
            Ok(gated) => self.graph.replace(gated),
            Err(error) if error.is_sticky() => return Err(error.into()),
            Err(error) => return Ok(Some(error.describe(&[]))),
        };
        self.arming = Some(Arming { gate, readiness: None, error: None });
        let held = self.does_the_gate_hold();
        if matches!(held, Ok(true)) && !self.does_the_gate_open()? {
            self.context.abandon();
            let message = "this driver cannot arm: a graph stayed at its gate after that was opened. Restart the process with --submit graph";
            return Err(Error::new(ErrorKind::Hang, message));
        }
        self.disarm()?;
        if !matches!(held, Ok(true)) {
            self.arming = None;
            self.graph = ungated;
        }
        match held {
            Ok(held) => Ok((!held).then(|| "a graph did not wait at its gate".into())),
            Err(error) if error.is_sticky() => Err(error.into()),
            Err(error) => Ok(Some(error.describe(&[]))),
        }
    }

    /// A stall at the wrong moment has the keeper open it, so it gets a few tries.
    fn does_the_gate_hold(&mut self) -> Result<bool, CallError> {
        for _ in 0..3 {
            self.arm()?;
            std::thread::sleep(HOLD);
            if !self.stages[UNPACK].stream.has_graph_ended()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// It does not synchronize, which might never return.
    fn does_the_gate_open(&self) -> Result<bool, CallError> {
        self.arming.iter().for_each(|arming| arming.gate.let_through());
        let give_up_at = time::now() + LONGEST_PASSAGE;
        loop {
            let is_overdue = time::now() > give_up_at;
            let has_ended = self.stages[UNPACK].stream.has_graph_ended()?;
            if has_ended || is_overdue {
                return Ok(has_ended);
            }
            std::thread::sleep(super::NAP);
        }
    }

    /// The last frame's graph must be past its gate.
    fn arm(&mut self) -> Result<(), CallError> {
        let began = time::now();
        self.disarm()?;
        let disarmed = time::now();
        let (Some(arming), Some(graph)) = (&mut self.arming, &self.graph) else { return Ok(()) };
        self.scratch.post(params::Job { skip: 1, ..params::Job::zeroed() });

        arming.gate.close();
        // SAFETY: the job is a skip until `submit` names a frame, whose caller vouches for that.
        let launched = unsafe { self.stages[UNPACK].stream.launch_graph(graph) };
        arming.readiness =
            Some(Readiness { began, disarmed, since: time::now(), until: disarmed + RENEW_AFTER });
        launched
    }

    /// Lets a graph that is queued ahead run through as a skip, and waits until it has read that job.
    pub(super) fn disarm(&mut self) -> Result<(), CallError> {
        let Some(arming) = self.arming.as_mut().filter(|arming| arming.readiness.is_some()) else {
            return Ok(());
        };
        arming.readiness = None;
        arming.gate.let_through();
        self.synchronize()
    }

    pub(super) fn keep_armed(&mut self) -> Option<Readiness> {
        let Arming { readiness, error: None, .. } = self.arming.as_ref()? else { return None };
        if readiness.is_none_or(|readiness| time::now() >= readiness.until) {
            let error = self.arm().err();
            self.arming.as_mut()?.error = error;
        }
        self.arming.as_ref().filter(|arming| arming.error.is_none())?.readiness
    }

    pub(super) fn arming_error(&self) -> Result<(), CallError> {
        self.arming.as_ref().and_then(|arming| arming.error).map_or(Ok(()), Err)
    }

    /// Gives the job to the graph that is queued ahead. False if none is, and then the gate is open.
    ///
    /// # Safety
    /// As for [`Engine::process`](crate::backend::Engine::process).
    pub(super) unsafe fn fire(&mut self, job: params::Job) -> Result<bool, CallError> {
        self.arming_error()?;
        let Some(arming) = &mut self.arming else { return Ok(false) };
        if arming.readiness.is_none() || !arming.gate.claim() {
            return self.disarm().map(|()| false);
        }
        self.scratch.post(job);
        arming.gate.open();
        arming.readiness = None;
        Ok(true)
    }
}
