//! Makes paths and names safe to print.

use std::ffi::OsStr;

/// Returns `text` with its control characters escaped. Unescaped, they could forge a line in a log
/// or send commands to a terminal.
#[cfg_attr(not(feature = "flags"), allow(unreachable_pub))]
pub fn printable(text: impl AsRef<OsStr>) -> String {
    let mut escaped = String::new();
    for character in text.as_ref().to_string_lossy().chars() {
        if character.is_control() {
            escaped.extend(character.escape_debug());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
