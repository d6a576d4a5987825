//! Escapes text for HTML.

use std::fmt::{self, Display, Formatter, Write};

/// Displays its contents safely in an element or an attribute. Every string that comes from a run
/// must pass through this, since a recording can hold any names.
pub(super) struct Escaped<T>(pub(super) T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for character in self.0.to_string().chars() {
            match character {
                '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(character))?,
                _ => f.write_char(character)?,
            }
        }
        Ok(())
    }
}
