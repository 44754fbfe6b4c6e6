//! Counts the entries that the containers touch, so that a test can bound work without a clock.

#[cfg(test)]
thread_local!(static TOUCHED: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });

/// Does nothing outside this crate's tests.
#[inline(always)]
pub(super) fn count(_entries: usize) {
    #[cfg(test)]
    TOUCHED.set(TOUCHED.get() + _entries);
}

/// Returns how many entries `task` touched.
#[cfg(test)]
pub(crate) fn of(task: impl FnOnce()) -> usize {
    let before = TOUCHED.get();
    task();
    TOUCHED.get() - before
}

/// Runs a check whose work is not the product's.
#[cfg(debug_assertions)]
pub(crate) fn uncounted(check: impl FnOnce()) {
    #[cfg(test)]
    let before = TOUCHED.get();
    check();
    #[cfg(test)]
    TOUCHED.set(before);
}
