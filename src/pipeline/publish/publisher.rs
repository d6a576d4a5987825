//! The thread that copies the newest results out. It borrows them as a consumer does.

use std::sync::Arc;

use crossbeam_channel::Sender;
use iceoryx2::port::notifier::Notifier;
use iceoryx2::port::publisher::{Publisher, PublisherCreateError};
use iceoryx2::prelude::*;

use super::layout::SampleLayout;
use super::reports::Reports;
use super::services::{Channel, Ipc, MAX_READERS, SAMPLES_HELD_PER_READER, Services};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::time;
use crate::memory::Slots;
use crate::monitor::SourceState;
use crate::pipeline::consumer::Frame;
use crate::pipeline::realtime::SourceResources;
use crate::plan::Layout;
use crate::source::HelperThread;
use crate::sys::{io, signals};
use crate::timing::{LoanRecord, Published, RunInfo};

/// Describes the service `name` for the report.
pub(in crate::pipeline) fn describe(name: &str, layout: &Layout, has_picture: bool) -> Published {
    let copied_bytes_per_frame = SampleLayout::new(layout, has_picture).bytes as u64;
    Published { name: name.into(), copied_bytes_per_frame, has_picture }
}

/// If the source is published, opens its services. Returns the publishing thread, and what the
/// recorder needs to pass the readers' loans on to `loans`.
pub(in crate::pipeline) fn open(
    resources: &SourceResources,
    state: &Arc<SourceState>,
    loans: &Sender<LoanRecord>,
) -> Result<Option<(HelperThread, Reports)>> {
    let Some(Published { name, has_picture, .. }) = &resources.info.source.published else {
        return Ok(None);
    };
    let sample_layout = SampleLayout::new(&resources.slots.layout, *has_picture);
    let channel = Channel::new(name)?;
    let services = channel.create()?;
    let port = open_port(&channel, &services, sample_layout.bytes)?;
    let notifier = services.wake_ups.as_ref().map(|service| service.notifier_builder().create());
    let run = time::now();
    let thread = PublisherThread {
        name: name.clone(),
        run,
        port,
        notifier: notifier.transpose().map_err(|error| channel.error(&error))?,
        sample_layout,
        info: resources.info.clone(),
        slots: resources.slots.clone(),
        state: state.clone(),
    };
    let deadline = resources.info.loan_deadline();
    let reports = Reports::new(&channel, services, run, deadline, state.clone(), loans.clone())?;
    Ok(Some((HelperThread::new("publisher", move || thread.run()), reports)))
}

struct PublisherThread {
    name: String,
    run: u64,
    port: Publisher<Ipc, [u8], ()>,
    notifier: Option<Notifier<Ipc>>,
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
        self.sample_layout.write(&frame, self.run, sample.payload_mut())?;
        // The slot is released before the readers are woken.
        drop(frame);
        sample.send()?;
        if let Some(notifier) = &self.notifier {
            // A reader that is not woken still finds the sample at its next look.
            let _ = notifier.notify();
        }
        Ok(())
    }
}

fn open_port(
    channel: &Channel,
    services: &Services,
    sample_bytes: usize,
) -> Result<Publisher<Ipc, [u8], ()>> {
    let name = &channel.name;
    if let Some(space) = io::disk_space("/dev/shm".as_ref()) {
        check_shared_memory(name, sample_bytes, space.free)?;
    }
    services
        .samples
        .publisher_builder()
        .initial_max_slice_len(sample_bytes)
        .max_loaned_samples(1)
        .backpressure_strategy(BackpressureStrategy::DiscardData)
        .create()
        .map_err(|error| match error {
            PublisherCreateError::ExceedsMaxSupportedPublishers => Error::settings(format!(
                "{name:?} is being published already: end that run, or choose another name"
            )),
            error => channel.error(&error),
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
