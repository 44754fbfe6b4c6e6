//! Standard error: one line for each message, above the progress bar if there is one.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::sync::OnceLock;

use indicatif::ProgressBar;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

static BAR: OnceLock<ProgressBar> = OnceLock::new();

/// Later messages are printed above `bar`.
pub(crate) fn set_progress_bar(bar: &ProgressBar) {
    BAR.get_or_init(|| bar.clone());
}

pub(crate) fn say(message: impl Display) {
    let line = printable(message) + "\n";
    // A message that cannot be shown is no reason to stop.
    let write = || drop(io::stderr().write_all(line.as_bytes()));
    match BAR.get() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

pub(crate) fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}

pub(crate) fn error(message: impl Display) {
    say(format_args!("error: {message}"));
}

/// Escapes control characters, so that a peer's words cannot forge a line or steer the terminal.
pub(crate) fn printable(text: impl Display) -> String {
    let mut shown = String::new();
    for character in text.to_string().chars() {
        if character.is_control() {
            shown.extend(character.escape_debug());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Shows what the library logs as a warning, such as a step down to a slower driver.
pub(crate) fn show_library_warnings() {
    tracing_subscriber::fmt()
        .with_max_level(Level::WARN)
        .event_format(AsWarning)
        .init();
}

struct AsWarning;

impl<S, N> FormatEvent<S, N> for AsWarning
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        _standard_output: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        warn(message);
        Ok(())
    }
}
