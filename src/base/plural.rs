//! Nouns that agree with a number.

/// Returns `1 frame`, `2 frames` and so on, for a noun whose plural ends in an added s.
pub(crate) fn count_of(count: u64, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{ending}")
}
