//! Dials that are kept up: when one's link ends, the core makes the next.
//!
//! A dial follows its link's events as the user takes them, so it works on every carrier, and no
//! new link comes before the user has heard of the old one's end.

use ringweir_engine::Timers;
use rustc_hash::FxHashMap;

use super::Core;
use super::links::dial;
use crate::connection::Connections;
use crate::io::Io;
use crate::policy::redial::Redial;
use crate::protocol::{Context, Peer, Protocol};
use crate::store::{Key, Table};
use crate::time::Time;
use crate::{Dial, DialId, Error, Event, LinkId};

struct KeptDial {
    peer: Dial,
    redial: Redial,
    link: Option<LinkId>,
    /// The user has been told of `link`.
    is_announced: bool,
}

#[derive(Default)]
pub(super) struct KeptDials {
    dials: Table<KeptDial>,
    of_link: FxHashMap<LinkId, Key>,
    due: Timers<Time, Key>,
}

impl Core {
    /// Keeps a link to `peer` up until [`stop_dialling`](Self::stop_dialling): however one ends,
    /// the core makes another, with backoff.
    ///
    /// Each comes as [`Event::DialConnected`]. It is a new link with no channels, so declare them
    /// again there. The old link's channels have ended with errors, which mark the gap.
    ///
    /// ```no_run
    /// # use ringweir::*;
    /// # let mut core = Node::new(Config::default())?.core(0)?;
    /// let mut gate = core.empty_gate()?;
    /// core.keep_connected(Dial::parse("feed:7000")?)?;
    /// loop {
    ///     core.poll(Wait::Adaptive)?;
    ///     while let Some(event) = core.next_event() {
    ///         match event {
    ///             // This fails if the link is over already, and then another follows.
    ///             Event::DialConnected { link, .. } => drop(gate.join(&mut core, link, "ticks")),
    ///             Event::DialFailed { error, .. } => eprintln!("{error}"),
    ///             _ => {}
    ///         }
    ///     }
    ///     while let Some(item) = gate.read(&mut core)? {
    ///         if let Item::End { result, .. } = item {
    ///             eprintln!("ticks are missed from here on: {result:?}");
    ///         }
    ///     }
    /// }
    /// # Ok::<(), ringweir::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`connect`](Self::connect), for the first link. Nothing is kept up then.
    pub fn keep_connected(&mut self, peer: impl Into<Dial>) -> Result<DialId, Error> {
        let peer = peer.into();
        let link = self.connect(peer.clone())?;
        let key = self.kept.dials.insert_with(|_| KeptDial {
            peer,
            redial: Redial::new(self.protocol.cx.now),
            link: Some(link),
            is_announced: false,
        });
        self.kept.of_link.insert(link, key);
        Ok(DialId {
            key,
            core: link.core,
        })
    }

    /// Makes no more links for `dial`. One that you were told of goes on, until you
    /// [`close`](Self::close) it. A dial that has stopped is left alone.
    ///
    /// # Errors
    /// If the dial is another core's.
    pub fn stop_dialling(&mut self, dial: DialId) -> Result<(), Error> {
        self.protocol.cx.check_core(dial.core)?;
        if let Some(kept) = self.kept.dials.remove(dial.key)
            && let Some(link) = kept.link
        {
            self.kept.of_link.remove(&link);
            if !kept.is_announced {
                self.abort_link(link, "the dialler has stopped")?;
                self.protocol.cx.events.remove_link(link);
            }
        }
        Ok(())
    }
}

impl KeptDials {
    /// Takes a `Connected` or a `Closed`, and returns what the user gets for it.
    #[cold]
    pub(super) fn follow(
        &mut self,
        io: &mut dyn Io,
        cx: &mut Context,
        link: LinkId,
        event: Event,
    ) -> Event {
        let Some(&key) = self.of_link.get(&link) else {
            return event;
        };
        let (dial, kept) = (DialId { key, core: cx.id }, &mut self.dials[key]);
        let Event::Closed { result, .. } = event else {
            kept.is_announced = true;
            if let Some(Peer::Remote(address)) = cx.links.peer(link.key) {
                kept.peer.on_reached(address);
            }
            return Event::DialConnected { dial, link };
        };
        let was_announced = std::mem::take(&mut kept.is_announced);
        kept.link = None;
        self.of_link.remove(&link);
        self.dial_later(io, cx, key);
        match result {
            Err(error) if !was_announced => Event::DialFailed { dial, error },
            result => Event::Closed { link, result },
        }
    }

    fn dial_later(&mut self, io: &mut dyn Io, cx: &mut Context, key: Key) {
        let jitter = io.random().map_or(0, |bytes| bytes[0]);
        let due = self.dials[key].redial.on_end(io.now(), jitter);
        self.due.set(due, key);
        cx.set_alarm(due);
    }

    #[inline(never)]
    pub(super) fn dial_due(&mut self, connections: &mut Connections, protocol: &mut Protocol) {
        while let Some((_, key)) = self.due.pop_due(protocol.cx.now) {
            let Some(kept) = self.dials.get_mut(key) else {
                continue;
            };
            kept.redial.on_start(protocol.cx.now);
            let peer = kept.peer.clone();
            match dial(connections, protocol, peer) {
                Ok(link) => {
                    self.dials[key].link = Some(link);
                    self.of_link.insert(link, key);
                }
                Err(error) => {
                    let dial = DialId {
                        key,
                        core: protocol.cx.id,
                    };
                    (protocol.cx.events).push_if_room(Event::DialFailed { dial, error });
                    self.dial_later(&mut *connections.io, &mut protocol.cx, key);
                }
            }
        }
    }
}
