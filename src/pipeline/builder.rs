//! What a user can ask of a pipeline.

use std::ops::{Range, RangeBounds, RangeInclusive};
use std::path::PathBuf;
use std::time::Duration;

use super::budget::Budget;
use super::runtime::Runtime;
use super::{Hooks, Ready};
use crate::backend::custom::{CustomBranch, Enqueue, Kernel};
use crate::backend::{Backend, Submit, Wait};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::span::MAX_STAGES;
use crate::image::TensorSpec;
use crate::monitor::limits::check_times;
use crate::plan::{Branch, Layout};
use crate::recording::Destination;
use crate::source::{Opened, Saver, Source};
use crate::sys::io::place;
use crate::timing::{MAX_SOURCES, frame_range};

const LOANS: RangeInclusive<usize> = 1..=64;
/// Beside the loans: the newest results, and those being computed.
const WORKING_SLOTS: usize = 2;

/// Describes a pipeline. Nothing is checked, opened or allocated until
/// [`prepare`](Self::prepare).
#[derive(Clone, Debug)]
#[must_use]
pub struct Pipeline {
    pub(super) source: Source,
    pub(super) backend: Backend,
    pub(super) submit: Submit,
    pub(super) is_alone_on_gpu: bool,
    /// In a run with several sources.
    pub(super) has_company: bool,
    pub(super) branches: Vec<Branch>,
    pub(super) custom_branches: Vec<CustomBranch>,
    pub(super) early: Vec<String>,
    pub(super) tells_overdue: bool,
    pub(super) end_to_end_deadline: Option<Duration>,
    pub(super) published_as: Option<String>,
    pub(super) tensor: TensorSpec,
    pub(super) corner_threshold: u8,
    pub(super) deadline: Option<Duration>,
    pub(super) frames: Option<u64>,
    pub(super) duration: Option<Duration>,
    pub(super) unpaced: bool,
    pub(super) wait: Wait,
    pub(super) realtime: bool,
    pub(super) cpu: Option<usize>,
    pub(super) hang_limit: Duration,
    pub(super) max_loans: usize,
    pub(super) kept: Vec<Range<u64>>,
    pub(super) recording: Destination,
    pub(super) saved_to: Option<PathBuf>,
    /// Of the whole run. The first source checks it.
    pub(super) budget: Option<Budget>,
    others: Vec<Pipeline>,
}

impl Pipeline {
    /// The most sources that a run may have. A later release may raise it.
    pub const MAX_SOURCES: usize = MAX_SOURCES;

    /// A pipeline with all branches on, which runs until its source ends.
    pub fn new(source: Source) -> Self {
        Self {
            source,
            backend: Backend::default(),
            submit: Submit::default(),
            is_alone_on_gpu: false,
            has_company: false,
            branches: vec![Branch::Tensor, Branch::Corners, Branch::Stats],
            custom_branches: Vec::new(),
            early: Vec::new(),
            tells_overdue: false,
            end_to_end_deadline: None,
            published_as: None,
            tensor: TensorSpec::default(),
            corner_threshold: 20,
            deadline: None,
            frames: None,
            duration: None,
            unpaced: false,
            wait: Wait::default(),
            realtime: false,
            cpu: None,
            hang_limit: Duration::from_secs(5),
            max_loans: 2,
            kept: Vec::new(),
            recording: Destination::default(),
            saved_to: None,
            budget: None,
            others: Vec::new(),
        }
    }

    /// Runs another pipeline beside this one, up to 16 in all. Each keeps its own source, settings
    /// and frame thread; they share the CUDA context, the consumer, this one's recording, and the
    /// report. The run goes on until the last of them has ended.
    pub fn beside(mut self, mut other: Pipeline) -> Self {
        let theirs = std::mem::take(&mut other.others);
        self.others.extend([other].into_iter().chain(theirs));
        self
    }

    /// Chooses what computes the results.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Chooses how work is given to the GPU.
    pub fn submit(self, submit: Submit) -> Self {
        Self { submit, ..self }
    }

    /// Says that no other code in this process uses CUDA while frames run, which lets
    /// [`Submit::Auto`] choose [`Submit::Armed`].
    pub fn alone_on_gpu(self, is_alone_on_gpu: bool) -> Self {
        Self { is_alone_on_gpu, ..self }
    }

    /// With no other branch, nor the loops that need `stats`.
    pub(crate) fn only(self, branch: Branch) -> Self {
        Self {
            source: self.source.auto_white_balance(false).auto_exposure(false),
            branches: vec![branch],
            custom_branches: Vec::new(),
            ..self
        }
    }

    /// Runs only these of the built-in branches.
    pub fn branches(self, branches: impl IntoIterator<Item = Branch>) -> Self {
        Self { branches: branches.into_iter().collect(), ..self }
    }

    /// Adds a kernel of your own as a branch. A pipeline has up to seven branches in all.
    pub fn kernel(mut self, kernel: Kernel) -> Self {
        self.custom_branches.push(CustomBranch::Kernel(kernel));
        self
    }

    /// Adds CUDA code of your own as a branch, such as a TensorRT engine. For each frame, the warm-up's
    /// too, the frame thread calls `enqueue`, which should only enqueue. An error or a panic ends the
    /// run. It means [`Submit::Streams`].
    ///
    /// # Safety
    /// It is trusted that the work writes to none of the pipeline's memory but `result_bytes` at
    /// [`Enqueue::result`], and that all of it is on the stream that it is given, or joined to that.
    #[allow(unsafe_code)]
    pub unsafe fn cuda_branch(
        mut self,
        name: impl Into<String>,
        result_bytes: usize,
        enqueue: impl Fn(&Enqueue) -> Result<(), Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.custom_branches.push(CustomBranch::Cuda {
            name: name.into(),
            result_bytes,
            enqueue: std::sync::Arc::new(enqueue),
        });
        self
    }

    /// Offers the result of a [`Branch`], or of your own of that name, as [`Next::Early`](crate::Next::Early)
    /// as soon as it is done. It can be called more than once.
    pub fn early(mut self, branch: impl AsRef<str>) -> Self {
        let name = branch.as_ref();
        self.early.push(name.parse().map_or(name, |built_in: Branch| built_in.name()).into());
        self
    }

    /// Has [`Live::wait`](crate::Live::wait) give [`Next::Overdue`](crate::Next::Overdue) at a frame's
    /// deadline, if it has no results by then.
    pub fn tell_overdue(self, tells_overdue: bool) -> Self {
        Self { tells_overdue, ..self }
    }

    /// Sets the longest time from a complete frame to the [end of its loan](crate::Frame::finish).
    /// Every loan then counts, and so does every result that is never taken. The default is the
    /// [`deadline`](Self::deadline), for the loans that do count.
    pub fn end_to_end_deadline(self, deadline: Duration) -> Self {
        Self { end_to_end_deadline: Some(deadline), ..self }
    }

    /// Offers the newest results to this user's other processes, as an iceoryx2 service of this name.
    #[cfg(feature = "publish")]
    pub fn publish(self, name: impl Into<String>) -> Self {
        Self { published_as: Some(name.into()), ..self }
    }

    /// Says what the `tensor` branch makes.
    pub fn tensor(self, tensor: TensorSpec) -> Self {
        Self { tensor, ..self }
    }

    /// Sets the FAST threshold of `corners`, 1 to 254. The default is 20.
    pub fn corner_threshold(self, corner_threshold: u8) -> Self {
        Self { corner_threshold, ..self }
    }

    /// Sets the longest latency that is on time. The default is one frame period.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Ends the run after this many of the source's frames, whatever their fates.
    pub fn frames(self, frames: u64) -> Self {
        Self { frames: Some(frames), ..self }
    }

    /// Ends the run after this long.
    pub fn duration(self, duration: Duration) -> Self {
        Self { duration: Some(duration), ..self }
    }

    /// Processes every frame, as fast as possible, and times each from its dequeue.
    pub fn unpaced(self, unpaced: bool) -> Self {
        Self { unpaced, ..self }
    }

    /// Chooses how the frame thread waits.
    pub fn wait(self, wait: Wait) -> Self {
        Self { wait, ..self }
    }

    /// Asks for `SCHED_FIFO` for the frame thread, and locks the process's memory: its present
    /// mappings, and future ones too if `RLIMIT_MEMLOCK` is unlimited. Each page is locked when it is
    /// first touched. What the system refuses becomes a warning.
    pub fn realtime(self, realtime: bool) -> Self {
        Self { realtime, ..self }
    }

    /// Keeps the frame thread on one CPU. A refusal becomes a warning.
    pub fn cpu(self, cpu: usize) -> Self {
        Self { cpu: Some(cpu), ..self }
    }

    /// Sets how long a call or a kernel may take before the run fails. The default is 5 s.
    pub fn hang_limit(self, hang_limit: Duration) -> Self {
        Self { hang_limit, ..self }
    }

    /// Sets how many [`Frame`](crate::Frame)s the consumer may hold at once, 1 to 64. The default
    /// is 2. Each costs the memory of one frame's picture and results.
    pub fn max_loans(self, max_loans: usize) -> Self {
        Self { max_loans, ..self }
    }

    /// Keeps the results of these frames until the consumer takes them, where newer results would
    /// replace them. It can be called more than once, and `..` keeps them all.
    ///
    /// Should kept results fill every slot, new frames are skipped; an unpaced run waits instead.
    pub fn keep(mut self, frames: impl RangeBounds<u64>) -> Self {
        self.kept.push(frame_range(frames));
        self
    }

    /// Writes every frame's record to a new file, which [`Recording`](crate::Recording) opens. If
    /// `path` is a folder, the file goes there, named after the time. A slow or full disk loses
    /// records, and counts them, but never delays a frame.
    pub fn record(mut self, path: impl Into<PathBuf>) -> Self {
        self.recording.path = Some(path.into());
        self
    }

    /// Keeps the recording within this many bytes, 16 MB or more, by dropping the records of calm
    /// frames first. Its report still covers the whole run.
    pub fn record_limit(mut self, bytes: u64) -> Self {
        self.recording.limit = Some(bytes);
        self
    }

    /// Saves each frame that is processed, as it came and with its time, to a new file that
    /// [`Source::file`] plays back. A slow or full disk loses frames, and counts them, but never
    /// delays one.
    pub fn save(self, path: impl Into<PathBuf>) -> Self {
        Self { saved_to: Some(path.into()), ..self }
    }

    /// Allows a recording, or saved frames, to replace earlier ones. No other kind of file is ever
    /// replaced.
    pub fn overwrite(mut self, overwrite: bool) -> Self {
        self.recording.overwrite = overwrite;
        self
    }

    /// Opens the source, loads the driver, allocates all memory, starts the threads and warms up.
    /// No frame is taken yet. With a pipe, this waits for the first bytes.
    pub fn prepare(self) -> Result<Ready> {
        self.prepare_with(Hooks::default())
    }

    pub(crate) fn prepare_with(self, hooks: Hooks) -> Result<Ready> {
        self.prepare_each_with(vec![hooks])
    }

    /// Sources beyond those that have hooks get the usual ones.
    pub(crate) fn prepare_each_with(mut self, hooks: Vec<Hooks>) -> Result<Ready> {
        let others = std::mem::take(&mut self.others);
        let has_company = !others.is_empty();
        let all: Vec<_> =
            [self].into_iter().chain(others).map(|it| Self { has_company, ..it }).collect();
        if all.len() > MAX_SOURCES {
            return Err(Error::settings(format!(
                "a run takes up to {MAX_SOURCES} sources: start another for the rest"
            )));
        }
        all[0].recording.check(all.len())?;
        for (index, pipeline) in all.iter().enumerate() {
            pipeline.check()?;
            if let Some(path) =
                pipeline.saved_to.as_ref().filter(|path| all.iter().any(|it| it.source.plays(path)))
            {
                return Err(Error::settings(format!(
                    "--save {path:?} would overwrite a source: name another file"
                )));
            }
            all[..index].iter().try_for_each(|earlier| pipeline.check_beside(earlier))?;
        }
        // Before a pipe is waited for, and before any earlier file is replaced.
        all[0].recording.check_path(ErrorKind::System)?;
        for pipeline in &all {
            if let Some(path) = &pipeline.saved_to {
                Saver::check(path, pipeline.recording.overwrite)?;
            }
        }
        let hooks = hooks.into_iter().chain(std::iter::repeat_with(Hooks::default));
        Runtime::assemble(all.into_iter().zip(hooks).collect()).map(Ready::new)
    }

    fn is_saved_to(&self, path: &Option<PathBuf>) -> bool {
        self.saved_to
            .as_ref()
            .zip(path.as_ref())
            .is_some_and(|(ours, theirs)| place(ours) == place(theirs))
    }

    fn check_beside(&self, earlier: &Self) -> Result<()> {
        let name =
            self.source.given_name().filter(|&name| earlier.source.given_name() == Some(name));
        let fault = if let Some(name) = name {
            format!("two sources are called {name:?}: give each a name of its own")
        } else if self.source.competes_with(&earlier.source) {
            "two sources would take their frames from one camera or pipe: name it once".into()
        } else if self.recording.path.is_some() {
            "a run has one recording, for all of its sources: set it on the first pipeline".into()
        } else if self.is_saved_to(&earlier.saved_to) || self.is_saved_to(&earlier.recording.path) {
            "two sources cannot be written to one file: give each --save its own".into()
        } else {
            if let Some(cpu) = self.cpu.filter(|_| self.cpu == earlier.cpu) {
                log::warn!(
                    "two sources are kept on CPU {cpu}, and will hold each other up: give each its own"
                );
            }
            return Ok(());
        };
        Err(Error::settings(fault))
    }

    /// Without the user's own branches, whose results' sizes are known once they are compiled.
    pub(super) fn layout_for(&self, source: &Opened) -> Result<Layout> {
        Layout::new(source.format.clone(), &self.branches, self.tensor, self.corner_threshold)
    }

    pub(super) fn slot_count(&self) -> usize {
        self.max_loans + WORKING_SLOTS + usize::from(self.published_as.is_some())
    }

    pub(super) fn has_cuda_branch(&self) -> bool {
        self.custom_branches.iter().any(|branch| matches!(branch, CustomBranch::Cuda { .. }))
    }

    fn check_branches(&self) -> Result<()> {
        let built_in = Branch::ALL
            .iter()
            .filter(|branch| self.branches.contains(branch))
            .map(|branch| branch.name());
        let names: Vec<_> =
            built_in.chain(self.custom_branches.iter().map(CustomBranch::name)).collect();
        let is_taken = |name: &&str| {
            *name == "unpack"
                || name.parse::<Branch>().is_ok()
                || names.iter().filter(|&other| other == name).count() > 1
        };
        let fault = if names.is_empty() {
            "no branch is on: name at least one in --branches".into()
        } else if names.len() >= MAX_STAGES {
            format!("a pipeline has up to {} branches: leave some out", MAX_STAGES - 1)
        } else if let Some(name) =
            self.custom_branches.iter().map(CustomBranch::name).find(is_taken)
        {
            format!("there is a stage called {name:?} already: rename yours, or its file")
        } else if let Some(name) = self.early.iter().find(|name| !names.contains(&name.as_str())) {
            format!(
                "{name:?} cannot come early, as no such branch is on: use one of {}",
                names.join(", ")
            )
        } else if self.has_cuda_branch() && [Submit::Graph, Submit::Armed].contains(&self.submit) {
            "a branch that enqueues its own work needs --submit streams: use that, or auto".into()
        } else {
            return self.custom_branches.iter().try_for_each(CustomBranch::check_name);
        };
        Err(Error::settings(fault))
    }

    fn check(&self) -> Result<()> {
        self.check_branches()?;
        check_times(&[self.deadline, self.end_to_end_deadline], self.hang_limit)?;
        let fault = if self.frames == Some(0) || self.duration == Some(Duration::ZERO) {
            "a run of no length does nothing: raise --frames or --duration, or leave it out".into()
        } else if !LOANS.contains(&self.max_loans) {
            format!("max_loans can be {} to {}", LOANS.start(), LOANS.end())
        } else if self.source.given_name().is_some_and(|name| name.trim().is_empty()) {
            "a source's name is empty: give it one, or leave the name out".into()
        } else if self.saved_to.is_some() && self.source.is_fed() {
            "frames that the program feeds cannot be saved: have it write them itself".into()
        } else if self.is_saved_to(&self.recording.path) {
            "--save and --record cannot share a file: give each its own".into()
        } else {
            return Ok(());
        };
        Err(Error::settings(fault))
    }
}
