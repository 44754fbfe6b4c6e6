//! Every series' name, labels and meaning. Dashboards depend on these: add, and never rename.

use std::collections::HashMap;

use prometheus_client::metrics::MetricType::{Counter, Gauge, Histogram};

use super::page::Value::{Count, Time, Times};
use super::page::{Labels, Page, Value};
use super::selection::Selection;
use crate::metrics::{ChannelMetrics, LinkMetrics, Metrics, PoolKind, PoolMetrics};
use crate::{Address, CarrierKind};
use crate::{Direction, DriverMode, StallCause};

const DIRECTIONS: [Direction; 2] = [Direction::In, Direction::Out];

type Level = (&'static str, &'static str, fn(&ChannelMetrics) -> u64);

/// What is given for each channel, and summed for each link and for the node.
const LEVELS: [Level; 4] = [
    (
        "credit_segments",
        "Segments that senders may still fill.",
        |channel| channel.credit,
    ),
    (
        "pending_buffers",
        "Segments queued at senders: the backlog.",
        |channel| channel.pending_buffers,
    ),
    (
        "pending_records",
        "Records flushed and not sent, or arrived and not read.",
        |channel| channel.pending_records,
    ),
    (
        "buffers_in_use",
        "Segments at this end that hold data.",
        |channel| channel.buffers_in_use,
    ),
];

const FLUSH_LATENCY: &str = "From the write of a batch's oldest record to the end of its send.";

pub(super) fn page(metrics: &Metrics) -> Page {
    let selection = Selection::of(metrics);
    let mut page = Page::default();
    add_node(&mut page, metrics);
    add_counts(&mut page, metrics, &selection);
    add_totals(&mut page, metrics);
    add_links(&mut page, &selection.links);
    add_link_levels(&mut page, &selection.links, &metrics.channels);
    add_channels(&mut page, &selection.channels);
    add_pools(&mut page, &selection.pools);
    page
}

fn add_node(page: &mut Page, metrics: &Metrics) {
    let driver = match metrics.driver {
        DriverMode::UringRegistered => "uring_registered",
        DriverMode::UringUnregistered => "uring_unregistered",
        DriverMode::Epoll => "epoll",
    };
    let info = vec![
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("driver", driver.into()),
    ];
    page.add(
        Gauge,
        "node_info",
        "The library's version and the driver mode.",
        [(info, Count(1))],
    );

    let mut gauge = |name, help, value| page.add(Gauge, name, help, unlabelled(Count(value)));
    let stepped_down = metrics.step_down.is_some().into();
    gauge(
        "driver_stepped_down",
        "1 if the host refused a better driver mode.",
        stepped_down,
    );
    gauge(
        "segment_size_bytes",
        "The size of a segment.",
        metrics.segment_bytes,
    );
    gauge("arena_segments", "Segments in the arena.", metrics.segments);
    gauge(
        "arena_free_segments",
        "Segments that no pool holds.",
        metrics.segments_free,
    );
    gauge(
        "arena_promised_segments",
        "Segments promised to pools.",
        metrics.segments_promised,
    );
    gauge(
        "arena_used_segments",
        "Segments that hold data.",
        metrics.segments_in_use,
    );

    for (name, help, level) in LEVELS {
        page.add(
            Gauge,
            name,
            help,
            by_direction(&[], |way| ends(metrics, way).map(level).sum()),
        );
    }
}

/// How many there are of each thing, whether or not it has series of its own.
fn add_counts(page: &mut Page, metrics: &Metrics, selection: &Selection) {
    let links = [("up", true), ("down", false)].map(|(state, up)| {
        let count = metrics.links.iter().filter(|link| link.up == up).count();
        (vec![("state", state.into())], Count(count as u64))
    });
    page.add(
        Gauge,
        "links",
        "Links, by whether they have a connection now.",
        links,
    );

    let channels = by_direction(&[], |way| ends(metrics, way).count() as u64);
    page.add(Gauge, "channels", "Ends of channels.", channels);
    page.add(
        Gauge,
        "pools",
        "Partitions and gates.",
        unlabelled(Count(metrics.pools.len() as u64)),
    );

    let stalled = (1..).map_while(StallCause::from_code).flat_map(|cause| {
        by_direction(&[cause_label(cause)], |way| {
            ends(metrics, way)
                .filter(|channel| channel.stall == Some(cause))
                .count() as u64
        })
    });
    page.add(
        Gauge,
        "stalled_channels",
        "Channels that are stalled now.",
        stalled,
    );

    for (name, all, selected) in [
        (
            "omitted_channels",
            metrics.channels.len(),
            selection.channels.len(),
        ),
        ("omitted_links", metrics.links.len(), selection.links.len()),
        ("omitted_pools", metrics.pools.len(), selection.pools.len()),
    ] {
        let omitted = Count((all - selected) as u64);
        page.add(
            Gauge,
            name,
            "How many have no series of their own.",
            unlabelled(omitted),
        );
    }
}

fn add_totals(page: &mut Page, metrics: &Metrics) {
    let traffic = &metrics.traffic;
    let bytes = in_and_out(&[], traffic.bytes_received, traffic.bytes_sent);
    page.add(
        Counter,
        "bytes",
        "Bytes on all links, heads included.",
        bytes,
    );
    let records = in_and_out(&[], traffic.records_received, traffic.records_sent);
    page.add(Counter, "records", "Records on all channels.", records);
    let latency = Times(traffic.flush_latency.clone().into());
    page.add(
        Histogram,
        "flush_latency_seconds",
        FLUSH_LATENCY,
        unlabelled(latency),
    );

    for (name, help, value) in metrics.counters.iter() {
        page.add(Counter, name, help, unlabelled(Count(value)));
    }
}

fn add_links(page: &mut Page, links: &[&LinkMetrics]) {
    let info = links.iter().map(|link| {
        let path = link.path.clone().map(Address::Ipc);
        let peer = path.or(link.peer.map(|peer| match link.carrier {
            CarrierKind::Rdma => Address::Rdma(peer),
            _ => Address::Tcp(peer),
        }));
        let peer = peer.map_or("local".into(), |peer| peer.to_string());
        let core = link.core.to_string();
        (
            vec![
                link_label(link.number),
                ("peer", peer),
                ("carrier", link.carrier.to_string()),
                ("core", core),
            ],
            Count(1),
        )
    });
    page.add(
        Gauge,
        "link_info",
        "A link's far end, its carrier and its core.",
        info,
    );
    let bytes = links.iter().flat_map(|link| {
        in_and_out(
            &[link_label(link.number)],
            link.bytes_received,
            link.bytes_sent,
        )
    });
    page.add(Counter, "link_bytes", "Bytes, heads included.", bytes);

    let mut add = |kind, name, help, value: fn(&LinkMetrics) -> Value| {
        let series = |link: &&LinkMetrics| (vec![link_label(link.number)], value(link));
        page.add(kind, name, help, links.iter().map(series));
    };
    add(Gauge, "link_up", "1 if it has a connection now.", |link| {
        Count(link.up.into())
    });
    add(
        Gauge,
        "link_round_trip_seconds",
        "The last round trip measured.",
        |link| Time(link.round_trip),
    );
    add(
        Counter,
        "link_write_idle_seconds",
        "Time with no send in progress.",
        |link| Time(link.write_idle),
    );
    add(
        Counter,
        "link_copied_bytes",
        "Payload bytes copied in user space.",
        |link| Count(link.copied_bytes),
    );
    add(
        Counter,
        "link_reconnects",
        "Times that it resumed.",
        |link| Count(link.reconnects),
    );
    add(
        Histogram,
        "link_flush_latency_seconds",
        FLUSH_LATENCY,
        |link| Times(link.flush_latency.clone().into()),
    );
}

fn add_link_levels(page: &mut Page, links: &[&LinkMetrics], channels: &[ChannelMetrics]) {
    let mut ends = HashMap::<_, Vec<_>>::new();
    for channel in channels {
        ends.entry((channel.link, channel.direction))
            .or_default()
            .push(channel);
    }
    for (name, help, level) in LEVELS {
        let sums = links.iter().flat_map(|link| {
            by_direction(&[link_label(link.number)], |way| {
                let ends = ends.get(&(link.number, way)).into_iter().flatten();
                ends.map(|channel| level(channel)).sum()
            })
        });
        page.add(Gauge, &format!("link_{name}"), help, sums);
    }
}

fn add_channels(page: &mut Page, channels: &[&ChannelMetrics]) {
    let labels = |channel: &ChannelMetrics| {
        let name = ("channel", channel.name.to_string());
        vec![
            link_label(channel.link),
            name,
            direction_label(channel.direction),
        ]
    };
    let stalled = channels.iter().filter_map(|channel| {
        let mut labels = labels(channel);
        labels.push(cause_label(channel.stall?));
        Some((labels, Count(1)))
    });
    page.add(
        Gauge,
        "channel_stalled",
        "Present while a channel is stalled.",
        stalled,
    );

    let mut add = |kind, name: &str, help, value: &dyn Fn(&ChannelMetrics) -> Value| {
        let series = channels
            .iter()
            .map(|channel| (labels(channel), value(channel)));
        page.add(kind, &format!("channel_{name}"), help, series);
    };
    for (name, help, level) in LEVELS {
        add(Gauge, name, help, &|channel| Count(level(channel)));
    }
    add(
        Gauge,
        "window_segments",
        "The most segments that the receiver lets it hold.",
        &|channel| Count(channel.window),
    );
    add(
        Counter,
        "zero_credit_seconds",
        "Time with a backlog and no credit.",
        &|channel| Time(channel.zero_credit),
    );
    add(
        Counter,
        "bytes",
        "Bytes, with the length before each record.",
        &|channel| Count(channel.bytes),
    );
    add(
        Counter,
        "records",
        "Records sent or received.",
        &|channel| Count(channel.records),
    );
}

fn add_pools(page: &mut Page, pools: &[&PoolMetrics]) {
    let labels = |pool: &PoolMetrics| {
        let kind = match pool.kind {
            PoolKind::Partition => "partition",
            PoolKind::Gate => "gate",
        };
        vec![
            ("pool", pool.number.to_string()),
            ("kind", kind.into()),
            ("core", pool.core.to_string()),
        ]
    };
    let mut gauge = |name, help, value: fn(&PoolMetrics) -> u64| {
        let series = pools.iter().map(|pool| (labels(pool), Count(value(pool))));
        page.add(Gauge, name, help, series);
    };
    gauge(
        "pool_segments",
        "Its promise, and what it may borrow now.",
        |pool| pool.size,
    );
    gauge("pool_promised_segments", "What it is promised.", |pool| {
        pool.promised
    });
    gauge(
        "pool_set_aside_segments",
        "Free and set aside for its channels.",
        |pool| pool.set_aside,
    );
    gauge("pool_used_segments", "Segments that hold data.", |pool| {
        pool.in_use
    });
}

fn ends(metrics: &Metrics, direction: Direction) -> impl Iterator<Item = &ChannelMetrics> {
    metrics
        .channels
        .iter()
        .filter(move |channel| channel.direction == direction)
}

fn unlabelled(value: Value) -> [(Labels, Value); 1] {
    [(Labels::new(), value)]
}

type Label = (&'static str, String);

fn by_direction(labels: &[Label], count: impl Fn(Direction) -> u64) -> [(Labels, Value); 2] {
    DIRECTIONS.map(|way| {
        (
            [labels, &[direction_label(way)]].concat(),
            Count(count(way)),
        )
    })
}

fn in_and_out(labels: &[Label], received: u64, sent: u64) -> [(Labels, Value); 2] {
    by_direction(labels, |way| match way {
        Direction::In => received,
        Direction::Out => sent,
    })
}

fn link_label(number: u64) -> Label {
    ("link", number.to_string())
}

fn direction_label(direction: Direction) -> Label {
    let word = match direction {
        Direction::In => "in",
        Direction::Out => "out",
    };
    ("direction", word.into())
}

fn cause_label(cause: StallCause) -> Label {
    let word = match cause {
        StallCause::ConsumerNotReading => "consumer_not_reading",
        StallCause::SegmentsHeld => "segments_held",
        StallCause::PoolExhausted => "pool_exhausted",
        StallCause::PeerSilent => "peer_silent",
    };
    ("cause", word.into())
}
