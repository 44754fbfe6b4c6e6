//! The sweep: it names the cause of each stall, and takes back what idle channels and pools hold.
//!
//! It runs only while segments move or a channel starves, so an idle core does not wake for it.

use std::time::Duration;

use super::{Protocol, Timer};
use crate::store::Key;
use crate::time::Since;
use crate::wire::frame::Frame;
use crate::{Direction, Event, StallCause};

const SWEEP_PERIOD: Duration = Duration::from_millis(250);

impl Protocol {
    #[inline]
    pub(super) fn arm_sweep(&mut self) {
        if !std::mem::replace(&mut self.sweep_armed, true) {
            let period = self
                .settings
                .watchdog
                .map_or(SWEEP_PERIOD, |threshold| threshold / 4);
            self.timers.set(
                self.now + period.clamp(Duration::from_millis(1), SWEEP_PERIOD),
                Timer::Sweep,
            );
        }
    }

    pub(super) fn sweep(&mut self) {
        self.sweep_armed = false;
        let mut again = std::mem::take(&mut self.stirred);
        let (mut ins, mut outs, mut gates, mut partitions) = (0, 0, 0, 0);
        while let Some(key) = self.ins.next_key(&mut ins) {
            again |= self.sweep_in(key);
        }
        while let Some(key) = self.outs.next_key(&mut outs) {
            again |= self.sweep_out(key);
        }
        while let Some(key) = self.gates.next_key(&mut gates) {
            again |= self.gates[key].share.relax(&mut self.pools);
        }
        while let Some(key) = self.partitions.next_key(&mut partitions) {
            again |= self.partitions[key].share.relax(&mut self.pools);
        }
        if again {
            self.arm_sweep();
        }
    }

    fn is_stalled(&self, starved_since: Since) -> bool {
        starved_since
            .get()
            .zip(self.settings.watchdog)
            .is_some_and(|(since, threshold)| self.now - since >= threshold)
    }

    /// Returns whether the channel needs another look.
    fn sweep_in(&mut self, key: Key) -> bool {
        let channel = &mut self.ins[key];
        let round_trip = self
            .links
            .get(channel.end.link)
            .map_or(Duration::ZERO, |link| link.pulse.round_trip());
        let lapsed = channel
            .window
            .lapse(self.now, SWEEP_PERIOD + 4 * round_trip);
        if lapsed {
            self.recall(key);
        }
        let channel = &self.ins[key];
        if self.is_stalled(channel.starved_since) {
            let cells = &channel.end.cells;
            let cause =
                if !channel.inbox.is_empty() || cells.records_in.get() > cells.records_out.get() {
                    StallCause::ConsumerNotReading
                } else if channel.in_use > 0 {
                    StallCause::SegmentsHeld
                } else {
                    StallCause::PoolExhausted
                };
            self.report_in_stall(key, cause);
        }
        let channel = &self.ins[key];
        lapsed
            || channel.window.earned() > 0
            || (channel.starved_since.get().is_some() && self.settings.watchdog.is_some())
    }

    fn report_in_stall(&mut self, key: Key, cause: StallCause) {
        let channel = &self.ins[key];
        if channel.end.cells.stall() == Some(cause) {
            return;
        }
        let (link, id, gate) = (channel.end.link, channel.end.id, channel.gate);
        self.raise_stall(Direction::In, key, cause);
        self.send_control(link, Frame::Stall { channel: id, cause });
        self.queue_grant(key, true);
        // More segments are no use to a consumer that does not read the ones it has.
        if cause != StallCause::ConsumerNotReading && self.ins[key].lists.waiters {
            self.recall_all(gate);
        }
    }

    /// The receiver knows why it grants nothing. A sender can only tell that it hears nothing, or
    /// that no receiver has come.
    fn sweep_out(&mut self, key: Key) -> bool {
        let out = &self.outs[key];
        let (Some(threshold), Some(_)) = (self.settings.watchdog, out.starved_since.get()) else {
            return false;
        };
        if self.is_stalled(out.starved_since) {
            let link = &self.links[out.end.link];
            if !link.up || link.pulse.silence(self.now) >= threshold {
                self.report_out_stall(key, StallCause::PeerSilent);
            } else if !out.end.paired {
                self.report_out_stall(key, StallCause::ConsumerNotReading);
            } else if out.end.cells.stall() == Some(StallCause::PeerSilent) {
                out.end.cells.set_stall(out.told_stall);
            }
        }
        true
    }

    pub(super) fn on_stall(&mut self, key: Key, cause: StallCause) {
        self.outs[key].told_stall = Some(cause);
        self.report_out_stall(key, cause);
    }

    fn report_out_stall(&mut self, key: Key, cause: StallCause) {
        let out = &mut self.outs[key];
        // A peer's word counts only while the user keeps up with events, so it cannot pile them up.
        if out.starved_since.get().is_some()
            && out.end.cells.stall() != Some(cause)
            && self.events.len() < 1 << 16
        {
            out.announced_backlog = 0;
            self.raise_stall(Direction::Out, key, cause);
            self.mark_ready(key);
        }
    }

    fn raise_stall(&mut self, direction: Direction, key: Key, cause: StallCause) {
        let end = if direction == Direction::Out {
            &self.outs[key].end
        } else {
            &self.ins[key].end
        };
        end.cells.set_stall(Some(cause));
        self.counters.stalls.add(1);
        self.raise(Event::Stalled {
            link: self.link_id(end.link),
            name: end.name().clone(),
            direction,
            cause,
        });
    }
}
