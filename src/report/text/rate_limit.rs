//! Limits the rate of log messages.
//!
//! An event that is much worse than the last one logged is never held back. Those that are held
//! back are later summed up in one message, which shows the worst of them.

use crate::base::time::{Nanos, SECOND};

/// The number of messages that may be logged at once.
const BURST: u64 = 10;
/// The time in which one token is earned. It doubles while messages are being held back.
const MIN_INTERVAL: Nanos = SECOND;
const MAX_INTERVAL: Nanos = 64 * SECOND;
/// An event that is more than this many times as severe as the last one logged is logged at once.
/// That raises the threshold, so even trouble that keeps growing adds only a few messages.
const MUCH_WORSE: u64 = 2;

/// A token bucket, in which a message costs one token.
pub(super) struct RateLimit {
    /// When the bucket will be full again.
    full_at: Nanos,
    next_token_at: Nanos,
    interval: Nanos,
    last_severity: Nanos,
    held_back: Option<HeldBack>,
}

#[derive(Default)]
struct HeldBack {
    count: u64,
    worst_severity: Nanos,
    worst_message: String,
}

impl RateLimit {
    /// Returns a full bucket.
    pub(super) fn new() -> Self {
        Self {
            full_at: 0,
            next_token_at: 0,
            interval: MIN_INTERVAL,
            last_severity: 0,
            held_back: None,
        }
    }

    /// Returns what is to be logged now: this event's message, a summary, or nothing. An event's
    /// `severity` is how long it delayed frames.
    pub(super) fn offer(
        &mut self,
        severity: Nanos,
        now: Nanos,
        message: impl FnOnce() -> String,
    ) -> Option<String> {
        // While messages are held back, the next token is reserved for their summary.
        let has_token = now >= self.next_token_at && self.held_back.is_none();
        if has_token {
            self.spend_token(now);
        }
        if has_token || severity > self.last_severity.saturating_mul(MUCH_WORSE) {
            self.last_severity = severity;
            return Some(message());
        }
        let held_back = self.held_back.get_or_insert_default();
        if held_back.count == 0 || severity > held_back.worst_severity {
            held_back.worst_severity = severity;
            held_back.worst_message = message();
        }
        held_back.count += 1;
        self.summary_if_due(now)
    }

    /// Returns the summary of the held-back messages, if there are any and a token is available.
    pub(super) fn summary_if_due(&mut self, now: Nanos) -> Option<String> {
        if now < self.next_token_at || self.held_back.is_none() {
            return None;
        }
        if now < self.full_at {
            // The trouble has lasted, so slow down and leave this summary the only token.
            self.interval = (2 * self.interval).min(MAX_INTERVAL);
            self.full_at = now + (BURST - 1) * self.interval;
        }
        self.spend_token(now);
        self.take_summary()
    }

    /// Returns the summary of all that has been held back since the last one, despite the limit.
    pub(super) fn take_summary(&mut self) -> Option<String> {
        let HeldBack { count, worst_severity, worst_message } = self.held_back.take()?;
        self.last_severity = worst_severity;
        Some(match count {
            1 => worst_message,
            _ => format!(
                "{worst_message}\n(the worst of {count} that were held back; the report counts them all)"
            ),
        })
    }

    fn spend_token(&mut self, now: Nanos) {
        let is_full = now >= self.full_at;
        if is_full {
            self.full_at = now;
            self.interval = MIN_INTERVAL;
        }
        self.full_at += self.interval;
        self.next_token_at = self.full_at.saturating_sub((BURST - 1) * self.interval);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers 60 events a second, each with its severity as its message, and returns the log.
    fn log_of(limit: &mut RateLimit, severities: impl Iterator<Item = Nanos>) -> Vec<String> {
        let moments = (0..).map(|frame| 100 * SECOND + frame * SECOND / 60);
        let offer =
            |(severity, now): (Nanos, _)| limit.offer(severity, now, || severity.to_string());
        let mut lines: Vec<_> = severities.zip(moments).filter_map(offer).collect();
        lines.extend(limit.take_summary());
        lines
    }

    fn events_in(line: &str) -> usize {
        let count = line.split_once("worst of ").and_then(|(_, rest)| rest.split(' ').next());
        count.map_or(1, |count| count.parse().unwrap())
    }

    #[test]
    fn lasting_trouble_gets_a_burst_and_then_a_line_a_minute_and_all_is_counted() {
        let mut limit = RateLimit::new();
        let lines = log_of(&mut limit, std::iter::repeat_n(80, 60 * 3600));
        assert_eq!(lines[..10], ["80"; 10]);
        assert!((60..80).contains(&lines.len()), "{} lines in an hour", lines.len());
        assert_eq!(lines.iter().map(|line| events_in(line)).sum::<usize>(), 60 * 3600);

        let after_a_calm = (0..20).filter_map(|_| limit.offer(80, 5000 * SECOND, String::new));
        assert_eq!(after_a_calm.count(), 10);
    }

    #[test]
    fn a_much_worse_event_is_logged_at_once_and_the_next_worst_in_the_summary() {
        let severities = [vec![80; 25], vec![2000, 80, 1500, 80]].concat();
        let lines = log_of(&mut RateLimit::new(), severities.into_iter());
        let summary = "1500\n(the worst of 18 that were held back; the report counts them all)";
        assert_eq!(lines[10..], ["2000", summary]);
    }

    #[test]
    fn ever_worse_trouble_is_still_bounded() {
        let lines = log_of(&mut RateLimit::new(), 1..60 * 3600);
        assert!(lines.len() < 100, "{} lines in an hour", lines.len());
    }

    #[test]
    fn a_summary_comes_even_if_no_event_follows() {
        let mut limit = RateLimit::new();
        for _ in 0..12 {
            limit.offer(80, 100 * SECOND, String::new);
        }
        assert_eq!(limit.summary_if_due(100 * SECOND), None);
        assert_eq!(events_in(&limit.summary_if_due(101 * SECOND).unwrap()), 2);
    }

    #[test]
    fn rare_trouble_is_always_logged() {
        let mut limit = RateLimit::new();
        assert!((1..1000).all(|second| limit.offer(80, second * SECOND, String::new).is_some()));
    }
}
