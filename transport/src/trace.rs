//! The log of a simulator's replay: what each user does, and each frame that arrives.

use std::cell::Cell;
use std::fmt;

thread_local!(static ENABLED: Cell<bool> = const { Cell::new(false) });

pub(crate) fn enable(enabled: bool) {
    ENABLED.set(enabled);
}

pub(crate) fn is_enabled() -> bool {
    ENABLED.get()
}

pub(crate) fn line(text: fmt::Arguments<'_>) {
    if is_enabled() {
        println!("{text}");
    }
}

/// A line for each entry of a table, with the given figures and their names.
macro_rules! table {
    ($label:literal, $table:expr, $it:ident: $($figure:expr),*) => {
        String::from_iter($table.iter().map(|(key, $it)| {
            let figures = [$(format!("{}={:?}", stringify!($figure), $figure)),*];
            format!("  {} {}: {}\n", $label, key.stamp, figures.join(" ").replace("it.", ""))
        }))
    };
}
pub(crate) use table;

thread_local! {
    /// How many runs have arrived on this thread, which shows that the simulator covers them.
    pub(crate) static RUNS: Cell<u64> = const { Cell::new(0) };
}
