//! Sources that GStreamer supplies: any pipeline, a CSI camera, an RTSP stream or a video file.
//!
//! Opening such a source starts its pipeline, and waits for the first frame, whose caps give the
//! run's format. The puller thread then passes each buffer on to a `Playback`, from which the frame
//! thread takes it. So the frame thread never calls GStreamer, which allocates and takes locks.
//!
//! | File | Job |
//! |---|---|
//! | `launch`, `recipe` | Turn a `Location` into a pipeline, with any converters and our sink |
//! | `connection` | One playing pipeline: its samples, its errors and its end |
//! | `formats`, `mapper`, `nvmm` | Find a sample's format and planes, in the CPU's or the GPU's memory |
//! | `open`, `origin`, `stream` | Negotiate the format and the route, describe them, and start |
//! | `puller`, `publisher`, `copy` | The thread that pulls and reconnects, and its handing on of frames |
//! | `timing`, `intervals` | When each frame counts as complete, and what was lost before it |
//! | `backlog`, `completeness` | Warnings of frames that queue upstream, or that a file lacks |
//! | `state` | The counts, warnings and stop that other threads use |
//! | `remedies` | Errors in words, with the package to install |

mod backlog;
mod completeness;
mod connection;
mod copy;
mod formats;
mod intervals;
mod launch;
mod mapper;
mod nvmm;
mod open;
mod origin;
mod publisher;
mod puller;
mod recipe;
mod remedies;
mod state;
mod stream;
mod timing;

pub(crate) use open::OpenContext;
pub(super) use open::open;
pub(crate) use remedies::package_of;
pub(crate) use stream::Stream;
