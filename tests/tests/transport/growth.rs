//! What a later version may say to this one, by "Room to grow" in `docs/wire.md`.

use std::net::TcpListener;

use ringweir::ErrorKind;
use ringweir_tests::mock::{Data, Frame, Grant, Hello};
use ringweir_tests::{End, Facing, Rig, Seen, assert_error, on_each_driver};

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
        let mut dialled = Facing::dialled(config.clone(), &listener, later_hello());
        dialled.mock.answer(Hello::WELCOME);

        for mut facing in [Facing::with(config, later_hello()), dialled] {
            let (mut gate, _) = facing.inbound("orders");
            facing.mock.send([Data::packed(0, &[b"buy"]).into()]);
            facing.sync();

            assert_eq!(facing.end.records(&mut gate), [b"buy"]);
            let ours = facing.mock.theirs.unwrap();
            assert_eq!(
                (ours.optional, ours.required, ours.reserved),
                (Hello::RESUMPTION, 0, [0; 44])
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
                end.answers(address, hello).status(),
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
        let mut facing = Facing::dialled(
            config,
            &TcpListener::bind("127.0.0.1:0").unwrap(),
            later_hello(),
        );

        facing.mock.answer(99);

        assert_error(&facing.loss(), ErrorKind::Rejected, &["refused the link"]);
    });
}

#[test]
fn extension_frames_are_skipped_and_counted_by_their_tags() {
    on_each_driver(|config| {
        let mut facing = Facing::new(config);
        let (mut gate, _) = facing.inbound("in");
        let _partition = facing.outbound("out", Grant::of(1));
        let extension = |tag| Frame::Raw(vec![tag, 2, 0, 19, 19]);

        facing.mock.send([128, 191, 192, 255].map(extension));
        facing
            .mock
            .send([Frame::Stall(0, 99), Data::packed(0, &[b"after"]).into()]);
        facing.sync();

        assert_eq!(facing.end.records(&mut gate), [b"after"]);
        let (declarations, numbered_extensions, stall_and_data) = (2, 2, 2);
        assert_eq!(
            facing.resume(),
            declarations + numbered_extensions + stall_and_data
        );
    });
}

#[test]
fn unknown_flags_are_ignored_and_an_unknown_ending_is_not_clean() {
    on_each_driver(|config| {
        let mut facing = Facing::new(config);
        let (mut gate, _) = facing.inbound("orders");
        let flagged = Data {
            form: Data::PACKED | 0xe0,
            ..Data::packed(0, &[b"buy"])
        };

        facing
            .mock
            .send([flagged.into(), Frame::CloseSender(0, 99)]);
        facing.sync();

        let expected = [
            Seen::record(0, "buy"),
            Seen::End(0, Err(ErrorKind::Aborted)),
        ];
        assert_eq!(facing.end.read(&mut gate), expected);
        facing.wait_until(|facing| facing.mock.heard.contains(&Frame::CloseReceiver(0, 1)));
    });
}
