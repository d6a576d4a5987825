//! Classifies the errors of `cuptiSubscribe`, to decide whether another copy of CUPTI is worth
//! trying. The library that `steadyframe watch` injects compiles this file too.

/// Returns whether the code is `CUPTI_ERROR_INSUFFICIENT_PRIVILEGES`, or its form for a virtual GPU.
pub(crate) fn needs_rights(code: u32) -> bool {
    matches!(code, 35 | 40)
}

/// Returns whether another tool has subscribed already. That gives
/// `CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED`, or `CUPTI_ERROR_MAX_LIMIT_REACHED` in CUPTI 10.2.
pub(crate) fn is_taken(code: u32) -> bool {
    matches!(code, 39 | 12)
}

/// Returns the first attempt that succeeds, where each attempt uses another copy of CUPTI.
///
/// A refusal that any copy would repeat ends the search at once. This also avoids loading a second
/// CUPTI beside another tool's. Otherwise the error is the first refusal, or `None` if there was
/// nothing to try.
pub(crate) fn first_accepted<T>(
    attempts: impl Iterator<Item = Result<T, u32>>,
) -> Result<T, Option<u32>> {
    let mut first_refusal = None;
    for attempt in attempts {
        match attempt {
            Ok(accepted) => return Ok(accepted),
            Err(code) if needs_rights(code) || is_taken(code) => return Err(Some(code)),
            Err(code) => first_refusal = first_refusal.or(Some(code)),
        }
    }
    Err(first_refusal)
}
