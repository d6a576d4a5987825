//! Turns `clap`'s errors into messages for places that have no command line.

use crate::base::printable::printable;

/// Describes a bad setting that the user wrote without dashes, in a config file or in `--source`.
pub fn describe_setting_error(error: &clap::Error) -> String {
    let text = error.to_string();
    let first_paragraph = text.split("\n\n").next().unwrap_or_default();
    let message = first_paragraph.trim_end().trim_start_matches("error: ");
    printable(message.replace("'--", "'"))
}

/// Describes a bad flag that a program passed to the library. The message keeps any suggestion of a
/// similar flag, and leaves out the usage line.
#[cfg(feature = "run")]
pub(crate) fn describe_flag_error(error: &clap::Error) -> String {
    let text = error.to_string();
    let before_usage = text.split("\n\nUsage").next().unwrap_or_default();
    before_usage.trim_start_matches("error: ").trim().to_owned()
}
