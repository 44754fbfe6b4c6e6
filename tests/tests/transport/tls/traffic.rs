//! Records cross TLS whole, once and in order, whatever the network does.

use std::io::Read;
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use ringweir::{Config, Event, Gate, LinkId, Partition};
use ringweir_tests::{End, Pair, Proxy, TEST_TIMEOUT, Way, on_each_driver};

use super::{both_ends, small};

/// The sizes lie around those of a TLS record and of a segment.
fn record(number: usize) -> Vec<u8> {
    let len = [0, 1, 64, 300, 5000, 16383, 16384, 16385, 32768][number % 9];
    let mut record = (number as u32).to_le_bytes().repeat(len / 4 + 1);
    record.truncate(len);
    record
}

/// One end's sending and receiving of the same numbered records.
struct Flow {
    partition: Partition,
    gate: Gate,
    sent: usize,
    received: usize,
}

impl Flow {
    fn new(end: &mut End, link: LinkId) -> Flow {
        Flow {
            partition: end.core.partition([(link, "flow")]).unwrap(),
            gate: end.core.gate([(link, "flow")]).unwrap(),
            sent: 0,
            received: 0,
        }
    }

    /// True once `records` have come.
    fn step(&mut self, end: &mut End, records: usize) -> bool {
        for event in end.events.drain(..) {
            assert!(!matches!(event, Event::Closed { .. }), "{event:?}");
        }
        while self.sent < records && end.core.send(&self.partition, &record(self.sent)).is_ok() {
            self.sent += 1;
        }
        for got in end.records(&mut self.gate) {
            assert!(got == record(self.received), "record {}", self.received);
            self.received += 1;
        }
        self.received == records
    }
}

/// Both ends send flat out.
fn exchange(pair: &mut Pair, records: usize) {
    let mut client = Flow::new(&mut pair.client, pair.client_link);
    let mut server = Flow::new(&mut pair.server, pair.server_link);
    pair.run_until(|pair| {
        client.step(&mut pair.client, records) & server.step(&mut pair.server, records)
    });
}

fn secure_pair(config: Config) -> Pair {
    let (client, server) = both_ends(config);
    Pair::between(client, server)
}

fn behind_proxy(config: Config, seed: u64, plan: impl FnOnce(&Proxy)) -> (Pair, Proxy) {
    let (client, server) = both_ends(config);
    let (mut client, mut server) = (End::new(client), End::new(server));
    let proxy = Proxy::start(server.core.listen("127.0.0.1:0").unwrap(), seed);
    plan(&proxy);
    let client_link = client.core.connect(proxy.address()).unwrap();
    (Pair::over(client, server, client_link), proxy)
}

/// A flipped length leaves its reader waiting for bytes that never come.
fn quick_to_give_up(config: Config) -> Config {
    config
        .handshake_timeout(Duration::from_millis(500))
        .heartbeat_interval(Duration::from_millis(100))
        .heartbeat_timeout(Duration::from_millis(500))
        .connect_timeout(TEST_TIMEOUT)
        .resume_timeout(TEST_TIMEOUT)
}

#[test]
fn records_cross_both_ways_every_byte_counts_as_copied_and_the_link_closes_cleanly() {
    on_each_driver(|config| {
        let mut pair = secure_pair(config);

        exchange(&mut pair, 900);

        let payload: u64 = (0..900).map(|number| record(number).len() as u64).sum();
        for end in [&pair.client, &pair.server] {
            let copied = end.counters().copied_bytes;
            assert!((2 * payload..3 * payload).contains(&copied), "{copied}");
        }
        pair.client.core.close(pair.client_link).unwrap();
        let closed = |end: &End| {
            let mut events = end.events.iter();
            events.any(|event| matches!(event, Event::Closed { result: Ok(()), .. }))
        };
        pair.run_until(|pair| closed(&pair.client) && closed(&pair.server));
    });
}

#[test]
fn both_ends_sending_through_small_socket_buffers_do_not_deadlock() {
    on_each_driver(|config| {
        let config = config
            .send_buffer_bytes(8 << 10)
            .receive_buffer_bytes(8 << 10);
        let mut pair = secure_pair(config);

        exchange(&mut pair, 200);

        assert_eq!(pair.client.counters().reconnects, 0);
    });
}

#[test]
fn a_link_survives_resets_splits_and_flipped_bits_with_nothing_lost() {
    on_each_driver(|config| {
        let (mut pair, proxy) = behind_proxy(quick_to_give_up(config), 5, |_| {});
        proxy
            .split(1..=20_000)
            .reset_randomly(20, 0..=400_000)
            .flip_randomly(20, 0..=400_000);

        exchange(&mut pair, 900);

        assert_eq!(proxy.faults_to_come(), 0);
        assert!(pair.client.counters().reconnects >= 20);
    });
}

#[test]
fn a_flipped_bit_in_the_first_handshake_is_only_a_retry() {
    for (way, offset) in [
        (Way::Up, 0),
        (Way::Up, 20),
        (Way::Down, 0),
        (Way::Down, 400),
    ] {
        let (mut pair, proxy) = behind_proxy(quick_to_give_up(small()), offset, |proxy| {
            proxy.flip_after(way, offset);
        });

        exchange(&mut pair, 9);

        assert!(proxy.stats().connections > 1);
    }
}

/// `RINGWEIR_TLS_STRIDE=1` tries every byte.
#[test]
fn a_flipped_bit_anywhere_in_a_later_handshake_does_not_end_the_link() {
    let stride = std::env::var("RINGWEIR_TLS_STRIDE").map_or(23, |text| text.parse().unwrap());
    let (mut pair, proxy) = behind_proxy(quick_to_give_up(small()), 3, |_| {});
    let handshake = proxy.stats();
    let mut client = Flow::new(&mut pair.client, pair.client_link);
    let mut server = Flow::new(&mut pair.server, pair.server_link);
    let mut records = 0;

    for (way, bytes) in [
        (Way::Up, handshake.bytes_up),
        (Way::Down, handshake.bytes_down),
    ] {
        for offset in (0..bytes).step_by(stride) {
            proxy.reset_now().flip_after(way, offset);
            while proxy.faults_to_come() > 0 {
                records += 1;
                pair.run_until(|pair| {
                    client.step(&mut pair.client, records) & server.step(&mut pair.server, records)
                });
            }
        }
    }

    assert!(proxy.stats().flips > 50);
}

#[test]
fn a_dialler_says_nothing_in_the_clear_however_often_it_is_cut_off() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = End::new(both_ends(small().connect_timeout(TEST_TIMEOUT)).0);
    client.core.connect(listener.local_addr().unwrap()).unwrap();

    let openings = thread::spawn(move || {
        [(); 5].map(|()| {
            let mut opening = [0; 2];
            let (mut socket, _) = listener.accept().unwrap();
            socket.read_exact(&mut opening).unwrap();
            opening
        })
    });
    while !openings.is_finished() {
        client.poll();
        assert!(client.events.is_empty(), "{:?}", client.events);
    }

    assert_eq!(openings.join().unwrap(), [[0x16, 3]; 5]);
}
