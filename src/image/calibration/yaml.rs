//! Parses YAML, and JSON as a kind of YAML. A JSON parser would refuse OpenCV's JSON, which can
//! hold comments and `.Nan`.

use std::str::Chars;

use yaml_rust2::parser::{Event, Parser};

use super::node::{Node, USE_A_CALIBRATION, check_depth};
use crate::base::error::{Error, Result};

/// Returns the documents of a file, without the empty one that follows a final `---`.
pub(super) fn parse(text: &str) -> Result<Vec<Node>> {
    let has_tab_indent = text.contains("\n\t");
    let text = to_standard_yaml(text);
    let mut reader = Reader { parser: Parser::new_from_str(&text), has_tab_indent };
    let mut documents = Vec::new();
    loop {
        match reader.next_event()? {
            Event::StreamEnd => return Ok(documents),
            Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => {}
            Event::Scalar(text, ..) if text.is_empty() => {}
            event => documents.push(reader.read_node(event, 0)?),
        }
    }
}

/// Rewrites what OpenCV and editors write but YAML forbids. Each line keeps its number.
fn to_standard_yaml(text: &str) -> String {
    // No value that is read depends on the kind of its spaces.
    let spaced = text.replace('\t', "    ").replace('\u{a0}', " ");
    // OpenCV escapes an apostrophe in a string.
    let unescaped = spaced.replace("\\'", "'");
    let mut standard = String::with_capacity(unescaped.len());
    let mut is_list_open = false;
    for line in unescaped.split_inclusive(['\n', '\r']) {
        // OpenCV 4 starts with `%YAML:1.0`, and OpenCV's JSON has lines of `//` comments.
        let content = line.trim();
        if content.starts_with("%YAML") || content.starts_with("//") {
            standard.push('#');
        }
        // ROS's parsers let the rows of a matrix start as far left as its key.
        if is_list_open && starts_with_number(content) {
            standard.push_str("        ");
        }
        if !content.is_empty() {
            is_list_open = content.ends_with([',', '[']);
        }
        standard.push_str(line);
    }
    standard
}

/// Returns whether a line starts with a number, or with a row of them.
fn starts_with_number(line: &str) -> bool {
    let unsigned = line.trim_start_matches(['[', '-', '+', '.']);
    unsigned.starts_with(|character: char| character.is_ascii_digit())
}

/// Builds nodes from the parser's events. The crate's own loader would expand aliases without a
/// limit.
struct Reader<'a> {
    parser: Parser<Chars<'a>>,
    /// Whether a line is indented with a tab, which is then the likely cause of a syntax error.
    has_tab_indent: bool,
}

impl Reader<'_> {
    fn next_event(&mut self) -> Result<Event> {
        let (event, _) = self.parser.next_token().map_err(|error| {
            let remedy = if self.has_tab_indent {
                "indent with spaces in place of tabs, and check that line".to_owned()
            } else {
                format!("correct the line, or {USE_A_CALIBRATION}")
            };
            Error::input(format!(
                "is not valid YAML or JSON at line {} ({}): {remedy}",
                error.marker().line(),
                error.info()
            ))
        })?;
        Ok(event)
    }

    /// Reads the node that starts with `event`.
    fn read_node(&mut self, event: Event, depth: usize) -> Result<Node> {
        check_depth(depth)?;
        match event {
            Event::Scalar(text, ..) => Ok(Node::Text(text)),
            Event::SequenceStart(..) => self.read_list(depth),
            Event::MappingStart(..) => self.read_map(depth),
            // The only other event that can start a node is an alias.
            _ => Err(Error::input("uses a YAML alias (`*name`): write the value in its place")),
        }
    }

    fn read_list(&mut self, depth: usize) -> Result<Node> {
        let mut items = Vec::new();
        loop {
            match self.next_event()? {
                Event::SequenceEnd => return Ok(Node::List(items)),
                event => items.push(self.read_node(event, depth + 1)?),
            }
        }
    }

    fn read_map(&mut self, depth: usize) -> Result<Node> {
        let mut entries = Vec::new();
        loop {
            let key = match self.next_event()? {
                Event::MappingEnd => return Ok(Node::Map(entries)),
                event => self.read_node(event, depth + 1)?,
            };
            let event = self.next_event()?;
            let value = self.read_node(event, depth + 1)?;
            if let Node::Text(key) = key {
                entries.push((key, value));
            }
        }
    }
}
