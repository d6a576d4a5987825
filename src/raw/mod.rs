//! Decides how a raw sensor's samples become a picture: their shift, black level, level window and
//! gamma, and the automatic exposure and white balance. The arithmetic is in `image/levels.rs`.
//!
//! | When | What | Where |
//! |---|---|---|
//! | Set-up | [`Raw`] resolves the user's [`RawOptions`] against the defaults of an [`Origin`] | `setup.rs` |
//! | Frame thread | [`Tuning`] gives each frame its gains and its scale | `tuner.rs` |
//! | Frame thread | [`LevelFinder`] finds that scale from a sample of the frames | `level_finder.rs`, `shift.rs`, `window.rs` |
//! | Tuner thread | [`Tuner`](tuner::Tuner) runs the loops for exposure and white balance | `tuner.rs`, `exposure.rs`, `balance.rs` |
//! | Other threads | [`RawReporter`] describes what was found, for the log and the report | `findings.rs` |

mod balance;
mod exposure;
mod findings;
mod level_finder;
mod options;
mod origin;
mod sample;
mod setup;
mod shift;
#[cfg(test)]
mod tests;
mod tuner;
mod window;

pub(crate) use exposure::{AutoExposure, ControlRange, ExposureSetting};
pub(crate) use findings::RawReporter;
pub(crate) use level_finder::LevelFinder;
pub(crate) use options::{RawOptions, WindowOption};
pub(crate) use origin::{Alignment, Origin};
pub(crate) use setup::Raw;
pub(crate) use tuner::{RawControls, Tuning};
