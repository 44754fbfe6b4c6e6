//! A link finds its peer through silent addresses, names that change, and black holes.

use std::net::SocketAddr;
use std::time::Duration;

use super::story::{defaults, millis};
use crate::sim::{CoreId, Mishap, Path, Way, World};
use crate::{Dial, ErrorKind, Event, LinkId};

const NAME: &str = "peer:7000";
const FOR_EVER: Duration = Duration::from_secs(3600);

/// A client, and a server that listens at `address`.
struct Net {
    world: World,
    client: CoreId,
    server: CoreId,
    address: SocketAddr,
}

impl Net {
    fn new(round_trip: Duration) -> Net {
        let mut world = World::new(1);
        let (client, server) = (world.node(&defaults()), world.node(&defaults()));
        let address = world.listen(server, Path::new(round_trip, 1_000_000_000));
        Net {
            world,
            client,
            server,
            address,
        }
    }

    fn another_node(&mut self) -> (CoreId, SocketAddr) {
        let node = self.world.node(&defaults());
        (node, self.world.listen(node, Path::LOOPBACK))
    }

    fn dial(&mut self) -> LinkId {
        let dial = Dial::parse(NAME).unwrap();
        self.world.core(self.client).connect(dial).unwrap()
    }

    fn connected(round_trip: Duration) -> (Net, LinkId) {
        let mut net = Net::new(round_trip);
        net.world.set_name(NAME, &[net.address]);
        let link = net.dial();
        assert!(matches!(net.next_event().0, Event::Connected { .. }));
        (net, link)
    }

    /// The client's next event, and how long it took to come.
    fn next_event(&mut self) -> (Event, Duration) {
        let client = self.client;
        let took = self.world.run_until(|it| !it.events(client).is_empty());
        (self.world.events(client).remove(0), took)
    }

    /// Waits for the link to be interrupted and to resume, and gives how long both took.
    #[track_caller]
    fn resumption(&mut self) -> Duration {
        let ((lost, until_lost), (back, until_back)) = (self.next_event(), self.next_event());
        assert!(matches!(lost, Event::Interrupted { .. }), "{lost:?}");
        assert!(matches!(back, Event::Resumed { .. }), "{back:?}");
        until_lost + until_back
    }

    /// Checks that the link is up at both ends and stays so, with no socket to spare.
    fn assert_settles(&mut self) {
        self.world.idle_for(millis(20_000));
        assert!(self.world.events(self.client).is_empty());
        for core in [self.client, self.server] {
            assert!(matches!(&self.world.metrics(core).links[..], [link] if link.up));
        }
        assert_eq!(self.world.open_sockets(), 2);
    }
}

#[test]
fn a_link_comes_back_from_a_black_hole_that_ends_before_its_deadline() {
    // The hole begins at any point between two heartbeats.
    let starts = (3000..6000).step_by(90).map(millis);
    for (start, hole) in starts.flat_map(|it| [10_000, 13_000].map(|hole| (it, millis(hole)))) {
        let (mut net, _) = Net::connected(millis(20));
        net.world.idle_for(start);
        net.world.black_hole(net.address, hole);

        let took = net.resumption();

        assert!(took < hole + millis(550), "{took:?} for {hole:?}");
        net.assert_settles();
    }
}

#[test]
fn a_link_resumes_once_though_many_of_its_hellos_arrive_together() {
    for round_trip in [1, 300, 1500].map(millis) {
        let (mut net, _) = Net::connected(round_trip);
        net.world.cut(net.address, Way::There, Mishap::Reset);
        net.world.freeze(net.server, millis(3200));

        net.resumption();
        net.assert_settles();
    }
}

#[test]
fn a_lost_welcome_does_not_cost_the_handshake_timeout() {
    let (mut net, _) = Net::connected(millis(1));
    net.world.idle_for(millis(100));
    net.world.cut(net.address, Way::There, Mishap::Reset);
    net.world
        .plan_mishap(net.address, Way::Back, 0, Mishap::Silence);

    assert!(net.resumption() < millis(600));
    net.assert_settles();
}

#[test]
fn a_name_may_resolve_late() {
    let mut net = Net::new(millis(1));
    let link = net.dial();
    net.world.idle_for(millis(3100));
    assert_eq!(net.world.core(net.client).peer_address(link), None);

    net.world.set_name(NAME, &[net.address]);

    let (event, took) = net.next_event();
    assert!(matches!(event, Event::Connected { .. }) && took < millis(800));
    let reached = net.world.core(net.client).peer_address(link);
    assert_eq!(reached, Some(net.address));
}

#[test]
fn a_name_that_never_resolves_is_named_in_the_error() {
    let mut net = Net::new(millis(1));
    net.dial();

    let Event::Closed { result, .. } = net.next_event().0 else {
        panic!("the link did not fail")
    };

    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    let text = error.to_string();
    assert!(
        text.contains(NAME) && text.contains("no such host"),
        "{text}"
    );
}

#[test]
fn each_silent_address_costs_a_quarter_of_a_second() {
    let mut net = Net::new(millis(1));
    let mut addresses: Vec<_> = (0..6).map(|_| net.another_node().1).collect();
    for address in &addresses {
        net.world.black_hole(*address, FOR_EVER);
    }
    addresses.push(net.address);
    net.world.set_name(NAME, &addresses);
    net.dial();

    let (event, took) = net.next_event();

    assert!(matches!(event, Event::Connected { .. }) && took < millis(1510));
    net.assert_settles();
}

#[test]
fn an_address_that_connects_and_says_nothing_costs_a_second() {
    let mut net = Net::new(millis(1));
    let (stuck, address) = net.another_node();
    net.world.freeze(stuck, FOR_EVER);
    net.world.set_name(NAME, &[address, net.address]);
    net.dial();

    let (event, took) = net.next_event();

    assert!(matches!(event, Event::Connected { .. }) && took < millis(1260));
}

#[test]
fn only_one_of_a_names_nodes_gets_the_link_on_a_long_path() {
    let mut net = Net::new(millis(300));
    let (sibling, address) = net.another_node();
    net.world.set_path(address, Path::new(millis(300), 1 << 30));
    net.world.set_name(NAME, &[net.address, address]);
    net.dial();

    assert!(matches!(net.next_event().0, Event::Connected { .. }));

    net.assert_settles();
    assert!(net.world.events(sibling).is_empty());
}

#[test]
fn a_link_resumes_at_its_peers_new_address_whatever_other_nodes_answer() {
    let (mut net, link) = Net::connected(millis(1));
    let moved = net.world.listen(net.server, Path::LOOPBACK);
    let (_, sibling) = net.another_node();
    net.world.set_name(NAME, &[sibling, moved]);

    net.world.black_hole(net.address, FOR_EVER);

    net.resumption();
    assert_eq!(net.world.core(net.client).peer_address(link), Some(moved));
    net.assert_settles();
}

#[test]
fn an_idle_link_has_about_one_ping_in_each_period_whatever_its_round_trip() {
    for round_trip in [1, 100, 600].map(millis) {
        let (mut net, _) = Net::connected(round_trip);
        net.world.idle_for(millis(5000));
        let batches = |net: &Net| net.world.metrics(net.server).counters.batches;
        let before = batches(&net);

        net.world.idle_for(millis(110_000));

        // 80 pongs, and a ping of its own for every 16.
        assert_eq!(batches(&net) - before, 85, "{round_trip:?}");
    }
}

#[test]
fn a_dial_that_is_kept_up_outlasts_every_timeout_and_follows_its_name() {
    let mut net = Net::new(millis(20));
    net.world.set_name(NAME, &[net.address]);
    let peer = Dial::parse(NAME).unwrap();
    net.world.core(net.client).keep_connected(peer).unwrap();
    assert!(matches!(net.next_event().0, Event::DialConnected { .. }));

    net.world.black_hole(net.address, FOR_EVER);
    assert!(matches!(net.next_event().0, Event::Interrupted { .. }));
    assert!(matches!(net.next_event().0, Event::Closed { .. }));
    for _ in 0..3 {
        let (event, took) = net.next_event();
        assert!(matches!(event, Event::DialFailed { .. }), "{event:?}");
        assert_eq!(took.as_secs(), 10);
    }
    let (successor, address) = net.another_node();
    net.world.set_name(NAME, &[address]);

    let (event, took) = net.next_event();
    assert!(matches!(event, Event::DialConnected { .. }), "{event:?}");
    assert!(took < millis(1000), "{took:?}");
    net.server = successor;
    net.assert_settles();
}

#[test]
fn a_peer_that_turns_every_link_down_is_dialled_ever_more_seldom() {
    let mut net = Net::new(millis(1));
    let (address, server) = (net.address, net.server);
    net.world.core(net.client).keep_connected(address).unwrap();
    let mut links = 0;

    net.world.run_for(millis(60_000), |world| {
        for event in std::mem::take(world.events(server)) {
            if let Event::Accepted { link } = event {
                links += 1;
                world.core(server).abort_link(link, "not you").unwrap();
            }
        }
    });

    assert!((30..=70).contains(&links), "{links}");
}

#[test]
fn a_dial_that_is_kept_up_falls_back_on_its_last_address_while_the_name_fails() {
    let mut net = Net::new(millis(1));
    net.world.set_name(NAME, &[net.address]);
    let peer = Dial::parse(NAME).unwrap();
    net.world.core(net.client).keep_connected(peer).unwrap();
    let Event::DialConnected { link, .. } = net.next_event().0 else {
        panic!("no link came")
    };

    net.world.set_name(NAME, &[]);
    net.world.core(net.client).abort_link(link, "over").unwrap();

    assert!(matches!(net.next_event().0, Event::Closed { .. }));
    assert!(matches!(net.next_event().0, Event::DialConnected { .. }));
}
