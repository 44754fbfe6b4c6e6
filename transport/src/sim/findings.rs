//! Each fault that the simulator has brought to light, as the shortest story that shows it.

use std::time::Duration;

use super::{CoreId, Link, Mishap, Path, Way, World};
use crate::{Config, Error, ErrorKind, Event, Gate, Item};

const SEGMENT: usize = 4096;
const MOMENT: Duration = Duration::from_millis(50);

fn config(segments: usize) -> Config {
    Config::default()
        .segment_bytes(SEGMENT)
        .arena_bytes((segments * SEGMENT) as u64)
}

fn linked(config: &Config) -> (World, CoreId, CoreId, Link) {
    let mut world = World::new(1);
    let (near, far) = (world.node(config), world.node(config));
    let link = world.link(near, far, Path::LOOPBACK);
    (world, near, far, link)
}

/// Reads until a channel ends, and gives the count of whole records before that, and the end.
fn read_to_end(world: &mut World, core: CoreId, gate: &mut Gate) -> (usize, Result<(), Error>) {
    let (mut records, mut end) = (0, None);
    world.run_until(|world| {
        while end.is_none() {
            match gate.read(world.core(core)).unwrap() {
                Some(Item::Record(_)) => records += 1,
                Some(Item::End { result, .. }) => end = Some(result),
                Some(_) => {}
                None => break,
            }
        }
        end.is_some()
    });
    (records, end.unwrap())
}

fn closed(world: &mut World, core: CoreId) -> Result<(), Error> {
    let result = |world: &mut World| {
        world.events(core).iter().find_map(|event| match event {
            Event::Closed { result, .. } => Some(result.clone()),
            _ => None,
        })
    };
    world.run_until(|world| result(world).is_some());
    result(world).unwrap()
}

#[test]
fn finishing_in_the_middle_of_a_record_is_no_clean_end() {
    let (mut world, near, far, link) = linked(&config(64));
    let partition = world.core(near).partition([(link.there, "a")]).unwrap();
    let mut gate = world.core(far).gate([(link.back, "a")]).unwrap();
    world.idle_for(MOMENT);

    let _record = world.core(near).begin_record(partition.channels()[0], 9000);
    partition.finish(world.core(near)).unwrap();

    let (_, end) = read_to_end(&mut world, far, &mut gate);
    assert_eq!(end.unwrap_err().kind(), ErrorKind::Aborted);
}

#[test]
fn a_link_that_closes_in_the_middle_of_a_record_delivers_those_before_it() {
    let (mut world, near, far, link) = linked(&config(64));
    let partition = world.core(near).partition([(link.there, "a")]).unwrap();
    let mut gate = world.core(far).gate([(link.back, "a")]).unwrap();

    world.core(near).send(&partition, b"whole").unwrap();
    let _record = world.core(near).begin_record(partition.channels()[0], 9000);
    world.core(near).close(link.there).unwrap();

    let (records, end) = read_to_end(&mut world, far, &mut gate);
    assert_eq!(
        (records, end.unwrap_err().kind()),
        (1, ErrorKind::LinkClosed)
    );
}

#[test]
fn a_link_can_fail_while_one_of_its_channels_waits_for_the_segments_of_another() {
    let (mut world, near, far, link) = linked(&config(64).exclusive(0).floating(1));
    let names = ["idle", "waiting"];
    let partition = world
        .core(near)
        .partition(names.map(|name| (link.there, name)))
        .unwrap();
    let mut gate = world
        .core(far)
        .gate(names.map(|name| (link.back, name)))
        .unwrap();
    world.idle_for(MOMENT);
    for channel in partition.channels() {
        world.core(near).send(*channel, b"tick").unwrap();
    }
    world.run_until(|world| world.metrics(far).counters.floating_credits > 0);

    world.core(far).abort_link(link.back, "enough").unwrap();

    for _ in names {
        assert!(read_to_end(&mut world, far, &mut gate).1.is_err());
    }
}

#[test]
fn a_close_is_clean_at_both_ends_though_its_last_word_is_lost_in_silence() {
    let (mut world, near, far, link) = linked(&config(64));
    world.idle_for(MOMENT);
    world.plan_mishap(link.address.unwrap(), Way::Back, 0, Mishap::Silence);

    world.core(near).close(link.there).unwrap();

    closed(&mut world, near).unwrap();
    closed(&mut world, far).unwrap();
}

#[test]
fn credit_that_a_shrinking_pool_takes_before_it_is_announced_comes_later() {
    let (mut world, near, far, link) = linked(&config(8).exclusive(0));
    let names = ["a", "b"];
    let partition = world
        .core(near)
        .partition(names.map(|name| (link.there, name)))
        .unwrap();
    let mut gate = world
        .core(far)
        .gate(names.map(|name| (link.back, name)))
        .unwrap();
    world.idle_for(MOMENT);
    for channel in partition.channels() {
        world.core(near).send(*channel, b"tick").unwrap();
    }
    partition.finish(world.core(near)).unwrap();
    world.run_until(|world| world.metrics(far).counters.floating_credits == 2);

    let _rest_of_arena = [(); 5].map(|()| world.core(far).empty_partition().unwrap());

    for _ in names {
        read_to_end(&mut world, far, &mut gate).1.unwrap();
    }
}

#[test]
fn buffers_sent_round_robin_reach_every_channel() {
    let (mut world, near, far, link) = linked(&config(64));
    let names = ["a", "b"];
    let partition = world
        .core(near)
        .partition(names.map(|name| (link.there, name)))
        .unwrap();
    let mut gate = world
        .core(far)
        .gate(names.map(|name| (link.back, name)))
        .unwrap();

    for _ in 0..4 {
        let buffer = world.core(near).buffer(&partition).unwrap();
        world.core(near).send_buffer(&partition, buffer).unwrap();
    }
    world.idle_for(MOMENT);

    let mut counts = [0; 2];
    while let Some(Item::Record(record)) = gate.read(world.core(far)).unwrap() {
        counts[record.index()] += 1;
    }
    assert_eq!(counts, [2, 2]);
}

#[test]
fn a_receiver_that_has_left_reports_no_stall() {
    let (mut world, near, far, link) = linked(&config(64).exclusive(1).watchdog(MOMENT));
    let partition = world.core(near).partition([(link.there, "a")]).unwrap();
    let gate = world.core(far).gate([(link.back, "a")]).unwrap();
    world.idle_for(MOMENT);
    for _ in 0..3 {
        world.core(near).send(&partition, &[0; SEGMENT]).unwrap();
    }
    world.core(near).flush().unwrap();

    world.freeze(near, 4 * MOMENT);
    drop(gate);
    world.core(far).flush().unwrap();
    world.idle_for(8 * MOMENT);
    world.core(near).close(link.there).unwrap();

    closed(&mut world, near).unwrap();
}

#[test]
fn credit_that_falls_due_while_the_socket_is_full_leaves_once_it_is_not() {
    let hour = Duration::from_secs(3600);
    let config = config(64)
        .exclusive(1)
        .floating(0)
        .max_per_channel(1)
        .watchdog(None);
    let config = config.heartbeat_interval(hour).heartbeat_timeout(2 * hour);
    let mut world = World::new(1);
    let (near, far) = (world.node(&config), world.node(&config));
    let narrow = Path {
        buffer_bytes: 1000,
        ..Path::new(Duration::from_micros(10), 1_000_000)
    };
    let link = world.link(near, far, narrow);
    let orders = world
        .core(near)
        .partition([(link.there, "orders")])
        .unwrap();
    let mut gate = world.core(far).gate([(link.back, "orders")]).unwrap();
    let replies = world.core(far).partition([(link.back, "replies")]).unwrap();
    let _unread = world.core(near).gate([(link.there, "replies")]).unwrap();
    for _ in 0..2 {
        world.core(near).send(&orders, &[0; SEGMENT]).unwrap();
        world.idle_for(20 * MOMENT);
    }
    orders.finish(world.core(near)).unwrap();

    world.core(far).send(&replies, &[0; SEGMENT]).unwrap();
    world.core(far).flush().unwrap();

    assert_eq!(read_to_end(&mut world, far, &mut gate).0, 2);
}

#[test]
fn a_broken_offer_can_be_taken_while_a_payload_is_being_sent_again() {
    let (mut world, near, far, link) = linked(&config(64));
    let broken = world
        .core(near)
        .partition([(link.there, "broken")])
        .unwrap();
    drop(broken);
    let partition = world.core(near).partition([(link.there, "a")]).unwrap();
    let mut gate = world.core(far).gate([(link.back, "a")]).unwrap();
    world.idle_for(MOMENT);
    world.plan_mishap(link.address.unwrap(), Way::There, 2000, Mishap::Reset);
    world.core(near).send(&partition, &[0; SEGMENT]).unwrap();
    world.run_until(|world| world.metrics(far).counters.reconnects > 0);

    let _late = world.core(far).gate([(link.back, "broken")]).unwrap();
    partition.finish(world.core(near)).unwrap();

    assert!(matches!(
        read_to_end(&mut world, far, &mut gate),
        (1, Ok(()))
    ));
}

#[test]
fn a_close_spares_an_offer_that_was_taken_by_a_receiver_which_waits_for_segments() {
    for is_left in [false, true] {
        let (mut world, near, far, link) = linked(&config(64));
        let partition = world.core(near).partition([(link.there, "a")]).unwrap();
        world.core(near).send(&partition, b"tick").unwrap();
        let _unused = world.core(near).gate([(link.there, "hoard")]).unwrap();
        world.idle_for(MOMENT);
        let core = world.core(far);
        let hoard = core.partition([(link.back, "hoard")]).unwrap();
        let buffers = Vec::from_iter(std::iter::from_fn(|| core.buffer(&hoard).ok()));
        let rest = core.arena().segments() - core.arena().promised() - 2;
        let _rest = Vec::from_iter((0..rest).map(|_| core.empty_partition().unwrap()));

        let mut gate = core.gate([(link.back, "a")]).unwrap();
        assert!(gate.is_undeclared(core));
        core.close(link.back).unwrap();
        world.idle_for(MOMENT);

        if is_left {
            drop(gate);
            world.core(far).flush().unwrap();
        } else {
            drop(buffers);
            assert_eq!(read_to_end(&mut world, far, &mut gate).0, 1);
        }
        closed(&mut world, far).unwrap();
    }
}

#[test]
fn a_link_returns_the_segment_that_it_borrowed_for_runs_long_before_its_next_heartbeat() {
    let hour = Duration::from_secs(3600);
    let config = config(64)
        .heartbeat_interval(hour)
        .heartbeat_timeout(2 * hour);
    let (mut world, near, far, link) = linked(&config.floating(0).exclusive(1));
    let partition = world.core(near).partition([(link.there, "a")]).unwrap();
    let mut gate = world.core(far).gate([(link.back, "a")]).unwrap();
    world.idle_for(20 * MOMENT);
    let free = world.core(far).arena().free();

    for _ in 0..4 {
        world.core(near).send(&partition, b"tick").unwrap();
        world.idle_for(MOMENT);
        while gate.read(world.core(far)).unwrap().is_some() {}
    }
    assert!(world.core(far).arena().free() < free);
    world.idle_for(40 * MOMENT);

    assert_eq!(world.core(far).arena().free(), free);
}
