//! The report as one HTML page, with no script and nothing to fetch.

mod axis;
mod charts;
mod escape;
mod frames;
mod history;
mod incidents;
mod page;

pub(super) use history::HistoryPage;
pub(super) use page::Page;
