//! The controls that the user sets with `--control`.

use std::path::Path;

use crate::base::error::{Error, Result};
use crate::source::Source;
use crate::sys::v4l2::{ControlInfo, Device};

/// The value that the user gave this control last, as it was typed.
pub(super) fn given_value<'a>(wanted: &'a Source, control: &ControlInfo) -> Option<&'a str> {
    let setting = wanted.controls.iter().rfind(|(name, _)| control.is_called(name));
    setting.map(|(_, value)| value.as_str())
}

pub(super) fn describe_range(control: &ControlInfo) -> String {
    let choices: Vec<_> =
        control.menu.iter().map(|(value, name)| format!("{value} {name}")).collect();
    match (choices.is_empty(), control.step) {
        (false, _) => choices.join(", "),
        (true, 0 | 1) => format!("{} to {}", control.least, control.most),
        (true, step) => format!("{} to {} in steps of {step}", control.least, control.most),
    }
}

/// Returns the control, and the number that `text` stands for.
pub(super) fn set_control(
    device: &Device,
    path: &Path,
    name: &str,
    text: &str,
) -> Result<(ControlInfo, i64)> {
    // Afresh, since one control can change another's range.
    let Some(control) = device.controls().into_iter().find(|control| control.is_called(name))
    else {
        return Err(Error::settings(format!(
            "{path:?} has no control {name:?}: `steadyframe cameras` lists its controls"
        )));
    };
    let refuse = |why: String| {
        let overridden = if control.is_inactive {
            ". It is inactive: first switch off the automatic control that overrides it"
        } else {
            ""
        };
        Error::settings(format!(
            "{path:?} {why}: {} takes {}{overridden}",
            control.name,
            describe_range(&control)
        ))
    };
    let switch = [("off", 0), ("false", 0), ("on", 1), ("true", 1)]
        .into_iter()
        .find(|(word, _)| text.eq_ignore_ascii_case(word));
    let value =
        text.trim().parse().ok().or(control.choice_called(text)).or(switch.map(|(_, value)| value));
    // A button has no range, nor have some of Tegra's controls before the first stream.
    let is_button = control.value.is_none();
    let has_range = (control.least, control.most) != (0, 0);
    let value = value.filter(|value| !has_range || (control.least..=control.most).contains(value));
    let value = value.ok_or_else(|| refuse(format!("cannot take {text:?}")))?;
    match device.set_control(&control, value) {
        Ok(taken) if taken == value || is_button => Ok((control, value)),
        Ok(taken) => Err(refuse(format!("would take {taken} for {value}"))),
        Err(error) => Err(refuse(format!("refused {value} ({error})"))),
    }
}
