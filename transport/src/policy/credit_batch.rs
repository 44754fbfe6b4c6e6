//! When credit that is earned is worth a send of its own.

use std::time::Duration;

/// The longest that credit waits for company.
pub(crate) const CREDIT_DELAY: Duration = Duration::from_millis(1);

/// How much credit to gather. `window` is all the segments that the channel holds now.
pub(crate) fn threshold(setting: Option<u32>, round_trip: Duration, window: u32) -> u32 {
    let by_round_trip = match round_trip.as_millis() {
        0..5 => 2,
        5..20 => 4,
        _ => 8,
    };
    setting.unwrap_or(by_round_trip).min(window / 2).max(1)
}

/// A sender whose credit does not cover its backlog is waiting on us, so holding any back would
/// stall it.
pub(crate) fn is_due(held: u32, outstanding: u32, backlog: u32, threshold: u32) -> bool {
    held > 0 && (outstanding == 0 || outstanding < backlog || held >= threshold)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_automatic_batch_follows_the_round_trip() {
        let at = |millis| threshold(None, Duration::from_millis(millis), 100);
        assert_eq!([at(0), at(4), at(5), at(19), at(20)], [2, 2, 4, 4, 8]);
    }

    #[test]
    fn no_more_than_half_the_window_is_held() {
        assert_eq!(threshold(Some(64), Duration::ZERO, 10), 5);
        assert_eq!(threshold(Some(64), Duration::ZERO, 1), 1);
    }

    #[test]
    fn a_sender_without_credit_is_not_kept_waiting() {
        assert!(is_due(1, 0, 0, 8));
        assert!(!is_due(1, 3, 0, 8));
    }
}
