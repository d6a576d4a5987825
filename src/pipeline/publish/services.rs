//! The iceoryx2 services of one published name: the samples, the wake-ups and the reports.

use std::fmt::Debug;

use iceoryx2::prelude::*;
use iceoryx2::service::port_factory::{event, publish_subscribe};

use crate::base::error::{Error, ErrorKind, Result};

pub(super) const MAX_READERS: usize = 8;
/// A reader can hold one sample while it takes the next.
pub(super) const SAMPLES_HELD_PER_READER: usize = 2;
/// The recorder takes the reports every 10 ms.
const REPORTS_QUEUED_PER_READER: usize = 128;

pub(super) type Ipc = ipc_threadsafe::Service;
pub(super) type ByteService = publish_subscribe::PortFactory<Ipc, [u8], ()>;

pub(super) struct Services {
    pub(super) samples: ByteService,
    /// This and `reports` are `None` for a reader of release 1's publisher.
    pub(super) wake_ups: Option<event::PortFactory<Ipc>>,
    pub(super) reports: Option<ByteService>,
}

/// A name that is valid, with this process's connection to iceoryx2.
pub(super) struct Channel {
    pub(super) name: String,
    node: Node<Ipc>,
    samples: ServiceName,
    wake_ups: ServiceName,
    reports: ServiceName,
}

impl Channel {
    pub(super) fn new(name: &str) -> Result<Self> {
        let service_name = |text: &str| {
            ServiceName::new(text).map_err(|_| {
                Error::settings(format!(
                    "{name:?} cannot be published: give a name of 1 to 255 ASCII characters"
                ))
            })
        };
        // The name may be as long as any can be, so the others have only its start and its checksum.
        let checksum = crc32fast::hash(name.as_bytes());
        let beside = |role| service_name(&format!("{name:.200}#{checksum:08x}/{role}"));
        let samples = service_name(name)?;
        // iceoryx2's warnings are about cases that are handled here.
        set_log_level_from_env_or(LogLevel::Error);
        // Creating a node also removes what crashed processes have left behind.
        let node = NodeBuilder::new()
            .signal_handling_mode(SignalHandlingMode::Disabled)
            .create::<Ipc>()
            .map_err(|error| iceoryx_error(name, &error))?;
        let wake_ups = beside("wake-ups")?;
        let reports = beside("reports")?;
        Ok(Self { name: name.into(), node, samples, wake_ups, reports })
    }

    pub(super) fn error(&self, error: &dyn Debug) -> Error {
        iceoryx_error(&self.name, error)
    }

    /// Creates the services, unless a reader has kept those of an earlier run alive.
    pub(super) fn create(&self) -> Result<Services> {
        let wake_ups = self.node.service_builder(&self.wake_ups).event().open_or_create();
        let wake_ups = wake_ups.map_err(|error| self.error(&error))?;
        let reports = self
            .node
            .service_builder(&self.reports)
            .publish_subscribe::<[u8]>()
            .max_publishers(MAX_READERS)
            .max_subscribers(1)
            .history_size(0)
            .subscriber_max_buffer_size(REPORTS_QUEUED_PER_READER)
            .enable_safe_overflow(true)
            .open_or_create()
            .map_err(|error| self.error(&error))?;
        // The samples come last, so that a reader which finds them finds the other two as well. No
        // payload alignment is set, because iceoryx2 would apply it to each byte of the slice.
        let samples = self
            .node
            .service_builder(&self.samples)
            .publish_subscribe::<[u8]>()
            .max_publishers(1)
            .max_subscribers(MAX_READERS)
            .history_size(0)
            .subscriber_max_buffer_size(1)
            .subscriber_max_borrowed_samples(SAMPLES_HELD_PER_READER)
            .enable_safe_overflow(true)
            .open_or_create()
            .map_err(|error| self.error(&error))?;
        Ok(Services { samples, wake_ups: Some(wake_ups), reports: Some(reports) })
    }

    /// Opens the services, or returns `None` if nobody has created them yet.
    ///
    /// A reader never creates them. They would then belong to its user, who may not be the publisher's.
    pub(super) fn open(&self) -> Result<Option<Services>> {
        use iceoryx2::service::builder::publish_subscribe::PublishSubscribeOpenError::*;

        let open_bytes = |name| self.node.service_builder(name).publish_subscribe::<[u8]>().open();
        let samples = match open_bytes(&self.samples) {
            Ok(samples) => samples,
            Err(DoesNotExist | IsMarkedForDestruction | HangsInCreation | Interrupt) => {
                return Ok(None);
            }
            Err(error) => return Err(self.error(&error)),
        };
        let wake_ups = self.node.service_builder(&self.wake_ups).event().open().ok();
        Ok(Some(Services { samples, wake_ups, reports: open_bytes(&self.reports).ok() }))
    }

    /// Removes the ports of processes that have died, which otherwise count as connected.
    pub(super) fn remove_the_dead(&self) {
        self.node.try_cleanup_dead_nodes();
    }
}

fn iceoryx_error(name: &str, error: &dyn Debug) -> Error {
    let message = format!(
        "cannot use the service {name:?}: iceoryx2 says {error:?}. A reader must run as the \
         publisher's user. If another user owns /tmp/iceoryx2, set a root-path of your own in \
         ~/.config/iceoryx2/iceoryx2.toml; and no other kind of service may have that name"
    );
    Error::new(ErrorKind::System, message)
}
