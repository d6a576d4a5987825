//! Locking for the objects that Python holds.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic becomes one call's exception, so it must not make later calls fail too.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
