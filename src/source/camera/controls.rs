//! Parses, checks and sets the controls that the user gives with `--control`.

use std::path::Path;

use crate::base::error::{Error, Result};
use crate::source::Source;
use crate::sys::v4l2::{ControlInfo, Device};

/// Returns the value that the user gave this control last, as it was typed.
pub(super) fn given_value<'a>(wanted: &'a Source, control: &ControlInfo) -> Option<&'a str> {
    let (_, value) = wanted.controls.iter().rfind(|(name, _)| control.has_name(name))?;
    Some(value)
}

/// Describes the values that a control takes: the entries of its menu, or else its range.
pub(super) fn describe_range(control: &ControlInfo) -> String {
    let ControlInfo { min, max, step, menu, .. } = control;
    if !menu.is_empty() {
        let entries: Vec<_> = menu.iter().map(|(value, name)| format!("{value} {name}")).collect();
        entries.join(", ")
    } else if *step > 1 {
        format!("{min} to {max} in steps of {step}")
    } else {
        format!("{min} to {max}")
    }
}

/// Sets the control of this `name` to the value that `text` stands for, and returns both. It is an
/// error if the driver takes any other value. `path` names the camera in errors.
pub(super) fn set_control(
    device: &Device,
    path: &Path,
    name: &str,
    text: &str,
) -> Result<(ControlInfo, i64)> {
    // The controls are queried each time, since setting one can change the range of another.
    let Some(control) = device.controls().into_iter().find(|control| control.has_name(name)) else {
        return Err(Error::settings(format!(
            "{path:?} has no control {name:?}: `steadyframe cameras` lists its controls"
        )));
    };
    let Some(value) = parse_value(&control, text).filter(|&value| is_in_range(&control, value))
    else {
        return Err(control_error(path, &control, &format!("cannot take {text:?}")));
    };
    // A button does not keep the value that it is given.
    let is_button = control.value.is_none();
    let problem = match device.set_control(&control, value) {
        Ok(taken) if taken == value || is_button => return Ok((control, value)),
        Ok(taken) => format!("would take {taken} for {value}"),
        Err(error) => format!("refused {value} ({error})"),
    };
    Err(control_error(path, &control, &problem))
}

/// Reads `text` as a number, as an entry of the control's menu, or as a word for on or off.
fn parse_value(control: &ControlInfo, text: &str) -> Option<i64> {
    if let Ok(number) = text.trim().parse() {
        return Some(number);
    }
    if let Some(value) = control.menu_value(text) {
        return Some(value);
    }
    match text.to_ascii_lowercase().as_str() {
        "off" | "false" => Some(0),
        "on" | "true" => Some(1),
        _ => None,
    }
}

fn is_in_range(control: &ControlInfo, value: i64) -> bool {
    // A button has no range, nor have some of Tegra's controls before the first stream.
    let has_range = control.min != 0 || control.max != 0;
    !has_range || (control.min..=control.max).contains(&value)
}

fn control_error(path: &Path, control: &ControlInfo, problem: &str) -> Error {
    let range = describe_range(control);
    let mut message = format!("{path:?} {problem}: {} takes {range}", control.name);
    if control.is_inactive {
        message += ". It is inactive: first switch off the automatic control that overrides it";
    }
    Error::settings(message)
}
