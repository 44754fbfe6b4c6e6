//! Links and channels come and go, in every way, and leave nothing behind.
//!
//! `RINGWEIR_SOAK_SECONDS` makes it a long run, paced to leave the CPU to others.

use std::time::{Duration, Instant};

use ringweir::{Config, ZeroCopy};
use ringweir_tests::mock::Mock;
use ringweir_tests::process::{self, descriptors, in_child, resident_bytes};
use ringweir_tests::{Pair, Pollable, Proxy, Traffic, on_each_driver};

const STAGES: u32 = 10;
/// The allocator and the queues reach their working size in these.
const WARM_UP_STAGES: usize = 4;

/// Two nodes with one link that lasts, beside those that come and go.
struct Site {
    pair: Pair,
    proxy: Proxy,
    random: fastrand::Rng,
}

impl Site {
    fn new(config: Config) -> Site {
        let config = config.checksums(true).zero_copy(ZeroCopy::Always);
        let (pair, proxy) = Pair::through_proxy(config, 1);
        Site {
            pair,
            proxy,
            random: fastrand::Rng::with_seed(1),
        }
    }

    fn round(&mut self) {
        let Site {
            pair,
            proxy,
            random,
        } = self;
        let traffic = Traffic::mixed(random.u64(..), 12);
        let lasting = (pair.client_link, pair.server_link);
        proxy.clear_faults();
        match random.u8(..4) {
            0 => proxy.reset_now(),
            1 => proxy.reset_randomly(1, 0..=30_000),
            2 => proxy.flip_randomly(1, 0..=30_000),
            _ => proxy,
        };
        traffic.exchange(pair);

        pair.relink(proxy.clear_faults().address());
        let mut producer = traffic.producer(&mut pair.client.core, pair.client_link);
        let mut consumer = traffic.consumer(&mut pair.server.core, pair.server_link);
        let _never_taken = pair.partition(&["offered"]);
        producer.write(&mut pair.client.core, 8);
        pair.turn();
        match random.u8(..5) {
            0 => pair.wait_until(|pair| {
                producer.write(&mut pair.client.core, usize::MAX);
                consumer.read(&mut pair.server.core)
            }),
            1 => pair
                .client
                .core
                .abort_link(pair.client_link, "a soak")
                .unwrap(),
            2 => pair
                .server
                .core
                .abort_link(pair.server_link, "a soak")
                .unwrap(),
            3 => Mock::connect(proxy.address()).write(b"GET / HTTP/1.1\r\n\r\n"),
            _ => {}
        }
        drop((producer, consumer));
        pair.client.core.close(pair.client_link).unwrap();
        pair.server.core.close(pair.server_link).unwrap();
        pair.wait_until(|pair| {
            pair.client
                .outcome(pair.client_link)
                .and(pair.server.outcome(pair.server_link))
                .is_some()
        });
        (pair.client_link, pair.server_link) = lasting;
        assert!(
            pair.client.core.peer_address(pair.client_link).is_some(),
            "the lasting link is gone"
        );
    }

    /// Only the lasting link is left, with the two segments for its heads and a third on loan.
    fn is_at_rest(&self) -> bool {
        [&self.pair.client, &self.pair.server].iter().all(|end| {
            let metrics = end.node.metrics();
            (
                metrics.links.len(),
                metrics.channels.len(),
                metrics.pools.len(),
            ) == (1, 0, 0)
                && metrics.links[0].up
                && metrics.segments_promised == 2
                && metrics.segments - metrics.segments_free <= 3
        })
    }
}

struct Sites(Vec<Site>);

impl Pollable for Sites {
    fn turn(&mut self) {
        self.0.iter_mut().for_each(|site| site.pair.turn());
    }

    fn describe(&self) -> String {
        let sites: String = self.0.iter().map(|site| site.pair.describe()).collect();
        format!("{} descriptors\n{sites}", descriptors())
    }
}

#[test]
fn memory_descriptors_and_segments_stay_flat_while_links_and_channels_come_and_go() {
    in_child(|| {
        let long = process::size_from("RINGWEIR_SOAK_SECONDS").map(Duration::from_secs);
        let sites = std::cell::RefCell::new(Vec::new());
        on_each_driver(|config| sites.borrow_mut().push(Site::new(config)));
        let mut sites = Sites(sites.into_inner());
        let (start, descriptors_at_rest) = (Instant::now(), descriptors());
        let (mut rounds, mut resident) = (0, Vec::new());

        for stage in 1..=STAGES {
            while long.map_or(rounds < stage * 18, |long| {
                start.elapsed() < long * stage / STAGES
            }) {
                sites.0[rounds as usize % 3].round();
                rounds += 1;
                if long.is_some() {
                    std::thread::sleep(Duration::from_millis(20));
                }
            }
            sites.wait_until(|sites| {
                sites.0.iter().all(Site::is_at_rest) && descriptors() == descriptors_at_rest
            });
            resident.push(resident_bytes());
            let reconnects: u64 = sites
                .0
                .iter()
                .map(|site| site.pair.client.counters().reconnects)
                .sum();
            println!(
                "{:4} s: {rounds} rounds, {reconnects} resumptions, {} KiB resident, {descriptors_at_rest} descriptors",
                start.elapsed().as_secs(),
                resident_bytes() >> 10
            );
        }

        // The figure wavers as the proxy's threads come and go. A leak lifts even its low points.
        let (warm, last) = (&resident[..WARM_UP_STAGES], &resident[resident.len() - 2..]);
        let growth = last
            .iter()
            .min()
            .unwrap()
            .saturating_sub(*warm.iter().max().unwrap());
        process::assert_resident_within(growth, 2 << 20);
    });
}
