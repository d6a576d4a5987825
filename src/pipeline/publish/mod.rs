//! Offers the newest results to other processes, from a thread that borrows them as a consumer does.

mod sample;

use std::sync::Arc;

use iceoryx2::port::publisher::{Publisher, PublisherCreateError};
use iceoryx2::prelude::*;

use super::Frame;
use super::frame_thread::SourceResources;
use super::shared::Shared;
use crate::base::error::{Error, ErrorKind, Result};
use crate::plan::Layout;
use crate::source::Helper;
use crate::sys::{io, signals};
use crate::timing::Published;

const MOST_READERS: usize = 8;
/// A reader can hold one sample while it takes the next.
const SAMPLES_HELD: usize = 2;

type Port = Publisher<ipc_threadsafe::Service, [u8], ()>;

pub(super) fn describe(name: &str, layout: &Layout) -> Published {
    Published { name: name.into(), copied_bytes_per_frame: sample::SampleLayout::new(layout).bytes as u64 }
}

/// Shared memory is found only when it is first written, and a lack of it then kills the process.
fn check_room(name: &str, bytes: usize, free: u64) -> Result<()> {
    let needed = |readers: usize| ((readers * (SAMPLES_HELD + 1) + 1) * bytes) as u64;
    let lack = |readers, who| {
        format!(
            "publishing {name:?} to {who} can take {} MB of /dev/shm, which has {} MB free: make room, as with Docker's --shm-size",
            needed(readers).div_ceil(1_000_000),
            free / 1_000_000
        )
    };
    if free < needed(1) {
        return Err(Error::new(ErrorKind::System, lack(1, "one reader")));
    }
    if free < needed(MOST_READERS) {
        log::warn!("{}", lack(MOST_READERS, "many readers"));
    }
    Ok(())
}

fn open(name: &str, bytes: usize) -> Result<Port> {
    let refuse = |why: &dyn std::fmt::Debug| {
        Error::new(
            ErrorKind::System,
            format!(
                "cannot publish {name:?}: iceoryx2 says {why:?}. If another user owns /tmp/iceoryx2, set a root-path of your own in ~/.config/iceoryx2/iceoryx2.toml; and no other kind of service may have that name"
            ),
        )
    };
    let service_name = ServiceName::new(name).map_err(|_| {
        Error::settings(format!(
            "{name:?} cannot be published: give a name of 1 to 255 ASCII characters"
        ))
    })?;
    // Its own warnings are of things that we handle.
    set_log_level_from_env_or(LogLevel::Error);
    // Making a node clears away what crashed processes have left.
    let node = NodeBuilder::new()
        .signal_handling_mode(SignalHandlingMode::Disabled)
        .create::<ipc_threadsafe::Service>()
        .map_err(|why| refuse(&why))?;
    // No payload alignment: iceoryx2 would give that much room to each byte.
    let service = node
        .service_builder(&service_name)
        .publish_subscribe::<[u8]>()
        .max_publishers(1)
        .max_subscribers(MOST_READERS)
        .history_size(0)
        .subscriber_max_buffer_size(1)
        .subscriber_max_borrowed_samples(SAMPLES_HELD)
        .enable_safe_overflow(true)
        .open_or_create()
        .map_err(|why| refuse(&why))?;
    io::free_bytes("/dev/shm".as_ref()).map_or(Ok(()), |free| check_room(name, bytes, free))?;
    service
        .publisher_builder()
        .initial_max_slice_len(bytes)
        .max_loaned_samples(1)
        .backpressure_strategy(BackpressureStrategy::DiscardData)
        .create()
        .map_err(|why| match why {
            PublisherCreateError::ExceedsMaxSupportedPublishers => Error::settings(format!(
                "{name:?} is being published already: end that run, or choose another name"
            )),
            why => refuse(&why),
        })
}

/// `None` unless the source is published.
pub(super) fn helper(
    SourceResources { info, slots, .. }: &SourceResources,
    shared: &Arc<Shared>,
) -> Result<Option<Helper>> {
    let Some(Published { name, .. }) = info.source.published.clone() else { return Ok(None) };
    let plan = sample::SampleLayout::new(&slots.layout);
    let info = info.clone();
    let slots = slots.clone();
    let shared = shared.clone();
    let port = open(&name, plan.bytes)?;
    let publish = move || {
        signals::block_all();
        let mut next = 0;
        let mut has_warned = false;
        shared.consumer.wait_for(|| {
            let has_ended = shared.ending().is_some();
            if let Some(loan) = slots.lend_for_copy().filter(|loan| loan.meta.number >= next) {
                next = loan.meta.number + 1;
                let sent = send(&port, &plan, Frame::unaccounted(loan, 0, &info, &shared));
                if let Some(why) = sent.err().filter(|_| !std::mem::replace(&mut has_warned, true))
                {
                    log::warn!("a frame was not published as {name:?}: {why}");
                }
            }
            has_ended
        });
    };
    Ok(Some(("publisher", Box::new(publish))))
}

#[allow(unsafe_code)]
fn send(port: &Port, plan: &sample::SampleLayout, frame: Frame) -> Result<(), Box<dyn std::error::Error>> {
    // SAFETY: shared memory starts as zeros, and only ever holds bytes.
    let mut sample = unsafe { port.loan_slice_uninit(plan.bytes)?.assume_init() };
    plan.write(&frame, sample.payload_mut())?;
    drop(frame);
    Ok(sample.send().map(drop)?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn too_little_shared_memory_for_one_reader_is_refused() {
        let with = |free| super::check_room("camera", 5_000_000, free);
        assert!(with(20_000_000).is_ok());
        assert!(with(19_999_999).unwrap_err().to_string().contains("take 20 MB of /dev/shm"));
    }
}
