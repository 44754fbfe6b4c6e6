//! Many queues in one slab: an empty one costs eight bytes, and none allocates by itself.

use slab::Slab;

const NONE: u32 = u32::MAX;

/// One queue. Its items live in a [`Chains`].
#[derive(Debug)]
pub(crate) struct Chain {
    first: u32,
    last: u32,
}

impl Default for Chain {
    fn default() -> Self {
        Chain {
            first: NONE,
            last: NONE,
        }
    }
}

impl Chain {
    pub(crate) fn is_empty(&self) -> bool {
        self.first == NONE
    }
}

pub(crate) struct Chains<T>(Slab<(T, u32)>);

impl<T> Chains<T> {
    pub(crate) fn with_capacity(items: usize) -> Self {
        Chains(Slab::with_capacity(items))
    }

    #[cfg(test)]
    pub(crate) fn iter(&self, chain: &Chain) -> impl Iterator<Item = &T> {
        let first = self.0.get(chain.first as usize);
        std::iter::successors(first, |(_, next)| self.0.get(*next as usize)).map(|(item, _)| item)
    }

    pub(crate) fn push_back(&mut self, chain: &mut Chain, item: T) {
        let added = self.0.insert((item, NONE)) as u32;
        match self.0.get_mut(chain.last as usize) {
            Some((_, next)) => *next = added,
            None => chain.first = added,
        }
        chain.last = added;
    }

    pub(crate) fn push_front(&mut self, chain: &mut Chain, item: T) {
        chain.first = self.0.insert((item, chain.first)) as u32;
        if chain.last == NONE {
            chain.last = chain.first;
        }
    }

    pub(crate) fn pop_front(&mut self, chain: &mut Chain) -> Option<T> {
        let (item, next) = self.0.try_remove(chain.first as usize)?;
        chain.first = next;
        if next == NONE {
            chain.last = NONE;
        }
        Some(item)
    }

    pub(crate) fn front(&self, chain: &Chain) -> Option<&T> {
        self.0.get(chain.first as usize).map(|(item, _)| item)
    }

    pub(crate) fn front_mut(&mut self, chain: &Chain) -> Option<&mut T> {
        self.0.get_mut(chain.first as usize).map(|(item, _)| item)
    }

    pub(crate) fn back_mut(&mut self, chain: &Chain) -> Option<&mut T> {
        self.0.get_mut(chain.last as usize).map(|(item, _)| item)
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn clear(&mut self, chain: &mut Chain) {
        while self.pop_front(chain).is_some() {}
    }
}
