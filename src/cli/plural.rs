//! Words that agree with a number.

/// Returns `1 frame`, `2 frames` and so on.
pub(crate) fn frames(count: u64) -> String {
    let noun = if count == 1 { "frame" } else { "frames" };
    format!("{count} {noun}")
}

/// Returns the verb for a subject of `count` things.
pub(crate) fn was_or_were(count: u64) -> &'static str {
    if count == 1 { "was" } else { "were" }
}
