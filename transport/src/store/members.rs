//! A list in order of joining, from which removal does not cost a pass over the rest.
//!
//! The list is read as a slice, so a gap must be closed in the end. That is put off until the next
//! read, or until half the list is gaps, and then only the items on a gap's shorter side move.

use std::cell::{Cell, OnceCell};
use std::ops::Deref;

use rustc_hash::FxHashSet;

use super::table::Key;
use super::work;

pub(crate) trait Member: Copy + PartialEq {
    fn key(self) -> Key;
}

impl Member for Key {
    fn key(self) -> Key {
        self
    }
}

/// Exactly one of the two fields holds the list.
pub(crate) struct Members<T> {
    dense: OnceCell<List<T>>,
    with_gaps: Cell<Option<WithGaps<T>>>,
    len: usize,
}

type WithGaps<T> = Box<(List<T>, Gaps)>;

/// The places of the items that have been removed.
type Gaps = FxHashSet<usize>;

struct List<T> {
    items: Vec<T>,
    /// The items before this place have been removed.
    start: usize,
}

impl<T: Member> Members<T> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn push(&mut self, item: T) {
        let with_gaps = self.with_gaps.get_mut().as_mut().map(|it| &mut it.0);
        let list = self.dense.get_mut().or(with_gaps).expect(HELD);
        list.items.push(item);
        self.len += 1;
    }

    /// Returns whether `item` was a member.
    pub(crate) fn remove(&mut self, item: T) -> bool {
        if let Some(list) = self.dense.take() {
            (self.with_gaps).set(Some(Box::new((list, Gaps::default()))));
        }
        let (list, gaps) = &mut **self.with_gaps.get_mut().as_mut().expect(HELD);
        let removed = list.place(item).is_some_and(|place| gaps.insert(place));
        self.len -= usize::from(removed);
        if gaps.len() > self.len {
            self.dense = OnceCell::from(self.close_gaps());
        }
        removed
    }

    #[cold]
    fn close_gaps(&self) -> List<T> {
        let (mut list, gaps) = *self.with_gaps.take().expect(HELD);
        let mut gaps = Vec::from_iter(gaps);
        gaps.sort_unstable();
        list.close(&gaps);
        list
    }
}

const HELD: &str = "one field holds the list";

impl<T: Member> List<T> {
    /// Stamps rise in order of joining, so a binary search finds a member. The scan is for a list
    /// that has outlived a whole cycle of stamps.
    fn place(&self, item: T) -> Option<usize> {
        let items = &self.items[self.start..];
        let first = items.first()?.key().stamp;
        let age = |item: &T| item.key().stamp.wrapping_sub(first);
        let found = items.binary_search_by_key(&age(&item), age).ok();
        let place = found.filter(|place| items[*place] == item).or_else(|| {
            work::count(items.len());
            items.iter().position(|member| *member == item)
        });
        Some(self.start + place?)
    }

    /// Closes `gaps`, which are sorted, each from the nearer end of the list.
    fn close(&mut self, gaps: &[usize]) {
        let len = self.items.len();
        let (front, back) =
            gaps.split_at(gaps.partition_point(|gap| *gap < self.start.midpoint(len)));
        for (closed, &gap) in back.iter().enumerate() {
            let end = back.get(closed + 1).copied().unwrap_or(len);
            self.shift(gap + 1, end, gap - closed);
        }
        for (before, &gap) in front.iter().enumerate().rev() {
            let from = front[..before].last().map_or(self.start, |gap| gap + 1);
            self.shift(from, gap, from + front.len() - before);
        }
        self.start += front.len();
        let mut end = len - back.len();
        if self.start > end / 2 {
            self.shift(self.start, end, 0);
            end -= std::mem::take(&mut self.start);
        }
        self.items.truncate(end);
    }

    fn shift(&mut self, from: usize, end: usize, to: usize) {
        work::count(end - from);
        self.items.copy_within(from..end, to);
    }
}

impl<T: Member> Deref for Members<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        let list = self.dense.get_or_init(|| self.close_gaps());
        &list.items[list.start..]
    }
}

impl<T> From<Vec<T>> for Members<T> {
    fn from(items: Vec<T>) -> Self {
        Members {
            len: items.len(),
            dense: OnceCell::from(List { items, start: 0 }),
            with_gaps: Cell::new(None),
        }
    }
}

impl<T> FromIterator<T> for Members<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}

impl<T> Default for Members<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::Rng;

    fn key(stamp: u32) -> Key {
        Key { index: 0, stamp }
    }

    #[test]
    fn it_reads_as_a_vec_does_however_stamps_wrap() {
        for (seed, step) in (0..60).zip([1, 1 << 20, (1 << 29) + 1].into_iter().cycle()) {
            let (mut rng, mut stamp) = (Rng::new(seed), u32::MAX - 100);
            let (mut members, mut model) = (Members::default(), Vec::new());
            for _ in 0..1000 {
                match rng.below(8) {
                    0 => assert_eq!(*members, *model),
                    1..4 if !model.is_empty() => {
                        let gone = model.remove(rng.below(model.len()));
                        assert!(members.remove(gone) && !members.remove(gone));
                    }
                    _ => {
                        stamp = stamp.wrapping_add(step);
                        members.push(key(stamp));
                        model.push(key(stamp));
                    }
                }
                assert_eq!(members.len(), model.len());
            }
        }
    }

    #[test]
    fn emptying_it_in_any_order_moves_each_item_about_once() {
        const LEN: u32 = 10_000;
        let mut members: Members<_> = (0..LEN).map(key).collect();
        let moved =
            work::of(|| (0..LEN).for_each(|n| assert!(members.remove(key(n * 7919 % LEN)))));
        assert!(moved < 2 * LEN as usize, "{moved}");
    }

    #[test]
    fn a_queue_that_is_read_at_every_step_costs_no_pass_and_does_not_grow() {
        const LEN: u32 = 1000;
        let mut members: Members<_> = (0..LEN).map(key).collect();
        let moved = work::of(|| {
            for oldest in 0..10 * LEN {
                members.push(key(oldest + LEN));
                members.remove(key(oldest));
                assert_eq!(members[0], key(oldest + 1));
            }
        });
        assert!(moved <= 10 * LEN as usize, "{moved}");
        assert!(members.dense.get().unwrap().items.len() <= 2 * LEN as usize + 1);
    }
}
