//! A link's life: made, up and down, closed or failed.

use std::collections::VecDeque;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use ringweir_engine::{PoolId, Segment};

use super::burden::{self, Burden};
use super::heartbeat::Pulse;
use super::intake::Intake;
use super::log::Log;
use super::pairing::Directory;
use super::share::{Tag, shortage};
use super::{Order, Protocol, Timer};
use crate::metrics::cells::LinkCells;
use crate::metrics::registry::Cells;
use crate::policy::stagger::{stagger, stagger_span};
use crate::store::Key;
use crate::time::Time;
use crate::wire::frame::{Ending, Frame};
use crate::wire::head::{self, MIN_HEAD_LIMIT};
use crate::{CoreIndex, Direction, Error, ErrorKind, Event, LinkId, Plan};

/// One segment for the heads that a link sends, and one for those it receives.
const HEAD_SEGMENTS: usize = Plan::HEAD_SEGMENTS_PER_LINK as usize;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Peer {
    Remote(SocketAddr),
    Local(CoreIndex),
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Peer::Remote(address) => address.fmt(f),
            Peer::Local(core) => write!(f, "core {core}"),
        }
    }
}

/// What a handshake settled.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) address: Option<SocketAddr>,
    pub(crate) peer_position: u64,
    pub(crate) peer_head_bytes: usize,
    pub(crate) checksums: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Closing {
    /// This end's user closed the link, and so takes no more channels.
    pub(super) by_user: bool,
    pub(super) said_bye: bool,
    pub(super) heard_bye: bool,
    deadline: Time,
}

pub(super) struct Link {
    pub(super) peer: Peer,
    pub(super) up: bool,
    pub(super) checksums: bool,
    /// The largest head to send.
    pub(super) head_bytes: usize,
    pub(super) pool: PoolId,
    pub(super) funded: bool,
    pub(super) head: Segment,
    pub(super) log: Log,
    pub(super) intake: Intake,
    pub(super) pulse: Pulse,
    /// By this end's [`Direction`].
    pub(super) directories: [Directory; 2],
    /// Channels of which the peer may still hear or speak.
    pub(super) open_channels: usize,
    pub(super) burden: Burden,
    pub(super) control: VecDeque<Frame>,
    /// Channels with credit to announce.
    pub(super) grants: VecDeque<Key>,
    /// The last batch had no room for all of `grants`.
    pub(super) grants_cut_short: bool,
    /// Channels that may have something to send: those with priority, then the others.
    pub(super) ready: [VecDeque<Key>; 2],
    /// The bytes that the ready channels have credit for.
    pub(super) unsent: usize,
    /// Channels that were refused because of `unsent`.
    pub(super) waiters: Vec<Key>,
    pub(super) priority_until: Time,
    /// The oldest write in the batch that is being sent.
    pub(super) oldest_in_flight: Option<Time>,
    pub(super) due: bool,
    pub(super) holds_credit: bool,
    pub(super) credit_timer_armed: bool,
    pub(super) closing: Closing,
    pub(super) cells: Arc<LinkCells>,
}

impl Link {
    pub(super) fn is_local(&self) -> bool {
        matches!(self.peer, Peer::Local(_))
    }

    /// Both ends have said goodbye and every channel has ended, so nothing can be lost any more.
    fn is_settled(&self) -> bool {
        self.closing.said_bye
            && self.closing.heard_bye
            && self.open_channels == 0
            && self
                .directories
                .iter()
                .all(|directory| directory.undeclared() == 0)
    }
}

impl Protocol {
    pub(crate) fn add_link(&mut self, peer: Peer) -> Result<Key, Error> {
        let limit = self.settings.limits.links;
        if self.links.len() >= limit {
            return Err(Error::limit(
                format_args!("this would be link {} of this core", limit + 1),
                limit,
                "links",
            ));
        }
        // The third lets a new head be written while a zero-copy send still holds the old ones.
        let pool = self
            .pools
            .create(HEAD_SEGMENTS, HEAD_SEGMENTS + 1)
            .map_err(shortage)?;
        let (core, now) = (self.index.0, self.now);
        let key = self.links.insert_with(|key| Link {
            peer,
            up: false,
            checksums: false,
            head_bytes: MIN_HEAD_LIMIT,
            pool,
            funded: false,
            head: Segment::default(),
            log: Log::new(),
            intake: Intake::new(),
            pulse: Pulse::default(),
            directories: Default::default(),
            open_channels: 0,
            burden: Burden::default(),
            control: VecDeque::with_capacity(8),
            grants: VecDeque::with_capacity(8),
            ready: [VecDeque::with_capacity(4), VecDeque::with_capacity(8)],
            grants_cut_short: false,
            unsent: 0,
            waiters: Vec::with_capacity(8),
            priority_until: Time::default(),
            oldest_in_flight: None,
            due: false,
            holds_credit: false,
            credit_timer_armed: false,
            closing: Closing::default(),
            cells: Arc::new(LinkCells {
                number: key.stamp,
                core,
                peer: if let Peer::Remote(address) = peer {
                    Some(address)
                } else {
                    None
                },
                ..LinkCells::default()
            }),
        });
        let cells = self.links[key].cells.clone();
        cells.write_idle.run(true, now);
        self.registry.add(key, Cells::Link(cells));
        self.fund_link(key);
        if !self.links[key].funded {
            self.timers
                .set(now + self.settings.request_timeout, Timer::LinkFunding(key));
        }
        self.timers.set(
            now + self.settings.heartbeat_interval,
            Timer::Heartbeat(key),
        );
        Ok(key)
    }

    /// The link's key, if the handle is this core's and the link is alive.
    pub(crate) fn live_link(&self, link: LinkId) -> Result<Key, Error> {
        self.own(link.core)?;
        let over = || {
            Error::new(
                ErrorKind::LinkClosed,
                "the link is over; its Closed event says why",
            )
        };
        self.links.get(link.key).map(|_| link.key).ok_or_else(over)
    }

    pub(crate) fn own(&self, core: u32) -> Result<(), crate::Refused> {
        if core == self.id {
            Ok(())
        } else {
            Err(crate::Refused::WrongCore)
        }
    }

    pub(crate) fn peer(&self, link: Key) -> Option<Peer> {
        self.links.get(link).map(|link| link.peer)
    }

    /// The largest head that this core reads.
    pub(crate) fn head_limit(&self) -> usize {
        let segment_bytes = self.settings.segment_bytes;
        self.settings
            .limits
            .head_bytes
            .min(segment_bytes - stagger_span(segment_bytes))
    }

    pub(super) fn fund_link(&mut self, key: Key) {
        let link = &mut self.links[key];
        if !link.funded && self.pools.is_ready(link.pool) {
            link.funded = true;
            if !link.is_local() && self.pools.reserve(link.pool) {
                link.intake.fund(
                    self.pools.take(link.pool, Tag::Head(key.index).encode()),
                    stagger(key, self.settings.segment_bytes),
                );
            }
            self.wake_link(key);
        }
    }

    pub(super) fn on_link_funding_deadline(&mut self, key: Key) {
        if let Some(link) = self.links.get(key).filter(|link| !link.funded) {
            self.fail_link(
                key,
                self.funding_timeout(format_args!("the link to {}", link.peer)),
            );
        }
    }

    pub(super) fn on_head_returned(&mut self, key: Key) {
        self.pools.unreserve(self.links[key].pool, 1);
        self.wake_link(key);
    }

    pub(crate) fn wake_link(&mut self, key: Key) {
        if let Some(link) = self.links.get_mut(key).filter(|link| !link.due) {
            link.due = true;
            self.due_links.push_back(key);
        }
    }

    /// A link that has something to send, or that can receive again.
    #[inline]
    pub(crate) fn next_due_link(&mut self) -> Option<Key> {
        let key = self.due_links.pop_front()?;
        if let Some(link) = self.links.get_mut(key) {
            link.due = false;
        }
        Some(key)
    }

    pub(super) fn send_control(&mut self, key: Key, frame: Frame) {
        if let Some(link) = self.links.get_mut(key) {
            link.burden.refusals += burden::frame_weight(&frame);
            link.control.push_back(frame);
            self.wake_link(key);
        }
    }

    pub(crate) fn link_up(&mut self, key: Key, terms: Terms, resumed: bool) -> Result<(), Error> {
        let own_limit = self.head_limit();
        let link = &mut self.links[key];
        let refusals = link.log.rewind(terms.peer_position)?;
        link.on_acknowledged(refusals);
        if let Some(address) = terms.address {
            link.peer = Peer::Remote(address);
            link.cells.reached.get_or_init(|| address);
        }
        link.checksums = terms.checksums;
        link.head_bytes = terms.peer_head_bytes.clamp(MIN_HEAD_LIMIT, own_limit);
        link.pulse.restart(self.now);
        link.up = true;
        link.cells.up.set(1);
        if resumed {
            link.cells.reconnects.add(1);
            self.counters.reconnects.add(1);
            self.raise_if_heeded(Event::Resumed {
                link: self.link_id(key),
            });
        }
        self.wake_link(key);
        Ok(())
    }

    pub(crate) fn link_down(&mut self, key: Key) {
        if let Some(link) = self.links.get_mut(key) {
            link.up = false;
            link.cells.up.set(0);
        }
    }

    pub(crate) fn close_link(&mut self, key: Key) {
        let closing = &mut self.links[key].closing;
        if !std::mem::replace(&mut closing.by_user, true) {
            self.decline_all(key, Direction::In);
            self.say_bye(key);
            self.end_undeclared(key);
        }
    }

    pub(super) fn on_bye(&mut self, key: Key) {
        self.links[key].closing.heard_bye = true;
        self.say_bye(key);
        self.end_undeclared(key);
    }

    /// Promises to declare no more senders, and ends those there are behind what they have queued.
    fn say_bye(&mut self, key: Key) {
        if std::mem::replace(&mut self.links[key].closing.said_bye, true) {
            return;
        }
        let mut position = 0;
        while let Some(out) = self.outs.next_key(&mut position) {
            if self.outs[out].end.link == key {
                self.finish_as(out, Ending::LinkClosed);
            }
        }
        self.decline_all(key, Direction::Out);
        self.send_control(key, Frame::Bye);
        self.links[key].closing.deadline = self.now + self.settings.close_timeout;
        self.arm_close(key);
    }

    /// A timer outlives its link. Set for the whole timeout, those of links that come and go quickly
    /// would pile up.
    fn arm_close(&mut self, key: Key) {
        let step = self.now + self.settings.heartbeat_interval;
        self.timers.set(
            self.links[key].closing.deadline.min(step),
            Timer::Close(key),
        );
    }

    /// Ends receivers that still wait for their segments, if no sender can come for them.
    fn end_undeclared(&mut self, key: Key) {
        let mut position = 0;
        while let Some(channel) = self.ins.next_key(&mut position) {
            let end = &self.ins[channel].end;
            if end.link == key
                && end.is_undeclared()
                && !self.links[key].directories[1].is_offered(end.name())
            {
                self.break_in(
                    channel,
                    Ending::LinkClosed,
                    end.error(Ending::LinkClosed, false),
                );
            }
        }
    }

    /// Called when the link has no send in progress and nothing more to send.
    ///
    /// Until its last frames are acknowledged it stays, and resumes if need be: without them the
    /// peer could not tell that its own data had arrived.
    pub(crate) fn on_link_idle(&mut self, key: Key) {
        let Some(link) = self.links.get_mut(key).filter(|link| link.is_settled()) else {
            return;
        };
        if link.log.is_empty() && link.control.is_empty() && !link.intake.owes_ack() {
            self.end_link(key, Ok(()), None);
        }
    }

    pub(super) fn on_close_deadline(&mut self, key: Key) {
        let Some(link) = self.links.get(key) else {
            return;
        };
        if self.now < link.closing.deadline {
            return self.arm_close(key);
        }
        let cause = match link.open_channels {
            open @ 1.. if link.closing.heard_bye => {
                format!("{open} channels still had data that a consumer did not take")
            }
            _ if link.closing.heard_bye => {
                "channels that the peer offered were neither taken nor refused".to_owned()
            }
            _ => "the peer did not answer".to_owned(),
        };
        let message = format!(
            "the link to {} did not close within {:?} (ringweir.link.close-timeout): {cause}",
            link.peer, self.settings.close_timeout
        );
        self.fail_link(key, Error::new(ErrorKind::LinkClosed, message));
    }

    /// Ends the link and tells the peer why. A settled link has nothing left to lose, and ends well.
    pub(crate) fn fail_link(&mut self, key: Key, error: Error) {
        let Some(link) = self.links.get(key) else {
            return;
        };
        let farewell = head::farewell(
            &error.to_string(),
            link.intake.acknowledged(),
            link.checksums,
        );
        let result = if link.is_settled() {
            Ok(())
        } else {
            Err(error)
        };
        self.end_link(key, result, Some(farewell));
    }

    pub(crate) fn fail_all_links(&mut self, error: &Error) {
        let mut position = 0;
        while let Some(key) = self.links.next_key(&mut position) {
            self.fail_link(key, error.clone());
        }
    }

    fn end_link(&mut self, key: Key, result: Result<(), Error>, farewell: Option<Vec<u8>>) {
        let Some(link) = self.links.remove(key) else {
            return;
        };
        self.pools.destroy(link.pool);
        self.lift_burden(key, &link.burden);
        self.registry.remove(key);
        if let Err(error) = &result {
            tracing::debug!(link = key.stamp, peer = %link.peer, %error, "link failed");
            self.counters.failed_links.add(1);
            self.break_channels(key, error);
        }
        self.untaken_closes += 1;
        self.raise(Event::Closed {
            link: self.link_id(key),
            result,
        });
        self.orders.push_back(Order::Hangup {
            link: key,
            farewell,
        });
    }

    /// All are cut off first, since the segments that one frees are offered to the others.
    fn break_channels(&mut self, link: Key, error: &Error) {
        let outs = self.outs.iter().filter(|(_, out)| out.end.link == link);
        let outs: Vec<Key> = outs.map(|(key, _)| key).collect();
        let ins = self
            .ins
            .iter()
            .filter(|(_, channel)| channel.end.link == link);
        let ins: Vec<Key> = ins.map(|(key, _)| key).collect();
        outs.iter().for_each(|key| self.outs[*key].end.sever());
        ins.iter().for_each(|key| self.ins[*key].end.sever());
        for key in outs {
            self.break_out(key, Ending::Aborted, error.clone());
        }
        for key in ins {
            self.break_in(key, Ending::Aborted, error.clone());
        }
    }

    /// Counts payload bytes that were copied in user space.
    pub(crate) fn count_copy(&self, link: Key, bytes: usize) {
        self.counters.copied_bytes.add(bytes as u64);
        if let Some(link) = self.links.get(link) {
            link.cells.copied_bytes.add(bytes as u64);
        }
    }
}
