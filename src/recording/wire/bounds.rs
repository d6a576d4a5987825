//! Checks on the numbers in a recording. Refusing numbers that no real run has keeps the arithmetic
//! of the diagnosis and the report from overflowing on a damaged file.

use serde_json::Value;

use crate::timing::LoanRecord;

/// Nine years in nanoseconds. A sum of some dozens of such numbers cannot overflow.
const MAX_NUMBER: u64 = 1 << 58;

/// JSON fields that may be far larger. They are only ever shown or compared.
const UNBOUNDED_FIELDS: [&str; 3] = ["unix_offset", "deadline", "end_to_end_deadline"];

/// Returns the number, unless it is too large.
pub(super) fn bounded(number: u64) -> Option<u64> {
    (number <= MAX_NUMBER).then_some(number)
}

/// Returns the numbers, unless one of them is too large.
pub(super) fn all_bounded<const N: usize>(numbers: [u64; N]) -> Option<[u64; N]> {
    numbers.iter().all(|&number| number <= MAX_NUMBER).then_some(numbers)
}

pub(super) fn is_json_bounded(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().all(is_json_bounded),
        Value::Object(fields) => fields.iter().all(|(name, value)| {
            UNBOUNDED_FIELDS.contains(&name.as_str()) || is_json_bounded(value)
        }),
        _ => value.as_u64().is_none_or(|number| number <= MAX_NUMBER),
    }
}

pub(super) fn is_loan_bounded(loan: &LoanRecord) -> bool {
    let end = loan.spans.iter().try_fold(loan.complete_at, |at, span| at.checked_add(span.took));
    end.is_some_and(|end| end <= MAX_NUMBER)
        && loan.number <= MAX_NUMBER
        && loan.untaken.is_none_or(|untaken| untaken <= MAX_NUMBER)
        && loan.reader.is_none_or(|reader| reader.untaken_before <= MAX_NUMBER)
        // The loan of a set's frame has one more span, for the wait for its partners.
        && loan.spans.len() <= LoanRecord::MOST_SPANS + 1
        && loan.spans.iter().all(|span| span.name.len() <= LoanRecord::LONGEST_NAME)
}
