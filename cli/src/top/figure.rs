//! Formats numbers to fit a cell of a table. An unknown value is a dash.

use std::collections::VecDeque;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// In three digits or fewer, with the first of `units` that allows it. Each is 1,000 of the last.
fn scaled(value: Option<f64>, units: &[&str]) -> String {
    let Some(mut value) = value else {
        return "-".into();
    };
    for (step, unit) in units.iter().enumerate() {
        if value < 999.5 {
            let decimals = usize::from(step > 0 && value < 9.95);
            return format!("{value:.decimals$}{unit}");
        }
        value /= 1000.0;
    }
    "over".into()
}

pub(super) fn count(value: impl Into<Option<f64>>) -> String {
    scaled(value.into(), &["", "k", "M", "G", "T"])
}

pub(super) fn bytes(value: Option<f64>) -> String {
    scaled(value, &["B", "kB", "MB", "GB", "TB"])
}

pub(super) fn time(seconds: Option<f64>) -> String {
    scaled(seconds.map(|seconds| seconds * 1e6), &["us", "ms", "s"])
}

pub(super) fn percent(share: Option<f64>) -> String {
    scaled(share.map(|share| 100.0 * share.min(1.0)), &["%"])
}

/// The last `len` values against their peak. Zero is a dot, to tell it from a small value.
pub(super) fn history(values: &VecDeque<f64>, len: usize) -> String {
    let shown = values.iter().skip(values.len().saturating_sub(len));
    let peak = shown.clone().copied().fold(0.0, f64::max);
    let bar = |value: &f64| match (value / peak * BARS.len() as f64).ceil() as usize {
        0 => '·',
        height => BARS[height.min(BARS.len()) - 1],
    };
    format!("{:>len$}", String::from_iter(shown.map(bar)))
}

/// A peer chose this text, so nothing in it may act on the terminal or hide among its neighbours.
pub(super) fn text(name: &str) -> String {
    let escaped = name.escape_debug().to_string();
    escaped.replace("\\\"", "\"").replace("\\'", "'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_to_three_digits() {
        assert_eq!(
            [0.0, 999.4, 999.5, 12_345.0].map(count),
            ["0", "999", "1.0k", "12k"]
        );
        let times = [Some(64e-6), Some(0.002048), Some(f64::INFINITY), None].map(time);
        assert_eq!(times, ["64us", "2.0ms", "over", "-"]);
    }

    #[test]
    fn a_history_tells_no_credit_from_little() {
        assert_eq!(history(&[900.0, 100.0, 50.0, 1.0, 0.0].into(), 4), "█▄▁·");
        assert_eq!(history(&[0.0].into(), 3), "  ·");
    }

    #[test]
    fn a_name_cannot_act_on_the_terminal() {
        assert_eq!(
            text("é \"a'\\\"\n\x1b[2J\u{9b}\u{202e}"),
            r#"é "a'\\"\n\u{1b}[2J\u{9b}\u{202e}"#
        );
    }
}
