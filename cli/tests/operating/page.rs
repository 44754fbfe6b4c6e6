//! The page of metrics: its names, its bound and its totals.

use std::collections::{BTreeSet, HashSet};
use std::fs;

use ringweir::{Item, Node};
use ringweir_tests::Pair;

use crate::fixture::{self, StalledLink};

const MAX_SERIES: usize = 6000;

struct Page(String);

impl Page {
    fn of(node: &Node) -> Page {
        let page = Page(node.metrics().to_openmetrics());
        let mut seen = HashSet::new();
        for (series, _) in page.series("") {
            assert!(seen.insert(series), "{series} is there twice");
        }
        assert!(seen.len() < MAX_SERIES, "{} series", seen.len());
        page
    }

    fn series(&self, start: &str) -> impl Iterator<Item = (&str, f64)> {
        let lines = self
            .0
            .lines()
            .filter_map(|line| line.strip_prefix("ringweir_"));
        lines
            .filter(move |line| line.starts_with(start))
            .map(|line| {
                let (series, value) = line.rsplit_once(' ').unwrap();
                (series, value.parse().unwrap())
            })
    }

    #[track_caller]
    fn sum(&self, start: &str) -> u64 {
        let values = self.series(start).map(|(_, value)| value as u64);
        values.reduce(|sum, value| sum + value).expect(start)
    }
}

/// The manual is the list of released names: one that it gives must not go.
#[test]
fn every_metric_in_the_manual_is_on_the_page() {
    let page = Page::of(&StalledLink::start().receiver);
    let manual = fs::read_to_string(fixture::in_repository("docs/operating.md")).unwrap();
    let words = manual.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    let names = words.filter_map(|word| word.strip_prefix("ringweir_"));
    let names = BTreeSet::from_iter(names.filter(|name| !name.is_empty() && !name.ends_with('_')));

    let exported = HashSet::<_>::from_iter(page.series("").map(|(series, _)| {
        series
            .split('{')
            .next()
            .unwrap()
            .trim_end_matches("_bucket")
    }));
    assert!(names.len() > 70, "{names:?}");
    assert_eq!(
        Vec::from_iter(names.iter().filter(|name| !exported.contains(*name))),
        [&""; 0]
    );
}

#[test]
fn the_newest_of_ten_thousand_channels_is_named_when_it_stalls() {
    let config = fixture::config()
        .segment_bytes(4096)
        .arena_bytes(48 << 20)
        .exclusive(1);
    let mut pair = Pair::connected(config);
    let names = Vec::from_iter((0..9_999).map(|number| number.to_string()));
    let (crowd, mut gate) = pair.channels(&Vec::from_iter(names.iter().map(String::as_str)));
    let (stalled, _unread) = pair.channels(&["stalled"]);
    let (mut sent, mut read) = (0, 0);
    pair.run_until(|pair| {
        while sent < 9_999
            && pair
                .client
                .core
                .send(crowd.channels()[sent], b"tick")
                .is_ok()
        {
            sent += 1;
        }
        read += pair.server.records(&mut gate).len();
        read == 9_999
    });
    let before = Page::of(&pair.server.node);
    assert!(!before.0.contains("channel=\"stalled\""));
    assert_eq!(before.sum("records_total"), 9_999);

    pair.run_until(|pair| {
        while pair.client.core.send(&stalled, &[0; 4000]).is_ok() {}
        let channels = pair.server.node.metrics().channels;
        channels.last().unwrap().stall.is_some()
    });

    let page = Page::of(&pair.server.node);
    let stalls = Vec::from_iter(page.series("channel_stalled{"));
    assert!(
        stalls[0]
            .0
            .contains(r#"channel="stalled",direction="in",cause="consumer_not_reading""#)
    );
    assert_eq!(page.sum("stalled_channels{"), stalls.len() as u64);
    assert_eq!(page.sum("channels{"), 10_000);
    assert_eq!(page.series("channel_bytes_total").count(), 256);
    assert_eq!(page.sum("omitted_channels"), 10_000 - 256);
    assert_eq!(
        page.sum("records_total"),
        9_999 + page.sum("pending_records{")
    );
    let balance = pair.server.node.metrics().credit_balance;
    assert_eq!(
        [
            page.sum("credit_segments{"),
            page.sum("link_credit_segments{")
        ],
        [balance; 2]
    );
}

#[test]
fn links_that_come_and_go_leave_their_totals_and_no_series() {
    let mut pair = Pair::connected(fixture::config().segment_bytes(4096).arena_bytes(16 << 20));
    let address = pair.server.core.listen("127.0.0.1:0").unwrap();
    let at_rest = Page::of(&pair.client.node).series("").count();
    let mut flushes = 0;

    for round in 1..=2 {
        pair.server.events.clear();
        let links = Vec::from_iter((0..100).map(|_| pair.client.core.connect(address).unwrap()));
        let names = ["a", "b", "c"];
        let partition = |link: &_| {
            pair.client
                .core
                .partition(names.map(|name| (*link, name)))
                .unwrap()
        };
        let partitions = Vec::from_iter(links.iter().map(partition));
        let mut unsent =
            Vec::from_iter(partitions.iter().flat_map(|partition| partition.channels()));
        let mut gate = pair.server.core.empty_gate().unwrap();
        let mut read = 0;
        pair.run_until(|pair| {
            unsent.retain(|channel| pair.client.core.send(**channel, b"tick").is_err());
            for event in std::mem::take(&mut pair.server.events) {
                if let ringweir::Event::Offered { link, name, .. } = event {
                    gate.join(&mut pair.server.core, link, name).unwrap();
                }
            }
            read += pair.server.records(&mut gate).len();
            read == 300
        });
        let busy = Page::of(&pair.client.node);
        let omitted =
            ["omitted_links", "omitted_channels", "omitted_pools"].map(|name| busy.sum(name));
        assert_eq!(omitted, [101 - 64, 300 - 256, 100 - 64]);

        drop((partitions, gate));
        links
            .iter()
            .for_each(|link| pair.client.core.close(*link).unwrap());
        pair.run_until(|pair| {
            [&pair.client, &pair.server].iter().all(|end| {
                let metrics = end.node.metrics();
                metrics.links.len() == 1 && metrics.pools.is_empty()
            })
        });

        let (client, server) = (Page::of(&pair.client.node), Page::of(&pair.server.node));
        assert_eq!(client.series("").count(), at_rest);
        assert_eq!(client.sum(r#"records_total{direction="out"}"#), 300 * round);
        assert_eq!(server.sum(r#"records_total{direction="in"}"#), 300 * round);
        assert!(client.sum("bytes_total") >= busy.sum("bytes_total"));
        assert!(client.sum("flush_latency_seconds_count") >= flushes + 100);
        flushes = client.sum("flush_latency_seconds_count");
    }
}

#[test]
fn a_name_that_is_used_again_while_its_old_records_are_held_has_one_series() {
    let mut pair = Pair::connected(fixture::config());
    let (partition, mut gate) = pair.channels(&["orders"]);
    pair.run_until(|pair| pair.client.core.send(&partition, &[1; 1000]).is_ok());
    partition.finish(&mut pair.client.core).unwrap();
    let mut held = Vec::new();
    pair.run_until(|pair| match gate.read(&mut pair.server.core).unwrap() {
        Some(Item::Record(record)) => {
            held.push(record.retain());
            false
        }
        item => matches!(item, Some(Item::End { .. })),
    });
    drop((partition, gate));

    let mut again = None;
    pair.run_until(|pair| {
        again = pair.server.core.gate([(pair.server_link, "orders")]).ok();
        again.is_some()
    });

    let page = Page::of(&pair.server.node);
    assert_eq!(page.sum("channels{"), 2);
    assert_eq!(
        [page.sum("channel_records_total"), page.sum("records_total")],
        [0, 1]
    );
}
