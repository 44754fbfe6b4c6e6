//! How the two ends of a channel find each other by name, and how they part.
//!
//! Each side declares its end, in either order. The k-th sender of a name pairs with the k-th
//! receiver of it, so both sides agree however declarations cross on the wire. Every declaration is
//! answered in the end, by a declaration or a `Decline`, and every end sends one `Close`.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Protocol;
use super::burden::weight;
use crate::metrics::cells::ChannelCells;
use crate::metrics::registry::Cells;
use crate::store::Key;
use crate::wire::frame::{Ending, Frame, Grant};
use crate::{Direction, Error, ErrorKind, Event, LinkId};

/// What the sending and the receiving end of a channel have in common.
pub(super) struct ChannelEnd {
    pub(super) link: Key,
    /// This end's id on the wire, from its declaration on.
    pub(super) id: u32,
    declared: bool,
    pub(super) paired: bool,
    pub(super) close_sent: bool,
    pub(super) close_received: bool,
    holds_name: bool,
    retired: bool,
    pub(super) cells: Arc<ChannelCells>,
}

impl ChannelEnd {
    pub(super) fn name(&self) -> &Arc<str> {
        &self.cells.name
    }

    pub(super) fn is_undeclared(&self) -> bool {
        !self.declared && !self.close_sent
    }

    pub(super) fn is_open(&self) -> bool {
        !self.close_sent && !self.close_received
    }

    /// Nothing more can come for this end or go from it.
    pub(super) fn is_closed(&self) -> bool {
        self.close_sent && self.close_received
    }

    /// Closed, and no longer counted by its link.
    pub(super) fn is_retired(&self) -> bool {
        self.retired
    }

    /// The link is gone.
    pub(super) fn sever(&mut self) {
        (self.close_sent, self.close_received) = (true, true);
    }

    pub(super) fn error(&self, ending: Ending, by_peer: bool) -> Error {
        let who = match (by_peer, self.cells.direction) {
            (true, Direction::Out) | (false, Direction::In) => "its receiver",
            (true, Direction::In) | (false, Direction::Out) => "its sender",
        };
        let (kind, what) = match ending {
            Ending::Clean | Ending::Aborted => {
                (ErrorKind::Aborted, format!("{who} left before a clean end"))
            }
            Ending::Refused => (ErrorKind::Rejected, format!("{who} refused it")),
            Ending::Lagged => (
                ErrorKind::Lagged,
                "its consumer lagged behind a broadcast".to_owned(),
            ),
            Ending::LinkClosed => (
                ErrorKind::LinkClosed,
                "its link was closed before it was finished".to_owned(),
            ),
            Ending::NoSegments => (
                ErrorKind::InsufficientBuffers,
                format!("{who} did not get its promised segments"),
            ),
        };
        Error::new(kind, format!("channel {:?} broke: {what}", self.name()))
    }
}

/// A declaration of the peer's that has no partner yet.
#[derive(Clone, Copy)]
pub(super) enum Theirs {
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
    undeclared: usize,
    undeclared_weight: usize,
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
    pub(super) fn weight(&self) -> usize {
        let spare_ids = self.peers.len().saturating_sub(self.next_id as usize);
        self.undeclared_weight + spare_ids * 2 * size_of::<PeerEnd>()
    }

    pub(super) fn is_offered(&self, name: &str) -> bool {
        matches!(
            self.unpaired.get(name).and_then(VecDeque::front),
            Some(Unpaired::Theirs(_))
        )
    }

    /// This side's end for a frame that carries the peer's id.
    #[inline]
    pub(super) fn partner(&self, id: u32) -> Result<Key, Error> {
        match self.peers.get(id as usize) {
            Some(PeerEnd::Paired(key)) => Ok(*key),
            _ => Err(unknown_channel(id)),
        }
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
        self.undeclared_weight -= weight(name);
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

impl Protocol {
    /// Checks that all of `channels` can be declared, so that a partition or gate gets all or none.
    pub(super) fn check_names(
        &self,
        end: Direction,
        channels: &[(LinkId, Arc<str>)],
    ) -> Result<(), Error> {
        let limits = &self.settings.limits;
        let mut seen = HashSet::new();
        let mut added: HashMap<Key, usize> = HashMap::new();
        for (link, name) in channels {
            let key = self.live_link(*link)?;
            let link = &self.links[key];
            let directory = &link.directories[end as usize];
            if name.len() > limits.name_bytes {
                let what = format_args!("a channel's name has {} bytes", name.len());
                return Err(Error::limit(what, limits.name_bytes, "name-length"));
            }
            if directory.in_use.contains(&**name) || !seen.insert((key, name)) {
                return Err(Error::usage(format!(
                    "channel {name:?} is already declared on this link. Pick another name"
                )));
            }
            if link.closing.said_bye && !(end == Direction::In && directory.is_offered(name)) {
                return Err(Error::new(
                    ErrorKind::LinkClosed,
                    format!("cannot declare {name:?}: the link is closing"),
                ));
            }
            let count = added.entry(key).or_insert(link.open_channels);
            *count += 1;
            if *count > limits.channels_per_link {
                let what = format_args!("the link would have {count} channels");
                return Err(Error::limit(
                    what,
                    limits.channels_per_link,
                    "channels-per-link",
                ));
            }
        }
        Ok(())
    }

    /// The caller puts the end in its table and then calls `register`.
    pub(super) fn new_end(&mut self, end: Direction, link: Key, name: Arc<str>) -> ChannelEnd {
        self.links[link].open_channels += 1;
        let cells = Arc::new(ChannelCells::new(name, link.stamp, end));
        self.links[link].directories[end as usize]
            .in_use
            .insert(ByName(cells.clone()));
        ChannelEnd {
            link,
            id: 0,
            declared: false,
            paired: false,
            close_sent: false,
            close_received: false,
            holds_name: true,
            retired: false,
            cells,
        }
    }

    pub(super) fn register(&mut self, end: Direction, key: Key) {
        let cells = self.end_mut(end, key).cells.clone();
        self.registry.add(key, Cells::Channel(cells));
    }

    fn end_mut(&mut self, end: Direction, key: Key) -> &mut ChannelEnd {
        match end {
            Direction::Out => &mut self.outs[key].end,
            Direction::In => &mut self.ins[key].end,
        }
    }

    pub(super) fn declare(&mut self, end: Direction, key: Key, grant: Grant) {
        let (link, name) = (
            self.end_mut(end, key).link,
            self.end_mut(end, key).name().clone(),
        );
        let directory = &mut self.links[link].directories[end as usize];
        let id = directory.free_ids.pop().unwrap_or_else(|| {
            directory.next_id += 1;
            directory.next_id - 1
        });
        let theirs = directory.pop_theirs(&name, |_| true);
        if theirs.is_none() {
            directory.push(name.clone(), Unpaired::Mine(key));
        }
        let mine = self.end_mut(end, key);
        (mine.id, mine.declared) = (id, true);
        self.send_control(
            link,
            Frame::Declare {
                end,
                channel: id,
                name,
                grant,
            },
        );
        if let Some(theirs) = theirs {
            self.pair(end, key, theirs);
        }
    }

    fn pair(&mut self, end: Direction, key: Key, theirs: Theirs) {
        let mine = self.end_mut(end, key);
        mine.paired = matches!(theirs, Theirs::Open { .. });
        let link = mine.link;
        match theirs {
            Theirs::Closed(ending) => self.on_closed(end, key, ending),
            Theirs::Open { id, grant } => {
                self.links[link].directories[end as usize].peers[id as usize] =
                    PeerEnd::Paired(key);
                match end {
                    Direction::Out => {
                        self.take_grant(key, grant);
                        self.send_cancellation(key);
                    }
                    Direction::In => self.on_in_paired(key),
                }
            }
        }
    }

    fn on_closed(&mut self, end: Direction, key: Key, ending: Ending) {
        self.end_mut(end, key).close_received = true;
        match end {
            Direction::Out => self.on_receiver_closed(key, ending),
            Direction::In => self.on_sender_closed(key, ending),
        }
    }

    /// `end` is this side's direction, here and in the two functions below.
    pub(super) fn on_declare(
        &mut self,
        key: Key,
        end: Direction,
        id: u32,
        name: Arc<str>,
        grant: Grant,
    ) -> Result<(), Error> {
        let limits = &self.settings.limits;
        let link = &mut self.links[key];
        let directory = &mut link.directories[end as usize];
        if name.len() > limits.name_bytes {
            let what = format_args!("the peer declared a name of {} bytes", name.len());
            return Err(Error::limit(what, limits.name_bytes, "name-length"));
        }
        // Ids are dense, so a peer cannot make the table grow by naming a high one.
        if id as usize == directory.peers.len() {
            if directory.peers.len() >= limits.channels_per_link {
                return Err(Error::limit(
                    "the peer declared one more channel",
                    limits.channels_per_link,
                    "channels-per-link",
                ));
            }
            directory.peers.push(PeerEnd::Free);
        }
        if !matches!(directory.peers.get(id as usize), Some(PeerEnd::Free)) {
            return Err(Error::protocol(format_args!(
                "it declared channel {id}, which is not the next free id"
            )));
        }
        let theirs = Theirs::Open { id, grant };
        if let Some(mine) = directory.pop_mine(&name) {
            self.pair(end, mine, theirs);
            return Ok(());
        }
        directory.peers[id as usize] = PeerEnd::Unpaired(Box::new(name.clone()));
        directory.push(name.clone(), Unpaired::Theirs(theirs));
        directory.undeclared += 1;
        directory.undeclared_weight += weight(&name);
        if link.closing.by_user || (link.closing.said_bye && end == Direction::Out) {
            self.decline(key, end, &name, Ending::LinkClosed);
            return Ok(());
        }
        if link
            .directories
            .iter()
            .map(Directory::undeclared)
            .sum::<usize>()
            > limits.undeclared_channels
        {
            return Err(Error::limit(
                "the peer declared one more channel that this end has not",
                limits.undeclared_channels,
                "undeclared-channels",
            ));
        }
        link.burden.offers += weight(&name);
        let link = self.link_id(key);
        self.raise(if end == Direction::In {
            Event::Offered { link, name }
        } else {
            Event::Requested { link, name }
        });
        Ok(())
    }

    pub(super) fn on_decline(
        &mut self,
        link: Key,
        end: Direction,
        name: &str,
        ending: Ending,
    ) -> Result<(), Error> {
        let Some(mine) = self.links[link].directories[end as usize].pop_mine(name) else {
            return Err(Error::protocol(format_args!(
                "it declined {name:?}, which this end had not declared"
            )));
        };
        self.pair(end, mine, Theirs::Closed(unclean(ending)));
        Ok(())
    }

    pub(super) fn on_close(
        &mut self,
        link: Key,
        end: Direction,
        id: u32,
        ending: Ending,
    ) -> Result<(), Error> {
        let directory = &mut self.links[link].directories[end as usize];
        match directory.peers.get_mut(id as usize).map(std::mem::take) {
            None | Some(PeerEnd::Free) => return Err(unknown_channel(id)),
            Some(PeerEnd::Declined) => {}
            Some(PeerEnd::Paired(key)) => self.on_closed(end, key, ending),
            Some(PeerEnd::Unpaired(name)) => {
                let mut waiting = directory
                    .unpaired
                    .get_mut(&**name)
                    .into_iter()
                    .flatten()
                    .rev();
                let is_it = |entry: &&mut Unpaired| matches!(entry, Unpaired::Theirs(Theirs::Open { id: open, .. }) if *open == id);
                if let Some(entry) = waiting.find(is_it) {
                    *entry = Unpaired::Theirs(Theirs::Closed(unclean(ending)));
                }
                // A sender that broke stays on offer, so that its receiver learns of it. A receiver
                // that left has lost nothing, and must not be paired with the next sender.
                let is_closed = |theirs: &Theirs| matches!(theirs, Theirs::Closed(_));
                while end == Direction::Out
                    && self.links[link].directories[0]
                        .pop_theirs(&name, is_closed)
                        .is_some()
                {
                    self.send_control(
                        link,
                        Frame::Decline {
                            end,
                            name: (*name).clone(),
                            ending: Ending::Aborted,
                        },
                    );
                }
            }
        }
        Ok(())
    }

    /// Turns down the peer's oldest declaration of `name`. Returns whether there was one.
    pub(crate) fn decline(
        &mut self,
        link: Key,
        end: Direction,
        name: &str,
        ending: Ending,
    ) -> bool {
        let directory = &mut self.links[link].directories[end as usize];
        let Some(theirs) = directory.pop_theirs(name, |_| true) else {
            return false;
        };
        if let Theirs::Open { id, .. } = theirs {
            directory.peers[id as usize] = PeerEnd::Declined;
        }
        self.send_control(
            link,
            Frame::Decline {
                end,
                name: name.into(),
                ending,
            },
        );
        true
    }

    pub(super) fn decline_all(&mut self, link: Key, end: Direction) {
        let mut names: Vec<_> = self.links[link].directories[end as usize]
            .unpaired
            .keys()
            .cloned()
            .collect();
        // A hash map's order would make a simulator's run unrepeatable.
        names.sort();
        for name in names {
            while self.decline(link, end, &name, Ending::LinkClosed) {}
        }
    }

    /// Lets the user declare the name again.
    pub(super) fn release_name(&mut self, end: Direction, key: Key) {
        let mine = self.end_mut(end, key);
        if std::mem::take(&mut mine.holds_name) {
            let (link, name) = (mine.link, mine.name().clone());
            if let Some(link) = self.links.get_mut(link) {
                link.directories[end as usize].in_use.remove(&*name);
            }
        }
    }

    /// This end's `Close`, unless it has been sent or the peer never heard of the end.
    pub(super) fn closing_frame(
        &mut self,
        end: Direction,
        key: Key,
        ending: Ending,
    ) -> Option<Frame> {
        self.release_name(end, key);
        let mine = self.end_mut(end, key);
        if std::mem::replace(&mut mine.close_sent, true) {
            return None;
        }
        if !mine.declared {
            mine.close_received = true;
            return None;
        }
        let (link, channel) = (mine.link, mine.id);
        self.links[link].directories[end as usize]
            .free_ids
            .push(channel);
        Some(Frame::Close {
            end,
            channel,
            ending,
        })
    }

    /// Sends this end's `Close` ahead of anything queued, and retires the end if the peer's is in.
    pub(super) fn close_end(&mut self, end: Direction, key: Key, ending: Ending) {
        let frame = self.closing_frame(end, key, ending);
        let mine = self.end_mut(end, key);
        let link = mine.link;
        if mine.is_closed() && !std::mem::replace(&mut mine.retired, true) {
            if let Some(link) = self.links.get_mut(link) {
                link.open_channels -= 1;
            }
            self.wake_link(link);
        }
        if let Some(frame) = frame {
            self.send_control(link, frame);
        }
    }
}

/// An end that was never paired cannot have ended cleanly.
fn unclean(ending: Ending) -> Ending {
    if ending == Ending::Clean {
        Ending::Aborted
    } else {
        ending
    }
}
