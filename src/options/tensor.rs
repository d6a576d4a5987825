//! The value of `--tensor`: a name, and the settings in which the tensor differs from the default.

use std::str::FromStr;

use super::parse;
use crate::plan::NamedTensor;
use crate::{TensorSpec, TensorType};

/// The settings that a tensor takes.
const KEYS: [&str; 11] = [
    "size",
    "type",
    "layout",
    "order",
    "fit",
    "filter",
    "region",
    "mean",
    "deviation",
    "pad",
    "memory",
];

/// One tensor, as in `detector,size=416x416,type=u8`. Its text has been parsed once already.
#[derive(Clone)]
pub(super) struct TensorOption {
    name: String,
    settings: Vec<(&'static str, String)>,
}

impl TensorOption {
    /// Parses `NAME[,KEY=VALUE...]`.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut pieces = text.split(',').map(str::trim);
        let name = pieces.next().unwrap_or_default();
        if name.is_empty() || name.contains('=') {
            return Err("begin with the tensor's name, as in detector,size=416x416".into());
        }
        let mut option = Self { name: name.into(), settings: Vec::new() };
        for piece in pieces.filter(|piece| !piece.is_empty()) {
            let Some((key, value)) = split_setting(piece) else {
                return Err(option.describe_unknown(piece));
            };
            if option.has(key) {
                return Err(format!("{key} is given twice: keep one"));
            }
            check_tensor_setting(key, value)?;
            option.settings.push((key, value.into()));
        }
        if option.is_none() && !option.settings.is_empty() {
            return Err(
                "none means no tensor, and takes no settings: give the tensor another name".into(),
            );
        }
        // This is checked again with the run's defaults, but only here can a config file's line be named.
        let tensor = NamedTensor { name: name.into(), spec: option.spec(TensorSpec::default()) };
        tensor.check().map_err(|error| error.to_string())?;
        Ok(option)
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// Returns whether this is the word `none`, which asks for no tensor.
    pub(super) fn is_none(&self) -> bool {
        self.name.eq_ignore_ascii_case("none")
    }

    /// Adds the settings that this tensor leaves out, from any of the same name among `others`.
    pub(super) fn based_on(&self, others: &[Self]) -> Self {
        let mut based = self.clone();
        let is_u8 = self.spec(TensorSpec::default()).element == TensorType::U8;
        let namesakes = others.iter().filter(|other| other.name == self.name);
        for (key, value) in namesakes.flat_map(|other| &other.settings) {
            let is_normalization = matches!(*key, "mean" | "deviation");
            if !(based.has(key) || is_u8 && is_normalization) {
                based.settings.push((key, value.clone()));
            }
        }
        based
    }

    /// Returns the tensor's description, with `defaults` for the settings that it leaves out.
    pub(super) fn spec(&self, defaults: TensorSpec) -> TensorSpec {
        let mut spec = defaults;
        for (key, value) in &self.settings {
            spec = with_setting(spec, key, value).expect("`parse` has accepted the setting");
        }
        // Levels are not normalized, so they do not take on the normalization of the run's floats.
        if spec.element == TensorType::U8 && !self.has("mean") && !self.has("deviation") {
            spec = spec.normalize([0.0; 3], [1.0; 3]);
        }
        spec
    }

    fn has(&self, key: &str) -> bool {
        self.settings.iter().any(|&(given, _)| given == key)
    }

    fn describe_unknown(&self, piece: &str) -> String {
        match self.settings.last() {
            Some((key @ ("mean" | "deviation"), _)) if piece.parse::<f32>().is_ok() => {
                format!("part the values of {key} with colons, as in {key}=0.485:0.456:0.406")
            }
            _ if piece.starts_with("std") => "write deviation= for the standard deviation".into(),
            _ => format!(
                "{piece:?} is no setting of a tensor. Write each as in size=416x416; the settings \
                 are {}",
                KEYS.join(", ")
            ),
        }
    }
}

/// Checks a tensor's name by itself, so that a config file can name the line of a bad one.
pub fn check_tensor_name(name: &str) -> Result<(), String> {
    let tensor = NamedTensor { name: name.into(), spec: TensorSpec::default() };
    tensor.check().map_err(|error| error.to_string())
}

/// Checks one setting by itself, for the same purpose.
pub fn check_tensor_setting(key: &str, value: &str) -> Result<(), String> {
    let Some(key) = KEYS.into_iter().find(|&known| known == key) else {
        return Err(format!("{key:?} is no key of a tensor: those are name, {}", KEYS.join(", ")));
    };
    with_setting(TensorSpec::default(), key, value)
        .map_err(|error| format!("{key}={value}: {error}"))?;
    Ok(())
}

/// Splits `KEY=VALUE`, if the key is one of a tensor's.
pub(super) fn split_setting(piece: &str) -> Option<(&'static str, &str)> {
    let (key, value) = piece.split_once('=')?;
    let key = KEYS.into_iter().find(|known| key.trim().eq_ignore_ascii_case(known))?;
    Some((key, value.trim()))
}

/// Applies the setting of one of the [`KEYS`].
fn with_setting(spec: TensorSpec, key: &str, value: &str) -> Result<TensorSpec, String> {
    fn named<T: FromStr<Err = crate::Error>>(value: &str) -> Result<T, String> {
        value.parse().map_err(|error: crate::Error| error.to_string())
    }
    let channels = || {
        parse::channels(value)
            .map_err(|_| "give one value, or red, green and blue, as in 0.485:0.456:0.406")
    };
    Ok(match key {
        "size" => {
            let (width, height) = parse::size(value)?;
            TensorSpec { width, height, ..spec }
        }
        "type" => spec.element(named(value)?),
        "layout" => spec.layout(named(value)?),
        "order" => spec.order(named(value)?),
        "fit" => spec.fit(named(value)?),
        "filter" => spec.filter(named(value)?),
        "region" => {
            let [left, top, width, height] = parse::crop(value)?;
            spec.region(left, top, width, height)
        }
        "mean" => spec.normalize(channels()?, spec.deviation),
        "deviation" => spec.normalize(spec.mean, channels()?),
        "pad" => spec.pad(value.parse().map_err(|_| "give a level from 0 to 255")?),
        "memory" => spec.memory(named(value)?),
        _ => unreachable!("{key} is not in KEYS"),
    })
}
