//! Offers the newest results to other processes, from a thread that borrows them as a consumer does.

mod sample;

use std::sync::Arc;

use iceoryx2::port::publisher::{Publisher, PublisherCreateError};
use iceoryx2::prelude::*;

use self::sample::SampleLayout;
use super::consumer::Frame;
use super::realtime::SourceResources;
use crate::base::error::{Error, ErrorKind, Result};
use crate::memory::Slots;
use crate::monitor::SourceState;
use crate::plan::Layout;
use crate::source::HelperThread;
use crate::sys::{io, signals};
use crate::timing::{Published, RunInfo};

const MAX_READERS: usize = 8;
/// A reader can hold one sample while it takes the next.
const SAMPLES_HELD_PER_READER: usize = 2;

type Port = Publisher<ipc_threadsafe::Service, [u8], ()>;

/// Describes the service `name` for the report.
pub(super) fn describe(name: &str, layout: &Layout) -> Published {
    Published { name: name.into(), copied_bytes_per_frame: SampleLayout::new(layout).bytes as u64 }
}

/// If the source is published, opens its service and adds the publishing thread to `helpers`.
pub(super) fn add_helper(
    mut helpers: Vec<HelperThread>,
    resources: &SourceResources,
    state: &Arc<SourceState>,
) -> Result<Vec<HelperThread>> {
    let Some(Published { name, .. }) = &resources.info.source.published else {
        return Ok(helpers);
    };
    let sample_layout = SampleLayout::new(&resources.slots.layout);
    let thread = PublisherThread {
        name: name.clone(),
        port: open(name, sample_layout.bytes)?,
        sample_layout,
        info: resources.info.clone(),
        slots: resources.slots.clone(),
        state: state.clone(),
    };
    helpers.push(HelperThread::new("publisher", move || thread.run()));
    Ok(helpers)
}

struct PublisherThread {
    name: String,
    port: Port,
    sample_layout: SampleLayout,
    info: Arc<RunInfo>,
    slots: Arc<Slots>,
    state: Arc<SourceState>,
}

impl PublisherThread {
    /// Publishes the newest results each time that there are new ones, until the source ends.
    fn run(self) {
        signals::block_all();
        let mut next_frame = 0;
        let mut has_warned = false;
        self.state.consumer.wait_for(|| {
            // The ending is read before the slots, so that the last results are not missed.
            let has_ended = self.state.ending().is_some();
            if let Some(loan) = self.slots.lend_for_copy()
                && loan.meta.number >= next_frame
            {
                next_frame = loan.meta.number + 1;
                let frame = Frame::untimed(loan, 0, &self.info, &self.state);
                if let Err(error) = self.send(frame)
                    && !has_warned
                {
                    has_warned = true;
                    log::warn!("a frame was not published as {:?}: {error}", self.name);
                }
            }
            has_ended
        });
    }

    #[allow(unsafe_code)]
    fn send(&self, frame: Frame) -> Result<(), Box<dyn std::error::Error>> {
        let sample = self.port.loan_slice_uninit(self.sample_layout.bytes)?;
        // SAFETY: shared memory starts as zeros, and only ever holds bytes, so all are initialized.
        let mut sample = unsafe { sample.assume_init() };
        self.sample_layout.write(&frame, sample.payload_mut())?;
        // The slot is released before the readers are woken.
        drop(frame);
        sample.send()?;
        Ok(())
    }
}

/// Opens the service `name`, for samples of `sample_bytes`.
fn open(name: &str, sample_bytes: usize) -> Result<Port> {
    let iceoryx_error = |error: &dyn std::fmt::Debug| {
        let message = format!(
            "cannot publish {name:?}: iceoryx2 says {error:?}. If another user owns /tmp/iceoryx2, \
             set a root-path of your own in ~/.config/iceoryx2/iceoryx2.toml; and no other kind of \
             service may have that name"
        );
        Error::new(ErrorKind::System, message)
    };
    let service_name = ServiceName::new(name).map_err(|_| {
        Error::settings(format!(
            "{name:?} cannot be published: give a name of 1 to 255 ASCII characters"
        ))
    })?;
    // iceoryx2's warnings are about cases that are handled here.
    set_log_level_from_env_or(LogLevel::Error);
    // Creating a node also removes what crashed processes have left behind.
    let node = NodeBuilder::new()
        .signal_handling_mode(SignalHandlingMode::Disabled)
        .create::<ipc_threadsafe::Service>()
        .map_err(|error| iceoryx_error(&error))?;
    // No payload alignment is set, because iceoryx2 would apply it to each byte of the slice.
    let service = node
        .service_builder(&service_name)
        .publish_subscribe::<[u8]>()
        .max_publishers(1)
        .max_subscribers(MAX_READERS)
        .history_size(0)
        .subscriber_max_buffer_size(1)
        .subscriber_max_borrowed_samples(SAMPLES_HELD_PER_READER)
        .enable_safe_overflow(true)
        .open_or_create()
        .map_err(|error| iceoryx_error(&error))?;
    if let Some(free_bytes) = io::free_bytes("/dev/shm".as_ref()) {
        check_shared_memory(name, sample_bytes, free_bytes)?;
    }
    service
        .publisher_builder()
        .initial_max_slice_len(sample_bytes)
        .max_loaned_samples(1)
        .backpressure_strategy(BackpressureStrategy::DiscardData)
        .create()
        .map_err(|error| match error {
            PublisherCreateError::ExceedsMaxSupportedPublishers => Error::settings(format!(
                "{name:?} is being published already: end that run, or choose another name"
            )),
            error => iceoryx_error(&error),
        })
}

/// Fails if `/dev/shm` is too small for one reader, and warns if it is too small for the most.
///
/// Its pages are allocated only when they are first written, and a lack of one then kills the process.
fn check_shared_memory(name: &str, sample_bytes: usize, free_bytes: u64) -> Result<()> {
    let needed_bytes = |readers: usize| {
        // Each reader also has one sample queued, and the publisher is writing one.
        let samples = readers * (SAMPLES_HELD_PER_READER + 1) + 1;
        (samples * sample_bytes) as u64
    };
    let shortage = |readers, description| {
        format!(
            "publishing {name:?} to {description} can take {} MB of /dev/shm, which has {} MB free: \
             make room, as with Docker's --shm-size",
            needed_bytes(readers).div_ceil(1_000_000),
            free_bytes / 1_000_000
        )
    };
    if free_bytes < needed_bytes(1) {
        return Err(Error::new(ErrorKind::System, shortage(1, "one reader")));
    }
    if free_bytes < needed_bytes(MAX_READERS) {
        log::warn!("{}", shortage(MAX_READERS, "many readers"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn too_little_shared_memory_for_one_reader_is_refused() {
        let with = |free| super::check_shared_memory("camera", 5_000_000, free);
        assert!(with(20_000_000).is_ok());
        assert!(with(19_999_999).unwrap_err().to_string().contains("take 20 MB of /dev/shm"));
    }
}
