//! The values of options, as people type them. An error shows a value that would do.

use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};

pub fn size(text: &str) -> Result<(u32, u32), String> {
    let sides = text.split_once(['x', 'X', '×', '*']);
    let size =
        sides.and_then(|(width, height)| width.trim().parse().ok().zip(height.trim().parse().ok()));
    size.ok_or("give a width and a height, as in 1920x1080".into())
}

/// Left, top, width and height, from X11's way to write them or ffmpeg's.
pub fn crop(text: &str) -> Result<[u32; 4], String> {
    // Four numbers with commas could be in either order.
    let numbers: Option<Vec<_>> =
        text.split(['x', 'X', '×', '+', ':']).map(|number| number.trim().parse().ok()).collect();
    match numbers.as_deref() {
        Some(&[width, height, left, top]) => Ok([left, top, width, height]),
        _ => Err("give a size and its left and top edge, as in 640x480+320+120".into()),
    }
}

pub fn rate(text: &str) -> Result<f64, String> {
    let (frames, seconds) = text.split_once(['/', ':']).unwrap_or((text, "1"));
    let rate = number(frames).zip(number(seconds)).map(|(frames, seconds)| frames / seconds);
    rate.filter(|rate| rate.is_finite())
        .ok_or("give frames a second, as in 30, 29.97 or 30000/1001".into())
}

/// Units can be in either case, but for a lone `M`, which could be meant as any of three.
pub fn duration(text: &str) -> Result<Duration, String> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M is ambiguous: write ms for milliseconds, or min for minutes".into());
    }
    // The Greek letter mu and the micro sign look alike, and keyboards give either.
    let text = text.trim().to_lowercase().replace('\u{3bc}', "\u{b5}");
    humantime::parse_duration(&text)
        .map_err(|_| "give a time with its unit, as in 500us, 8ms, 1.5s or 2h".into())
}

/// Reads a leading `~` as the home folder, since no shell does in a config file or after an `=`.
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
    let is_another_users =
        rest.contains(&b'/') && !path.iter().take(1).all(|it| Path::new(it).exists());
    if is_another_users {
        return Err("only ~/ is understood: give another user's folder by its whole path".into());
    }
    Ok(path)
}

/// [`path`], for an option whose value need not be UTF-8.
pub fn path_option() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(path)
}

/// One value for all channels, or one each.
pub fn channels(text: &str) -> Result<[f32; 3], String> {
    let values: Option<Vec<_>> =
        text.split([',', ':']).map(|value| number(value).map(|value| value as f32)).collect();
    match values.as_deref() {
        Some(&[all]) => Ok([all; 3]),
        Some(&[red, green, blue]) => Ok([red, green, blue]),
        _ => Err("give red, green and blue, as in 0.485,0.456,0.406".into()),
    }
}

/// Both ends are included.
pub fn frame_range(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) =
        ["..=", "..", "-"].iter().find_map(|dots| text.split_once(dots)).unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("give a frame number or a rising range, as in 100..110".into()),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allowance {
    Frames(u64),
    Percent(f64),
}

impl Allowance {
    pub fn frames_of(self, total: u64) -> u64 {
        match self {
            Self::Frames(frames) => frames,
            // The nudge keeps 0.7% of 1000 from being 6.999….
            Self::Percent(percent) => (total as f64 * percent / 100.0 * (1.0 + 1e-12)) as u64,
        }
    }
}

pub fn allowance(text: &str) -> Result<Allowance, String> {
    let allowance = match text.trim().strip_suffix('%') {
        Some(percent) => number(percent)
            .filter(|percent| (0.0..=100.0).contains(percent))
            .map(Allowance::Percent),
        None => text.trim().parse().ok().map(Allowance::Frames),
    };
    allowance.ok_or("give a number of frames or a share of them, as in 3 or 0.1%".into())
}

pub fn control(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("give a name and a value, as in gain=16")?;
    Ok((name.trim().into(), value.trim().into()))
}

/// `10%` is 0.1.
pub fn share(text: &str) -> Result<f64, String> {
    let percent = text.trim().strip_suffix('%').and_then(number).filter(|&percent| percent >= 0.0);
    percent.map(|percent| percent / 100.0).ok_or("give a percentage, as in 10%".into())
}

pub fn bytes(text: &str) -> Result<u64, String> {
    let size = text.trim().parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "give a size, as in 500MB or 2GiB".into())
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_write_them() {
        assert!(
            ["640x480", "640X480", " 640 × 480"].iter().all(|text| size(text) == Ok((640, 480)))
        );
        assert_eq!(rate("30000/1001"), Ok(30000.0 / 1001.0));
        assert!(
            ["16.7ms", "16700us", "16700\u{b5}s", "16700\u{3bc}s", "16.7 ms", "16.7MS", "16700US"]
                .iter()
                .all(|text| duration(text) == Ok(Duration::from_micros(16700)))
        );
        assert!(["3..5", "3..=5", "3-5"].iter().all(|text| frame_range(text) == Ok(3..=5)));
        assert_eq!(channels("0.5"), Ok([0.5; 3]));
    }

    #[test]
    fn ambiguous_values_are_refused() {
        assert!(size("1080p").is_err() && size("640x480x3").is_err());
        assert!(rate("nan").is_err() && rate("1/0").is_err() && rate("29,97").is_err());
        assert!(duration("8").is_err() && duration("-1s").is_err());
        for text in ["8M", "8 M", "1M30s"] {
            assert!(duration(text).unwrap_err().contains("ambiguous"), "{text}");
        }
        assert_eq!(
            [duration("8m"), duration("8MIN")],
            [480, 480].map(|it| Ok(Duration::from_secs(it)))
        );
        assert!(
            frame_range("5..3").is_err()
                && frame_range("5..").is_err()
                && frame_range("-1").is_err()
        );
        assert!(
            allowance("0.1").is_err() && allowance("101%").is_err() && channels("1,2").is_err()
        );
    }

    #[test]
    fn a_share_allows_exactly_its_frames() {
        for tenths in 0..=1000_u64 {
            let share = allowance(&format!("{}.{}%", tenths / 10, tenths % 10)).unwrap();
            assert_eq!(
                [share.frames_of(1000), share.frames_of(999)],
                [tenths, tenths.saturating_sub(1)]
            );
        }
    }
}
