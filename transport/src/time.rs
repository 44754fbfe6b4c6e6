//! The protocol's time: a plain number, so that a simulator can supply it.

use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::time::Duration;

/// Nanoseconds since the node started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub(crate) u64);

/// When some state began, if it holds. Half the size of an `Option<Time>`, for each channel has some.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Since(Option<NonZeroU64>);

impl Since {
    #[inline]
    pub(crate) fn get(self) -> Option<Time> {
        self.0.map(|after| Time(after.get() - 1))
    }

    #[inline]
    pub(crate) fn set(&mut self, time: Option<Time>) {
        self.0 = time.map(|time| NonZeroU64::MIN.saturating_add(time.0));
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    #[inline]
    fn add(self, span: Duration) -> Time {
        Time(self.0.saturating_add(nanos(span)))
    }
}

impl Sub for Time {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

#[inline]
pub(crate) fn nanos(span: Duration) -> u64 {
    u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)
}
