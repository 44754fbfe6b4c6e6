//! The buffer timeout: how long a written record may wait for more to be sent with it.

use std::time::{Duration, Instant};

use ringweir::{ChannelEvent, Config, Wait};
use ringweir_tests::{Pair, Seen, on_each_driver, on_each_link};

fn off(config: Config) -> Config {
    config.buffer_timeout(None)
}

#[test]
fn by_default_a_lone_record_leaves_in_one_batch_at_the_next_poll() {
    on_each_driver(|config| {
        let mut pair = Pair::connected(config.heartbeat_interval(Duration::from_secs(4)));
        let (partition, mut gate) = pair.channels(&["orders"]);
        pair.settle();
        let batches = pair.client.counters().batches;

        pair.send(&partition, "buy");
        pair.client.poll();

        assert_eq!(pair.sender("orders").records, 1);
        assert_eq!(pair.client.counters().batches, batches + 1);
        assert_eq!(pair.drain(&mut gate), [Seen::record(0, "buy")]);
    });
}

#[test]
fn with_a_duration_records_gather_and_a_sleeping_core_wakes_to_send_them() {
    const TIMEOUT: Duration = Duration::from_millis(30);
    on_each_link(
        |config| config.buffer_timeout(TIMEOUT),
        |mut pair| {
            let (partition, mut gate) = pair.channels(&["orders"]);
            pair.settle();
            let start = Instant::now();
            pair.client.poll();
            pair.send(&partition, "one");
            pair.send(&partition, "two");

            assert!(pair.client.core.prepare_to_wait().unwrap().unwrap() <= TIMEOUT);
            while pair.sender("orders").records == 0 {
                pair.client.core.poll(Wait::Sleep).unwrap();
            }

            assert!(start.elapsed() >= TIMEOUT);
            assert_eq!(pair.drain(&mut gate).len(), 2);
            assert_eq!(pair.client.counters().timeout_flushes, 1);
        },
    );
}

#[test]
fn with_the_timeout_off_a_record_waits_for_a_flush() {
    on_each_link(off, |mut pair| {
        let (partition, mut gate) = pair.channels(&["a", "b"]);
        for (route, copies) in [(partition.round_robin(), 1), (partition.broadcast(), 2)] {
            pair.send(route, "buy");
            assert_eq!(pair.drain(&mut gate), []);

            pair.client.core.flush().unwrap();
            assert_eq!(pair.drain(&mut gate).len(), copies);
        }
    });
}

#[test]
fn with_the_timeout_off_full_segments_leave() {
    on_each_link(off, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        (0..4).for_each(|_| pair.send(&partition, [0; 10_000]));
        assert_eq!(pair.drain(&mut gate).len(), 3);

        pair.send(&partition, [0; 32768]);
        assert_eq!(pair.drain(&mut gate).len(), 2);
    });
}

#[test]
fn with_the_timeout_off_an_event_or_the_end_takes_the_records_before_it_along() {
    on_each_link(off, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        let watermark = ChannelEvent::Watermark(1);
        pair.send(&partition, "one");
        pair.client.core.emit(&partition, watermark).unwrap();
        let expected = [Seen::record(0, "one"), Seen::Event(0, watermark)];
        assert_eq!(pair.drain(&mut gate), expected);

        pair.send(&partition, "two");
        partition.finish(&mut pair.client.core).unwrap();
        let expected = [Seen::record(0, "two"), Seen::End(0, Ok(()))];
        assert_eq!(pair.drain(&mut gate), expected);
    });
}

#[test]
fn an_idle_channel_arms_no_timer() {
    const HOUR: Duration = Duration::from_secs(3600);
    on_each_driver(|config| {
        let config = config.buffer_timeout(Duration::from_millis(1));
        let mut pair = Pair::connected(config.heartbeat_interval(HOUR).heartbeat_timeout(2 * HOUR));
        let _channels = pair.channels(&["idle"]);

        pair.run_until(|pair| {
            let limit = pair.client.core.prepare_to_wait().unwrap();
            limit > Some(Duration::from_secs(1))
        });

        assert_eq!(pair.client.counters().timeout_flushes, 0);
    });
}

#[test]
fn a_tight_loop_that_slows_down_holds_no_record_past_its_next_poll() {
    on_each_driver(|config| {
        let mut pair = Pair::connected(config);
        let (partition, mut gate) = pair.channels(&["orders"]);
        pair.settle();
        let mut written = 0;
        for fast_polls in 40..60 {
            for pause in (0..=fast_polls).map(|poll| poll == fast_polls) {
                if pause {
                    std::thread::sleep(Duration::from_micros(100));
                }
                pair.send(&partition, "tick");
                pair.client.core.poll(Wait::Spin).unwrap();
                written += 1;
            }

            assert_eq!(pair.sender("orders").records, written);
            pair.drain(&mut gate);
        }
    });
}
