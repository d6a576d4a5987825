//! Why a job failed, and the message that explains it to the user.

use crate::base::error::{Error, ErrorKind};
use crate::memory::{Slot, StageState};
use crate::plan::Layout;
use crate::sys::cuda::CallError;

/// The reason why a job was not finished. Making one allocates nothing, unless a user's code failed.
#[derive(Debug)]
pub(crate) enum Fault {
    /// A CUDA call returned an error.
    Call(CallError),
    /// The driver says that the work has ended, but a stage has not stored its done word.
    NotSignalled,
    /// The custom branch with this index in [`Layout::regions`] wrote just outside its result.
    Overrun(usize),
    /// A custom branch's callback returned an error or panicked.
    Users(Error),
    /// The watchdog gave up waiting for the work.
    Abandoned,
}

impl From<CallError> for Fault {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}

impl Fault {
    /// Returns an error that names the stages at fault. `slot` is the slot of the failed job.
    pub(crate) fn explain(self, layout: &Layout, slot: &Slot) -> Error {
        let unfinished = unfinished_work(layout, slot).unwrap_or("no stage was running".into());
        let advice = sanitizer_advice(layout, slot);
        let message = match self {
            Self::Users(error) => return error,
            Self::Abandoned => {
                let message = format!("the work was given up while {unfinished}");
                return Error::new(ErrorKind::Hang, message);
            }
            Self::Overrun(index) => {
                let region = &layout.regions[index];
                format!(
                    "{} wrote outside its result, which has {} bytes: check its indexes, or make \
                     the result larger",
                    region.name,
                    region.bytes.len()
                )
            }
            Self::Call(error) if error.is_sticky() => {
                let call = error.describe(&layout.stage_names());
                format!("the GPU faulted while {unfinished}; {call}{advice}")
            }
            Self::Call(error) => error.describe(&layout.stage_names()),
            Self::NotSignalled => format!(
                "the driver called the work done while {unfinished}. Mapped memory cannot be \
                 trusted here: run `steadyframe selftest`{advice}"
            ),
        };
        Error::new(ErrorKind::Cuda, message)
    }
}

/// Returns a sentence to append to the message if a custom branch is unfinished, or else nothing.
fn sanitizer_advice(layout: &Layout, slot: &Slot) -> String {
    let Some((_, stages)) = unfinished_stages(layout, slot) else { return String::new() };
    let mut regions = stages.iter().filter_map(|&stage| layout.region_of_stage(stage));
    match regions.find(|region| region.is_custom()) {
        Some(region) => {
            format!(
                ". If {} reaches outside its memory, compute-sanitizer shows where",
                region.name
            )
        }
        None => String::new(),
    }
}

/// Returns the stages that delay a slot's job, with their state: those that are running, or if none
/// is, those that have yet to start. Returns `None` if every stage is done.
pub(crate) fn unfinished_stages(layout: &Layout, slot: &Slot) -> Option<(StageState, Vec<usize>)> {
    for state in [StageState::Running, StageState::Queued] {
        let stages: Vec<_> =
            (0..layout.stage_count()).filter(|&stage| slot.state_of(stage) == state).collect();
        if !stages.is_empty() {
            return Some((state, stages));
        }
    }
    None
}

/// Describes the [`unfinished_stages`] in a clause such as "corners was running".
pub(crate) fn unfinished_work(layout: &Layout, slot: &Slot) -> Option<String> {
    let (state, stages) = unfinished_stages(layout, slot)?;
    let all_names = layout.stage_names();
    let names: Vec<_> = stages.iter().map(|&stage| all_names[stage]).collect();
    let verb = match (state, names.len()) {
        (StageState::Running, 1) => "was running",
        (StageState::Running, _) => "were running",
        _ => "had not started",
    };
    Some(format!("{} {verb}", names.join(" and ")))
}
