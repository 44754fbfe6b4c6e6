//! What stalled consumers leave to the others, and what is said when they have left too little.

use super::story::{Consumer, SEGMENT, Story, defaults, millis, wide};
use crate::sim::Path;
use crate::{Config, Error, ErrorKind, Event, Item};

/// The bytes a second of one channel on 4 Gb/s and 20 ms, beside `stalled` that have a gate each.
fn rate_beside(stalled: usize) -> f64 {
    let mut story = Story::new(&Config::default(), Path::new(millis(20), 4_000_000_000), 1);
    let link = story.world.link(story.near, story.far, wide(millis(20)));
    let ends = Vec::from_iter((0..stalled).map(|number| {
        let name = format!("stalled {number}");
        let partition = story
            .world
            .core(story.near)
            .partition([(link.there, &name)]);
        let gate = story.world.core(story.far).gate([(link.back, &name)]);
        (partition.unwrap(), gate.unwrap())
    }));
    for _ in 0..100 {
        for (partition, _) in &ends {
            _ = story.world.core(story.near).send(partition, &[0; SEGMENT]);
        }
        story.run_for(millis(2));
    }
    story.flood(0);
    story.run_for(millis(300));
    story.throughput(millis(100))
}

#[test]
fn a_healthy_channel_on_a_long_path_keeps_most_of_its_rate_beside_220_stalled() {
    let (alone, beside) = (rate_beside(0), rate_beside(220));
    assert!(alone > 450e6 && beside > alone / 2.0, "{beside} of {alone}");
}

/// Channel "0" ran fast over a long path, and now holds most of the receiver's 64 segments.
fn with_a_stalled_holder() -> Story {
    let sender = defaults().arena_bytes(8 << 20);
    let mut story = Story::between(&sender, &defaults(), wide(millis(100)), 1);
    story.flood(0);
    story.run_for(millis(1500));
    story.consumer = Consumer::Stopped;
    story.run_for(millis(2000));
    assert!(story.held(0) > 48);
    story
}

#[track_caller]
fn assert_names_the_holder(error: &Error, held: u64) {
    let name = format!("held by channel \"0\" ({held}, stalled)");
    assert_eq!(error.kind(), ErrorKind::InsufficientBuffers, "{error}");
    assert!(error.to_string().contains(&name), "{error}");
}

#[test]
fn a_gate_past_the_reserve_fails_within_seconds_and_names_who_holds_the_segments() {
    let mut story = with_a_stalled_holder();
    let (far, held) = (story.far, story.held(0));
    let link = story.world.link(story.near, far, wide(millis(1))).back;
    let names = |count: usize| (0..count).map(|number| (link, format!("new {number}")));

    let refused = story.world.core(far).gate(names(40)).unwrap_err();
    let mut gate = story.world.core(far).gate(names(12)).unwrap();

    assert_names_the_holder(&refused, held);
    let took = story.world.run_until(|world| {
        let Some(Item::End { result, .. }) = gate.read(world.core(far)).unwrap() else {
            return false;
        };
        assert_names_the_holder(&result.unwrap_err(), held);
        true
    });
    assert_eq!(took.as_secs(), 3);
}

#[test]
fn a_link_past_the_reserve_is_told_of_the_memory_and_only_its_acceptor_of_the_holder() {
    let mut story = with_a_stalled_holder();
    let (near, far, held) = (story.near, story.far, story.held(0));
    let address = story.world.listen(far, wide(millis(1)));

    for _ in 0..12 {
        story.world.core(near).connect(address).unwrap();
    }
    story.run_for(millis(3100));

    let [told, known] = [near, far].map(|core| {
        let failure = story.world.events(core).iter().find_map(|it| match it {
            Event::Closed { result, .. } => result.clone().err(),
            _ => None,
        });
        failure.expect("no link failed")
    });
    assert_names_the_holder(&known, held);
    let told = told.to_string();
    assert!(told.contains("network buffers"), "{told}");
    assert!(!told.contains("held by channel"), "{told}");
}
