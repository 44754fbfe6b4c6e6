//! Links over RDMA: what each thing costs, and what survives a fabric that is late and fails.

use std::net::SocketAddr;
use std::time::Duration;

use super::story::{defaults, flink, micros, millis};
use crate::metrics::Counters;
use crate::sim::{CoreId, Fault, Path, Rng, World};
use crate::wire::rdma::CREDIT_SLOTS;
use crate::{Address, Config, Error, ErrorKind, Event, Gate, Item, Partition};

const HOUR: Duration = Duration::from_secs(3600);

/// With no heartbeat to cover it up, a lost wake-up is a hang.
fn quiet(config: Config) -> Config {
    config.heartbeat_interval(HOUR).heartbeat_timeout(2 * HOUR)
}

/// Channels from `near` to `far`, whose records say where they belong.
struct Flow {
    world: World,
    near: CoreId,
    far: CoreId,
    route: SocketAddr,
    partition: Partition,
    gate: Gate,
    sizes: &'static [usize],
    /// For each channel, the records that were written and read.
    counts: Vec<[usize; 2]>,
}

impl Flow {
    fn new(seed: u64, config: &Config, lateness: Duration, channels: usize) -> Flow {
        let (mut world, config) = (World::new(seed), config.clone().unpinned_cores(2));
        let (near, far) = (world.node(&config), world.node(&config).sibling(1));
        let link = world.rdma_link(near, far, lateness);
        let named = |link| (0..channels).map(move |number| (link, number.to_string()));
        let partition = world.core(near).partition(named(link.there)).unwrap();
        let gate = world.core(far).gate(named(link.back)).unwrap();
        Flow {
            world,
            near,
            far,
            route: link.address.unwrap(),
            partition,
            gate,
            sizes: &[32 << 10, 10, 5000, 100, 300, 32 << 10],
            counts: vec![[0; 2]; channels],
        }
    }

    fn record(&self, channel: usize, number: usize) -> Vec<u8> {
        vec![(channel + number) as u8; self.sizes[number % self.sizes.len()]]
    }

    fn write_up_to(&mut self, records: usize) {
        for channel in 0..self.counts.len() {
            while self.counts[channel][0] < records {
                let record = self.record(channel, self.counts[channel][0]);
                let to = self.partition.channels()[channel];
                if self.world.core(self.near).send(to, &record).is_err() {
                    break;
                }
                self.counts[channel][0] += 1;
            }
        }
    }

    fn read(&mut self) {
        while let Some(item) = self.gate.read(self.world.core(self.far)).unwrap() {
            let Item::Record(record) = item else {
                panic!("{item:?} was not sent")
            };
            let (channel, bytes) = (record.index(), record.to_vec());
            assert!(bytes == self.record(channel, self.counts[channel][1]));
            self.counts[channel][1] += 1;
        }
    }

    /// Carries `records` more on each channel. A core is used only after its own turn, so one that
    /// is not woken stays asleep.
    #[track_caller]
    fn carry(&mut self, records: usize) {
        let (goal, end) = (
            self.counts[0][1] + records,
            self.world.now() + millis(60_000),
        );
        self.write_up_to(goal);
        self.read();
        while self.counts.iter().any(|count| count[1] < goal) {
            match self.world.step(end).expect("the records never came") {
                core if core == self.near => self.write_up_to(goal),
                core if core == self.far => self.read(),
                _ => {}
            }
        }
    }

    fn spin(&mut self, core: CoreId) {
        self.world.spin(core, Some(micros(1)));
    }

    fn counters(&self) -> [Counters; 2] {
        [self.near, self.far].map(|core| self.world.metrics(core).counters)
    }

    fn set_down(&self, is_down: bool) {
        self.world.fabric().lock().conditions(self.route).is_down = is_down;
    }

    /// Drops both cores, which must leave nothing behind.
    #[track_caller]
    fn assert_leaves_nothing(mut self) {
        drop((self.partition, self.gate));
        for core in [self.near, self.far] {
            self.world.drop_core(core);
            // A new core drops any connection that was on its way to the old one.
            self.world.start_core(core);
        }
        self.world.idle_for(millis(60_000));
        assert!(self.world.is_empty());
    }
}

fn error_of(world: &mut World, core: CoreId) -> Error {
    let mut found = None;
    world.run_until(|world| {
        found = world.events(core).iter().find_map(|event| match event {
            Event::Closed { result, .. } => result.clone().err(),
            Event::TurnedAway { error, .. } => Some(error.clone()),
            _ => None,
        });
        found.is_some()
    });
    found.unwrap()
}

#[test]
fn a_lone_record_is_one_operation() {
    let mut flow = Flow::new(1, &quiet(defaults()), micros(5), 1);
    flow.sizes = &[64];
    flow.carry(3);
    for _ in 0..10 {
        flow.world.idle_for(millis(50));
        let before = flow.counters()[0].rdma_operations;
        flow.carry(1);
        assert_eq!(flow.counters()[0].rdma_operations - before, 1);
    }
}

#[test]
fn payloads_are_not_copied_and_credit_is_no_frame() {
    let mut flow = Flow::new(1, &quiet(flink()), micros(5), 2);
    flow.sizes = &[32 << 10];

    flow.carry(50);

    let [sender, receiver] = flow.counters();
    assert_eq!(sender.rdma_payload_bytes, 100 * (32 << 10));
    assert!(sender.rdma_ring_bytes < sender.rdma_payload_bytes / 50);
    assert_eq!(sender.copied_bytes + receiver.copied_bytes, 0);
    assert!(receiver.rdma_credit_writes >= 9 && receiver.credit_frames == 0);
}

#[test]
fn only_a_sender_that_sleeps_gets_a_completion_for_credit() {
    let notices = |spins: bool| {
        let mut flow = Flow::new(1, &quiet(flink()), micros(5), 1);
        flow.spin(flow.far);
        if spins {
            flow.spin(flow.near);
        }
        flow.world.idle_for(millis(10));
        let before = flow.world.fabric().lock().bare_notices;
        flow.carry(100);
        assert!(flow.counters()[1].rdma_credit_writes >= 5);
        flow.world.fabric().lock().bare_notices - before
    };
    assert_eq!(notices(true), 0);
    assert!(notices(false) > 0);
}

#[test]
fn a_write_that_crosses_the_announcement_of_a_sleep_still_wakes() {
    for seed in 0..30 {
        let mut flow = Flow::new(seed, &quiet(flink()), micros(200), 1);
        flow.sizes = &[32 << 10];
        flow.spin(flow.near);
        flow.world.idle_for(millis(6));
        flow.write_up_to(5);
        flow.world.idle_for(micros(seed * 5));

        flow.world.spin(flow.near, None);

        // An acknowledgement's timer would wake the sender too, after 20 ms.
        let start = flow.world.now();
        flow.carry(5);
        assert!(flow.world.now() - start < millis(10), "seed {seed}");
    }
}

#[test]
fn nothing_is_lost_whichever_operation_fails_and_however() {
    for fault in [Fault::Sender, Fault::Receiver, Fault::Acknowledgement] {
        for operations in 0..40 {
            let mut flow = Flow::new(operations as u64, &quiet(flink()), micros(50), 2);
            let fabric = flow.world.fabric();
            let faults = [(operations, fault), (operations / 2, fault)];
            fabric.lock().conditions(flow.route).faults.extend(faults);

            flow.carry(40);

            assert!(flow.counters()[0].reconnects > 0, "{fault:?} {operations}");
            flow.assert_leaves_nothing();
        }
    }
}

#[test]
fn a_link_outlasts_a_port_that_is_down_until_its_deadline() {
    let mut flow = Flow::new(1, &defaults().resume_timeout(millis(10_000)), micros(5), 2);
    flow.carry(10);
    flow.set_down(true);
    flow.write_up_to(20);
    flow.world.idle_for(millis(5000));
    flow.set_down(false);
    flow.carry(20);
    assert_eq!(flow.counters()[0].reconnects, 1);

    flow.set_down(true);

    let error = error_of(&mut flow.world, flow.near);
    assert_eq!(error.kind(), ErrorKind::LinkLost);
    assert!(error.to_string().contains("sim0 is down"), "{error}");
    flow.assert_leaves_nothing();
}

#[test]
fn a_new_link_is_refused_at_once_if_the_port_is_down() {
    let mut world = World::new(1);
    let [near, far] = [(); 2].map(|()| world.node(&defaults()));
    let route = world.listen_for_rdma(far, Path::LOOPBACK, micros(5));
    world.fabric().lock().conditions(route).is_down = true;

    world.core(near).connect(Address::Rdma(route)).unwrap();

    let error = error_of(&mut world, near);
    assert!(error.to_string().contains("sim0 is down"), "{error}");
    assert!(error.kind() == ErrorKind::Host && world.now() < millis(1));
}

#[test]
fn both_ends_say_so_if_only_one_uses_rdma() {
    for dials_rdma in [false, true] {
        let mut world = World::new(1);
        let [near, far] = [(); 2].map(|()| world.node(&defaults()));
        let address = match dials_rdma {
            true => Address::Rdma(world.listen(far, Path::LOOPBACK)),
            false => Address::Tcp(world.listen_for_rdma(far, Path::LOOPBACK, micros(5))),
        };

        world.core(near).connect(address).unwrap();

        for core in [near, far] {
            let error = error_of(&mut world, core);
            assert_eq!(error.kind(), ErrorKind::Incompatible);
            assert!(
                error.to_string().contains("rdma:// at both ends"),
                "{error}"
            );
        }
        world.idle_for(millis(2000));
        assert!(world.is_empty());
    }
}

#[test]
fn more_grants_than_slots_and_more_payloads_than_receives_take_turns() {
    let channels = 2 * CREDIT_SLOTS as usize;
    let config = quiet(flink()).segment_bytes(4096).arena_bytes(16 << 20);
    let mut flow = Flow::new(1, &config.inline_bytes(0).floating(0), micros(20), channels);
    flow.sizes = &[4096, 1];

    flow.carry(8);

    assert!(flow.counters()[1].rdma_credit_writes < 2 * channels as u64);
    flow.assert_leaves_nothing();
}

#[test]
fn a_peer_that_is_not_polled_is_never_sent_more_than_it_has_room_for() {
    for size in [&[8], &[200]] {
        let mut flow = Flow::new(1, &quiet(defaults()), micros(1), 4);
        flow.sizes = size;
        flow.carry(3);
        flow.world.freeze(flow.far, millis(100));
        for records in 0..1000 {
            flow.write_up_to(records);
            flow.world.idle_for(micros(10));
        }

        flow.carry(1000);

        assert_eq!(flow.world.fabric().lock().not_ready, 0);
    }
}

#[test]
fn noise_in_an_inbox_costs_the_link_at_most() {
    for seed in 0..40 {
        let config = defaults().checksums(true).resume_timeout(millis(2000));
        let (mut flow, mut rng) = (Flow::new(seed, &config, micros(20), 2), Rng::new(seed));
        flow.carry(rng.within(1..=10));
        flow.write_up_to(30);
        flow.world.idle_for(micros(rng.below(100) as u64));

        flow.world.fabric().lock().make_noise(&mut rng);

        flow.world.idle_for(millis(10_000));
        flow.world.check_invariants(flow.near);
        flow.world.check_invariants(flow.far);
        flow.assert_leaves_nothing();
    }
}

#[test]
fn a_record_of_another_nodes_arena_is_copied_on_its_way() {
    let [mut source, mut flow] = [1, 2].map(|seed| Flow::new(seed, &quiet(flink()), micros(5), 1));
    (source.sizes, flow.sizes) = (&[5000], &[5000]);
    source.write_up_to(3);
    source.world.idle_for(millis(1));

    while let Some(Item::Record(record)) = source.gate.read(source.world.core(source.far)).unwrap()
    {
        let core = flow.world.core(flow.near);
        core.forward(&flow.partition, &record.retain()).unwrap();
        flow.counts[0][0] += 1;
    }
    flow.carry(6);

    let sender = &flow.counters()[0];
    assert_eq!((sender.copied_bytes, sender.reconnects), (3 * 5000, 0));
}

#[test]
fn a_device_that_keeps_a_payloads_place_ends_the_link_and_delivers_nothing() {
    let mut flow = Flow::new(1, &quiet(flink()), micros(5), 1);
    flow.world.idle_for(millis(1));
    flow.write_up_to(1);
    flow.world.core(flow.near).flush().unwrap();
    flow.world.freeze(flow.near, millis(10));
    flow.world.idle_for(millis(1));
    flow.world
        .fabric()
        .lock()
        .conditions(flow.route)
        .keeps_buffers = true;

    flow.set_down(true);

    let error = error_of(&mut flow.world, flow.far);
    assert!(error.to_string().contains("refused to destroy"), "{error}");
    let item = flow.gate.read(flow.world.core(flow.far)).unwrap();
    assert!(matches!(item, Some(Item::End { result: Err(_), .. })));
}
