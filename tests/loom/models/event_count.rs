//! The event count: no wake-up is lost, and a new epoch shows what the notifier wrote.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::check;
use crate::event_count::EventCount;
use crate::stand_ins::memory::Guarded;
use crate::stand_ins::os::spawn;
use crate::sync::AtomicU32;

/// The condition is a relaxed counter, so all the ordering has to come from the event count.
#[derive(Default)]
struct Shared {
    events: EventCount,
    counter: AtomicU32,
    data: Guarded<u32>,
}

impl Shared {
    fn count_up(&self) {
        self.counter.fetch_add(1, Relaxed);
        self.events.notify();
    }

    fn wait_for_count(&self, count: u32) {
        self.events.wait_for(|| self.counter.load(Relaxed) == count);
    }
}

#[test]
fn no_wake_up_is_lost() {
    check(4, || {
        let shared = Arc::new(Shared::default());
        let waiter = spawn({
            let shared = shared.clone();
            move || shared.wait_for_count(2)
        });
        shared.count_up();
        shared.count_up();
        waiter.join().unwrap();
    });
}

#[test]
fn one_notification_wakes_every_waiter() {
    check(3, || {
        let shared = Arc::new(Shared::default());
        let waiters =
            [shared.clone(), shared.clone()].map(|it| spawn(move || it.wait_for_count(1)));
        shared.count_up();
        for waiter in waiters {
            waiter.join().unwrap();
        }
    });
}

#[test]
fn a_new_epoch_shows_what_the_notifier_wrote() {
    check(4, || {
        let shared = Arc::new(Shared::default());
        let first_epoch = shared.events.epoch();
        let notifier = spawn({
            let shared = shared.clone();
            move || {
                shared.data.write(7);
                shared.events.notify();
            }
        });
        if shared.events.epoch() != first_epoch {
            assert_eq!(shared.data.read(), 7);
        }
        notifier.join().unwrap();
    });
}
