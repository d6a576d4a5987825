//! Parsers for the values of options, as people type them. Each error shows a valid value.

use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};

/// Parses `1920x1080` into a width and a height.
pub fn size(text: &str) -> Result<(u32, u32), String> {
    let remedy = "give a width and a height, as in 1920x1080";
    let (width, height) = text.split_once(['x', 'X', '×', '*']).ok_or(remedy)?;
    let width = width.trim().parse().map_err(|_| remedy)?;
    let height = height.trim().parse().map_err(|_| remedy)?;
    Ok((width, height))
}

/// Parses X11's `WxH+X+Y` or ffmpeg's `W:H:X:Y` into left, top, width and height.
pub fn crop(text: &str) -> Result<[u32; 4], String> {
    // Commas are refused, because four numbers with commas could be in either order.
    let numbers: Option<Vec<_>> =
        text.split(['x', 'X', '×', '+', ':']).map(|number| number.trim().parse().ok()).collect();
    match numbers.as_deref() {
        Some(&[width, height, left, top]) => Ok([left, top, width, height]),
        _ => Err("give a size and its left and top edge, as in 640x480+320+120".into()),
    }
}

/// Parses a number of frames a second, which may be a fraction.
pub fn rate(text: &str) -> Result<f64, String> {
    let remedy = "give frames a second, as in 30, 29.97 or 30000/1001";
    let (frames, seconds) = text.split_once(['/', ':']).unwrap_or((text, "1"));
    let frames = finite_number(frames).ok_or(remedy)?;
    let seconds = finite_number(seconds).ok_or(remedy)?;
    let rate = frames / seconds;
    if rate.is_finite() { Ok(rate) } else { Err(remedy.into()) }
}

/// Parses a time with its unit, in upper or lower case. The unit `M` is refused, because it could
/// mean milliseconds, minutes or months.
pub fn duration(text: &str) -> Result<Duration, String> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M is ambiguous: write ms for milliseconds, or min for minutes".into());
    }
    // The Greek letter mu and the micro sign look alike, and keyboards give either.
    let text = text.trim().to_lowercase().replace('\u{3bc}', "\u{b5}");
    humantime::parse_duration(&text)
        .map_err(|_| "give a time with its unit, as in 500us, 8ms, 1.5s or 2h".into())
}

/// Parses a number of days, or any time with its unit.
pub fn days(text: &str) -> Result<Duration, String> {
    let in_days = |days: f64| Duration::try_from_secs_f64(days * 86_400.0).ok();
    let time = finite_number(text).map_or_else(|| duration(text).ok(), in_days);
    time.ok_or("give a number of days, as in 7, or a time with its unit, as in 12h".into())
}

/// Expands a leading `~` to the home folder. No shell does that in a config file or after an `=`.
pub fn path(text: impl Into<PathBuf>) -> Result<PathBuf, String> {
    let path: PathBuf = text.into();
    let Some(rest) = path.as_os_str().as_bytes().strip_prefix(b"~") else { return Ok(path) };
    if rest.is_empty() || rest.starts_with(b"/") {
        let home =
            std::env::home_dir().ok_or("~ has no meaning without HOME: give the whole path")?;
        let mut expanded = home.into_os_string();
        expanded.push(OsStr::from_bytes(rest));
        return Ok(expanded.into());
    }
    // `~robot/flights` means another user's home, unless there is a folder called `~robot`.
    let has_folder = rest.contains(&b'/');
    if has_folder && path.iter().next().is_some_and(|folder| !Path::new(folder).exists()) {
        return Err("only ~/ is understood: give another user's folder by its whole path".into());
    }
    Ok(path)
}

/// Returns [`path`] as a value parser for `clap`, which also accepts a path that is not UTF-8.
pub fn path_option() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(path)
}

/// Parses a value each for red, green and blue, or one value for all three.
pub fn channels(text: &str) -> Result<[f32; 3], String> {
    let values: Option<Vec<_>> = text.split([',', ':']).map(finite_number).collect();
    match values.as_deref() {
        Some(&[all]) => Ok([all as f32; 3]),
        Some(&[red, green, blue]) => Ok([red as f32, green as f32, blue as f32]),
        _ => Err("give red, green and blue, as in 0.485,0.456,0.406".into()),
    }
}

/// Parses one frame number, or a range that includes both of its ends.
pub fn frame_range(text: &str) -> Result<RangeInclusive<u64>, String> {
    let ends = ["..=", "..", "-"].iter().find_map(|separator| text.split_once(separator));
    let (first, last) = ends.unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("give a frame number or a rising range, as in 100..110".into()),
    }
}

/// How many frames a run may miss.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allowance {
    Frames(u64),
    Percent(f64),
}

impl Allowance {
    /// Returns the number of frames that are allowed out of `total`, rounded down.
    pub fn frames_of(self, total: u64) -> u64 {
        // Without this factor, 0.7% of 1000 would come to 6.999… and be rounded down to 6.
        const ROUNDING_MARGIN: f64 = 1.0 + 1e-12;
        match self {
            Self::Frames(frames) => frames,
            Self::Percent(percent) => (total as f64 * percent / 100.0 * ROUNDING_MARGIN) as u64,
        }
    }
}

/// Parses a number of frames, or a percentage of them.
pub fn allowance(text: &str) -> Result<Allowance, String> {
    let allowance = match text.trim().strip_suffix('%') {
        Some(percent) => finite_number(percent)
            .filter(|percent| (0.0..=100.0).contains(percent))
            .map(Allowance::Percent),
        None => text.trim().parse().ok().map(Allowance::Frames),
    };
    allowance.ok_or("give a number of frames or a share of them, as in 3 or 0.1%".into())
}

/// Parses a camera control's `NAME=VALUE`.
pub fn control(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("give a name and a value, as in gain=16")?;
    Ok((name.trim().into(), value.trim().into()))
}

/// Parses a percentage into a fraction, so that `10%` gives 0.1.
pub fn share(text: &str) -> Result<f64, String> {
    match text.trim().strip_suffix('%').and_then(finite_number) {
        Some(percent) if percent >= 0.0 => Ok(percent / 100.0),
        _ => Err("give a percentage, as in 10%".into()),
    }
}

/// Parses a size such as `500MB` into bytes.
pub fn bytes(text: &str) -> Result<u64, String> {
    match text.trim().parse::<bytesize::ByteSize>() {
        Ok(size) => Ok(size.as_u64()),
        Err(_) => Err("give a size, as in 500MB or 2GiB".into()),
    }
}

fn finite_number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_write_them() {
        for text in ["640x480", "640X480", " 640 × 480"] {
            assert_eq!(size(text), Ok((640, 480)), "{text}");
        }
        for text in
            ["16.7ms", "16700us", "16700\u{b5}s", "16700\u{3bc}s", "16.7 ms", "16.7MS", "16700US"]
        {
            assert_eq!(duration(text), Ok(Duration::from_micros(16700)), "{text}");
        }
        for text in ["8m", "8MIN"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(480)), "{text}");
        }
        for text in ["3..5", "3..=5", "3-5"] {
            assert_eq!(frame_range(text), Ok(3..=5), "{text}");
        }
        assert_eq!(rate("30000/1001"), Ok(30000.0 / 1001.0));
        assert_eq!(channels("0.5"), Ok([0.5; 3]));
    }

    #[test]
    fn ambiguous_values_are_refused() {
        for text in ["1080p", "640x480x3"] {
            assert!(size(text).is_err(), "{text}");
        }
        for text in ["nan", "1/0", "29,97"] {
            assert!(rate(text).is_err(), "{text}");
        }
        for text in ["8", "-1s"] {
            assert!(duration(text).is_err(), "{text}");
        }
        for text in ["8M", "8 M", "1M30s"] {
            assert!(duration(text).unwrap_err().contains("ambiguous"), "{text}");
        }
        for text in ["5..3", "5..", "-1"] {
            assert!(frame_range(text).is_err(), "{text}");
        }
        for text in ["0.1", "101%"] {
            assert!(allowance(text).is_err(), "{text}");
        }
        assert!(channels("1,2").is_err());
    }

    #[test]
    fn a_share_allows_exactly_its_frames() {
        for tenths in 0..=1000_u64 {
            let share = allowance(&format!("{}.{}%", tenths / 10, tenths % 10)).unwrap();
            assert_eq!(share.frames_of(1000), tenths);
            assert_eq!(share.frames_of(999), tenths.saturating_sub(1));
        }
    }
}
