//! The figures as a user reads them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ringweir_engine::Arena;

use super::cells::{Cells, ChannelCells, LinkCells, PoolCells, PoolKind};
use super::counters::{CoreCells, Counters};
use super::histogram::Histogram;
use super::registry::Registry;
use super::traffic::Traffic;
use crate::time::Time;
use crate::{CarrierKind, CoreIndex, Direction, DriverMode, StallCause};

/// A node's figures. Each is exact, but two of them may be a moment apart.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// How the cores do their I/O.
    pub driver: DriverMode,
    /// Why that is not the best mode, and the remedy.
    pub step_down: Option<String>,
    /// The size of a segment.
    pub segment_bytes: u64,
    /// The segments in the arena.
    pub segments: u64,
    /// Segments that no pool holds.
    pub segments_free: u64,
    /// Segments promised to pools.
    pub segments_promised: u64,
    /// Segments that hold data, in the pools of partitions and gates.
    pub segments_in_use: u64,
    /// Credit that this node has granted and its peers have not used.
    pub credit_balance: u64,
    /// Totals since the node started.
    pub counters: Counters,
    /// What all links and channels have carried, those that are gone included.
    pub traffic: Traffic,
    /// The links, oldest first.
    pub links: Vec<LinkMetrics>,
    /// The ends of channels, oldest first.
    pub channels: Vec<ChannelMetrics>,
    /// The pools of partitions and gates, oldest first.
    pub pools: Vec<PoolMetrics>,
}

/// One link's figures.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LinkMetrics {
    /// See [`LinkId::number`](crate::LinkId::number).
    pub number: u64,
    /// The core that has it.
    pub core: CoreIndex,
    /// What carries it.
    pub carrier: CarrierKind,
    /// The peer's address; `None` within the node and over shared memory.
    pub peer: Option<SocketAddr>,
    /// The path of its socket, for a link over shared memory.
    pub path: Option<Arc<str>>,
    /// Whether it has a connection now.
    pub up: bool,
    /// The last round trip measured.
    pub round_trip: Duration,
    /// Time with no send in progress.
    pub write_idle: Duration,
    /// For each batch with data, from its oldest record's write to the end of its send.
    pub flush_latency: Histogram,
    /// Bytes sent, heads included.
    pub bytes_sent: u64,
    /// Bytes received, heads included.
    pub bytes_received: u64,
    /// Payload bytes copied in user space.
    pub copied_bytes: u64,
    /// Times that it resumed.
    pub reconnects: u64,
}

/// The figures of one end of a channel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChannelMetrics {
    /// Its name: any text, to be escaped before it is shown.
    pub name: Arc<str>,
    /// Its link's number.
    pub link: u64,
    /// Which end this is.
    pub direction: Direction,
    /// Segments that the sender may still fill.
    pub credit: u64,
    /// The most segments that the receiver lets it hold.
    pub window: u64,
    /// Segments queued at the sender: the backlog.
    pub pending_buffers: u64,
    /// Records flushed and not sent, or arrived and not read.
    pub pending_records: u64,
    /// Segments at this end that hold its data.
    pub buffers_in_use: u64,
    /// Time with a backlog and no credit.
    pub zero_credit: Duration,
    /// Bytes sent or received, with the length before each record.
    pub bytes: u64,
    /// Records sent or received.
    pub records: u64,
    /// The watchdog's finding, while the stall lasts.
    pub stall: Option<StallCause>,
}

/// One pool's figures, in segments.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PoolMetrics {
    /// A number that no other pool in the process has.
    pub number: u64,
    /// The core that has it.
    pub core: CoreIndex,
    /// What it serves.
    pub kind: PoolKind,
    /// What it is promised.
    pub promised: u64,
    /// Its share of the arena: the promise, and what it may borrow now.
    pub size: u64,
    /// Free and set aside for its channels. In a gate, this backs the credit.
    pub set_aside: u64,
    /// Holding data.
    pub in_use: u64,
}

impl Metrics {
    pub(crate) fn collect<'a>(
        arena: &Arena,
        registry: &Registry,
        cores: impl Iterator<Item = &'a CoreCells>,
        now: Time,
        driver: DriverMode,
        step_down: Option<&str>,
    ) -> Metrics {
        let (entries, removed_traffic) = registry.entries();
        let mut metrics = Metrics {
            driver,
            step_down: step_down.map(str::to_owned),
            segment_bytes: arena.segment_bytes() as u64,
            segments: arena.segments() as u64,
            segments_free: arena.free() as u64,
            segments_promised: arena.promised() as u64,
            segments_in_use: 0,
            credit_balance: 0,
            counters: Counters::default(),
            traffic: removed_traffic,
            links: Vec::new(),
            channels: Vec::new(),
            pools: Vec::new(),
        };
        cores.for_each(|core| metrics.counters.add(core));
        for cells in entries {
            metrics.traffic.add(&cells);
            match cells {
                Cells::Link(link) => metrics.links.push(LinkMetrics::read(&link, now)),
                Cells::Channel(channel) => {
                    metrics.channels.push(ChannelMetrics::read(&channel, now))
                }
                Cells::Pool(pool) => metrics.pools.push(PoolMetrics::read(&pool)),
            }
        }
        metrics.segments_in_use = metrics.pools.iter().map(|pool| pool.in_use).sum();
        let receiving = metrics
            .channels
            .iter()
            .filter(|channel| channel.direction == Direction::In);
        metrics.credit_balance = receiving.map(|channel| channel.credit).sum();
        metrics
    }
}

impl LinkMetrics {
    fn read(cells: &LinkCells, now: Time) -> LinkMetrics {
        LinkMetrics {
            number: cells.number.into(),
            core: CoreIndex(cells.core),
            carrier: cells.carrier,
            peer: cells.reached.get().copied().or(cells.peer),
            path: cells.path.get().cloned(),
            up: cells.up.get() == 1,
            round_trip: Duration::from_nanos(cells.round_trip_nanos.get()),
            write_idle: cells.write_idle.total(now),
            flush_latency: Histogram::read(&cells.flush_latency),
            bytes_sent: cells.bytes_sent.get(),
            bytes_received: cells.bytes_received.get(),
            copied_bytes: cells.copied_bytes.get(),
            reconnects: cells.reconnects.get(),
        }
    }
}

impl ChannelMetrics {
    fn read(cells: &ChannelCells, now: Time) -> ChannelMetrics {
        let (left, entered) = (cells.records_out.get(), cells.records_in.get());
        ChannelMetrics {
            name: cells.name.clone(),
            link: cells.link.into(),
            direction: cells.direction,
            credit: cells.credit.get(),
            window: cells.window.get(),
            pending_buffers: cells.pending_buffers.get(),
            pending_records: entered.saturating_sub(left),
            buffers_in_use: cells.buffers_in_use.get(),
            zero_credit: cells.zero_credit.total(now),
            bytes: cells.bytes.get(),
            records: if cells.direction == Direction::Out {
                left
            } else {
                entered
            },
            stall: cells.stall(),
        }
    }
}

impl PoolMetrics {
    fn read(cells: &PoolCells) -> PoolMetrics {
        PoolMetrics {
            number: cells.number.into(),
            core: cells.core,
            kind: cells.kind,
            promised: cells.required.get(),
            size: cells.size.get(),
            set_aside: cells.set_aside.get(),
            in_use: cells.in_use.get(),
        }
    }
}
