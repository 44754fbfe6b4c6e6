//! A link's life: made, up and down, closed or failed.

use std::time::Duration;

use super::context::{Action, Timer};
use super::link::HEAD_SEGMENTS;
use super::pool::Owner;
use super::{Carriage, Negotiated, Peer, Protocol};
use crate::metrics::registry::Cells;
use crate::store::Key;
use crate::time::Time;
use crate::wire::frame::{Ending, Frame};
use crate::wire::head;
use crate::wire::label::Label;
use crate::{Direction, Error, ErrorKind, Event};

impl Protocol {
    pub(crate) fn add_link(&mut self, peer: Peer, carriage: Carriage) -> Result<Key, Error> {
        let cx = &mut self.cx;
        cx.links.check_room()?;
        // One more may be borrowed, to write a head while the earlier ones are still being sent.
        let pool = cx.create_pool(HEAD_SEGMENTS, HEAD_SEGMENTS + 1)?;
        let key = cx.links.insert(pool, cx.index, peer, carriage);
        cx.pools.set_tag(pool, Owner::Link(key.index).encode());
        cx.pools.forbid_pinning(pool);
        let cells = cx.links[key].cells.clone();
        cells.write_idle.run(true, cx.now);
        cx.registry.add(key, Cells::Link(cells));
        self.supply_link(key);
        let cx = &mut self.cx;
        if !cx.links[key].has_segments {
            cx.await_segments(key, Timer::LinkSegments);
        }
        cx.set_timer(cx.settings.heartbeat_interval, Timer::Heartbeat(key));
        Ok(key)
    }

    /// This end made the link, which may have failed already.
    pub(crate) fn on_dialled(&mut self, key: Key, label: Label) {
        self.cx.links.set_label(key, label);
        if let Some(link) = self.cx.links.get_mut(key) {
            link.heartbeat.is_dialler = true;
        }
    }

    pub(super) fn supply_link(&mut self, key: Key) {
        if self.cx.links[key].take_segments(key, &mut self.cx.pools, self.cx.settings.segment_bytes)
        {
            self.cx.links.wake(key);
        }
    }

    pub(super) fn on_segments_deadline(&mut self, key: Key, waited: Duration) {
        let link = self.cx.links.get(key).filter(|link| !link.has_segments);
        if let Some(peer) = link.map(|link| link.peer)
            && let Some(error) = self
                .cx
                .segments_timeout(format_args!("the link to {peer}"), waited)
        {
            self.fail_link(key, error);
        }
    }

    pub(crate) fn link_up(
        &mut self,
        key: Key,
        terms: Negotiated,
        resumed: bool,
    ) -> Result<(), Error> {
        let cx = &mut self.cx;
        cx.links.set_up(key, terms, cx.now)?;
        if resumed {
            cx.links[key].cells.reconnects.add(1);
            cx.counters.reconnects.add(1);
            let link = cx.link_id(key);
            cx.events.push_if_room(Event::Resumed { link });
            if cx.links[key].carriage.writes_credit {
                self.write_grants_again(key);
            }
        }
        Ok(())
    }

    pub(super) fn on_heartbeat(&mut self, key: Key, due: Time) {
        let cx = &mut self.cx;
        let Some(link) = cx.links.get_mut(key) else {
            return;
        };
        link.heartbeat.excuse_lateness(cx.now, due);
        let interval = cx.settings.heartbeat_interval;
        let timeout = cx.settings.heartbeat_timeout;
        let mut next = cx.now + interval;
        if link.carriage.lends && (!link.up || link.cells.bytes_received.get() > 0) {
            // A process that is stopped keeps its link. The ping only lets the watchdog name it.
            link.heartbeat.ask(cx.now);
            cx.links.wake(key);
        } else if !link.carriage.needs_heartbeat {
            // Such a peer cannot vanish unnoticed, but it may never have been started.
            if link.heartbeat.is_answered() {
                return;
            }
            if link.heartbeat.silence(cx.now) >= cx.settings.connect_timeout {
                let message = format!(
                    "{} did not answer within {:?} (ringweir.link.connect-timeout). Start it, and poll it",
                    link.peer, cx.settings.connect_timeout
                );
                return self.fail_link(key, Error::new(ErrorKind::Unreachable, message));
            }
        } else if link.up {
            match link.heartbeat.on_tick(cx.now, interval, timeout) {
                Some(at) => {
                    next = at;
                    cx.links.wake(key);
                }
                // A link without its segments cannot read, so the silence is not the peer's.
                None if !link.has_segments => {
                    let what = format!("the link to {}", link.peer);
                    let error = cx.holders().timeout(what, timeout);
                    return self.fail_link(key, error);
                }
                None => cx.actions.push_back(Action::Reset { link: key }),
            }
        }
        cx.timers.set(next, Timer::Heartbeat(key));
    }

    pub(crate) fn close_link(&mut self, key: Key) {
        if !std::mem::replace(&mut self.cx.links[key].closing.by_user, true) {
            self.cx.links.decline_all(key, Direction::In);
            self.say_bye(key);
        }
    }

    /// Promises to declare no more senders, and ends those there are behind what they have queued.
    pub(super) fn say_bye(&mut self, key: Key) {
        let cx = &mut self.cx;
        if !std::mem::replace(&mut cx.links[key].closing.said_bye, true) {
            let senders = cx.links[key].sending.to_vec();
            for channel in senders {
                self.send.finish(cx, channel, Ending::LinkClosed);
            }
            cx.links.decline_all(key, Direction::Out);
            cx.links.send_control(key, Frame::Bye);
            cx.links[key].closing.deadline = cx.now + cx.settings.close_timeout;
            self.arm_close(key);
        }
        let receivers = self.cx.links[key].receiving.to_vec();
        for channel in receivers {
            self.recv.on_link_closing(&mut self.cx, channel);
        }
    }

    /// The timer is set a heartbeat at a time. A timer outlives its link, so those of links that
    /// come and go quickly would otherwise pile up.
    fn arm_close(&mut self, key: Key) {
        let cx = &mut self.cx;
        let step = cx.now + cx.settings.heartbeat_interval;
        let due = cx.links[key].closing.deadline.min(step);
        cx.timers.set(due, Timer::Close(key));
    }

    /// Called when the link has no send in progress and nothing more to send.
    ///
    /// A closed link stays, and resumes if need be, until its last frames are acknowledged: without
    /// them the peer could not tell that its own data had arrived.
    #[inline]
    pub(crate) fn on_link_idle(&mut self, key: Key) {
        let link = self.cx.links.get(key);
        if link.is_some_and(|link| link.is_settled() && link.is_drained()) {
            self.end_link(key, Ok(()), None);
        }
    }

    pub(super) fn on_close_deadline(&mut self, key: Key) {
        let Some(link) = self.cx.links.get(key) else {
            return;
        };
        if self.cx.now < link.closing.deadline {
            return self.arm_close(key);
        }
        let cause = match link.open_channels {
            _ if !link.closing.heard_bye => "the peer did not answer".to_owned(),
            0 => "channels that the peer offered were neither taken nor refused".to_owned(),
            open => format!("{open} channels still had data that a consumer did not take"),
        };
        let message = format!(
            "the link to {} did not close within {:?} (ringweir.link.close-timeout): {cause}",
            link.peer, self.cx.settings.close_timeout
        );
        self.fail_link(key, Error::new(ErrorKind::LinkClosed, message));
    }

    /// Ends the link and tells the peer why. A settled link has nothing left to lose, and ends well.
    pub(crate) fn fail_link(&mut self, key: Key, error: Error) {
        let Some(link) = self.cx.links.get(key) else {
            return;
        };
        let fail_frame = head::fail(
            error.text_for_peer(),
            link.acks.acknowledged(),
            link.checksums,
        );
        let result = link.is_settled().then_some(()).ok_or(error);
        self.end_link(key, result, Some(fail_frame));
    }

    /// The reader found records that overrun their frame.
    pub(crate) fn on_malformed_records(&mut self, channel: Key) {
        if let Some((link, error)) = self.recv.on_malformed_records(&mut self.cx, channel) {
            self.fail_link(link, error);
        }
    }

    pub(crate) fn fail_all_links(&mut self, error: &Error) {
        let mut position = 0;
        while let Some(key) = self.cx.links.table().next_key(&mut position) {
            self.fail_link(key, error.clone());
        }
    }

    fn end_link(&mut self, key: Key, result: Result<(), Error>, fail_frame: Option<Vec<u8>>) {
        let Protocol { cx, send, recv } = self;
        let Some(link) = cx.links.remove(key) else {
            return;
        };
        cx.pools.destroy(link.pool);
        if let Some(pool) = &link.runs.pool {
            cx.pools.destroy(pool.id);
        }
        send.runs.discard(key);
        if link.has_untaken_offers() {
            cx.events.remove_offers(key);
        }
        cx.registry.remove(key);
        if let Err(error) = &result {
            tracing::debug!(link = key.stamp, peer = %link.peer, %error, "link failed");
            cx.counters.failed_links.add(1);
            // All are severed before any breaks, since the segments that one frees go to the others.
            let (senders, receivers) = (&*link.sending, &*link.receiving);
            senders.iter().for_each(|it| send.channels[*it].end.sever());
            receivers
                .iter()
                .for_each(|it| recv.channels[*it].end.sever());
            for &channel in senders {
                send.end(cx, channel, Ending::Aborted, Err(error.clone()));
            }
            for &channel in receivers {
                recv.end(cx, channel, Ending::Aborted, Err(error.clone()));
            }
        }
        let link = cx.link_id(key);
        cx.events.push(Event::Closed { link, result });
        let link = key;
        cx.actions.push_back(Action::Hangup { link, fail_frame });
    }
}
