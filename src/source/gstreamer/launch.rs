//! Takes a user's pipeline text apart at its sink, so that converters can go in front of that.

/// A pipeline's text in two parts, which a `!` joins.
#[derive(Debug, PartialEq)]
pub(super) struct Launch {
    pub(super) upstream: String,
    /// The `appsink` with any properties, and any other branches that follow it in the text.
    pub(super) sink: String,
}

impl Launch {
    /// Splits `text` in front of its `appsink`, or adds one at its end. The sink's caps become a filter
    /// upstream, because a converter may have to come after them.
    pub(super) fn split(text: &str) -> Self {
        let mut links = Vec::from_iter(links_of(without_command(text)).map(String::from));
        // A text that was copied without its sink may still end in a `!`.
        links.pop_if(|last| last.is_empty());
        let Some(at) = links.iter().rposition(|link| element_of(link) == "appsink") else {
            return Self { upstream: links.join(" ! "), sink: "appsink".into() };
        };
        let mut sink = links.split_off(at);
        links.extend(take_caps(&mut sink[0]).map(|caps| format!("capsfilter {caps}")));
        Self { upstream: links.join(" ! "), sink: sink.join(" ! ") }
    }

    /// Returns the first word of each link in front of the sink, which is mostly an element's name.
    pub(super) fn elements(&self) -> impl Iterator<Item = &str> {
        links_of(&self.upstream).map(element_of)
    }
}

/// Removes the command and its flags from a text that was copied with them.
fn without_command(text: &str) -> &str {
    let mut rest = text.trim_start();
    while rest.starts_with("gst-launch") || rest.starts_with('-') {
        rest = rest.trim_start_matches(|c: char| !c.is_whitespace()).trim_start();
    }
    rest
}

fn element_of(link: &str) -> &str {
    link.split_whitespace().next().unwrap_or_default()
}

/// Splits `text` at each `!` that surely is a link. Any other may be in a password or a file's name,
/// and is left for GStreamer to read.
fn links_of(text: &str) -> impl Iterator<Item = &str> {
    let mut links = Vec::new();
    let mut start = 0;
    let mut is_quoted = false;
    let mut is_escaped = false;
    for (at, c) in text.char_indices() {
        let is_plain = !is_escaped;
        is_escaped = is_plain && c == '\\';
        is_quoted ^= is_plain && c == '"';
        if !is_plain || is_quoted || c != '!' {
            continue;
        }
        let is_before_sink = text[at + 1..].trim_start().starts_with("appsink");
        if is_before_sink || text[..at].ends_with(char::is_whitespace) {
            links.push(&text[start..at]);
            start = at + 1;
        }
    }
    links.push(&text[start..]);
    links.into_iter().map(without_shell_quoting)
}

/// Removes the property `caps=VALUE` from an element's text, and returns it.
fn take_caps(element: &mut String) -> Option<String> {
    let mut starts = element.match_indices("caps").map(|(at, _)| at);
    let start = starts.find(|&at| element[..at].ends_with(char::is_whitespace))?;
    let value = element[start + "caps".len()..].trim_start().strip_prefix('=')?.trim_start();
    let length = match value.strip_prefix('"') {
        Some(quoted) => quoted.find('"')? + 2,
        None => value.find(char::is_whitespace).unwrap_or(value.len()),
    };
    let end = element.len() - value.len() + length;
    Some(element.drain(start..end).collect())
}

/// Removes what only a shell needs: the quotes around caps, and a backslash at the end of a line.
fn without_shell_quoting(link: &str) -> &str {
    let link = link.trim_matches(|c: char| c.is_whitespace() || c == '\\');
    let unquoted =
        ['\'', '"'].iter().find_map(|&quote| link.strip_prefix(quote)?.strip_suffix(quote));
    unquoted.unwrap_or(link)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sink_is_found_or_added() {
        for (text, upstream, sink) in [
            ("a ! b", "a ! b", "appsink"),
            ("gst-launch-1.0 -v -e a ! b", "a ! b", "appsink"),
            ("a!b ! ", "a!b", "appsink"),
            ("a user-pw=x!y! ! b!appsink", "a user-pw=x!y! ! b", "appsink"),
            ("a ! appsink\tcaps=x/y,z=1 drop=1", "a ! capsfilter caps=x/y,z=1", "appsink\t drop=1"),
            (r#"a ! appsink caps = "x/y, z=1""#, r#"a ! capsfilter caps = "x/y, z=1""#, "appsink "),
            (
                "a ! video/x-raw, width=(int)64 ! appsink drop=1",
                "a ! video/x-raw, width=(int)64",
                "appsink drop=1",
            ),
            ("a ! tee name=t ! appsink t. ! b", "a ! tee name=t", "appsink t. ! b"),
            (r#"a text="\" ! appsink " ! b"#, r#"a text="\" ! appsink " ! b"#, "appsink"),
            (
                "a ! \\\n 'video/x-raw(memory:NVMM)' \\\n ! b",
                "a ! video/x-raw(memory:NVMM) ! b",
                "appsink",
            ),
        ] {
            assert_eq!(
                Launch::split(text),
                Launch { upstream: upstream.into(), sink: sink.into() }
            );
        }
    }
}
