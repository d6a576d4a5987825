//! Finds the passwords in a URL or in a GStreamer pipeline, so that no message or report has them.

use std::ops::Range;

const MASK: &str = "***";

/// The endings of the properties and the query parameters whose values are secret.
const SECRET_KEYS: [&str; 9] =
    ["password", "passwd", "passphrase", "pwd", "-pw", "token", "secret", "?pass", "&pass"];

/// Returns `text` with a mask in place of each password.
#[cfg_attr(not(feature = "flags"), allow(unreachable_pub))]
pub fn without_passwords(text: &str) -> String {
    masked(text, passwords_in(text))
}

/// Returns `text` with a mask in place of each of these `ranges`, which are in order.
fn masked(text: &str, ranges: impl IntoIterator<Item = Range<usize>>) -> String {
    let mut masked = String::new();
    let mut copied_to = 0;
    for range in ranges {
        masked += &text[copied_to..range.start];
        masked += MASK;
        copied_to = range.end;
    }
    masked + &text[copied_to..]
}

/// Returns `message` without the passwords of `location`, in whatever context it quotes them.
pub(crate) fn without_passwords_of(location: &str, message: &str) -> String {
    let mut message = without_passwords(message);
    for password in passwords_in(location) {
        message = without_word(&message, &location[password]);
    }
    message
}

/// Masks `word` unless it is a part of a longer one, where a mask would only give it away.
fn without_word(text: &str, word: &str) -> String {
    let is_whole = |range: &Range<usize>| {
        !text[..range.start].ends_with(char::is_alphanumeric)
            && !text[range.end..].starts_with(char::is_alphanumeric)
    };
    let found = text.match_indices(word).map(|(start, _)| start..start + word.len());
    masked(text, found.filter(is_whole))
}

/// Returns where the passwords lie in `text`, in order. None is empty, and none overlap.
fn passwords_in(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    // A URL that was mistyped, or tidied as a path, has only one slash.
    let mistyped = text.match_indices("rtsp:/").take(1);
    for (at, separator) in text.match_indices("://").chain(mistyped) {
        let start = at + separator.len();
        found.extend(password_of_url(&text[start..]).map(|range| shifted(range, start)));
    }
    let mut start = 0;
    while let Some(length) = text[start..].find('=') {
        let key = &text[start..start + length];
        start += length + 1;
        if is_secret_key(key) {
            let value = shifted(value_of(key, &text[start..]), start);
            start = value.end;
            found.push(value);
        }
    }

    found.retain(|range| !range.is_empty());
    found.sort_by_key(|range| range.start);
    found.dedup_by(|next, kept| {
        let overlaps = next.start <= kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    found
}

fn shifted(range: Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}

/// Returns where a password may lie in the text after a URL's `://`.
///
/// People type `@`, `/` and spaces in a password without escaping them, so it ends at the last `@`.
fn password_of_url(text: &str) -> Option<Range<usize>> {
    let url = text[..text.find("://").unwrap_or(text.len())].lines().next()?;
    let word = url.split(char::is_whitespace).next()?;
    let colon = word.find([':', '/', '[']).filter(|&at| word[at..].starts_with(':'))?;
    let after_colon = &word[colon + 1..];
    // A message may have a colon after a URL that has no port.
    let is_port = after_colon.is_empty()
        || after_colon.split_once('/').is_some_and(|(port, _)| port.parse::<u16>().is_ok());
    if is_port && !word.contains('@') {
        return None;
    }
    let end = url.rfind('@')?;
    (colon < end).then_some(colon + 1..end)
}

fn is_secret_key(before: &str) -> bool {
    let key = before.trim_end().as_bytes();
    SECRET_KEYS.iter().any(|secret| {
        let ending = &key[key.len().saturating_sub(secret.len())..];
        ending.eq_ignore_ascii_case(secret.as_bytes())
    })
}

/// Returns where the value lies in the `text` after a key's `=`. `before` ends with that key.
fn value_of(before: &str, text: &str) -> Range<usize> {
    let value = text.trim_start();
    let start = text.len() - value.len();
    let Some(quote) = value.chars().next().filter(|first| ['"', '\''].contains(first)) else {
        // An `&` ends a parameter of a URL, but not a property of an element.
        let is_in_key = |c: char| c.is_alphanumeric() || "-_".contains(c);
        let is_property =
            before.trim_end().trim_end_matches(is_in_key).ends_with(char::is_whitespace);
        let is_end = |c: char| c.is_whitespace() || (c == '&' && !is_property);
        return start..start + value.find(is_end).unwrap_or(value.len());
    };
    let mut is_escaped = false;
    let is_end = |c: char| {
        let is_closing = c == quote && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_closing
    };
    let quoted = &value[1..];
    start + 1..start + 1 + quoted.find(is_end).unwrap_or(quoted.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_are_masked_as_people_type_them() {
        for (text, masked) in [
            ("rtsp://admin:hunter2@cam:554/a", "rtsp://admin:***@cam:554/a"),
            ("rtsp://admin:p@ss/w:rd,#?@cam/a", "rtsp://admin:***@cam/a"),
            ("'rtsp://admin:tw@ words@cam/a' is", "'rtsp://admin:***@cam/a' is"),
            ("rtsp://me@mail.org:1234@cam/a", "rtsp://me@mail.org:***@cam/a"),
            ("rtsp://a:b@c/ and http://d:é@f/", "rtsp://a:***@c/ and http://d:***@f/"),
            (
                "rtsp://cam/user=admin&Password=x,1&channel=1",
                "rtsp://cam/user=admin&Password=***&channel=1",
            ),
            ("rtspsrc user-pw = \"a \\\" b\" latency=0", "rtspsrc user-pw = \"***\" latency=0"),
            ("srtsrc passphrase=a&b!c ! tsdemux", "srtsrc passphrase=*** ! tsdemux"),
            ("rtsp:/admin:hunter2@cam/a", "rtsp:/admin:***@cam/a"),
            ("rtsp://admin:1234 5@cam/a", "rtsp://admin:***@cam/a"),
            ("rtsp://cam:554/password=p@ss&channel=1", "rtsp://cam:***&channel=1"),
        ] {
            assert_eq!(without_passwords(text), masked);
            assert_eq!(without_passwords(masked), masked);
        }
    }

    #[test]
    fn other_text_is_left_alone() {
        for text in [
            "rtsp://cam:554/a is 1280x720@30",
            "rtsp://admin@cam:554/a",
            "rtsp://[::1]:554/a",
            "csi://0: no frame@all",
            "x264enc pass=qual ! a=:// password=",
        ] {
            assert_eq!(without_passwords(text), text);
        }
    }

    #[test]
    fn a_password_is_masked_where_a_message_quotes_it_alone() {
        let message = without_passwords_of("gst:a user-pw=can", "cannot set it to 'can'");
        assert_eq!(message, "cannot set it to '***'");
    }
}
