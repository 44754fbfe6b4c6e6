//! The log of a replay: what each user does, and each frame that arrives.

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
