//! Stands in for `src/sys/sync.rs`: loom's primitives, wrapped to close four gaps in loom 0.7.
//!
//! 1. Loom lets a `SeqCst` load return an atomic's initial value after a `SeqCst` store, which
//!    would fail correct code. [`Atomic::new`] stores the initial value again, as `SeqCst`.
//! 2. Loom remembers only the last access to an atomic. If thread A loads it, and B then loads and
//!    stores it, loom never tries B's store before A's load. See [`Atomic::conflicts`].
//! 3. Loom makes any two `SeqCst` fences synchronise, which would hide races. See [`fence`].
//! 4. Loom's `Arc::strong_count` acquires, and the real one does not. See [`Arc`].

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};

pub(crate) use loom::thread::JoinHandle;

use super::os::{MAX_THREADS, thread_index};
use super::weaken;

pub(crate) type AtomicU32 = Atomic<u32>;
pub(crate) type AtomicU64 = Atomic<u64>;
pub(crate) type AtomicUsize = Atomic<usize>;
pub(crate) type AtomicBool = Atomic<bool>;

/// A value that an [`Atomic`] can hold.
pub(crate) trait Word: Copy + Default {
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

macro_rules! integer_words {
    ($($integer:ty),*) => {$(
        impl Word for $integer {
            fn to_bits(self) -> u64 {
                self as u64
            }

            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}
integer_words!(u32, u64, usize);

impl Word for bool {
    fn to_bits(self) -> u64 {
        self.into()
    }

    fn from_bits(bits: u64) -> Self {
        bits != 0
    }
}

pub(crate) struct Atomic<T> {
    bits: loom::sync::atomic::AtomicU64,
    /// A dummy atomic for each thread. A load stores to its own thread's, and a write to all the
    /// others', so loom sees every conflict between a load and a write, and tries both orders.
    /// Nothing loads the dummies, so they order nothing.
    conflicts: [loom::sync::atomic::AtomicBool; MAX_THREADS],
    word: PhantomData<T>,
}

impl<T: Word> Atomic<T> {
    pub(crate) fn new(value: T) -> Self {
        let bits = loom::sync::atomic::AtomicU64::new(value.to_bits());
        bits.store(value.to_bits(), SeqCst);
        Self { bits, conflicts: Default::default(), word: PhantomData }
    }

    fn announce_load(&self) {
        self.conflicts[thread_index()].store(true, Relaxed);
    }

    /// Makes loom try this moment both before and after other threads' loads of the atomic.
    pub(super) fn announce_write(&self) {
        let writer = thread_index();
        for (thread, conflict) in self.conflicts.iter().enumerate() {
            if thread != writer {
                conflict.store(true, Relaxed);
            }
        }
    }

    #[track_caller]
    pub(crate) fn load(&self, ordering: Ordering) -> T {
        self.announce_load();
        T::from_bits(self.bits.load(weaken::apply(ordering, Acquire)))
    }

    #[track_caller]
    pub(crate) fn store(&self, value: T, ordering: Ordering) {
        self.announce_write();
        self.bits.store(value.to_bits(), weaken::apply(ordering, Release));
    }

    #[track_caller]
    pub(crate) fn compare_exchange(
        &self,
        current: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        self.announce_write();
        let success = weaken::apply(success, AcqRel);
        let failure = weaken::apply(failure, Acquire);
        let result = self.bits.compare_exchange(current.to_bits(), new.to_bits(), success, failure);
        result.map(T::from_bits).map_err(T::from_bits)
    }

    #[track_caller]
    pub(crate) fn fetch_update(
        &self,
        success: Ordering,
        failure: Ordering,
        mut update: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T> {
        let mut current = self.load(failure);
        while let Some(new) = update(current) {
            match self.compare_exchange(current, new, success, failure) {
                Ok(previous) => return Ok(previous),
                Err(actual) => current = actual,
            }
        }
        Err(current)
    }
}

macro_rules! read_modify_writes {
    ($($operation:ident),*) => {
        impl<T: Word> Atomic<T> {$(
            #[track_caller]
            pub(crate) fn $operation(&self, value: T, ordering: Ordering) -> T {
                self.announce_write();
                T::from_bits(self.bits.$operation(value.to_bits(), weaken::apply(ordering, AcqRel)))
            }
        )*}
    };
}
read_modify_writes!(swap, fetch_add, fetch_sub, fetch_or, fetch_min);

impl<T: Word> Default for Atomic<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> fmt::Debug for Atomic<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Atomic")
    }
}

/// A fence that is at most acquire and release, which is all that the protocols rely on.
#[track_caller]
pub(crate) fn fence(ordering: Ordering) {
    match weaken::apply(ordering, AcqRel) {
        Relaxed => {}
        SeqCst => loom::sync::atomic::fence(AcqRel),
        ordering => loom::sync::atomic::fence(ordering),
    }
}

/// An `Arc` whose count has the orderings of the standard library's.
pub(crate) struct Arc<T>(std::sync::Arc<(T, AtomicUsize)>);

impl<T> Arc<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::sync::Arc::new((value, AtomicUsize::new(1))))
    }

    fn count(&self) -> &AtomicUsize {
        &self.0.1
    }

    pub(crate) fn strong_count(this: &Self) -> usize {
        this.count().load(Relaxed)
    }

    pub(crate) fn get_mut(this: &mut Self) -> Option<&mut T> {
        std::sync::Arc::get_mut(&mut this.0).map(|(value, _)| value)
    }
}

impl<T> Clone for Arc<T> {
    fn clone(&self) -> Self {
        self.count().fetch_add(1, Relaxed);
        Self(self.0.clone())
    }
}

impl<T> Deref for Arc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0
    }
}

impl<T> Drop for Arc<T> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.count().fetch_sub(1, Release);
        }
    }
}
