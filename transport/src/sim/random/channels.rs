//! Channels: planned, declared at each end in any order, and ended. A clean end must be earned, and
//! a broken one excused.

use super::Run;
use super::links::{End, assert_lawful};
use super::model::Model;
use crate::sim::CoreId;
use crate::{Direction, Error, ErrorKind, InChannel, LinkId, OutChannel};

#[derive(Debug)]
pub(super) struct Channel {
    pub(super) link: usize,
    /// The side of the link that sends.
    side: usize,
    pub(super) name: String,
    /// Its records may be forwarded. None is forwarded to it, since a ring of relays can deadlock.
    pub(super) relayed: bool,
    pub(super) sender: End<OutChannel>,
    pub(super) receiver: End<InChannel>,
    pub(super) producer: Option<usize>,
    pub(super) consumer: Option<usize>,
    pub(super) model: Model,
    pub(super) finished: bool,
    /// A large record was begun, and not completed.
    pub(super) mid_record: bool,
    /// Something was done that lets it break and lose records.
    pub(super) doomed: bool,
    /// Its link began to close first, so it may end with an error behind all its records.
    pub(super) cut_short: bool,
    pub(super) paused: bool,

    /// It waits at a barrier that has been reported as aligned.
    pub(super) held: bool,
    /// It joined its gate after that was last read to the end.
    pub(super) newcomer: bool,
}

impl Channel {
    fn side(&self, end: Direction) -> usize {
        self.side ^ end as usize
    }

    fn is_planned(&self, end: Direction) -> bool {
        match end {
            Direction::Out => self.sender == End::Planned,
            Direction::In => self.receiver == End::Planned,
        }
    }

    fn is_broken(&self, end: Direction) -> bool {
        match end {
            Direction::Out => self.sender == End::Broken,
            Direction::In => self.receiver == End::Broken,
        }
    }

    pub(super) fn is_over(&self) -> bool {
        self.sender.is_over() && self.receiver.is_over()
    }

    fn set_broken(&mut self, end: Direction) {
        match end {
            Direction::Out => self.sender = End::Broken,
            Direction::In => self.receiver = End::Broken,
        }
    }
}

impl Run {
    pub(super) fn core_of(&self, channel: usize, end: Direction) -> CoreId {
        let channel = &self.channels[channel];
        self.links[channel.link].cores[channel.side(end)]
    }

    fn link_of(&self, channel: usize, end: Direction) -> End<LinkId> {
        let channel = &self.channels[channel];
        self.links[channel.link].ends[channel.side(end)]
    }

    pub(super) fn plan_channel(&mut self, link: usize, side: usize) {
        // A name is free again once its last channel has ended cleanly.
        let name = format!("c{}", self.rng.below(3));
        let is_taken = self.channels.iter().any(|other| {
            (other.link, other.side, &other.name) == (link, side, &name)
                && (other.sender, other.receiver) != (End::Clean, End::Clean)
        });
        let name = match is_taken {
            true => format!(
                "n{}{}",
                self.channels.len(),
                "-".repeat(self.rng.scale(200))
            ),
            false => name,
        };
        self.channels.push(Channel {
            link,
            side,
            name,
            relayed: self.rng.one_in(5),
            sender: End::Planned,
            receiver: End::Planned,
            producer: None,
            consumer: None,
            model: Model::default(),
            finished: false,
            mid_record: false,
            doomed: self.links[link].closing,
            cut_short: false,
            paused: false,

            held: false,
            newcomer: true,
        });
    }

    /// Declares one end of `first` if that is still to do, alone or with others of its core.
    pub(super) fn declare(&mut self, first: usize, end: Direction) {
        if !self.channels[first].is_planned(end) {
            return;
        }
        let link = &self.links[self.channels[first].link];
        match self.link_of(first, end) {
            End::Open(_) => {}
            End::Planned if !link.ends[0].is_over() => return,
            _ => return self.give_up(first, end),
        }
        let (core, relayed) = (self.core_of(first, end), self.channels[first].relayed);
        let alone = self.rng.one_in(2);
        let group: Vec<_> = (0..self.channels.len())
            .filter(|&other| {
                let channel = &self.channels[other];
                let fits = channel.is_planned(end)
                    && self.core_of(other, end) == core
                    && (end == Direction::Out || channel.relayed == relayed);
                other == first || (fits && !alone)
            })
            .filter_map(|other| {
                let name = self.channels[other].name.clone();
                Some((other, self.link_of(other, end).open()?, name))
            })
            .collect();
        let result = match end {
            Direction::Out => self.declare_senders(core, &group),
            Direction::In => self.declare_receivers(core, relayed, &group),
        };
        self.note(core, format_args!("declares {end:?} {group:?}: {result:?}"));
        if let Err(error) = result {
            let is_ending = |(channel, ..): &(usize, _, _)| {
                let link = &self.links[self.channels[*channel].link];
                link.closing || link.doomed || link.ends[1] == End::Planned
            };
            match error.kind() {
                ErrorKind::InsufficientBuffers => {}
                ErrorKind::LinkClosed if self.hazards.scarcity || group.iter().any(is_ending) => {}
                _ => panic!("a declaration failed: {error:?}"),
            }
            self.give_up(first, end);
        }
    }

    /// Ends this end for good, and turns down whatever the peer has declared for it.
    pub(super) fn give_up(&mut self, place: usize, end: Direction) {
        self.channels[place].doomed = true;
        self.channels[place].set_broken(end);
        self.refuse(place, end);
    }

    fn refuse(&mut self, place: usize, end: Direction) {
        let (id, Some(link)) = (self.core_of(place, end), self.link_of(place, end).open()) else {
            return;
        };
        let (core, name) = (self.world.core(id), &self.channels[place].name);
        match end {
            Direction::Out => core.refuse_request(link, name).unwrap(),
            Direction::In => core.refuse_offer(link, name).unwrap(),
        }
    }

    pub(super) fn on_channel_asked(
        &mut self,
        link: usize,
        side: usize,
        end: Direction,
        name: &str,
    ) {
        let is_it = |it: &Channel| (it.link, it.side(end), &*it.name) == (link, side, name);
        let place = self.channels.iter().rposition(is_it);
        let place = place.expect("the peer asked for a channel that nobody declared");
        let channel = &self.channels[place];
        if channel.is_broken(end) {
            self.refuse(place, end);
        } else if channel.is_planned(end) && self.is_vandal() && self.rng.one_in(10) {
            self.give_up(place, end);
        } else if !self.rng.one_in(4) {
            self.declare(place, end);
        }
    }

    pub(super) fn is_vandal(&self) -> bool {
        self.hazards.vandals && !self.orderly
    }

    pub(super) fn on_link_closing(&mut self, link: usize) {
        for place in 0..self.channels.len() {
            let may_be_unfunded = self.hazards.scarcity;
            let channel = &mut self.channels[place];
            if channel.link == link {
                channel.cut_short = !channel.finished;
                channel.doomed |= channel.sender == End::Planned
                    || channel.receiver == End::Planned
                    || (may_be_unfunded && !channel.is_over() && channel.model.is_untouched());
            }
        }
    }

    pub(super) fn forget_users_of(&mut self, core: CoreId) {
        for place in 0..self.channels.len() {
            let is_here = [Direction::Out, Direction::In].map(|it| self.core_of(place, it) == core);
            let channel = &mut self.channels[place];
            if is_here[0] && channel.sender.open().is_some() {
                channel.sender = End::Broken;
            }
            if is_here[1] && channel.receiver.open().is_some() {
                channel.receiver = End::Broken;
            }
        }
        self.producers
            .iter_mut()
            .filter(|producer| producer.core == core)
            .for_each(|producer| producer.clear());
        self.consumers
            .iter_mut()
            .filter(|consumer| consumer.core == core)
            .for_each(|consumer| consumer.gate = None);
    }

    /// Checks that the channel had a reason to break. Returns whether it may have lost records.
    fn excuse(&mut self, place: usize, error: &Error) -> bool {
        assert_lawful(error);
        let is_starved = self.is_starved(error);
        let channel = &mut self.channels[place];
        let link = &self.links[channel.link];
        let may_lag = |producer: usize| self.producers[producer].has_lag_limit;
        channel.doomed |= is_starved
            || link.doomed
            || (link.ends[1] == End::Planned && error.kind() == ErrorKind::Rejected)
            || (error.kind() == ErrorKind::Lagged && channel.producer.is_some_and(may_lag));
        assert!(
            channel.doomed || (channel.cut_short && error.kind() == ErrorKind::LinkClosed),
            "a channel broke for no reason: {error:?}"
        );
        channel.doomed
    }

    pub(super) fn on_finished(&mut self, handle: OutChannel, result: Result<(), Error>) {
        let is_it = |channel: &Channel| channel.sender == End::Open(handle);
        let place = self.channels.iter().position(is_it);
        let place = place.expect("a channel finishes once");
        match result {
            Ok(()) => {
                let channel = &mut self.channels[place];
                assert!(channel.finished, "an unfinished channel ended cleanly");
                channel.sender = End::Clean;
            }
            Err(error) => {
                self.excuse(place, &error);
                self.channels[place].sender = End::Broken;
                self.refuse(place, Direction::Out);
            }
        }
    }

    /// `over` is the highest barrier that no longer blocks the channel.
    pub(super) fn on_end(&mut self, place: usize, result: Result<(), Error>, over: u64) {
        match result {
            Ok(()) => {
                let channel = &mut self.channels[place];
                assert!(channel.finished, "an unfinished channel ended cleanly");
                assert_eq!(channel.model.unread(), 0, "a clean end lost something");
                channel.model.pass_barriers(over);
                channel.receiver = End::Clean;
                self.tally.clean_ends += 1;
            }
            Err(error) => {
                let may_have_lost = self.excuse(place, &error);
                let channel = &mut self.channels[place];
                assert!(
                    may_have_lost || channel.model.unread() <= usize::from(channel.mid_record),
                    "a closing link lost what was queued"
                );
                assert!(
                    channel.sender != End::Clean,
                    "the sender was told that all had arrived: {error:?}"
                );
                channel.receiver = End::Broken;
                self.refuse(place, Direction::In);
                self.tally.broken_ends += 1;
            }
        }
    }
}
