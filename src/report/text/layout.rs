//! Labelled lines and table rows. They are aligned with spaces, which survive being pasted.

use std::fmt::{self, Display, Formatter};

use crate::base::time::Micros;

const LABEL_WIDTH: usize = 10;
const ROW_NAME_WIDTH: usize = 30;
const CELL_WIDTH: usize = 10;

/// Writes a label and its text. Further lines of the text are indented to match the first.
pub(super) fn write_line(f: &mut Formatter, label: &str, text: impl Display) -> fmt::Result {
    let line_break = format!("\n{:LABEL_WIDTH$}", "");
    writeln!(f, "{label:<LABEL_WIDTH$}{}", text.to_string().replace('\n', &line_break))
}

/// Returns the label and the text of one line that [`write_line`] wrote.
pub(super) fn split_line(line: &str) -> (String, String) {
    let (label, text) = line.split_at_checked(LABEL_WIDTH).unwrap_or(("", line));
    (label.trim_end().into(), text.into())
}

/// Writes one row of a table.
pub(super) fn write_cells(f: &mut Formatter, name: &str, cells: [impl Display; 6]) -> fmt::Result {
    write!(f, "{name:<ROW_NAME_WIDTH$}")?;
    for cell in cells {
        write!(f, "{cell:>CELL_WIDTH$}")?;
    }
    writeln!(f)
}

/// Returns a time with its unit, or a dash for a figure that the run had too few frames for.
pub(crate) fn format_time(us: Option<f64>) -> String {
    match us {
        Some(us) => Micros(us).to_string(),
        None => "-".into(),
    }
}
