//! What each addition gains, on against off, on a workload that needs it.
//!
//! Each test prints its row of the table in `docs/flow-control.md`:
//! `cargo test -p ringweir --lib stories::gains -- --nocapture`.

use super::bonus::with_a_seldom_polling_sender;
use super::debloating::{TARGET, behind_a_slow_consumer};
use super::story::{Consumer, Story, defaults, micros, millis, wide};
use super::window::{LINK_BYTES, on_a_long_link};
use crate::Config;

const MEGABYTE: f64 = 1e6;

/// Measures with the addition off and then on.
fn compare(what: &str, measure: impl Fn(bool) -> f64) -> (f64, f64) {
    let (off, on) = (measure(false), measure(true));
    println!("| {what} | {off:.2} | {on:.2} |");
    (off, on)
}

#[test]
fn batching() {
    let (off, on) = compare("batching: the receiver's sends for each segment", |on| {
        let config = defaults().credit_batch((!on).then_some(1));
        let mut story = Story::new(&config, wide(micros(100)), 1);
        story.world.spin(story.far, Some(micros(5)));
        story.consumer = Consumer::Takes(micros(50));
        let before = story.counters().batches;
        for _ in 0..500 {
            story.write(0, 1);
            story.run_for(micros(100));
        }
        assert!(story.read(0) >= 499 && story.latency < micros(100));
        (story.counters().batches - before) as f64 / 500.0
    });

    assert!(on <= 0.6 * off);
}

#[test]
fn bonus() {
    let (off, on) = compare("bonus: ms until a burst has been read", |on| {
        let mut story = Story::new(&defaults().bonus(on), wide(millis(10)), 1);
        for _ in 0..10 {
            story.write(0, 6);
            story.run_for(millis(100));
        }
        assert_eq!(story.read(0), 60);
        story.latency.as_secs_f64() * 1e3
    });
    let (rate_off, rate_on) = compare("bonus, seldom-polling sender: MB/s", |on| {
        with_a_seldom_polling_sender(on, Consumer::Takes(millis(0))).throughput(millis(500))
            / MEGABYTE
    });

    assert!(on <= 0.4 * off && rate_on >= 2.0 * rate_off);
}

#[test]
fn lending() {
    let busy_beside_an_idle_holder = |config: Config| {
        let mut story = Story::new(&config, wide(millis(10)), 2);
        story.write(0, 1);
        story.run_for(millis(100));
        story.flood(1);
        story.run_for(millis(200));
        story.throughput(millis(200)) / MEGABYTE
    };
    let (off, on) = compare("lending, fixed limits: MB/s", |on| {
        busy_beside_an_idle_holder(defaults().floating(8).max_per_channel(10).lending(on))
    });
    let (automatic_off, automatic_on) = compare("lending, automatic window: MB/s", |on| {
        busy_beside_an_idle_holder(defaults().lending(on))
    });

    assert!(on >= 1.5 * off && automatic_on >= 0.99 * automatic_off);
}

#[test]
fn automatic_window() {
    let (off, on) = compare("automatic window: MB/s", |on| {
        let fixed = Config::default().floating(8).max_per_channel(10);
        let mut story = on_a_long_link(&if on { Config::default() } else { fixed });
        story.run_for(millis(1000));
        story.throughput(millis(1000)) / MEGABYTE
    });

    assert!(off < 17.0 && on * MEGABYTE >= 0.9 * LINK_BYTES);
}

#[test]
fn debloating() {
    let story = |on| behind_a_slow_consumer(on, 1, micros(2500));
    let (off, on) = compare("debloating: s for a barrier", |on| {
        story(on).time_barrier().as_secs_f64()
    });
    let (rate_off, rate_on) = compare("debloating: kB/s", |on| {
        story(on).throughput(millis(5000)) / 1e3
    });

    let target = TARGET.as_secs_f64();
    assert!(off > 5.0 * target && on < 2.0 * target);
    assert!(rate_on >= 0.95 * rate_off);
}
