//! The tree that every file format is parsed into, and how values are found in it.

use crate::base::error::{Error, Result};
use crate::base::plural::count_of;

/// The remedy for a file that holds no calibration at all.
pub(super) const USE_A_CALIBRATION: &str =
    "give the YAML file of a ROS calibration, or the YAML, XML or JSON file of an OpenCV one";

/// The limit on nesting, which keeps the recursion over nodes within any stack.
const MAX_DEPTH: usize = 32;
/// How much of a wrong value a message quotes.
const MAX_QUOTED_CHARS: usize = 40;

/// A value of a file. Numbers stay text until they are needed, so that a key which is not read
/// cannot spoil the file.
#[derive(Debug, PartialEq)]
pub(super) enum Node {
    /// A scalar. In XML it can be several numbers with spaces between them.
    Text(String),
    List(Vec<Node>),
    /// The entries in the file's order, duplicates included.
    Map(Vec<(String, Node)>),
}

/// A key as the file spells it, and its value.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub(super) key: &'a str,
    pub(super) value: &'a Node,
}

pub(super) fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::input(format!(
            "is nested more than {MAX_DEPTH} levels deep: keep only the calibration's own keys"
        )));
    }
    Ok(())
}

/// Returns the form in which names are compared, so that `cameraMatrix` is `camera_matrix`.
pub(super) fn normalized(name: &str) -> String {
    name.replace(['_', '-', ' '], "").to_ascii_lowercase()
}

/// Returns the start of a value, in quotes, for a message.
pub(super) fn quoted(text: &str) -> String {
    let start: String = text.chars().take(MAX_QUOTED_CHARS).collect();
    let ellipsis = if start.len() < text.len() { "..." } else { "" };
    format!("\"{start}{ellipsis}\"")
}

impl Node {
    /// Returns the entries of a map. Other nodes have none.
    pub(super) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let entries = match self {
            Self::Map(entries) => entries.as_slice(),
            Self::Text(_) | Self::List(_) => &[],
        };
        entries.iter().map(|(key, value)| Entry { key, value })
    }

    /// Finds the entry that has one of `names`. Refuses a repeated key, and two of the names with
    /// different values, because either entry could be the one that is meant.
    pub(super) fn find(&self, names: &[&str]) -> Result<Option<Entry<'_>>> {
        let names: Vec<String> = names.iter().map(|name| normalized(name)).collect();
        let mut found: Option<Entry> = None;
        for entry in self.entries() {
            if !names.contains(&normalized(entry.key)) {
                continue;
            }
            let key = entry.key;
            match found {
                None => found = Some(entry),
                Some(first) if first.key == key => {
                    return Err(Error::input(format!("has `{key}` twice: remove one of them")));
                }
                Some(first) if first.value != entry.value => {
                    return Err(Error::input(format!(
                        "has both `{}` and `{key}`, which differ: remove one of them",
                        first.key
                    )));
                }
                Some(_) => {}
            }
        }
        Ok(found)
    }
}

impl<'a> Entry<'a> {
    /// Returns an error that names the key, and goes on with `message`.
    pub(super) fn refuse(self, message: impl AsRef<str>) -> Error {
        Error::input(format!("`{}` {}", self.key, message.as_ref()))
    }

    pub(super) fn text(self) -> Result<&'a str> {
        match self.value {
            Node::Text(text) => Ok(text.trim()),
            Node::List(_) | Node::Map(_) => Err(self.refuse("has several values: give it one")),
        }
    }

    pub(super) fn whole_number(self) -> Result<u32> {
        let text = self.text()?;
        text.parse().ok().and_then(to_whole).ok_or_else(|| {
            self.refuse(format!("is {}: give it a whole number of 0 or more", quoted(text)))
        })
    }

    /// Returns whether the value is more than one word, as a matrix is.
    pub(super) fn is_compound(self) -> bool {
        self.text().map_or(true, |text| text.contains(char::is_whitespace))
    }

    /// Returns the finite numbers of a matrix, row by row. The matrix can be a list, a list of
    /// lists, or a map with `data`.
    pub(super) fn numbers(self) -> Result<Vec<f64>> {
        let mut numbers = Vec::new();
        let data = self.value.find(&["data"])?;
        self.collect_numbers(data.map_or(self.value, |data| data.value), &mut numbers)?;
        if let Some((rows, columns)) = self.stated_shape()? {
            let stated = u64::from(rows) * u64::from(columns);
            let count = numbers.len() as u64;
            if count != stated {
                return Err(self.refuse(format!(
                    "has {}, but its `rows` and `cols` say {rows}x{columns}: correct them, or \
                     its `data`",
                    count_of(count, "number")
                )));
            }
        }
        Ok(numbers)
    }

    fn stated_shape(self) -> Result<Option<(u32, u32)>> {
        let rows = self.value.find(&["rows"])?.map(Entry::whole_number).transpose()?;
        let columns = self.value.find(&["cols"])?.map(Entry::whole_number).transpose()?;
        Ok(rows.zip(columns))
    }

    fn collect_numbers(self, node: &Node, numbers: &mut Vec<f64>) -> Result<()> {
        match node {
            Node::Text(text) => {
                for word in text.split_whitespace() {
                    numbers.push(self.parse_number(word)?);
                }
            }
            Node::List(items) => {
                for item in items {
                    self.collect_numbers(item, numbers)?;
                }
            }
            Node::Map(_) => {
                return Err(self.refuse(
                    "is not a matrix: write it as a list of numbers, or with `rows`, `cols` and \
                     `data`",
                ));
            }
        }
        Ok(())
    }

    fn parse_number(self, word: &str) -> Result<f64> {
        if let Some(number) = word.parse().ok().filter(|number: &f64| number.is_finite()) {
            return Ok(number);
        }
        // OpenCV's Base64 starts with the element type, which is `1d` or `1f`, and spaces.
        let is_base64 = ["$base64$", "MWQg", "MWYg"].iter().any(|start| word.starts_with(start));
        if is_base64 {
            return Err(
                self.refuse("is in Base64: save the file without FileStorage's BASE64 flag")
            );
        }
        Err(self.refuse(format!(
            "holds {}, which is not a finite number: correct it, or calibrate the camera again",
            quoted(word)
        )))
    }
}

/// Returns `number` as an integer if it is one, since some tools write a size as `1280.0`.
pub(super) fn to_whole(number: f64) -> Option<u32> {
    let whole = number as u32;
    (f64::from(whole) == number).then_some(whole)
}
