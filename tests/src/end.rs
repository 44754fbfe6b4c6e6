//! One core under test, and the events that it has raised.

use ringweir::metrics::{ChannelMetrics, Counters};
use ringweir::{
    ChannelEvent, Config, Core, Direction, ErrorKind, Event, Gate, Item, LinkId, Node, OutChannel,
    StallCause, Wait,
};

/// An [`Item`] that a test can keep and compare. The first number is the channel's index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seen {
    /// A record.
    Record(usize, Vec<u8>),
    /// A piece of a large record, and whether it is the last.
    Chunk(usize, Vec<u8>, bool),
    /// An ordered event.
    Event(usize, ChannelEvent),
    /// A priority event, and how many records it passed.
    Priority(usize, ChannelEvent, u64),
    /// The end of a channel.
    End(usize, Result<(), ErrorKind>),
    /// An aligned barrier that every channel has reached.
    Aligned(u64),
    /// An aligned barrier that was given up.
    Cancelled(u64),
}

impl Seen {
    /// A record on the channel `index`.
    pub fn record(index: usize, bytes: impl AsRef<[u8]>) -> Seen {
        Seen::Record(index, bytes.as_ref().to_vec())
    }
}

impl From<Item<'_>> for Seen {
    fn from(item: Item<'_>) -> Seen {
        match item {
            Item::Record(record) => Seen::record(record.index(), record),
            Item::Chunk(chunk) => Seen::Chunk(chunk.index(), chunk.to_vec(), chunk.is_last()),
            Item::Event {
                index,
                event,
                passed,
                ..
            } => passed.map_or(Seen::Event(index, event), |passed| {
                Seen::Priority(index, event, passed)
            }),
            Item::End { index, result, .. } => {
                Seen::End(index, result.map_err(|error| error.kind()))
            }
            Item::BarrierAligned(number) => Seen::Aligned(number),
            Item::BarrierCancelled(number) => Seen::Cancelled(number),
            other => panic!("an item that these tests do not know: {other:?}"),
        }
    }
}

/// A core, with its node.
pub struct End {
    /// The core.
    pub core: Core,
    /// Its node.
    pub node: Node,
    /// The events that it has raised.
    pub events: Vec<Event>,
}

impl End {
    /// Starts a node, and takes its first core.
    pub fn new(config: Config) -> End {
        End::of(&Node::new(config).unwrap(), 0)
    }

    /// Takes one of a node's cores.
    pub fn of(node: &Node, core: usize) -> End {
        End {
            core: node.core(core).unwrap(),
            node: node.clone(),
            events: Vec::new(),
        }
    }

    /// Polls once, and keeps the events.
    pub fn poll(&mut self) {
        self.core.poll(Wait::Spin).unwrap();
        self.keep_events();
    }

    /// Moves the core's events to [`events`](Self::events).
    pub fn keep_events(&mut self) {
        self.events
            .extend(std::iter::from_fn(|| self.core.next_event()));
    }

    /// The records that `gate` has now.
    pub fn records(&mut self, gate: &mut Gate) -> Vec<Vec<u8>> {
        let mut records = Vec::new();
        while let Some(item) = gate.read(&mut self.core).unwrap() {
            let Item::Record(record) = item else {
                panic!("expected a record, and got {item:?}")
            };
            records.push(record.to_vec());
        }
        records
    }

    /// All that `gate` has now.
    pub fn read(&mut self, gate: &mut Gate) -> Vec<Seen> {
        std::iter::from_fn(|| gate.read(&mut self.core).unwrap().map(Seen::from)).collect()
    }

    /// Takes the oldest link that was accepted out of the events.
    pub fn take_accepted(&mut self) -> Option<LinkId> {
        let (place, link) = self.events.iter().enumerate().find_map(|(place, event)| {
            let Event::Accepted { link, .. } = event else {
                return None;
            };
            Some((place, *link))
        })?;
        self.events.remove(place);
        Some(link)
    }

    /// How the sending end `of` a channel ended, if it has.
    pub fn finished(&self, of: OutChannel) -> Option<Result<(), ErrorKind>> {
        self.events.iter().find_map(|event| match event {
            Event::Finished {
                channel, result, ..
            } if *channel == of => Some(result.clone().map_err(|error| error.kind())),
            _ => None,
        })
    }

    /// Whether the core has raised `Event::Writable` for the channel `to`.
    pub fn saw_writable(&self, to: OutChannel) -> bool {
        let mut events = self.events.iter();
        events.any(|event| matches!(event, Event::Writable { channel, .. } if *channel == to))
    }

    /// The channels that the watchdog has reported, with the causes.
    pub fn stalls(&self) -> Vec<(&str, StallCause)> {
        let stalls = self.events.iter().filter_map(|event| match event {
            Event::Stalled { name, cause, .. } => Some((&**name, *cause)),
            _ => None,
        });
        stalls.collect()
    }

    /// The node's counters.
    pub fn counters(&self) -> Counters {
        self.node.metrics().counters
    }

    /// The figures of the newest channel of this name.
    #[track_caller]
    pub fn channel(&self, direction: Direction, name: &str) -> ChannelMetrics {
        let mut channels = self.node.metrics().channels.into_iter();
        channels
            .rfind(|channel| channel.direction == direction && &*channel.name == name)
            .expect("the node has no such channel")
    }
}
