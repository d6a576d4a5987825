//! Words that agree with a number.

/// Returns `1 frame`, `2 frames` and so on, for a noun whose plural ends in an added s.
#[cfg_attr(not(feature = "flags"), allow(unreachable_pub))]
pub fn count_of(count: u64, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// Returns the verb for a subject of `count` things.
#[cfg_attr(not(feature = "flags"), allow(unreachable_pub))]
pub fn was_or_were(count: u64) -> &'static str {
    if count == 1 { "was" } else { "were" }
}
