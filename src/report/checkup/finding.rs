//! One finding on a board, and how it is printed.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

/// The command that tells more about a reading that only root may take.
pub(super) const DOCTOR_AS_ROOT: &str = "sudo steadyframe doctor";

const STATUS_WIDTH: usize = 9;
const NAME_WIDTH: usize = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Fine,
    Warning,
    Unknown,
}

impl Status {
    /// Returns the status of a check, whose result is `None` if it could not be made.
    pub(super) fn of(is_fine: Option<bool>) -> Self {
        match is_fine {
            Some(true) => Self::Fine,
            Some(false) => Self::Warning,
            None => Self::Unknown,
        }
    }

    pub(super) fn fine_if(is_fine: bool) -> Self {
        Self::of(Some(is_fine))
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fine => "fine",
            Self::Warning => "warning",
            Self::Unknown => "unknown",
        })
    }
}

/// What was read from the board, in words, and whether that is fine.
pub(super) struct Reading {
    pub(super) status: Status,
    pub(super) text: String,
}

impl Reading {
    pub(super) fn new(status: Status, text: impl Into<String>) -> Self {
        Self { status, text: text.into() }
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Finding {
    pub(crate) name: &'static str,
    pub(crate) status: Status,
    pub(crate) found: String,
    /// What it does to a deadline when the status is not fine.
    effect: &'static str,
    /// A command that fixes a warning, or that tells more about an unknown status.
    pub(super) fix: Option<String>,
}

impl Finding {
    /// `reading` is `None` if nothing could be read. `fix` is left out if the status is fine.
    pub(super) fn new(
        name: &'static str,
        reading: Option<Reading>,
        effect: &'static str,
        fix: impl Into<String>,
    ) -> Self {
        let Reading { status, text } =
            reading.unwrap_or_else(|| Reading::new(Status::Unknown, "cannot be read"));
        Self {
            name,
            status,
            found: text.replace(char::is_control, " "),
            effect,
            fix: (status != Status::Fine).then(|| fix.into()),
        }
    }

    /// Suggests `command` in place of the fix if the status is unknown.
    pub(super) fn if_unknown(mut self, command: &str) -> Self {
        if self.status == Status::Unknown {
            self.fix = Some(command.into());
        }
        self
    }
}

/// `{:#}` adds the effect and the fix, unless the status is fine.
impl Display for Finding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:<STATUS_WIDTH$}{:<NAME_WIDTH$}{}", self.status, self.name, self.found)?;
        if f.alternate()
            && let Some(fix) = &self.fix
        {
            let indent = " ".repeat(STATUS_WIDTH + NAME_WIDTH);
            write!(f, "\n{indent}{}.\n{indent}$ {fix}", self.effect)?;
        }
        Ok(())
    }
}
