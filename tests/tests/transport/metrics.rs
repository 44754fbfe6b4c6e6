//! Each figure of the metrics, against a state that the test has set up.

use std::thread;
use std::time::{Duration, Instant};

use ringweir::metrics::PoolKind;
use ringweir::{DriverMode, Node, StallCause};
use ringweir_tests::{Pair, SEGMENT, fixed_window, on_each_driver, on_each_link};

const PAUSE: Duration = Duration::from_millis(5);

#[test]
fn a_channel_shows_its_credit_queue_and_totals_at_both_ends() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        let figures = |pair: &Pair| {
            [pair.sender("orders"), pair.receiver("orders")].map(|end| {
                let queue = [end.pending_buffers, end.pending_records, end.buffers_in_use];
                (end.credit, end.window, queue, end.records, end.bytes)
            })
        };
        pair.settle();
        assert_eq!(figures(&pair), [(2, 10, [0, 0, 0], 0, 0); 2]);

        assert_eq!(pair.fill(&partition, &[0; 16_000]), 40);
        assert_eq!(figures(&pair), [(0, 10, [10, 20, 10], 20, 20 * 16_004); 2]);

        partition.barrier(&mut pair.client.core, 1).unwrap();
        pair.drain(&mut gate);
        assert_eq!(figures(&pair), [(2, 10, [0, 0, 0], 40, 40 * 16_004); 2]);
        assert_eq!(pair.sender("orders").link, pair.client_link.number());
    });
}

#[test]
fn time_at_zero_credit_runs_only_while_a_backlog_waits() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        let times = |pair: &Pair| {
            [pair.sender("orders"), pair.receiver("orders")].map(|end| end.zero_credit)
        };
        pair.settle();
        assert_eq!(times(&pair), [Duration::ZERO; 2]);

        let start = Instant::now();
        pair.fill(&partition, SEGMENT);
        thread::sleep(PAUSE);
        assert!(
            times(&pair)
                .iter()
                .all(|time| (PAUSE..start.elapsed()).contains(time))
        );

        pair.drain(&mut gate);
        let stopped = times(&pair);
        thread::sleep(PAUSE);
        assert_eq!(times(&pair), stopped);
    });
}

#[test]
fn a_link_shows_its_bytes_round_trip_idle_time_and_flush_latency() {
    on_each_driver(|config| {
        let start = Instant::now();
        let mut pair = Pair::connected(config);
        let (partition, mut gate) = pair.channels(&["orders"]);
        pair.settle();
        pair.send(&partition, [0; 100]);
        thread::sleep(PAUSE);
        pair.drain(&mut gate);
        pair.send(&partition, SEGMENT);
        pair.drain(&mut gate);

        let client = pair.client.node.metrics().links.remove(0);
        let server = pair.server.node.metrics().links.remove(0);

        assert_eq!(
            (client.number, server.number),
            (pair.client_link.number(), pair.server_link.number())
        );
        assert_eq!(client.peer, pair.client.core.peer_address(pair.client_link));
        assert_eq!(
            (client.up, client.reconnects, client.copied_bytes),
            (true, 0, 104)
        );
        assert!((32872..36_000).contains(&client.bytes_sent));
        assert_eq!(
            (client.bytes_sent, server.bytes_sent),
            (server.bytes_received, client.bytes_received)
        );
        assert!(!client.round_trip.is_zero() && client.round_trip < start.elapsed());
        assert!((PAUSE..start.elapsed()).contains(&client.write_idle));
        assert_eq!(
            (client.flush_latency.count(), server.flush_latency.count()),
            (2, 0)
        );
        let mut buckets = client.flush_latency.buckets();
        assert!(buckets.any(|(bound, count)| count > 0 && bound >= PAUSE));
        assert!((PAUSE..start.elapsed()).contains(&client.flush_latency.sum()));
    });
}

#[test]
fn pools_and_the_node_show_what_is_promised_set_aside_in_use_and_free() {
    on_each_driver(|config| {
        let mut pair = Pair::connected(config.floating(0));
        let (partition, _gate) = pair.channels(&["a", "b"]);
        (0..3).for_each(|_| pair.send(partition.channels()[0], SEGMENT));
        pair.settle();

        let (client, server) = (pair.client.node.metrics(), pair.server.node.metrics());

        let pools = [&client.pools[0], &server.pools[0]];
        let pools = pools.map(|pool| (pool.kind, pool.promised, pool.set_aside, pool.in_use));
        assert_eq!(
            pools,
            [(PoolKind::Partition, 3, 2, 1), (PoolKind::Gate, 4, 2, 2)]
        );
        assert_eq!((server.segment_bytes, server.segments), (32768, 128));
        assert_eq!(
            (server.segments_promised, server.segments_in_use),
            (4 + 2, 2)
        );
        assert!((121..=122).contains(&server.segments_free));
        assert_eq!((client.credit_balance, server.credit_balance), (0, 2));
    });
}

#[test]
fn the_driver_mode_is_the_one_asked_for_or_the_step_down_says_why() {
    let asked = [
        DriverMode::UringRegistered,
        DriverMode::UringUnregistered,
        DriverMode::Epoll,
    ];
    let asked = std::cell::RefCell::new(asked.into_iter());
    on_each_driver(|config| {
        let metrics = Node::new(config).unwrap().metrics();
        let as_asked = Some(metrics.driver) == asked.borrow_mut().next();
        assert_eq!(metrics.step_down.is_none(), as_asked, "{metrics:?}");
    });
}

#[test]
fn every_byte_is_counted_by_the_path_that_it_took() {
    on_each_driver(|config| {
        let mut pair = Pair::over_tcp(fixed_window(config));
        let (partition, mut gate) = pair.channels(&["orders"]);
        pair.fill(&partition, SEGMENT);
        pair.drain(&mut gate);

        let metrics = pair.server.node.metrics();

        let (link, counters) = (&metrics.links[0], &metrics.counters);
        let by_ring = counters.fixed_bytes + counters.zero_copy_bytes + counters.ring_bytes;
        let handshake = (by_ring + counters.direct_bytes) - (link.bytes_sent + link.bytes_received);
        assert!(handshake < 1024 && counters.syscalls > 0);
        assert_eq!(by_ring == 0, metrics.driver == DriverMode::Epoll);
    });
}

#[test]
fn another_thread_reads_the_figures_while_the_core_runs() {
    on_each_driver(|config| {
        let mut pair = Pair::connected(config);
        let (partition, mut gate) = pair.channels(&["orders"]);
        let node = pair.server.node.clone();
        let watcher = thread::spawn(move || {
            let mut last = 0;
            while last < 500 {
                let records = node.metrics().channels[0].records;
                assert!(records >= last);
                last = records;
                thread::yield_now();
            }
        });

        pair.run_until(|pair| {
            while pair.client.core.send(&partition, SEGMENT).is_ok() {}
            pair.server.records(&mut gate);
            watcher.is_finished()
        });

        watcher.join().unwrap();
    });
}

#[test]
fn a_stall_that_outlasts_a_silent_peer_gets_its_cause_back() {
    let tune = |config| {
        let config = fixed_window(config).heartbeat_interval(Duration::from_millis(10));
        config
            .heartbeat_timeout(Duration::from_secs(120))
            .watchdog(Some(4 * PAUSE))
    };
    on_each_driver(|config| {
        let mut pair = Pair::connected(tune(config));
        let (partition, _unread) = pair.channels(&["unread"]);
        pair.fill(&partition, &[0; 1000]);
        let shows = |pair: &Pair, cause| pair.sender("unread").stall == Some(cause);
        pair.run_until(|pair| shows(pair, StallCause::ConsumerNotReading));

        let start = Instant::now();
        while !shows(&pair, StallCause::PeerSilent) {
            assert!(start.elapsed() < Duration::from_secs(60));
            pair.client.poll();
        }

        pair.run_until(|pair| shows(pair, StallCause::ConsumerNotReading));
    });
}
