//! When the first frame of a source that plays on a schedule is due.

use std::sync::{Arc, OnceLock};

use crate::base::time::Nanos;

/// Sources whose starts are clones of one another play in step.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ScheduleStart {
    shared: Arc<OnceLock<Nanos>>,
    delay: Nanos,
}

impl ScheduleStart {
    /// Returns a start that is `delay` after this one.
    pub(crate) fn delayed_by(&self, delay: Nanos) -> Self {
        Self { shared: self.shared.clone(), delay }
    }

    /// Returns when the first frame is due. The first source to call this decides, by its `proposal`.
    pub(crate) fn settle(&self, proposal: Nanos) -> Nanos {
        self.shared.get_or_init(|| proposal) + self.delay
    }
}
