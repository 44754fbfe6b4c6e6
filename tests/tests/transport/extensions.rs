//! What a later version may say to this one, by "Room to grow" in `docs/wire.md`.

use std::net::TcpListener;

use ringweir::ErrorKind;
use ringweir_tests::mock::{Data, Frame, Grant, Hello};
use ringweir_tests::{End, MockPair, Pollable, Seen, assert_error, on_each_driver};

fn later_hello() -> Hello {
    Hello {
        versions: [1, 9],
        optional: !Hello::CHECKSUMS,
        head_limit: u32::MAX,
        reserved: [0xff; 44],
        ..Hello::default()
    }
}

#[test]
fn a_later_version_that_still_speaks_this_one_gets_a_link_either_way() {
    on_each_driver(|config| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut dialled = MockPair::dialled(config.clone(), &listener, later_hello());
        dialled.mock.answer(Hello::WELCOME);

        for mut pair in [MockPair::with(config, later_hello()), dialled] {
            let (mut gate, _) = pair.inbound("orders");
            pair.mock.send([Data::packed(0, &[b"buy"]).into()]);
            pair.sync();

            assert_eq!(pair.end.records(&mut gate), [b"buy"]);
            let ours = pair.mock.theirs.unwrap();
            assert_eq!(
                (ours.optional, ours.required, ours.reserved),
                (Hello::RESUMPTION | Hello::RUNS | Hello::SKIPS, 0, [0; 44])
            );
        }
    });
}

#[test]
fn an_unknown_required_feature_or_request_is_refused_with_an_answer() {
    on_each_driver(|config| {
        let mut end = End::new(config);
        let address = end.core.listen("127.0.0.1:0").unwrap();

        for hello in [
            Hello {
                required: 8,
                ..later_hello()
            },
            Hello {
                status: 99,
                ..later_hello()
            },
        ] {
            assert_eq!(
                end.mock_handshake(address, hello).status(),
                Some(Hello::UNKNOWN_FEATURE)
            );
        }

        assert_error(
            &end.first_turned_away().unwrap(),
            ErrorKind::Incompatible,
            &["0x8", "Upgrade"],
        );
    });
}

#[test]
fn an_unknown_refusal_ends_the_dial_at_once() {
    on_each_driver(|config| {
        let mut pair = MockPair::dialled(
            config,
            &TcpListener::bind("127.0.0.1:0").unwrap(),
            later_hello(),
        );

        pair.mock.answer(99);

        assert_error(
            &pair.link_error(),
            ErrorKind::Rejected,
            &["refused the link"],
        );
    });
}

#[test]
fn extension_frames_are_skipped_and_counted_by_their_tags() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config);
        let (mut gate, _) = pair.inbound("in");
        let _partition = pair.outbound("out", Grant::of(1));
        let extension = |tag| Frame::Raw(vec![tag, 2, 0, 19, 19]);

        pair.mock.send([128, 191, 192, 255].map(extension));
        pair.mock
            .send([Frame::Stall(0, 99), Data::packed(0, &[b"after"]).into()]);
        pair.sync();

        assert_eq!(pair.end.records(&mut gate), [b"after"]);
        let (declarations, numbered_extensions, stall_and_data) = (2, 2, 2);
        assert_eq!(
            pair.resume(),
            declarations + numbered_extensions + stall_and_data
        );
    });
}

#[test]
fn unknown_flags_are_ignored_and_an_unknown_ending_is_not_clean() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config);
        let (mut gate, _) = pair.inbound("orders");
        let flagged = Data {
            form: Data::PACKED | 0xe0,
            ..Data::packed(0, &[b"buy"])
        };

        pair.mock.send([flagged.into(), Frame::CloseSender(0, 99)]);
        pair.sync();

        let expected = [
            Seen::record(0, "buy"),
            Seen::End(0, Err(ErrorKind::Aborted)),
        ];
        assert_eq!(pair.end.read(&mut gate), expected);
        pair.wait_until(|pair| pair.mock.received.contains(&Frame::CloseReceiver(0, 1)));
    });
}
