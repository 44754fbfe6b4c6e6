//! The simulator's own tests: its network keeps to its figures, and its mishaps happen.

use std::time::Duration;

use super::{CoreId, Link, Mishap, Path, Way, World};
use crate::{Config, Event, Item};

fn config() -> Config {
    Config::default().arena_bytes(2 << 20).unpinned_cores(2)
}

/// Sends `records` numbered records of 1,000 bytes, checks them, and gives the time that took.
fn transfer(world: &mut World, [near, far]: [CoreId; 2], link: Link, records: usize) -> Duration {
    let partition = world.core(near).partition([(link.there, "a")]).unwrap();
    let mut gate = world.core(far).gate([(link.back, "a")]).unwrap();
    let (mut sent, mut received) = (0, 0);
    world.run_until(|world| {
        while sent < records
            && world
                .core(near)
                .send(&partition, &[sent as u8; 1000])
                .is_ok()
        {
            sent += 1;
        }
        while let Some(item) = gate.read(world.core(far)).unwrap() {
            assert!(matches!(item, Item::Record(record) if record[..] == [received as u8; 1000]));
            received += 1;
        }
        received == records
    })
}

fn two_nodes(config: &Config) -> (World, [CoreId; 2]) {
    let mut world = World::new(1);
    let cores = [world.node(config), world.node(config).sibling(1)];
    (world, cores)
}

#[test]
fn a_megabyte_takes_as_long_as_the_path_needs() {
    let (mut world, cores) = two_nodes(&config());
    let path = Path::new(Duration::from_millis(2), 8_000_000);
    let link = world.link(cores[0], cores[1], path);

    let took = transfer(&mut world, cores, link, 1000);

    assert!((1000..1050).contains(&took.as_millis()), "{took:?}");
}

#[test]
fn records_cross_between_two_cores_of_a_node() {
    let mut world = World::new(1);
    let near = world.node(&config());
    let link = world.local_link(near, near.sibling(1));

    transfer(&mut world, [near, near.sibling(1)], link, 1000);

    assert_eq!(world.open_sockets(), 0);
}

#[test]
fn a_link_resumes_after_each_kind_of_mishap() {
    use Mishap::*;
    for mishap in [Reset, ResetWriter, ResetReader, Close, Silence, Flip] {
        let (mut world, cores) = two_nodes(&config().checksums(true));
        let path = Path {
            buffer_bytes: 4096,
            short_one_in: Some(2),
            ..Path::LOOPBACK
        };
        let link = world.link(cores[0], cores[1], path);
        world.plan_mishap(link.address.unwrap(), Way::There, 50_000, mishap);

        transfer(&mut world, cores, link, 200);

        let is_resumed = |event: &Event| matches!(event, Event::Resumed { .. });
        assert!(world.events(cores[0]).iter().any(is_resumed), "{mishap:?}");
    }
}
