//! Bounds the rate of log messages. It never holds back an event that is much worse than the last
//! one logged, and it sums up those that it does hold back with the worst of them.

use crate::base::time::{Nanos, SECOND};

/// So many messages can come at once.
const BURST: u64 = 10;
/// The time to earn another message. It doubles while messages are being held back.
const PAUSES: std::ops::RangeInclusive<Nanos> = SECOND..=64 * SECOND;
/// An event so many times as severe as the last one logged is logged at once. As that raises the
/// bar, even ever worse trouble adds only a few lines to each pause.
const MUCH_WORSE: u64 = 2;

/// A token bucket.
pub(super) struct RateLimit {
    /// When all that has been spent will have been earned again.
    full_at: Nanos,
    next_at: Nanos,
    pause: Nanos,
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
    pub(super) const FULL: Self =
        Self { full_at: 0, next_at: 0, pause: *PAUSES.start(), last_severity: 0, held_back: None };

    /// Returns what is to be logged now. An event's `severity` is how long it held frames up.
    pub(super) fn offer(
        &mut self,
        severity: Nanos,
        now: Nanos,
        message: impl FnOnce() -> String,
    ) -> Option<String> {
        let has_turn = now >= self.next_at && self.held_back.is_none();
        if has_turn {
            self.spend(now, false);
        }
        if has_turn || severity > self.last_severity.saturating_mul(MUCH_WORSE) {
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

    pub(super) fn summary_if_due(&mut self, now: Nanos) -> Option<String> {
        if now < self.next_at || self.held_back.is_none() {
            return None;
        }
        self.spend(now, true);
        self.summary()
    }

    /// Of all that has been held back since the last one.
    pub(super) fn summary(&mut self) -> Option<String> {
        let HeldBack { count, worst_severity, worst_message } = self.held_back.take()?;
        self.last_severity = worst_severity;
        Some(match count {
            1 => worst_message,
            _ => format!(
                "{worst_message}\n(the worst of {count} that were held back; the report counts them all)"
            ),
        })
    }

    fn spend(&mut self, now: Nanos, is_summary: bool) {
        if now >= self.full_at {
            self.full_at = now;
            self.pause = *PAUSES.start();
        }
        if is_summary && self.full_at > now {
            self.pause = (2 * self.pause).min(*PAUSES.end());
            self.full_at = now + (BURST - 1) * self.pause;
        }
        self.full_at += self.pause;
        self.next_at = self.full_at.saturating_sub((BURST - 1) * self.pause);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Events come 60 times a second, and each one's message is its severity.
    fn log_of(limit: &mut RateLimit, severities: impl Iterator<Item = Nanos>) -> Vec<String> {
        let moments = (0..).map(|frame| 100 * SECOND + frame * SECOND / 60);
        let offer =
            |(severity, now): (Nanos, _)| limit.offer(severity, now, || severity.to_string());
        let mut lines: Vec<_> = severities.zip(moments).filter_map(offer).collect();
        lines.extend(limit.summary());
        lines
    }

    fn events_in(line: &str) -> usize {
        let count = line.split_once("worst of ").and_then(|(_, rest)| rest.split(' ').next());
        count.map_or(1, |count| count.parse().unwrap())
    }

    #[test]
    fn lasting_trouble_gets_a_burst_and_then_a_line_a_minute_and_all_is_counted() {
        let mut limit = RateLimit::FULL;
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
        let lines = log_of(&mut { RateLimit::FULL }, severities.into_iter());
        let summary = "1500\n(the worst of 18 that were held back; the report counts them all)";
        assert_eq!(lines[10..], ["2000", summary]);
    }

    #[test]
    fn ever_worse_trouble_is_still_bounded() {
        let lines = log_of(&mut { RateLimit::FULL }, 1..60 * 3600);
        assert!(lines.len() < 100, "{} lines in an hour", lines.len());
    }

    #[test]
    fn a_summary_comes_even_if_no_event_follows() {
        let mut limit = RateLimit::FULL;
        (0..12).for_each(|_| _ = limit.offer(80, 100 * SECOND, String::new));
        assert_eq!(limit.summary_if_due(100 * SECOND), None);
        assert_eq!(events_in(&limit.summary_if_due(101 * SECOND).unwrap()), 2);
    }

    #[test]
    fn rare_trouble_is_always_logged() {
        let mut limit = RateLimit::FULL;
        assert!((1..1000).all(|second| limit.offer(80, second * SECOND, String::new).is_some()));
    }
}
