//! The wrapper around GStreamer 1.14 and later, which is loaded at run time.
//!
//! The `gstreamer` crate is not used, because it links to the library, and the command must start on
//! machines that lack it.
//!
//! | File | Contents |
//! |---|---|
//! | `abi`, `api` | GStreamer's structs, and the table of its functions |
//! | `element`, `pipeline` | Owned references, properties, parsing and changes of state |
//! | `bus` | A pipeline's errors, warnings and end |
//! | `sink` | The `appsink` that frames are pulled from |
//! | `sample`, `mapping` | One buffer with its caps and times, and access to its memory |
//! | `cuda` | Sharing our CUDA context with GStreamer's own CUDA elements |

mod abi;
mod api;
mod bus;
mod cuda;
mod element;
mod mapping;
mod pipeline;
mod sample;
mod sink;

pub(crate) use api::{LoadError, has_element, version};
pub(crate) use bus::{Complaint, ComplaintKind, Message};
pub(crate) use element::Element;
pub(crate) use mapping::{Mapping, PlaneView};
pub(crate) use pipeline::{ParseError, Pipeline, State, StateChange};
pub(crate) use sample::{Caps, ColourMatrix, MemoryKind, Sample};
pub(crate) use sink::AppSink;
