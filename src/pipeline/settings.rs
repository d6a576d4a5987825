//! What has been asked of one source's pipeline. `Pipeline`'s methods document the fields.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use super::sets::SetSettings;
use crate::backend::custom::CustomBranch;
use crate::backend::{Backend, Submit, Wait};
use crate::image::TensorSpec;
use crate::monitor::limits::DEFAULT_HANG_LIMIT;
use crate::plan::{Branch, NamedTensor, Work};
use crate::recording::Destination;
use crate::source::Source;
use crate::timing::Culprits;

/// What the live page shows of a source's picture.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "run"), allow(dead_code))]
pub(crate) enum LivePage {
    InColour,
    /// Only a plane that is written anyway, if there is one.
    AsStored,
}

/// One source's settings. Nothing in them has been checked yet.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) source: Source,
    pub(crate) backend: Backend,
    pub(crate) submit: Submit,
    /// No other code in the process uses CUDA while frames run.
    pub(crate) has_exclusive_gpu: bool,
    pub(crate) branches: Vec<Branch>,
    pub(crate) custom_branches: Vec<CustomBranch>,
    /// The names of the branches whose results are offered as soon as they are done.
    pub(crate) early_branches: Vec<String>,
    pub(crate) notifies_overdue: bool,
    pub(crate) end_to_end_deadline: Option<Duration>,
    /// The frames' deadline takes the place of a missing `end_to_end_deadline`.
    pub(crate) measures_every_loan: bool,
    /// The name of the iceoryx2 service.
    pub(crate) published_as: Option<String>,
    pub(crate) publishes_picture: bool,
    pub(crate) live_page: Option<LivePage>,
    /// The end-to-end deadline is not for the consumer in this process.
    pub(crate) measures_only_readers: bool,
    pub(crate) tensor: TensorSpec,
    /// If there are any, they take the place of `tensor`.
    pub(crate) named_tensors: Vec<NamedTensor>,
    pub(crate) omits_picture: bool,
    /// The consumer can ask for the picture, and for the distorted one, frame by frame.
    pub(crate) has_pictures_on_request: bool,
    pub(crate) corner_threshold: u8,
    pub(crate) deadline: Option<Duration>,
    pub(crate) frames: Option<u64>,
    pub(crate) duration: Option<Duration>,
    pub(crate) is_unpaced: bool,
    pub(crate) wait: Wait,
    pub(crate) is_realtime: bool,
    pub(crate) cpu: Option<usize>,
    pub(crate) hang_limit: Duration,
    pub(crate) culprits: Culprits,
    pub(crate) max_loans: usize,
    /// The frames whose results are not replaced by newer ones.
    pub(crate) kept_frames: Vec<Range<u64>>,
    /// They are the same for all sources of a run.
    pub(crate) sets: SetSettings,
    pub(crate) recording: Destination,
    pub(crate) saved_to: Option<PathBuf>,
}

impl Settings {
    /// Returns the defaults.
    pub(crate) fn new(source: Source) -> Self {
        Self {
            source,
            backend: Backend::default(),
            submit: Submit::default(),
            has_exclusive_gpu: false,
            branches: vec![Branch::Tensor, Branch::Corners, Branch::Stats],
            custom_branches: Vec::new(),
            early_branches: Vec::new(),
            notifies_overdue: false,
            end_to_end_deadline: None,
            measures_every_loan: false,
            published_as: None,
            publishes_picture: false,
            live_page: None,
            measures_only_readers: false,
            tensor: TensorSpec::default(),
            named_tensors: Vec::new(),
            omits_picture: false,
            has_pictures_on_request: false,
            corner_threshold: 20,
            deadline: None,
            frames: None,
            duration: None,
            is_unpaced: false,
            wait: Wait::default(),
            is_realtime: false,
            cpu: None,
            hang_limit: DEFAULT_HANG_LIMIT,
            culprits: Culprits::default(),
            max_loans: 2,
            kept_frames: Vec::new(),
            sets: SetSettings::default(),
            recording: Destination::default(),
            saved_to: None,
        }
    }

    /// Returns the tensors that are made.
    pub(crate) fn tensors(&self) -> Vec<NamedTensor> {
        if self.named_tensors.is_empty() && self.branches.contains(&Branch::Tensor) {
            return vec![NamedTensor::unnamed(self.tensor)];
        }
        self.named_tensors.clone()
    }

    pub(crate) fn work(&self) -> Work {
        Work {
            branches: self.branches.clone(),
            tensors: self.tensors(),
            corner_threshold: self.corner_threshold,
            // A custom branch may read either plane.
            keeps_picture: !self.omits_picture
                || self.publishes_picture
                || !self.custom_branches.is_empty(),
            shows_picture: self.live_page == Some(LivePage::InColour)
                || self.has_pictures_on_request,
            shows_distorted: self.has_pictures_on_request,
        }
    }

    /// How many slots the source needs so that one is always free for the frame in flight. A publisher
    /// holds one too, and so does the live page.
    pub(crate) fn slot_count(&self) -> usize {
        let for_copies =
            usize::from(self.published_as.is_some()) + usize::from(self.live_page.is_some());
        let on_offer = self.sets.depth().unwrap_or(1);
        self.max_loans + on_offer + for_copies + 1
    }

    /// Whether a branch is host code that enqueues its own work, which a graph cannot replay.
    pub(crate) fn has_cuda_branch(&self) -> bool {
        self.custom_branches.iter().any(|branch| matches!(branch, CustomBranch::Cuda { .. }))
    }
}
