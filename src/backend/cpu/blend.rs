//! Weighted sums of pixels in fixed point, for resizing and undistorting. A pixel is a word of four
//! 8-bit channels.

#[inline]
pub(super) fn channels_of(word: u32) -> [u32; 4] {
    word.to_le_bytes().map(u32::from)
}

/// Returns the weighted sum of each channel. `weight` is that of `second`, and has `bits` fractional
/// bits, which the sums gain.
#[inline]
pub(super) fn blend(first: [u32; 4], second: [u32; 4], weight: u32, bits: u32) -> [u32; 4] {
    std::array::from_fn(|c| first[c] * ((1 << bits) - weight) + second[c] * weight)
}

/// Rounds sums with so many fractional `bits` to levels. Rounded weights can add up to over one.
#[inline]
pub(super) fn round_to_word(sums: [u32; 4], bits: u32) -> u32 {
    u32::from_le_bytes(sums.map(|sum| ((sum + (1 << (bits - 1))) >> bits).min(255) as u8))
}
