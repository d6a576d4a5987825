//! Parses the XML of OpenCV's `FileStorage`.

use super::node::{Node, USE_A_CALIBRATION, check_depth};
use crate::base::error::{Error, Result};

/// The name of the elements that make up a list.
const LIST_ITEM: &str = "_";

/// Returns the content of the root element.
pub(super) fn parse(text: &str) -> Result<Node> {
    // XML allows nothing before its declaration, but a pasted file often has a blank line there.
    let document = roxmltree::Document::parse(text.trim_start()).map_err(|error| {
        Error::input(format!("is not valid XML ({error}): correct it, or {USE_A_CALIBRATION}"))
    })?;
    read_element(document.root_element(), 0)
}

fn read_element(element: roxmltree::Node, depth: usize) -> Result<Node> {
    check_depth(depth)?;
    let mut entries = Vec::new();
    let mut text = String::new();
    for child in element.children() {
        if child.is_element() {
            let name = child.tag_name().name().to_owned();
            entries.push((name, read_element(child, depth + 1)?));
        } else if child.is_text() {
            text.push_str(child.text().unwrap_or_default());
        }
    }
    if entries.is_empty() {
        // OpenCV puts quotes around a string that is not a single word.
        return Ok(Node::Text(text.trim().trim_matches('"').to_owned()));
    }
    if entries.iter().all(|(name, _)| name == LIST_ITEM) {
        return Ok(Node::List(entries.into_iter().map(|(_, item)| item).collect()));
    }
    Ok(Node::Map(entries))
}
