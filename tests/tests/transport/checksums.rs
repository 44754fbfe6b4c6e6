//! With checksums on, damage is a reset: it is never delivered, and never a protocol error.

use std::time::{Duration, Instant};

use ringweir::ErrorKind;
use ringweir_tests::mock::{Data, Frame, Hello};
use ringweir_tests::{End, Facing, Pair, Proxy, Rig, Traffic, Way, assert_error, on_each_driver};

#[test]
fn a_flipped_bit_anywhere_in_a_batch_is_caught_before_delivery() {
    on_each_driver(|config| {
        let mut facing = Facing::new(config.checksums(true));
        let (mut gate, _) = facing.inbound("orders");
        let frames: [Frame; 2] = [
            Data::packed(0, &[b"after the head"]).into(),
            Data::packed(0, &[b"inline"]).inlined().into(),
        ];
        let len = facing.mock.encode(frames.clone()).len();
        // The prefix, the frames, the first and last of the padding, and the payload.
        let places: Vec<_> = (0..80).chain(510..len).collect();

        for &place in &places {
            facing.sync();
            let mut bytes = facing.mock.encode(frames.clone());
            bytes[place] ^= 1 << (place % 8);
            facing.mock.write(&bytes);
            facing.wait_until(|facing| facing.mock.is_closed);

            assert!(facing.end.read(&mut gate).is_empty(), "flipped at {place}");
            assert_eq!(facing.resume(), 1);
        }
        facing.mock.send(frames);
        facing.sync();

        assert_eq!(
            facing.end.records(&mut gate),
            [&b"after the head"[..], b"inline"]
        );
        assert_eq!(facing.end.counters().checksum_failures, places.len() as u64);
    });
}

#[test]
fn a_flipped_bit_in_either_hello_only_costs_another_dial() {
    on_each_driver(|config| {
        let mut pair = Pair::connected(config);
        let address = pair.near.core.peer_address(pair.there).unwrap();
        let mut proxies = Vec::new();
        // The magic, a version, the status, the segment size, the token and the checksum.
        for place in [0, 8, 12, 25, 50, 127] {
            for way in [Way::Up, Way::Down] {
                let proxy = Proxy::start(address, place);

                pair.relink(proxy.flip_after(way, place).address());
                Traffic::mixed(place, 3).cross(&mut pair);

                assert_eq!(proxy.tally().connections, 2);
                proxies.push(proxy);
            }
        }
        assert_eq!(pair.far.counters().failed_links, 0);
    });
}

#[test]
fn a_transfer_is_exact_through_flips_splits_and_resets_if_either_end_asks() {
    on_each_driver(|config| {
        for dialler_asks in [true, false] {
            let mut near = End::new(config.clone().checksums(dialler_asks));
            let mut far = End::new(config.clone().checksums(!dialler_asks));
            let proxy = Proxy::start(far.core.listen("127.0.0.1:0").unwrap(), 5);
            let there = near.core.connect(proxy.address()).unwrap();
            let mut pair = Pair::over(near, far, there);
            proxy
                .split(1000..=100_000)
                .flip_randomly(20, 0..=400_000)
                .reset_randomly(5, 0..=1_000_000);

            for seed in (0..).take_while(|_| proxy.faults_to_come() > 0) {
                Traffic::mixed(seed, 200).cross(&mut pair);
            }

            assert!(
                pair.near.counters().checksum_failures + pair.far.counters().checksum_failures > 0
            );
        }
    });
}

#[test]
fn a_payload_that_never_arrives_intact_ends_the_link_at_the_resume_deadline() {
    on_each_driver(|config| {
        let mut facing = Facing::new(
            config
                .checksums(true)
                .resume_timeout(Duration::from_millis(100)),
        );
        let _gate = facing.inbound("orders");
        let start = Instant::now();

        let outcome = facing.wait_for(|facing| {
            let mut bytes = facing.mock.encode([Data::packed(0, &[b"doomed"]).into()]);
            *bytes.last_mut().unwrap() ^= 1;
            facing.mock.write(&bytes);
            facing.wait_until(|facing| facing.mock.is_closed);
            facing.mock = facing.end.answers(facing.address, facing.mock.resumption());
            facing.end.outcome(facing.link)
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
        let mut facing = Facing::with(
            config,
            Hello {
                optional: Hello::CHECKSUMS,
                ..Hello::default()
            },
        );
        let mut bytes = facing.mock.encode([Frame::Bye]);
        bytes[24] ^= 1;

        facing.mock.write(&bytes);

        assert_error(
            &facing.loss(),
            ErrorKind::LinkLost,
            &["a checksum did not match"],
        );
    });
}
