//! The binary form of a loan's record.

use serde::Serialize;

use super::bounds::is_loan_bounded;
use crate::base::time::Nanos;
use crate::timing::LoanRecord;

/// A span's `in_kernel`, `collecting` and `off_cpu`, which release 1 did not store.
type LaterSpanFields = (Option<Nanos>, Nanos, Option<Nanos>);

/// Returns the record, followed by the fields that have been added since release 1.
pub(super) fn encode(loan: &LoanRecord) -> impl Serialize {
    let later: Vec<LaterSpanFields> =
        loan.spans.iter().map(|span| (span.in_kernel, span.collecting, span.off_cpu)).collect();
    (loan, loan.untaken, later, loan.reader)
}

/// Returns `None` if the bytes are invalid, or a number is out of range.
pub(crate) fn decode(bytes: &[u8]) -> Option<LoanRecord> {
    let (loan, rest) = postcard::take_from_bytes(bytes).ok()?;
    // An older recording ends before any of these fields.
    let (untaken, rest) = postcard::take_from_bytes(rest).unwrap_or_default();
    let (later, rest): (Vec<LaterSpanFields>, _) =
        postcard::take_from_bytes(rest).unwrap_or_default();
    let reader = postcard::from_bytes(rest).unwrap_or_default();

    let mut loan = LoanRecord { untaken, reader, ..loan };
    for (span, (in_kernel, collecting, off_cpu)) in loan.spans.iter_mut().zip(later) {
        span.in_kernel = in_kernel;
        span.collecting = collecting;
        span.off_cpu = off_cpu;
    }
    is_loan_bounded(&loan).then_some(loan)
}
