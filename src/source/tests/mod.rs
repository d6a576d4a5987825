//! Tests that cross the folders of `source`.

mod files;
mod playback;
