//! The user of the core that the peer lies to. Any call may fail, and none may panic.

use std::time::Duration;

use super::script::Script;
use crate::sim::{CoreId, Link, World};
use crate::{
    ChannelEvent, Core, Event, Gate, Item, LargeRecord, LinkId, OwnedRecord, Partition, Refused,
};

const FILLER: [u8; 4200] = [7; 4200];

pub(super) struct User {
    /// The newest link that the peer has.
    link: Option<LinkId>,
    links: Vec<LinkId>,
    partition: Option<Partition>,
    gate: Option<Gate>,
    large: Option<LargeRecord>,
    retained: Vec<OwnedRecord>,
    /// A channel within the core, which the peer must not be able to harm.
    bystander: Option<(Link, Partition, Gate)>,
}

impl User {
    pub(super) fn new(world: &mut World, id: CoreId) -> User {
        let link = world.local_link(id, id);
        world.events(id).clear();
        let core = world.core(id);
        let partition = core.partition([(link.there, "bystander")]).unwrap();
        let gate = core.gate([(link.back, "bystander")]).unwrap();
        User {
            link: None,
            links: Vec::new(),
            partition: None,
            gate: None,
            large: None,
            retained: Vec::new(),
            bystander: Some((link, partition, gate)),
        }
    }

    pub(super) fn take_events(&mut self, world: &mut World, id: CoreId) {
        for event in world.events(id).drain(..) {
            if let Event::Accepted { link } | Event::Connected { link } = event {
                self.link = Some(link);
                self.links.push(link);
            }
        }
    }

    pub(super) fn act(&mut self, core: &mut Core, script: &mut Script<'_>) {
        let Some(link) = self.link else { return };
        match script.below(32) {
            0..4 => {
                self.gate = self.gate.take().or_else(|| core.empty_gate().ok());
                let _ = self
                    .gate
                    .as_mut()
                    .map(|it| it.join(core, link, script.name()));
            }
            4..8 => {
                self.partition = self
                    .partition
                    .take()
                    .or_else(|| core.empty_partition().ok());
                let _ = self
                    .partition
                    .as_mut()
                    .map(|it| it.join(core, link, script.name()));
            }
            8..17 => drop(self.write(core, script)),
            17..26 => self.read(core, script),
            26 => self.retained.clear(),
            27 => core.refuse_offer(link, script.name()).unwrap(),
            28 => core.refuse_request(link, script.name()).unwrap(),
            29 => core.close(link).unwrap(),
            30 => self.gate = None,
            _ => self.partition = None,
        }
    }

    fn write(&mut self, core: &mut Core, script: &mut Script<'_>) -> Result<(), Refused> {
        let partition = self.partition.as_mut().ok_or(Refused::Ended)?;
        let place = script.below(partition.channels().len().max(1));
        let channel = *partition.channels().get(place).ok_or(Refused::Ended)?;
        let route = script.pick(&[
            channel.into(),
            partition.least_backlog(),
            partition.broadcast(),
        ]);
        let (record, event) = (&FILLER[..script.len()], ChannelEvent::Watermark(0));
        match script.below(16) {
            0..4 => core.send(route, record)?,
            4 => (0..100).try_for_each(|_| core.send(route, record))?,
            5 => core.forward(route, self.retained.last().ok_or(Refused::Ended)?)?,
            6 => core.emit(route, event)?,
            7 => core.emit_priority(route, event)?,
            8 => partition.barrier(core, script.number())?,
            9 => partition.cancel_barrier(core, script.number()).unwrap(),
            10 => self.large = Some(core.begin_record(channel, 3 * record.len() as u64)?),
            11 => drop(
                self.large
                    .as_mut()
                    .ok_or(Refused::Ended)?
                    .write(core, record)?,
            ),
            12 => core.finish(channel).unwrap(),
            13 => partition.leave(core, channel).unwrap(),
            14 => drop(core.set_priority(channel, true)),
            _ => partition
                .set_lag_limit(core, Some(Duration::from_millis(1)))
                .unwrap(),
        }
        Ok(())
    }

    fn read(&mut self, core: &mut Core, script: &mut Script<'_>) {
        let Some(gate) = &mut self.gate else { return };
        let channel = gate.channels().get(script.below(3)).copied();
        match (script.below(12), channel) {
            (0, Some(channel)) => drop(gate.pause(core, channel)),
            (1, Some(channel)) => gate.resume(core, channel).unwrap(),
            (2, Some(channel)) => gate.leave(core, channel).unwrap(),
            (3, _) => drop(gate.resume_barrier(core)),
            (4, _) => gate.cancel_barrier(core, script.number()).unwrap(),
            (5 | 6, _) => {
                if let Some(Item::Record(record)) = gate.read(core).unwrap() {
                    self.retained.push(record.retain());
                }
            }
            _ => while gate.read(core).unwrap().is_some() {},
        }
    }

    /// Checks that the bystander still delivers, and lets go of everything.
    pub(super) fn leave(mut self, world: &mut World, id: CoreId) {
        let (link, partition, mut gate) = self.bystander.take().expect("a user leaves once");
        world.core(id).send(&partition, b"alive").unwrap();
        world.run_until(|world| match gate.read(world.core(id)).unwrap() {
            Some(Item::Record(record)) => record[..] == *b"alive",
            Some(other) => panic!("the bystander got {other:?}"),
            None => false,
        });
        world.core(id).close(link.there).unwrap();
        for link in &self.links {
            world.core(id).close(*link).unwrap();
        }
    }
}

/// Connections that were on their way when the peer left still become links.
pub(super) fn abort_new_links(world: &mut World, id: CoreId) {
    for event in std::mem::take(world.events(id)) {
        if let Event::Accepted { link } | Event::Connected { link } = event {
            world.core(id).abort_link(link, "too late").unwrap();
        }
    }
}
