//! The message with which a reader tells the publishing run of a loan, or that it is leaving.

use crate::recording::{decode_loan, encode_loan};
use crate::timing::LoanRecord;

/// More than the longest message, which has 64 spans with the longest names.
pub(super) const MAX_BYTES: usize = 16 << 10;
const VERSION: u8 = 1;

pub(super) struct Report {
    /// As in the header of the sample that is reported on.
    pub(super) run: u64,
    pub(super) results_before: u64,
    /// `None` if the reader is leaving.
    pub(super) loan: Option<LoanRecord>,
}

impl Report {
    pub(super) fn encode(&self) -> Vec<u8> {
        let loan = self.loan.as_ref().map(encode_loan).unwrap_or_default();
        [&[VERSION][..], &self.run.to_le_bytes(), &self.results_before.to_le_bytes(), &loan]
            .concat()
    }

    /// Returns `None` if the message is invalid, or of another version.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (run, rest) = bytes.strip_prefix(&[VERSION])?.split_first_chunk()?;
        let (results_before, rest) = rest.split_first_chunk()?;
        Some(Self {
            run: u64::from_le_bytes(*run),
            results_before: u64::from_le_bytes(*results_before),
            loan: if rest.is_empty() { None } else { Some(decode_loan(rest)?) },
        })
    }
}
