//! Takes a user's pipeline text apart at its sink, so that converters can go in front of that.

/// A pipeline's text in two parts, which a `!` joins.
#[derive(Debug, PartialEq)]
pub(super) struct Launch {
    pub(super) upstream: String,
    /// The `appsink` with any properties, and any other branches that follow it in the text.
    pub(super) sink: String,
}

impl Launch {
    /// Splits `text` in front of its `appsink`, or adds one at its end.
    pub(super) fn split(text: &str) -> Self {
        let mut links = links_of(text);
        // A text that was copied without its sink may still end in a `!`.
        links.pop_if(|last| last.is_empty());
        let is_sink = |link: &&str| link.split_whitespace().next() == Some("appsink");
        match links.iter().rposition(is_sink) {
            Some(at) => Self { upstream: links[..at].join(" ! "), sink: links[at..].join(" ! ") },
            None => Self { upstream: links.join(" ! "), sink: "appsink".into() },
        }
    }

    /// Returns whether the user's sink has caps, which then decide the format.
    pub(super) fn has_sink_caps(&self) -> bool {
        let sink = links_of(&self.sink)[0];
        sink.split(|c: char| c.is_whitespace() || c == '=').any(|word| word == "caps")
    }
}

/// Splits `text` at each `!` outside double quotes.
fn links_of(text: &str) -> Vec<&str> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    let is_link = |c: char| {
        let is_plain = !is_escaped;
        is_escaped = is_plain && c == '\\';
        is_quoted ^= is_plain && c == '"';
        is_plain && !is_quoted && c == '!'
    };
    text.split(is_link).map(without_shell_quoting).collect()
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
            ("a!b ! ", "a ! b", "appsink"),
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
        assert!(Launch::split("a ! appsink caps=video/x-raw").has_sink_caps());
        assert!(!Launch::split("a ! appsink t. ! capsfilter caps=video/x-raw").has_sink_caps());
    }
}
