//! Applies an optional value to one of the library's builders.

use crate::{MonitorBuilder, Pipeline, Source};

/// A builder whose defaults hold for every option that was not given.
pub trait Builder: Sized {
    /// Calls the builder's method `set` if there is a value.
    fn with<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl Builder for Source {}
impl Builder for Pipeline {}
impl Builder for MonitorBuilder {}
