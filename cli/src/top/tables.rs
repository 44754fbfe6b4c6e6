//! What `top` says: a summary, and the rows of links and channels with the worst first.

use std::collections::HashSet;

use super::figure::{bytes, count, history, percent, text, time};
use super::sample::Subject;
use super::watch::{HISTORY_LEN, Trend, Watch};

const CHANNEL_HISTORY: usize = 9;
const LINK_HISTORY: usize = 5;

pub(super) struct Column {
    pub(super) title: &'static str,
    /// On a narrow terminal the highest ranks go first.
    pub(super) rank: u8,
    pub(super) is_text: bool,
    cell: fn(&Trend) -> String,
}

pub(super) struct Table {
    pub(super) title: &'static str,
    pub(super) columns: &'static [Column],
    pub(super) rows: Vec<Row>,
    /// How many more the node has, beyond its limit on series.
    pub(super) omitted: f64,
}

pub(super) struct Row {
    pub(super) cells: Vec<String>,
    pub(super) is_troubled: bool,
}

const fn words(title: &'static str, rank: u8, cell: fn(&Trend) -> String) -> Column {
    Column {
        title,
        rank,
        is_text: true,
        cell,
    }
}

const fn number(title: &'static str, rank: u8, cell: fn(&Trend) -> String) -> Column {
    Column {
        title,
        rank,
        is_text: false,
        cell,
    }
}

const IN_USE: Column = number("IN USE", 2, |row| count(row.now.value("buffers_in_use")));
const PENDING: Column = number("PENDING", 2, |row| count(row.now.value("pending_records")));

const LINK_COLUMNS: &[Column] = &[
    words("PEER", 0, |link| text(link.now.label("peer"))),
    words("STATE", 0, |link| {
        if is_down(link) { "down" } else { "" }.into()
    }),
    number("LINK", 5, link_number),
    number("CREDIT IN", 1, |link| credit(link, "in", LINK_HISTORY)),
    number("CREDIT OUT", 1, |link| credit(link, "out", LINK_HISTORY)),
    IN_USE,
    PENDING,
    number("WRITE IDLE", 3, |link| {
        percent(link.rate("write_idle_seconds_total"))
    }),
    number("FLUSH P50", 7, |link| time(link.flush_latency(0.5))),
    number("FLUSH P99", 3, |link| time(link.flush_latency(0.99))),
    number("IN/S", 6, |link| bytes(link.rate("bytes_total/in"))),
    number("OUT/S", 6, |link| bytes(link.rate("bytes_total/out"))),
    number("ROUND TRIP", 8, |link| {
        time(Some(link.now.value("round_trip_seconds")))
    }),
    number("RESUMED", 9, |link| {
        count(link.now.value("reconnects_total"))
    }),
];

const CHANNEL_COLUMNS: &[Column] = &[
    words("CHANNEL", 0, |channel| match channel.subject {
        Subject::Channel { name, .. } => text(name),
        _ => String::new(),
    }),
    words("STALLED", 0, |channel| {
        text(channel.now.label("cause")).replace('_', " ")
    }),
    number("LINK", 6, link_number),
    words("WAY", 5, |channel| text(channel.now.label("direction"))),
    number("CREDIT", 1, |channel| {
        let [credit, window] =
            ["credit_segments", "window_segments"].map(|name| count(channel.now.value(name)));
        format!("{credit}/{window}")
    }),
    words("OVER TIME", 4, |channel| {
        history(
            channel.credit(channel.now.label("direction")),
            CHANNEL_HISTORY,
        )
    }),
    IN_USE,
    PENDING,
    number("BACKLOG", 8, |channel| {
        count(channel.now.value("pending_buffers"))
    }),
    number("NO CREDIT", 7, |channel| {
        percent(channel.rate("zero_credit_seconds_total"))
    }),
    number("BYTES/S", 3, |channel| bytes(channel.rate("bytes_total"))),
    number("RECORDS/S", 9, |channel| {
        count(channel.rate("records_total"))
    }),
];

fn link_of(trend: &Trend) -> Option<u64> {
    match trend.subject {
        Subject::Link(link) | Subject::Channel { link, .. } => Some(*link),
        Subject::Node => None,
    }
}

fn link_number(trend: &Trend) -> String {
    link_of(trend)
        .map(|link| link.to_string())
        .unwrap_or_default()
}

fn credit(trend: &Trend, direction: &str, readings: usize) -> String {
    let values = trend.credit(direction);
    format!(
        "{} {:>3}",
        history(values, readings),
        count(values.back().copied())
    )
}

fn is_down(link: &Trend) -> bool {
    link.now.value("up") == 0.0
}

fn is_stalled(channel: &Trend) -> bool {
    channel.now.value("stalled") > 0.0
}

pub(super) fn summary(watch: &Watch) -> [String; 3] {
    let node = watch.trend(&Subject::Node);
    let value = |name| node.now.value(name);
    let driver = text(node.now.label("driver"));
    let hint = if value("driver_stepped_down") > 0.0 {
        " (stepped down: see ringweir doctor)"
    } else {
        ""
    };
    [
        format!(
            "{}   stalled {}   in {}/s   out {}/s   {driver}{hint}",
            watch.address,
            value("stalled_channels"),
            bytes(node.rate("bytes_total/in")),
            bytes(node.rate("bytes_total/out")),
        ),
        format!(
            "segments {}: {} in use, {} promised, {} free   pending records {}",
            value("arena_segments"),
            value("arena_used_segments"),
            value("arena_promised_segments"),
            value("arena_free_segments"),
            value("pending_records"),
        ),
        format!(
            "credit in {}   out {}",
            credit(&node, "in", HISTORY_LEN),
            credit(&node, "out", HISTORY_LEN),
        ),
    ]
}

pub(super) fn links(watch: &Watch) -> Table {
    let stalled: HashSet<_> = watch
        .trends()
        .filter(is_stalled)
        .map(|channel| link_of(&channel))
        .collect();
    let links = watch
        .trends()
        .filter(|trend| matches!(trend.subject, Subject::Link(_)));
    Table {
        title: "Links",
        columns: LINK_COLUMNS,
        rows: rows(LINK_COLUMNS, links, |link| {
            is_down(link) || stalled.contains(&link_of(link))
        }),
        omitted: watch.latest.node().value("omitted_links"),
    }
}

pub(super) fn channels(watch: &Watch) -> Table {
    let channels = watch
        .trends()
        .filter(|trend| matches!(trend.subject, Subject::Channel { .. }));
    Table {
        title: "Channels",
        columns: CHANNEL_COLUMNS,
        rows: rows(CHANNEL_COLUMNS, channels, is_stalled),
        omitted: watch.latest.node().value("omitted_channels"),
    }
}

/// Sorts stalled or down first, then active, then idle. The sort is stable, so rows do not jump.
fn rows<'a>(
    columns: &[Column],
    trends: impl Iterator<Item = Trend<'a>>,
    is_troubled: impl Fn(&Trend) -> bool,
) -> Vec<Row> {
    let mut trends = Vec::from_iter(trends);
    trends.sort_by_key(|trend| (!is_troubled(trend), trend.rate("bytes_total") == Some(0.0)));
    let row = |trend: &Trend| Row {
        cells: columns.iter().map(|column| (column.cell)(trend)).collect(),
        is_troubled: is_troubled(trend),
    };
    trends.iter().map(row).collect()
}
