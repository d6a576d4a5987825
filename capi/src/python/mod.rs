//! The functions that only the Python package calls. They are not in the header, and any release
//! may change them, because the package always comes with its own build of the library.
//!
//! They differ from the C interface in one way: no misuse from Python may crash the interpreter. So
//! a capsule owns each object and frees it, the object checks under a lock whether it has ended, and
//! nothing calls back into Python code.
//!
//! A function that can block is called without the GIL, and gets its object's address. A function
//! that says "with the GIL" must not block.
//!
//! | File | Job |
//! |---|---|
//! | `interpreter` | Capsules, and the hook on the garbage collector |
//! | `reply` | Errors and other text for Python |
//! | `lock` | The lock that each object is used under |
//! | `session` | A pipeline's run, a reader or a monitor |
//! | `feeding` | Frames from Python's arrays |
//! | `frame` | One frame of any session |
//! | `arrays`, `dlpack`, `hold` | A frame's results: as copies, in place, and for how long |
//! | `annotations` | The user's boxes, for the live page |
//! | `ros` | Diagnostics, calibrations and pictures, for the ROS node |
// Only Python's threads take the locks here.
#![allow(clippy::disallowed_types)]

mod annotations;
mod arrays;
mod dlpack;
mod feeding;
mod frame;
mod hold;
mod interpreter;
mod lock;
mod reply;
mod ros;
mod session;
