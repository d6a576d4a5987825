//! The message with which a reader tells the publishing run of a loan, or that it is leaving.

use crate::recording::{decode_loan, encode_loan};
use crate::timing::LoanRecord;

/// More than the longest message, which has 64 spans with the longest names.
pub(super) const MAX_BYTES: usize = 16 << 10;
const VERSION: u8 = 1;

pub(super) enum Report {
    /// `run` and `results_before` are as in the header of the sample that was on loan.
    Loan {
        run: u64,
        results_before: u64,
        loan: LoanRecord,
    },
    Leaving,
}

impl Report {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![VERSION];
        if let Self::Loan { run, results_before, loan } = self {
            bytes.extend(run.to_le_bytes());
            bytes.extend(results_before.to_le_bytes());
            bytes.extend(encode_loan(loan));
        }
        bytes
    }

    /// Returns `None` if the message is invalid, or of another version.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let body = bytes.strip_prefix(&[VERSION])?;
        if body.is_empty() {
            return Some(Self::Leaving);
        }
        let (run, rest) = body.split_first_chunk()?;
        let (results_before, rest) = rest.split_first_chunk()?;
        Some(Self::Loan {
            run: u64::from_le_bytes(*run),
            results_before: u64::from_le_bytes(*results_before),
            loan: decode_loan(rest)?,
        })
    }
}
