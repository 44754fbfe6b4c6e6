//! With checksums on, damage is a reset: it is never delivered, and never a protocol error.

use std::time::{Duration, Instant};

use ringweir::ErrorKind;
use ringweir_tests::mock::{Data, Frame, Hello};
use ringweir_tests::{
    End, MockPair, Pair, Pollable, Proxy, Traffic, Way, assert_error, on_each_driver,
};

#[test]
fn a_flipped_bit_anywhere_in_a_batch_is_caught_before_delivery() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config.checksums(true));
        let (mut gate, _) = pair.inbound("orders");
        let frames: [Frame; 2] = [
            Data::packed(0, &[b"after the head"]).into(),
            Data::packed(0, &[b"inline"]).inlined().into(),
        ];
        let len = pair.mock.encode(frames.clone()).len();
        // The prefix, the frames, the first and last of the padding, and the payload.
        let places: Vec<_> = (0..80).chain(510..len).collect();

        for &place in &places {
            pair.sync();
            let mut bytes = pair.mock.encode(frames.clone());
            bytes[place] ^= 1 << (place % 8);
            pair.mock.write(&bytes);
            pair.wait_until(|pair| pair.mock.is_closed);

            assert!(pair.end.read(&mut gate).is_empty(), "flipped at {place}");
            assert_eq!(pair.resume(), 1);
        }
        pair.mock.send(frames);
        pair.sync();

        assert_eq!(
            pair.end.records(&mut gate),
            [&b"after the head"[..], b"inline"]
        );
        assert_eq!(pair.end.counters().checksum_failures, places.len() as u64);
    });
}

#[test]
fn a_flipped_bit_in_either_hello_only_costs_another_dial() {
    on_each_driver(|config| {
        let mut pair = Pair::over_tcp(config);
        let address = pair.client.core.peer_address(pair.client_link).unwrap();
        let mut proxies = Vec::new();
        // The magic, a version, the status, the segment size, the token and the checksum.
        for place in [0, 8, 12, 25, 50, 127] {
            for way in [Way::Up, Way::Down] {
                let proxy = Proxy::start(address, place);

                pair.relink(proxy.flip_after(way, place).address());
                Traffic::mixed(place, 3).exchange(&mut pair);

                assert_eq!(proxy.stats().connections, 2);
                proxies.push(proxy);
            }
        }
        assert_eq!(pair.server.counters().failed_links, 0);
    });
}

#[test]
fn a_transfer_is_exact_through_flips_splits_and_resets_if_either_end_asks() {
    on_each_driver(|config| {
        for dialler_asks in [true, false] {
            let mut client = End::new(config.clone().checksums(dialler_asks));
            let mut server = End::new(config.clone().checksums(!dialler_asks));
            let proxy = Proxy::start(server.core.listen("127.0.0.1:0").unwrap(), 5);
            let client_link = client.core.connect(proxy.address()).unwrap();
            let mut pair = Pair::over(client, server, client_link);
            proxy
                .split(1000..=100_000)
                .flip_randomly(20, 0..=400_000)
                .reset_randomly(5, 0..=1_000_000);

            for seed in (0..).take_while(|_| proxy.faults_to_come() > 0) {
                Traffic::mixed(seed, 200).exchange(&mut pair);
            }

            assert!(
                pair.client.counters().checksum_failures + pair.server.counters().checksum_failures
                    > 0
            );
        }
    });
}

#[test]
fn a_payload_that_never_arrives_intact_ends_the_link_at_the_resume_deadline() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(
            config
                .checksums(true)
                .resume_timeout(Duration::from_millis(100)),
        );
        let _gate = pair.inbound("orders");
        let start = Instant::now();

        let outcome = pair.wait_for(|pair| {
            let mut bytes = pair.mock.encode([Data::packed(0, &[b"doomed"]).into()]);
            *bytes.last_mut().unwrap() ^= 1;
            pair.mock.write(&bytes);
            pair.wait_until(|pair| pair.mock.is_closed);
            pair.mock = pair
                .end
                .mock_handshake(pair.address, pair.mock.resumption());
            pair.end.outcome(pair.link)
        });

        assert!(start.elapsed() < Duration::from_secs(4));
        assert_error(
            &outcome.unwrap_err(),
            ErrorKind::LinkLost,
            &["a checksum did not match"],
        );
    });
}

#[test]
fn with_resumption_off_damage_ends_the_link() {
    on_each_driver(|config| {
        let mut pair = MockPair::with(
            config,
            Hello {
                optional: Hello::CHECKSUMS,
                ..Hello::default()
            },
        );
        let mut bytes = pair.mock.encode([Frame::Bye]);
        bytes[24] ^= 1;

        pair.mock.write(&bytes);

        assert_error(
            &pair.link_error(),
            ErrorKind::LinkLost,
            &["a checksum did not match"],
        );
    });
}
