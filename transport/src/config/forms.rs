//! The types of value that a key can have. Each is a `Form`, which parses a value, checks its
//! range, prints it, and describes what is allowed.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::choices::TotalMemory;
use super::units::{parse_duration, parse_size, show_duration, show_size};

pub(super) trait Form<T> {
    fn parse(&self, text: &str) -> Option<T>;

    /// Whether `value` is in range. Not part of `parse`, as the builder's values need it too.
    fn allows(&self, value: &T) -> bool;

    /// Text that `parse` reads back.
    fn show(&self, value: &T) -> String;

    /// Completes the words "it must be".
    fn allowed(&self) -> String;
}

/// A whole number.
pub(super) struct Count<T>(pub(super) RangeInclusive<T>);

impl<T: FromStr + Display + PartialOrd> Form<T> for Count<T> {
    fn parse(&self, text: &str) -> Option<T> {
        text.parse().ok()
    }

    fn allows(&self, count: &T) -> bool {
        self.0.contains(count)
    }

    fn show(&self, count: &T) -> String {
        count.to_string()
    }

    fn allowed(&self) -> String {
        format!("a whole number from {} to {}", self.0.start(), self.0.end())
    }
}

/// A number of bytes.
pub(super) struct Size(pub(super) RangeInclusive<u64>);

impl Size {
    /// Flink's own default for an unbounded maximum is the end of this range.
    pub(super) const ANY: Self = Self(0..=i64::MAX as u64);
}

impl<T: Copy + TryFrom<u64> + TryInto<u64>> Form<T> for Size {
    fn parse(&self, text: &str) -> Option<T> {
        parse_size(text)?.try_into().ok()
    }

    fn allows(&self, &bytes: &T) -> bool {
        bytes.try_into().is_ok_and(|bytes| self.0.contains(&bytes))
    }

    fn show(&self, &bytes: &T) -> String {
        show_size(bytes.try_into().unwrap_or(u64::MAX))
    }

    fn allowed(&self) -> String {
        if self.0 == Self::ANY.0 {
            return "a size, such as 512kb, 64mb or 2gb".to_owned();
        }
        format!(
            "a size from {} to {}",
            show_size(*self.0.start()),
            show_size(*self.0.end())
        )
    }
}

/// A size that is a power of two.
pub(super) struct PowerOfTwo(pub(super) Size);

impl Form<usize> for PowerOfTwo {
    fn parse(&self, text: &str) -> Option<usize> {
        self.0.parse(text)
    }

    fn allows(&self, bytes: &usize) -> bool {
        bytes.is_power_of_two() && self.0.allows(bytes)
    }

    fn show(&self, bytes: &usize) -> String {
        self.0.show(bytes)
    }

    fn allowed(&self) -> String {
        format!("a power of two, and {}", Form::<usize>::allowed(&self.0))
    }
}

/// A size, or `auto`.
pub(super) struct Total;

impl Form<TotalMemory> for Total {
    fn parse(&self, text: &str) -> Option<TotalMemory> {
        if text.eq_ignore_ascii_case("auto") {
            return Some(TotalMemory::Auto);
        }
        parse_size(text).map(TotalMemory::Bytes)
    }

    fn allows(&self, total: &TotalMemory) -> bool {
        match total {
            TotalMemory::Auto => true,
            TotalMemory::Bytes(bytes) => Size::ANY.allows(bytes),
        }
    }

    fn show(&self, total: &TotalMemory) -> String {
        match total {
            TotalMemory::Auto => "auto".to_owned(),
            TotalMemory::Bytes(bytes) => show_size(*bytes),
        }
    }

    fn allowed(&self) -> String {
        "a size such as 4gb, or auto".to_owned()
    }
}

/// A part of a whole.
pub(super) struct Fraction;

impl Form<f64> for Fraction {
    fn parse(&self, text: &str) -> Option<f64> {
        text.parse().ok()
    }

    fn allows(&self, fraction: &f64) -> bool {
        (0.0..1.0).contains(fraction)
    }

    fn show(&self, fraction: &f64) -> String {
        fraction.to_string()
    }

    fn allowed(&self) -> String {
        "a number from 0 to less than 1, such as 0.1".to_owned()
    }
}

/// A duration.
pub(super) struct Time(pub(super) RangeInclusive<Duration>);

impl Time {
    const MAX_DAYS: u64 = 365;

    /// The upper bound keeps any deadline far from overflowing a count of nanoseconds.
    pub(super) const fn at_least(least: Duration) -> Self {
        Self(least..=Duration::from_hours(24 * Self::MAX_DAYS))
    }
}

impl Form<Duration> for Time {
    fn parse(&self, text: &str) -> Option<Duration> {
        parse_duration(text)
    }

    fn allows(&self, duration: &Duration) -> bool {
        self.0.contains(duration)
    }

    fn show(&self, duration: &Duration) -> String {
        show_duration(*duration)
    }

    fn allowed(&self) -> String {
        let most = match self.0.end().as_secs() / (24 * 60 * 60) {
            0 => show_duration(*self.0.end()),
            days => format!("{days}d"),
        };
        format!(
            "a duration from {} to {most} (a number and one of us, ms, s, min, h, d)",
            show_duration(*self.0.start())
        )
    }
}

/// One of a few words. The first word for a value is the one shown.
pub(super) struct OneOf<T: 'static>(pub(super) &'static [(&'static str, T)]);

pub(super) const SWITCH: OneOf<bool> = OneOf(&[
    ("true", true),
    ("false", false),
    ("on", true),
    ("off", false),
    ("yes", true),
    ("no", false),
]);

impl<T: Copy + PartialEq> Form<T> for OneOf<T> {
    fn parse(&self, text: &str) -> Option<T> {
        let choice = self
            .0
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(text));
        choice.map(|&(_, value)| value)
    }

    fn allows(&self, value: &T) -> bool {
        self.0.iter().any(|(_, choice)| choice == value)
    }

    fn show(&self, value: &T) -> String {
        let choice = self.0.iter().find(|(_, choice)| choice == value);
        choice.map_or("", |&(word, _)| word).to_owned()
    }

    fn allowed(&self) -> String {
        let words: Vec<_> = self.0.iter().map(|&(word, _)| word).collect();
        format!("one of {}", words.join(", "))
    }
}

/// The name of an RDMA device. Its case matters.
pub(super) struct Device;

impl Form<String> for Device {
    fn parse(&self, text: &str) -> Option<String> {
        Some(text.to_owned())
    }

    fn allows(&self, name: &String) -> bool {
        name.starts_with(char::is_alphabetic) && name.bytes().all(|byte| byte.is_ascii_graphic())
    }

    fn show(&self, name: &String) -> String {
        name.clone()
    }

    fn allowed(&self) -> String {
        "the name of an RDMA device, such as mlx5_0".to_owned()
    }
}

/// The name of a kernel's congestion control.
pub(super) struct Algorithm;

impl Algorithm {
    /// `TCP_CA_NAME_MAX`, less its terminator. The kernel would cut a longer name short.
    const MAX_BYTES: usize = 15;
}

impl Form<String> for Algorithm {
    fn parse(&self, text: &str) -> Option<String> {
        Some(text.to_ascii_lowercase())
    }

    fn allows(&self, name: &String) -> bool {
        (1..=Self::MAX_BYTES).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_graphic())
    }

    fn show(&self, name: &String) -> String {
        name.clone()
    }

    fn allowed(&self) -> String {
        "the name of a TCP congestion control, such as cubic or bbr".to_owned()
    }
}

/// Another form, or a word for its absence. The first word is the one shown.
pub(super) struct Or<F>(pub(super) F, pub(super) &'static [&'static str]);

pub(super) const AUTO: &[&str] = &["auto"];
/// Tools that rewrite YAML 1.1 turn `off` into `false`; Flink writes `-1`.
pub(super) const OFF: &[&str] = &["off", "false", "-1", "-1ms", "-1 ms"];

impl<T, F: Form<T>> Form<Option<T>> for Or<F> {
    fn parse(&self, text: &str) -> Option<Option<T>> {
        if self.1.iter().any(|word| word.eq_ignore_ascii_case(text)) {
            return Some(None);
        }
        self.0.parse(text).map(Some)
    }

    fn allows(&self, value: &Option<T>) -> bool {
        value.as_ref().is_none_or(|value| self.0.allows(value))
    }

    fn show(&self, value: &Option<T>) -> String {
        value
            .as_ref()
            .map_or_else(|| self.1[0].to_owned(), |value| self.0.show(value))
    }

    fn allowed(&self) -> String {
        format!("{}, or {}", self.0.allowed(), self.1[0])
    }
}
