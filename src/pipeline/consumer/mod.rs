//! What runs on the consumer's threads: taking results, reading them, and timing their loans.

mod frame;
mod loan_timer;
mod result_poller;
mod results;

pub use frame::Frame;
#[cfg(feature = "publish")]
pub(crate) use loan_timer::LoanTimer;
pub use result_poller::Next;
pub(crate) use result_poller::{Poll, ResultPoller, loan_hang_error, too_many_loans_error};
pub use results::{Corner, Stats, Tensor};
