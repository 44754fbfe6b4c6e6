//! Sizes and durations as text. Libraries parse them; this adds Flink's names for the units.

use std::time::Duration;

/// Sizes are binary, and no larger than Flink's, which are signed.
pub(super) fn parse_size(text: &str) -> Option<u64> {
    let text = respell_unit(text, |unit| match unit.strip_suffix('s').unwrap_or(unit) {
        "byte" => "b",
        "kibibyte" | "kilobyte" => "kb",
        "mebibyte" | "megabyte" => "mb",
        "gibibyte" | "gigabyte" => "gb",
        "tebibyte" | "terabyte" => "tb",
        _ => unit,
    });
    let bytes = parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .ok()?;
    i64::try_from(bytes).is_ok().then_some(bytes)
}

/// A bare number is in milliseconds.
pub(super) fn parse_duration(text: &str) -> Option<Duration> {
    let text = respell_unit(text, |unit| match unit {
        "" => "ms",
        _ => match unit.strip_suffix('s').unwrap_or(unit) {
            "nano" | "nanosecond" => "ns",
            "micro" | "microsecond" => "us",
            "milli" | "millisecond" => "ms",
            _ => unit,
        },
    });
    humantime::parse_duration(&text).ok()
}

/// Lower case matters: to `humantime` an `M` is a month, and to Flink a minute.
fn respell_unit(text: &str, symbol: impl Fn(&str) -> &str) -> String {
    let text = text.trim().to_lowercase();
    let (amount, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    format!(
        "{}{}",
        amount.trim_start_matches('+').trim_end(),
        symbol(unit)
    )
}

/// In the largest unit that loses nothing.
pub(super) fn show_size(bytes: u64) -> String {
    let (shift, unit) = [(40, "tb"), (30, "gb"), (20, "mb"), (10, "kb")]
        .into_iter()
        .find(|&(shift, _)| bytes != 0 && bytes.trailing_zeros() >= shift)
        .unwrap_or((0, "b"));
    format!("{}{unit}", bytes >> shift)
}

pub(super) fn show_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flink_answers::cases;

    #[test]
    fn sizes_are_read_as_flink_reads_them() {
        let plain_but_refused_by_flink = [
            ("1KiB", 1 << 10),
            ("1.5gb", 3 << 29),
            ("1_000", 1000),
            ("4 megabytes", 4 << 20),
            ("1 byte", 1),
            ("+4k", 4 << 10),
            ("28 mib", 28 << 20),
            ("5gi", 5 << 30),
        ];
        for case in cases("sizes") {
            let text = case["text"].as_str().unwrap();
            let plain = plain_but_refused_by_flink
                .iter()
                .find(|plain| plain.0 == text);
            let expected = case["bytes"].as_u64().or(plain.map(|plain| plain.1));
            assert_eq!(parse_size(text), expected, "{case}");
        }
    }

    #[test]
    fn durations_are_read_as_flink_reads_them() {
        let plain_but_refused_by_flink = [
            ("500us", Duration::from_micros(500)),
            ("1.5s", Duration::from_millis(1500)),
            ("1h30m", Duration::from_mins(90)),
            ("5 mins", Duration::from_mins(5)),
        ];
        for case in cases("durations") {
            let text = case["text"].as_str().unwrap();
            let is_iso_8601 = text.to_lowercase().starts_with("pt");
            let plain = plain_but_refused_by_flink
                .iter()
                .find(|plain| plain.0 == text);
            let flinks = case["nanos"]
                .as_u64()
                .filter(|_| !is_iso_8601)
                .map(Duration::from_nanos);
            assert_eq!(
                parse_duration(text),
                flinks.or(plain.map(|plain| plain.1)),
                "{case}"
            );
        }
    }

    #[test]
    fn a_capital_m_is_a_minute() {
        assert_eq!(parse_duration("2M"), Some(Duration::from_mins(2)));
    }

    #[test]
    fn a_duration_is_not_a_size() {
        for text in ["5s", "5ms", "5 min"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }
}
