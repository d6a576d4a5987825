//! Classifies a run's activities for the diagnosis.

use super::RunInfo;
use crate::base::span::Activity;

/// The kind of an activity, as far as the diagnosis tells kinds apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The library's own code or waits, outside any driver call.
    Ours,
    /// A driver call that launches a kernel or a graph.
    Launch,
    /// A driver call that waits for the GPU.
    Synchronize,
    /// Any other call into CUDA, V4L2 or the host code of a custom branch.
    OtherCall,
    /// Time on the decoder's or the puller's thread, rather than on the frame thread.
    Decoding,
}

impl Role {
    fn of_activity(name: &str) -> Self {
        let is_driver_call = name.starts_with("cu") || name.starts_with("VIDIOC_");
        if is_driver_call && name.contains("Launch") {
            Self::Launch
        } else if is_driver_call && name.contains("Synchronize") {
            Self::Synchronize
        } else if is_driver_call || name == "enqueue" {
            Self::OtherCall
        } else if name == "decoding" || name == "taking it from GStreamer" {
            Self::Decoding
        } else {
            Self::Ours
        }
    }
}

/// The role of each activity of a run. Roles are derived from the activities' names, because a
/// call's number depends on the release that made a recording.
#[derive(Clone)]
pub(crate) struct Names(Vec<Role>);

impl Names {
    pub(crate) fn new(info: &RunInfo) -> Self {
        // A user's names mean nothing to the diagnosis.
        if info.is_own_loop() {
            return Self(Vec::new());
        }
        Self(info.activities.iter().map(|name| Role::of_activity(name)).collect())
    }

    pub(crate) fn role(&self, activity: Activity) -> Role {
        self.0.get(usize::from(activity.0)).copied().unwrap_or(Role::Ours)
    }
}
