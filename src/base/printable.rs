//! Paths and names as they are printed.

use std::ffi::OsStr;

/// Escapes control characters, which could otherwise forge a line or command a terminal.
#[cfg_attr(not(feature = "flags"), allow(unreachable_pub))]
pub fn printable(text: impl AsRef<OsStr>) -> String {
    let escaped = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
    text.as_ref().to_string_lossy().chars().map(escaped).collect()
}
