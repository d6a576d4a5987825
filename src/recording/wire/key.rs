//! The binary form of a span's key.

use serde::{Deserialize, Serialize};

use crate::base::span::{Activity, SpanKey};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct WireKey {
    activity: u32,
    /// The stage counted from 1, or 0 for no stage.
    stage: u32,
}

impl From<SpanKey> for WireKey {
    fn from(key: SpanKey) -> Self {
        Self {
            activity: key.activity.0.into(),
            stage: key.stage.map_or(0, |stage| u32::from(stage) + 1),
        }
    }
}

impl WireKey {
    /// Returns `None` if a number is out of range.
    pub(super) fn decode(self) -> Option<SpanKey> {
        Some(SpanKey {
            activity: Activity(self.activity.try_into().ok()?),
            stage: u8::try_from(self.stage).ok()?.checked_sub(1),
        })
    }
}
