//! The boxes and labels that a user puts on the live page.
// Only the user's threads and the server's take the lock here.
#![allow(clippy::disallowed_types)]

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::Serialize;

/// Boxes that have not been renewed for this long no longer belong to the picture.
const LIFETIME: Duration = Duration::from_secs(2);
/// The page shows no more than this, and the rest is left out.
const MAX_BOXES: usize = 1000;
const MAX_LABEL_CHARS: usize = 100;

/// A box on the picture.
#[derive(Clone, Debug, Serialize)]
pub struct Annotation {
    /// The left, top, right and bottom, in the picture's pixels.
    pub edges: [f32; 4],
    pub label: String,
}

struct Latest {
    given_at: Instant,
    boxes: Arc<[Annotation]>,
}

/// Holds the latest boxes of each source.
#[derive(Clone, Default)]
pub struct Annotator(Arc<Mutex<HashMap<usize, Latest>>>);

impl Annotator {
    /// Replaces a source's boxes. One whose edges are not all finite is left out.
    pub fn set(&self, source: usize, boxes: impl Iterator<Item = Annotation>) {
        let is_finite =
            |annotation: &Annotation| annotation.edges.iter().all(|edge| edge.is_finite());
        let shorten = |Annotation { edges, label }| Annotation {
            edges,
            label: label.chars().take(MAX_LABEL_CHARS).collect(),
        };
        let boxes = boxes.filter(is_finite).take(MAX_BOXES).map(shorten).collect();
        let latest = Latest { given_at: Instant::now(), boxes };
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(source, latest);
    }

    pub(super) fn get(&self, source: usize) -> Arc<[Annotation]> {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let fresh = all.get(&source).filter(|latest| latest.given_at.elapsed() < LIFETIME);
        fresh.map(|latest| latest.boxes.clone()).unwrap_or_default()
    }
}
