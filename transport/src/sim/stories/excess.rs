//! The arena's spare segments are shared out, and come back when a pool must shrink.

use super::story::{Consumer, SEGMENT, Story, defaults, millis, wide};
use crate::{Gate, Partition};

/// The second core of the receiving node declares a gate that is promised `2 * channels` segments.
fn newcomer(story: &mut Story, channels: usize) -> (Partition, Gate) {
    let core = story.far.sibling(1);
    let link = story.world.link(story.near, core, wide(millis(1)));
    let named = |link| (0..channels).map(move |number| (link, format!("new {number}")));
    let gate = story.world.core(core).gate(named(link.back)).unwrap();
    let partition = story.world.core(story.near).partition(named(link.there));
    (partition.unwrap(), gate)
}

fn credit_of_newcomers(story: &Story) -> u64 {
    let ends = story.world.metrics(story.near).channels.into_iter();
    let new = ends.filter(|end| end.name.starts_with("new"));
    new.map(|end| end.credit).sum()
}

/// A channel that has grown its window to most of the receiver's 64 segments.
fn with_a_grown_window() -> Story {
    let (sender, receiver) = (
        defaults().arena_bytes(8 << 20),
        defaults().unpinned_cores(2),
    );
    let mut story = Story::between(&sender, &receiver, wide(millis(10)), 1);
    story.flood(0);
    story.run_until(|story| story.held(0) >= 54);
    story
}

#[test]
fn a_busy_gate_gives_its_excess_to_a_newcomer_on_another_core_as_it_is_recycled() {
    let mut story = with_a_grown_window();

    let _newcomer = newcomer(&mut story, 20);
    story.run_for(millis(50));

    assert_eq!(credit_of_newcomers(&story), 40);
    let pool = story.world.metrics(story.far).pools.remove(0);
    // It has what the newcomer has left, less the arena's reserve of 4.
    assert!(pool.size <= 20 && story.held(0) == 16, "{pool:?}");
}

#[test]
fn a_sleeping_core_recalls_unused_credit_for_a_newcomer() {
    let mut story = with_a_grown_window();
    story.write(0, 0);
    story.run_for(millis(60));
    assert!(story.sender(0).credit > 24 && story.counters().credits_returned == 0);

    let _newcomer = newcomer(&mut story, 20);
    story.run_for(millis(30));

    assert_eq!(credit_of_newcomers(&story), 40);
    assert!(story.counters().credits_returned > 0);
}

#[test]
fn unread_data_is_never_taken_for_a_newcomer() {
    let mut story = with_a_grown_window();
    story.consumer = Consumer::Stopped;
    story.run_for(millis(50));
    let unread = story.receiver(0).buffers_in_use;

    let _newcomer = newcomer(&mut story, 20);
    story.run_for(millis(2500));
    assert_eq!(story.receiver(0).buffers_in_use, unread);
    assert!(credit_of_newcomers(&story) <= 8);

    story.consumer = Consumer::Takes(millis(0));
    story.run_for(millis(10));
    assert_eq!(credit_of_newcomers(&story), 40);
}

#[test]
fn a_pool_grows_again_when_its_neighbour_goes() {
    let mut story = with_a_grown_window();
    let neighbour = newcomer(&mut story, 20);
    story.run_for(millis(100));

    drop(neighbour);
    story.world.core(story.far.sibling(1));
    story.run_for(millis(100));

    assert!(story.held(0) >= 53, "{}", story.held(0));
}

#[test]
fn two_busy_gates_on_two_cores_share_the_spare_segments() {
    let mut story = with_a_grown_window();
    let (core, path) = (story.far.sibling(1), wide(millis(10)));
    let link = story.world.link(story.near, core, path);
    let mut gate = story.world.core(core).gate([(link.back, "new")]).unwrap();
    let partition = story
        .world
        .core(story.near)
        .partition([(link.there, "new")])
        .unwrap();

    for _ in 0..500 {
        while let Ok(mut slot) = story.world.core(story.near).claim(&partition, SEGMENT) {
            slot.advance(SEGMENT);
            slot.commit();
        }
        while gate.read(story.world.core(core)).unwrap().is_some() {}
        story.run_for(millis(1));
    }

    let pools = story.world.metrics(story.far).pools;
    assert!(
        pools.iter().all(|pool| (20..=40).contains(&pool.size)),
        "{pools:?}"
    );
}
