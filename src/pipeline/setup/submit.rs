//! Chooses the submit mode, from what was asked and what this driver proves able to do.

use crate::backend::Submit;
use crate::backend::cuda::CudaEngine;
use crate::base::error::{Error, ErrorKind, Result};
use crate::pipeline::realtime::WarmUpRun;
use crate::pipeline::settings::Settings;
use crate::sys::cuda::Context;
use crate::timing::RunInfo;

const AS_ASKED: &str = "as asked";

/// What else in this run uses the GPU.
#[derive(Clone, Copy)]
pub(super) struct Neighbours {
    pub(super) is_one_of_several: bool,
    pub(super) source_uses_cuda: bool,
}

/// The mode that an engine has been put in.
pub(super) struct Choice {
    submit: Submit,
    reason: String,
    /// No other mode was possible, so no remedy may suggest one.
    needs_streams: bool,
    is_one_of_several: bool,
}

impl Choice {
    pub(super) fn describe(self, info: &mut RunInfo) {
        if self.submit == Submit::Armed && self.is_one_of_several {
            info.warnings.push(
                "where sources share a hardware queue, one's closed gate holds up the others: if \
                 they are late, use --submit graph"
                    .into(),
            );
        }
        info.needs_streams = self.needs_streams;
        info.submit = self.submit.to_string();
        info.submit_reason = self.reason;
    }
}

/// Puts `engine`, which starts in `streams`, into the best mode that the settings and the driver
/// allow. Fails if the settings insist on a mode that the driver cannot do.
pub(super) fn choose(
    settings: &Settings,
    neighbours: Neighbours,
    gpu: &Context,
    engine: &mut CudaEngine,
    warm_up: &mut WarmUpRun,
) -> Result<Choice> {
    let missing_call = gpu.api.missing_for_graphs();
    let (submit, mut reason) = if settings.submit == Submit::Streams {
        (Submit::Streams, AS_ASKED.into())
    } else if settings.has_cuda_branch() {
        (Submit::Streams, "a branch enqueues its own work".into())
    } else if let Some(call) = &missing_call {
        let reason = format!("this driver lacks {call}, which graphs need");
        if settings.submit != Submit::Auto {
            let message = format!("{reason}: use --submit streams");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        (Submit::Streams, reason)
    } else {
        engine.capture_graph()?;
        warm_up.probe_visibility(engine)?;
        graph_or_armed(settings, neighbours, engine)?
    };
    if engine.needs_synchronize() {
        reason += "; with a synchronize, as this GPU did not show its results without one";
    }
    let needs_streams = settings.has_cuda_branch() || missing_call.is_some();
    Ok(Choice { submit, reason, needs_streams, is_one_of_several: neighbours.is_one_of_several })
}

/// Chooses between the two modes that replay the captured graph, and returns the reason too.
fn graph_or_armed(
    settings: &Settings,
    neighbours: Neighbours,
    engine: &mut CudaEngine,
) -> Result<(Submit, String)> {
    let graph_because = |reason: &str| Ok((Submit::Graph, format!("one call a frame; {reason}")));
    match settings.submit {
        Submit::Graph => return Ok((Submit::Graph, AS_ASKED.into())),
        Submit::Auto if !settings.has_exclusive_gpu => {
            return graph_because("safe beside other CUDA code");
        }
        Submit::Auto if neighbours.source_uses_cuda => {
            return graph_because("a gate could hold up GStreamer's own CUDA calls");
        }
        Submit::Auto if neighbours.is_one_of_several => {
            return graph_because("one source's gate could hold up another");
        }
        Submit::Auto if settings.is_unpaced => {
            return graph_because("an unpaced run has no time to arm in");
        }
        _ => {}
    }

    let was_asked = settings.submit == Submit::Armed;
    match engine.arm_from_now_on()? {
        None if was_asked => Ok((Submit::Armed, AS_ASKED.into())),
        None => Ok((Submit::Armed, "no call between a frame and its results".into())),
        Some(obstacle) if was_asked => {
            let message = format!("this driver cannot arm: {obstacle}. Use --submit graph");
            Err(Error::new(ErrorKind::Unsupported, message))
        }
        Some(obstacle) => graph_because(&format!("this driver cannot arm: {obstacle}")),
    }
}
