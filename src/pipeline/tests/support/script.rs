//! Additions to the scripted CUDA driver.

use std::sync::{Arc, OnceLock};

use crossbeam_channel::Sender;

use crate::testing::cuda::{OK, Script, Step};
use crate::{Frame, Live, Pipeline};

/// The step in which a frame's graph is launched.
pub(crate) const GRAPH_LAUNCH: &str = "cuGraphLaunch(stream 0)";

/// A script whose steps all succeed until it is activated, so that its hook spares the set-up.
pub(crate) struct DeferredScript {
    pub(crate) script: &'static Script,
    active: Arc<OnceLock<&'static Script>>,
}

impl DeferredScript {
    /// The hook is also given the script that calls it.
    pub(crate) fn new(hook: impl Fn(&Script, &Step) -> u32 + Send + Sync + 'static) -> Self {
        let active = Arc::new(OnceLock::<&'static Script>::new());
        let active_in_hook = active.clone();
        let script = Script::new(move |step| match active_in_hook.get() {
            Some(script) => hook(script, step),
            None => OK,
        });
        Self { script, active }
    }

    pub(crate) fn activate(&self) {
        self.active.get_or_init(|| self.script);
    }
}

/// Returns how often `step` is in a script's log.
pub(crate) fn count_steps(log: &[String], step: &str) -> usize {
    log.iter().filter(|logged| *logged == step).count()
}

/// Checks that everything that was created through the driver has been freed, and only once.
#[track_caller]
pub(crate) fn assert_all_freed(script: &Script) {
    let state = script.state();
    assert!(state.inventory.is_empty(), "not freed: {:?}", state.inventory);
    assert_eq!(state.bad_frees, 0);
}

/// Finishes the loan on a stream whose work ends only when [`end_stream_work`] is called.
#[allow(unsafe_code)]
pub(crate) fn finish_on_scripted_stream(frame: Frame) {
    // SAFETY: the scripted driver ignores the stream.
    unsafe { frame.finish_on(std::ptr::null_mut()) }.unwrap();
}

/// Calls the host function that was last put on a stream, as the driver does when the work ends.
pub(crate) fn end_stream_work(script: &Script) {
    let (function, argument) = script.state().host_functions.pop().unwrap();
    function(argument);
}

/// Starts a run whose first frame is blocked inside `blocked_step` until the sender is dropped.
pub(crate) fn start_blocked_in(
    blocked_step: &'static str,
    pipeline: Pipeline,
) -> (Live, Sender<()>) {
    let (unblock, unblocked) = crossbeam_channel::bounded(0);
    let deferred = DeferredScript::new(move |_, step| {
        if step.text == blocked_step {
            _ = unblocked.recv();
        }
        OK
    });
    let ready = pipeline.prepare_with(deferred.script.driver()).unwrap();
    deferred.script.await_graph();
    deferred.activate();
    (ready.start(), unblock)
}
