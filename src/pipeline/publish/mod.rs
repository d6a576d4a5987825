//! Offers the newest results to other processes, and takes their reports on what they did with them.
//!
//! ```text
//! publisher ─── samples, wake-ups ───► reader
//! recorder ◄─── reports ────────────── reader
//! ```
//!
//! | File | Job |
//! |---|---|
//! | `services` | The three iceoryx2 services of a name |
//! | `header`, `layout` | The bytes of a sample |
//! | `report` | The bytes of a report |
//! | `publisher`, `reports` | The run's side |
//! | `reader`, `sample` | The other process's side: the public [`Reader`] and [`Sample`] |

mod header;
mod layout;
mod publisher;
mod reader;
mod report;
mod reports;
mod sample;
mod services;

pub(super) use publisher::{describe, open};
pub use reader::{Reader, Received};
pub(super) use reports::Reports;
pub use sample::{Array, Sample};
