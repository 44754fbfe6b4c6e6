//! How the two ends of a channel find each other by name.
//!
//! Each side declares its end, in either order. The k-th sender of a name pairs with the k-th
//! receiver of it, so both sides agree however declarations cross on the wire. Every declaration is
//! answered in the end, by a declaration or a `Decline`, and every end sends one `Close`.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::quota::entry_bytes;
use crate::Error;
use crate::metrics::cells::ChannelCells;
use crate::store::Key;
use crate::wire::frame::{Ending, Grant};

/// The state of the peer's end of a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Theirs {
    Open { id: u32, grant: Grant },
    Closed(Ending),
}

enum Unpaired {
    Mine(Key),
    Theirs(Theirs),
}

#[derive(Default)]
enum PeerEnd {
    #[default]
    Free,
    Unpaired(Box<Arc<str>>),
    Paired(Key),
    Declined,
}

/// A channel in a set of names, at half the size of the name's own pointer.
struct ByName(Arc<ChannelCells>);

impl Borrow<str> for ByName {
    fn borrow(&self) -> &str {
        &self.0.name
    }
}

impl Hash for ByName {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.name.hash(state);
    }
}

impl PartialEq for ByName {
    fn eq(&self, other: &ByName) -> bool {
        self.0.name == other.0.name
    }
}

impl Eq for ByName {}

/// One link's channels in one direction.
#[derive(Default)]
pub(super) struct Directory {
    /// For each name, the declarations that wait: all this side's or all the peer's.
    unpaired: HashMap<Arc<str>, VecDeque<Unpaired>>,
    /// Names that this side's user may not declare again.
    in_use: HashSet<ByName>,
    /// By the peer's id.
    peers: Vec<PeerEnd>,
    free_ids: Vec<u32>,
    next_id: u32,
    /// The peer's declarations that wait for this side's, and their cost against the quota.
    undeclared: usize,
    undeclared_bytes: usize,
}

/// What the peer's `Close` was for.
pub(super) enum Closed {
    Paired(Key),
    Unpaired(Arc<str>),
    Declined,
}

impl Directory {
    pub(super) fn undeclared(&self) -> usize {
        self.undeclared
    }

    pub(super) fn shrink(&mut self) {
        self.peers.shrink_to_fit();
    }

    /// The bytes that the peer's declarations cost, beyond those that this side has matched.
    #[inline]
    pub(super) fn bytes_held(&self) -> usize {
        let spare_ids = self.peers.len().saturating_sub(self.next_id as usize);
        self.undeclared_bytes + spare_ids * 2 * size_of::<PeerEnd>()
    }

    /// Whether the peer has declared `name` and waits for this side's end of it.
    pub(super) fn is_offered(&self, name: &str) -> bool {
        let first = self.unpaired.get(name).and_then(VecDeque::front);
        matches!(first, Some(Unpaired::Theirs(_)))
    }

    /// The names that wait for a partner, sorted so that a simulator's run repeats.
    pub(super) fn unpaired_names(&self) -> Vec<Arc<str>> {
        let mut names: Vec<_> = self.unpaired.keys().cloned().collect();
        names.sort();
        names
    }

    pub(super) fn is_in_use(&self, name: &str) -> bool {
        self.in_use.contains(name)
    }

    pub(super) fn hold_name(&mut self, cells: Arc<ChannelCells>) {
        self.in_use.insert(ByName(cells));
    }

    pub(super) fn release_name(&mut self, name: &str) {
        self.in_use.remove(name);
    }

    pub(super) fn release_id(&mut self, id: u32) {
        self.free_ids.push(id);
    }

    /// This side's end for a frame that carries the peer's id.
    #[inline]
    pub(super) fn partner(&self, id: u32) -> Result<Key, Error> {
        match self.peers.get(id as usize) {
            Some(PeerEnd::Paired(key)) => Ok(*key),
            _ => Err(unknown_channel(id)),
        }
    }

    /// Declares this side's end. Returns its id, and the peer's end if that was waiting.
    pub(super) fn declare(&mut self, name: &Arc<str>, key: Key) -> (u32, Option<Theirs>) {
        let id = self.free_ids.pop().unwrap_or_else(|| {
            self.next_id += 1;
            self.next_id - 1
        });
        let theirs = self.pop_theirs(name, |_| true);
        match theirs {
            Some(Theirs::Open { id, .. }) => self.peers[id as usize] = PeerEnd::Paired(key),
            Some(Theirs::Closed(_)) => {}
            None => self.push(name.clone(), Unpaired::Mine(key)),
        }
        (id, theirs)
    }

    /// Takes the peer's declaration. Returns this side's end if that was waiting.
    pub(super) fn on_declare(
        &mut self,
        name: &Arc<str>,
        id: u32,
        grant: Grant,
        max_ids: usize,
    ) -> Result<Option<Key>, Error> {
        // Ids are dense, so a peer cannot make the table grow by naming a high one.
        if id as usize == self.peers.len() {
            if self.peers.len() >= max_ids {
                let what = "the peer declared one more channel";
                return Err(Error::limit(what, max_ids, "channels-per-link"));
            }
            self.peers.push(PeerEnd::Free);
        }
        if !matches!(self.peers.get(id as usize), Some(PeerEnd::Free)) {
            return Err(Error::protocol(format_args!(
                "it declared channel {id}, which is not the next free id"
            )));
        }
        let mine = self.pop_mine(name);
        self.peers[id as usize] = mine.map_or_else(
            || PeerEnd::Unpaired(Box::new(name.clone())),
            PeerEnd::Paired,
        );
        if mine.is_none() {
            self.push(name.clone(), Unpaired::Theirs(Theirs::Open { id, grant }));
            self.undeclared += 1;
            self.undeclared_bytes += entry_bytes(name);
        }
        Ok(mine)
    }

    /// Takes the peer's refusal. Returns the end that it refuses.
    pub(super) fn on_decline(&mut self, name: &str) -> Result<Key, Error> {
        self.pop_mine(name).ok_or_else(|| {
            Error::protocol(format_args!(
                "it declined {name:?}, which this end had not declared"
            ))
        })
    }

    /// Takes the peer's `Close`, which frees its id. An end without a partner keeps its place in line.
    pub(super) fn on_close(&mut self, id: u32, ending: Ending) -> Result<Closed, Error> {
        match self.peers.get_mut(id as usize).map(std::mem::take) {
            None | Some(PeerEnd::Free) => Err(unknown_channel(id)),
            Some(PeerEnd::Declined) => Ok(Closed::Declined),
            Some(PeerEnd::Paired(key)) => Ok(Closed::Paired(key)),
            Some(PeerEnd::Unpaired(name)) => {
                let waiting = self.unpaired.get_mut(&**name).into_iter().flatten();
                let is_it = |entry: &&mut Unpaired| matches!(entry, Unpaired::Theirs(Theirs::Open { id: open, .. }) if *open == id);
                if let Some(entry) = waiting.rev().find(is_it) {
                    *entry = Unpaired::Theirs(Theirs::Closed(ending.unclean()));
                }
                Ok(Closed::Unpaired(*name))
            }
        }
    }

    /// Refuses the peer's oldest declaration of `name`, if it is `wanted`. Returns whether it was.
    pub(super) fn decline(&mut self, name: &str, wanted: fn(&Theirs) -> bool) -> bool {
        let theirs = self.pop_theirs(name, wanted);
        if let Some(Theirs::Open { id, .. }) = theirs {
            self.peers[id as usize] = PeerEnd::Declined;
        }
        theirs.is_some()
    }

    fn pop(&mut self, name: &str, wanted: impl Fn(&Unpaired) -> bool) -> Option<Unpaired> {
        let queue = self.unpaired.get_mut(name)?;
        let first = queue.pop_front_if(|first| wanted(first))?;
        if queue.is_empty() {
            self.unpaired.remove(name);
            if self.unpaired.capacity() > 4 * self.unpaired.len() + 32 {
                self.unpaired.shrink_to(self.unpaired.len() + 16);
            }
        } else if queue.capacity() > 4 * queue.len() {
            queue.shrink_to(2 * queue.len());
        }
        Some(first)
    }

    fn pop_mine(&mut self, name: &str) -> Option<Key> {
        let Unpaired::Mine(key) = self.pop(name, |first| matches!(first, Unpaired::Mine(_)))?
        else {
            return None;
        };
        Some(key)
    }

    fn pop_theirs(&mut self, name: &str, wanted: fn(&Theirs) -> bool) -> Option<Theirs> {
        let first = self.pop(
            name,
            |first| matches!(first, Unpaired::Theirs(theirs) if wanted(theirs)),
        )?;
        let Unpaired::Theirs(theirs) = first else {
            return None;
        };
        self.undeclared -= 1;
        self.undeclared_bytes -= entry_bytes(name);
        Some(theirs)
    }

    fn push(&mut self, name: Arc<str>, end: Unpaired) {
        self.unpaired
            .entry(name)
            .or_insert_with(|| VecDeque::with_capacity(1))
            .push_back(end);
    }
}

#[cold]
fn unknown_channel(id: u32) -> Error {
    Error::protocol(format_args!("a frame for the unknown channel {id}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::testing::key;

    fn on_declare(directory: &mut Directory, id: u32) -> Result<Option<Key>, Error> {
        directory.on_declare(&"a".into(), id, Grant::default(), 3)
    }

    #[test]
    fn the_kth_end_pairs_with_the_kth_in_every_interleaving() {
        for order in (0u32..64).filter(|order| order.count_ones() == 3) {
            let mut directory = Directory::default();
            let (mut mine, mut theirs) = (0, 0);
            for step in 0..6 {
                if order >> step & 1 == 1 {
                    directory.declare(&"a".into(), key(mine));
                    mine += 1;
                } else {
                    on_declare(&mut directory, theirs).unwrap();
                    theirs += 1;
                }
            }
            for k in 0..3 {
                assert_eq!(directory.partner(k).unwrap(), key(k), "order {order:06b}");
            }
            assert_eq!((directory.undeclared(), directory.bytes_held()), (0, 0));
        }
    }

    #[test]
    fn an_end_that_closed_unpaired_keeps_its_place_and_is_never_clean() {
        let mut directory = Directory::default();
        on_declare(&mut directory, 0).unwrap();
        directory.on_close(0, Ending::Clean).unwrap();
        on_declare(&mut directory, 0).unwrap();

        let [first, second] = [0, 1].map(|k| directory.declare(&"a".into(), key(k)).1);

        assert_eq!(first, Some(Theirs::Closed(Ending::Aborted)));
        assert!(matches!(second, Some(Theirs::Open { id: 0, .. })));
    }

    #[test]
    fn the_peers_ids_are_dense_unique_and_bounded() {
        let mut directory = Directory::default();
        assert!(on_declare(&mut directory, 1).is_err());
        (0..3).for_each(|id| assert!(on_declare(&mut directory, id).is_ok()));
        assert!(on_declare(&mut directory, 2).is_err());
        assert!(on_declare(&mut directory, 3).is_err());
    }

    #[test]
    fn a_declined_end_can_only_close() {
        let mut directory = Directory::default();
        on_declare(&mut directory, 0).unwrap();
        assert!(directory.decline("a", |_| true));

        assert!(directory.partner(0).is_err());
        let closed = directory.on_close(0, Ending::Aborted);
        assert!(matches!(closed, Ok(Closed::Declined)));
        assert!(directory.on_close(0, Ending::Aborted).is_err());
    }
}
