//! The public builder: what a user can ask of a pipeline.

use std::ops::RangeBounds;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::live::Ready;
use super::sets::SetSettings;
use super::settings::Settings;
use super::setup::{self, Hooks};
use crate::backend::custom::{CustomBranch, Enqueue, Kernel};
use crate::backend::{Backend, Submit, Wait};
use crate::base::error::Result;
use crate::image::TensorSpec;
use crate::plan::{Branch, NamedTensor};
use crate::source::Source;
use crate::timing::Culprits;
use crate::timing::{MAX_SOURCES, frame_range};

/// Describes a pipeline. Nothing is checked, opened or allocated until
/// [`prepare`](Self::prepare).
#[derive(Clone, Debug)]
#[must_use]
pub struct Pipeline {
    settings: Settings,
    /// The sources that were added with `beside`.
    others: Vec<Settings>,
}

impl Pipeline {
    /// The most sources that a run may have. A later release may raise it.
    pub const MAX_SOURCES: usize = MAX_SOURCES;

    /// Describes a pipeline that has all built-in branches on, and runs until its source ends.
    pub fn new(source: Source) -> Self {
        Self { settings: Settings::new(source), others: Vec::new() }
    }

    /// Adds another source to the run, up to 16 in all.
    ///
    /// Each pipeline keeps its own source, settings and frame thread. They share the CUDA context,
    /// the consumer, the report and this pipeline's recording. The run goes on until the last of
    /// them has ended.
    #[doc(alias = "add_source")]
    pub fn beside(mut self, other: Pipeline) -> Self {
        self.others.push(other.settings);
        self.others.extend(other.others);
        self
    }

    /// Matches the frames of all the run's sources into [sets](crate::FrameSet), whose stamps differ
    /// by at most `tolerance`. Take them with [`Live::wait_set`](crate::Live::wait_set).
    ///
    /// This and the next two settings are the run's, and may be given on any of its pipelines.
    ///
    /// ```
    /// use std::time::Duration;
    /// use steadyframe::{NextSet, Pipeline, Source};
    ///
    /// let camera = || Pipeline::new(Source::synthetic().size(64, 48)).frames(5);
    /// let stereo = camera().beside(camera()).sync_tolerance(Duration::from_millis(2));
    /// let mut live = stereo.prepare()?.start();
    /// while let NextSet::Set(set) = live.wait_set(Duration::MAX)? {
    ///     if let [left, right] = set.frames() {
    ///         assert_eq!(left.number(), right.number());
    ///     }
    /// }
    /// # Ok::<(), steadyframe::Error>(())
    /// ```
    pub fn sync_tolerance(mut self, tolerance: Duration) -> Self {
        self.settings.sets.tolerance = Some(tolerance);
        self
    }

    /// Sets how long a frame waits for a source that sends nothing. Sets are then made without that
    /// source until it is back. The default is 200 ms.
    pub fn sync_timeout(mut self, timeout: Duration) -> Self {
        self.settings.sets.timeout = Some(timeout);
        self
    }

    /// Sets how many of a source's frames can wait for their partners, 2 to 64. The default is 4. Each
    /// costs the memory of one frame's picture and results.
    pub fn sync_depth(mut self, depth: usize) -> Self {
        self.settings.sets.depth = Some(depth);
        self
    }

    /// Chooses whether the GPU or the CPU computes the results.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.settings.backend = backend;
        self
    }

    /// Chooses how a frame's work is submitted to the GPU.
    pub fn submit(mut self, submit: Submit) -> Self {
        self.settings.submit = submit;
        self
    }

    /// Promises that no other code in this process uses CUDA while frames run. Only then may
    /// [`Submit::Auto`] choose [`Submit::Armed`].
    #[doc(alias = "exclusive_gpu")]
    pub fn alone_on_gpu(mut self, is_alone_on_gpu: bool) -> Self {
        self.settings.has_exclusive_gpu = is_alone_on_gpu;
        self
    }

    /// Prepares the source to answer the live page's requests.
    #[cfg(feature = "run")]
    pub(crate) fn live_page(mut self, live_page: super::settings::LivePage) -> Self {
        self.settings.live_page = Some(live_page);
        self
    }

    /// Lets the consumer ask for the picture frame by frame, as the ROS node does.
    #[cfg(feature = "flags")]
    pub(crate) fn pictures_on_request(mut self) -> Self {
        self.settings.has_pictures_on_request = true;
        self
    }

    /// Without an end-to-end deadline, holds every loan to the frames' own. A consumer that hangs is
    /// then noticed, even on its first frame.
    #[cfg(feature = "flags")]
    pub(crate) fn measure_every_loan(mut self, is_on: bool) -> Self {
        self.settings.measures_every_loan = is_on;
        self
    }

    /// Leaves only this branch on. Automatic exposure and white balance go off, as they need `stats`.
    pub(crate) fn only(mut self, branch: Branch) -> Self {
        self.settings.source = self.settings.source.auto_white_balance(false).auto_exposure(false);
        self.settings.branches = vec![branch];
        self.settings.named_tensors.clear();
        self.settings.custom_branches.clear();
        self
    }

    /// Returns the tensors that are described, whether or not the branch `tensor` is on.
    pub(crate) fn described_tensors(&self) -> Vec<NamedTensor> {
        Settings { branches: vec![Branch::Tensor], ..self.settings.clone() }.tensors()
    }

    /// Runs only these of the built-in branches.
    pub fn branches(mut self, branches: impl IntoIterator<Item = Branch>) -> Self {
        self.settings.branches = branches.into_iter().collect();
        self
    }

    /// Adds a kernel of your own as a custom branch. A pipeline has up to seven branches in all.
    pub fn kernel(mut self, kernel: Kernel) -> Self {
        self.settings.custom_branches.push(CustomBranch::Kernel(kernel));
        self
    }

    /// Adds host code that enqueues CUDA work, such as a TensorRT engine, as a custom branch.
    ///
    /// The frame thread calls `enqueue` for each frame, including those of the warm-up, so it should
    /// not wait for the work. An error or a panic ends the run. Such a branch needs
    /// [`Submit::Streams`].
    ///
    /// # Safety
    /// The work must write to none of the pipeline's memory except `result_bytes` at
    /// [`Enqueue::result`]. All of it must be on the stream that it is given, or joined to that stream.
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
        let enqueue = Arc::new(enqueue);
        let branch = CustomBranch::Cuda { name: name.into(), result_bytes, enqueue };
        self.settings.custom_branches.push(branch);
        self
    }

    /// Offers a branch's result as [`Next::Early`](crate::Next::Early) as soon as that branch is done.
    ///
    /// `branch` is a [`Branch`], or the name of a tensor or of a custom branch. Call this once for each such branch.
    pub fn early(mut self, branch: impl AsRef<str>) -> Self {
        let given = branch.as_ref();
        let name = given.parse().map_or(given, |built_in: Branch| built_in.name());
        self.settings.early_branches.push(name.into());
        self
    }

    /// Makes [`Live::wait`](crate::Live::wait) return [`Next::Overdue`](crate::Next::Overdue) at a
    /// frame's deadline, if the frame has no results by then.
    #[doc(alias = "notify_overdue")]
    pub fn tell_overdue(mut self, tells_overdue: bool) -> Self {
        self.settings.notifies_overdue = tells_overdue;
        self
    }

    /// Sets the longest time from a complete frame to the [end of its loan](crate::Frame::finish).
    ///
    /// Every loan is then measured, and a result that the consumer never takes counts as a miss.
    /// Without this, a loan is measured only if you finish it or time a span in it, and is held
    /// against the [`deadline`](Self::deadline).
    pub fn end_to_end_deadline(mut self, deadline: Duration) -> Self {
        self.settings.end_to_end_deadline = Some(deadline);
        self
    }

    /// Offers the newest results to this user's other processes, as an iceoryx2 service of this name.
    #[cfg(feature = "publish")]
    pub fn publish(mut self, name: impl Into<String>) -> Self {
        self.settings.published_as = Some(name.into());
        self
    }

    /// Adds the picture, in RGB, to what is [published](Self::publish).
    #[cfg(feature = "publish")]
    pub fn publish_picture(mut self, publishes_picture: bool) -> Self {
        self.settings.publishes_picture = publishes_picture;
        self
    }

    /// Holds only the [`Reader`](crate::Reader)s in other processes to the
    /// [end-to-end deadline](Self::end_to_end_deadline), and not this process's consumer.
    #[cfg(feature = "publish")]
    pub fn measure_only_readers(mut self, only_readers: bool) -> Self {
        self.settings.measures_only_readers = only_readers;
        self
    }

    /// Describes the tensor that the `tensor` branch makes.
    pub fn tensor(mut self, tensor: TensorSpec) -> Self {
        self.settings.tensor = tensor;
        self
    }

    /// Adds a tensor, as a branch with this name. Call it once for each of your networks' inputs.
    ///
    /// Named tensors take the place of the one that [`tensor`](Self::tensor) describes, and are made
    /// whatever the [`branches`](Self::branches) are. A name is a letter and then up to 20 letters,
    /// digits, `-` and `_`. A pipeline has up to seven branches in all.
    ///
    /// ```
    /// use steadyframe::{Filter, Fit, Pipeline, Source, TensorSpec};
    ///
    /// let classifier = TensorSpec::new(224, 224).fit(Fit::Crop).filter(Filter::Antialias);
    /// let pipeline = Pipeline::new(Source::synthetic())
    ///     .named_tensor("detector", TensorSpec::new(640, 640))
    ///     .named_tensor("classifier", classifier);
    /// pipeline.frames(2).prepare()?.run(|frame| {
    ///     assert_eq!(frame.named_tensor("classifier").unwrap().shape(), [1, 3, 224, 224]);
    /// })?;
    /// # Ok::<(), steadyframe::Error>(())
    /// ```
    pub fn named_tensor(mut self, name: impl Into<String>, spec: TensorSpec) -> Self {
        self.settings.named_tensors.push(NamedTensor { name: name.into(), spec });
        self
    }

    /// Says that the consumer does not read the picture, so that only as much of it is written as the
    /// branches need. That saves most of a frame's memory traffic, and changes no result.
    ///
    /// [`Frame::copy_rgb`](crate::Frame::copy_rgb) then fails, and the addresses in
    /// [`Frame::device_picture`](crate::Frame::device_picture) are zero. A pipeline with a custom
    /// branch keeps its picture anyway.
    pub fn omit_picture(mut self, omits_picture: bool) -> Self {
        self.settings.omits_picture = omits_picture;
        self
    }

    /// Sets the FAST threshold of `corners`, 1 to 254. The default is 20.
    pub fn corner_threshold(mut self, corner_threshold: u8) -> Self {
        self.settings.corner_threshold = corner_threshold;
        self
    }

    /// Sets the longest latency that is on time. The default is one frame period.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.settings.deadline = Some(deadline);
        self
    }

    /// Ends the run after this many of the source's frames. Skipped and lost frames count too.
    pub fn frames(mut self, frames: u64) -> Self {
        self.settings.frames = Some(frames);
        self
    }

    /// Ends the run after this long.
    pub fn duration(mut self, duration: Duration) -> Self {
        self.settings.duration = Some(duration);
        self
    }

    /// Processes every frame, as fast as possible, and times each from its dequeue.
    pub fn unpaced(mut self, unpaced: bool) -> Self {
        self.settings.is_unpaced = unpaced;
        self
    }

    /// Chooses whether the frame thread sleeps or spins while it waits.
    pub fn wait(mut self, wait: Wait) -> Self {
        self.settings.wait = wait;
        self
    }

    /// Asks for `SCHED_FIFO` for the frame thread, and locks the process's memory.
    ///
    /// The present mappings are locked, and future ones too if `RLIMIT_MEMLOCK` is unlimited. Each
    /// page is locked when it is first touched. If the system refuses either request, the run goes
    /// on with a warning.
    pub fn realtime(mut self, realtime: bool) -> Self {
        self.settings.is_realtime = realtime;
        self
    }

    /// Pins the frame thread to one CPU. If the system refuses, the run goes on with a warning.
    pub fn cpu(mut self, cpu: usize) -> Self {
        self.settings.cpu = Some(cpu);
        self
    }

    /// Sets how long a call or a kernel may take before the run fails. The default is 5 s.
    pub fn hang_limit(mut self, hang_limit: Duration) -> Self {
        self.settings.hang_limit = hang_limit;
        self
    }

    /// Sets how hard the run looks for who was in the way of a late frame. With several sources, the
    /// first one's setting counts.
    pub fn culprits(mut self, culprits: Culprits) -> Self {
        self.settings.culprits = culprits;
        self
    }

    /// Sets how many [`Frame`](crate::Frame)s the consumer may hold at once, 1 to 64. The default
    /// is 2. Each costs the memory of one frame's picture and results.
    pub fn max_loans(mut self, max_loans: usize) -> Self {
        self.settings.max_loans = max_loans;
        self
    }

    /// Keeps the results of these frames until the consumer takes them, instead of replacing them
    /// with newer ones. It can be called more than once, and `..` keeps them all.
    ///
    /// If kept results fill every slot, new frames are skipped. An unpaced run waits instead.
    pub fn keep(mut self, frames: impl RangeBounds<u64>) -> Self {
        self.settings.kept_frames.push(frame_range(frames));
        self
    }

    /// Writes every frame's record to a new file, which [`Recording`](crate::Recording) opens.
    ///
    /// If `path` is a folder, the file goes there, named after the time. A slow or full disk never
    /// delays a frame: the records that it cannot take are dropped and counted.
    pub fn record(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.recording.path = Some(path.into());
        self
    }

    /// Keeps the recording within this many bytes, 16 MB or more. The records of frames far from
    /// any incident are dropped first, and the recording's report still covers the whole run.
    pub fn record_limit(mut self, bytes: u64) -> Self {
        self.settings.recording.limit = Some(bytes);
        self
    }

    /// Keeps all the recordings in the folder of [`record`](Self::record) within this many bytes,
    /// 1 MB or more for each source.
    ///
    /// The run is then split into files of at most an hour, and the oldest are deleted, also to keep
    /// the disk from filling up. Only files that were written under a budget are ever deleted.
    pub fn record_budget(mut self, bytes: u64) -> Self {
        self.settings.recording.budget.get_or_insert_default().bytes = Some(bytes);
        self
    }

    /// Like [`record_budget`](Self::record_budget), but limits the age of the recordings. Either may
    /// be given without the other.
    #[doc(alias = "record_days")]
    pub fn record_max_age(mut self, age: Duration) -> Self {
        self.settings.recording.budget.get_or_insert_default().age = Some(age);
        self
    }

    /// Saves each frame that is processed, unchanged and with its time, to a new file that
    /// [`Source::file`] plays back.
    ///
    /// A slow or full disk never delays a frame: the frames that it cannot take are left out and
    /// counted.
    pub fn save(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.saved_to = Some(path.into());
        self
    }

    /// Allows a recording, or saved frames, to replace earlier ones. No other kind of file is ever
    /// replaced.
    pub fn overwrite(mut self, overwrite: bool) -> Self {
        self.settings.recording.overwrite = overwrite;
        self
    }

    /// Opens the source, loads the driver, allocates all memory, starts the threads and warms up.
    /// No frame is taken yet. With a pipe, this waits for the first bytes.
    pub fn prepare(self) -> Result<Ready> {
        self.prepare_each_with(Vec::new())
    }

    /// Prepares the run, with `hooks` for its first source.
    pub(crate) fn prepare_with(self, hooks: Hooks) -> Result<Ready> {
        self.prepare_each_with(vec![hooks])
    }

    /// Prepares the run, with hooks for its sources in order. Any further sources get the default.
    pub(crate) fn prepare_each_with(self, hooks: Vec<Hooks>) -> Result<Ready> {
        let mut sources = vec![self.settings];
        sources.extend(self.others);
        let sets = sources.iter().fold(SetSettings::default(), |sets, source| sets.or(source.sets));
        for source in &mut sources {
            source.sets = sets;
        }
        setup::prepare(sources, hooks).map(Ready::new)
    }
}
