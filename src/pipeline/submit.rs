//! Settles on a way to submit, by what was asked and what this driver proves able to do.

use super::Pipeline;
use super::warm_up::WarmUpRun;
use crate::backend::Submit;
use crate::backend::cuda::CudaEngine;
use crate::base::error::{Error, ErrorKind, Result};
use crate::sys::cuda::Context;
use crate::timing::RunInfo;

pub(super) fn choose(
    settings: &Pipeline,
    context: &Context,
    engine: &mut CudaEngine,
    warm_up_run: &mut WarmUpRun,
    info: &mut RunInfo,
) -> Result<()> {
    let (submit, mut reason) = match (settings.submit, context.api.missing_for_graphs()) {
        (Submit::Streams, _) => (Submit::Streams, "as asked".into()),
        _ if settings.has_cuda_branch() => {
            (Submit::Streams, "a branch enqueues its own work".into())
        }
        (Submit::Auto, Some(call)) => {
            (Submit::Streams, format!("this driver lacks {call}, which graphs need"))
        }
        (_, Some(call)) => {
            let message =
                format!("this driver lacks {call}, which graphs need: use --submit streams");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        (_, None) => {
            engine.capture_graph()?;
            warm_up_run.probe_visibility(engine)?;
            graph_or_armed(settings, engine)?
        }
    };
    if engine.needs_synchronize() {
        reason += "; with a synchronize, as this GPU did not show its results without one";
    }
    if submit == Submit::Armed && settings.has_company {
        info.warnings.push("where sources share a hardware queue, one's closed gate holds up the others: if they are late, use --submit graph".into());
    }
    info.needs_streams = settings.has_cuda_branch() || context.api.missing_for_graphs().is_some();
    info.submit = submit.to_string();
    info.submit_reason = reason;
    Ok(())
}

fn graph_or_armed(settings: &Pipeline, engine: &mut CudaEngine) -> Result<(Submit, String)> {
    let against = match settings.submit {
        Submit::Graph => return Ok((Submit::Graph, "as asked".into())),
        Submit::Auto if !settings.is_alone_on_gpu => "safe beside other CUDA code".into(),
        Submit::Auto if settings.has_company => "one source's gate could hold up another".into(),
        Submit::Auto if settings.unpaced => "an unpaced run has no time to arm in".into(),
        wanted => match engine.arm_from_now_on()? {
            None if wanted == Submit::Armed => return Ok((Submit::Armed, "as asked".into())),
            None => return Ok((Submit::Armed, "no call between a frame and its results".into())),
            Some(why) if wanted == Submit::Auto => format!("this driver cannot arm: {why}"),
            Some(why) => {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    format!("this driver cannot arm: {why}. Use --submit graph"),
                ));
            }
        },
    };
    Ok((Submit::Graph, format!("one call a frame; {against}")))
}
