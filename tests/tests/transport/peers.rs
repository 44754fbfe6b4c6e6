//! Peers that are slow, different, foreign or wrong. Those that flood are in `limits`, those that
//! fall silent in `deadlines`, and those that are cut off in `resumption`.

use std::io::Write;
use std::net::TcpListener;
use std::time::Duration;

use ringweir::{ChannelEvent, Dial, ErrorKind, Event};
use ringweir_tests::mock::{Batch, Data, Frame, Grant, Hello, Mock, Signal};
use ringweir_tests::{End, MockPair, Pair, Pollable, Seen, Traffic, assert_error, on_each_driver};

#[test]
fn bytes_that_arrive_one_at_a_time_give_the_same_records() {
    on_each_driver(|config| {
        for checksums in [false, true] {
            let mut pair = MockPair::new(config.clone().checksums(checksums));
            let (mut gate, _) = pair.inbound("orders");
            let first = pair.mock.encode([
                Data::packed(0, &[b"one", b""]).into(),
                Frame::Event(0, Signal::Watermark(7)),
                Data::new(0, Data::BARE, b"two").inlined().into(),
                Data::new(0, Data::BARE, b"three").into(),
            ]);
            let second = pair.mock.encode([Frame::CloseSender(0, 0)]);

            pair.mock.auto_reply = false;
            for byte in [first, second].concat() {
                pair.mock.write(&[byte]);
                pair.end.turn();
            }

            let mut seen = Vec::new();
            pair.wait_until(|pair| {
                seen.extend(pair.end.read(&mut gate));
                gate.channels().is_empty()
            });
            let watermark = Seen::Event(0, ChannelEvent::Watermark(7));
            let [one, empty, two, three] =
                ["one", "", "two", "three"].map(|text| Seen::record(0, text));
            assert_eq!(
                seen,
                [one, empty, watermark, two, three, Seen::End(0, Ok(()))]
            );
        }
    });
}

#[test]
fn bytes_that_are_split_at_any_offset_give_the_same_records() {
    on_each_driver(|config| {
        let (mut pair, proxy) = Pair::through_proxy(config, 1);
        for (largest_piece, largest_record) in [(1, 300), (30, 3000), (700, 40_000)] {
            proxy.split(1..=largest_piece);
            pair.relink(proxy.address());
            Traffic {
                seed: 1,
                steps: 40,
                largest_record,
            }
            .exchange(&mut pair);
        }
        assert_eq!(pair.client.counters().reconnects, 0);
    });
}

#[test]
fn ends_that_differ_in_segment_size_both_get_an_error_with_both_values() {
    on_each_driver(|config| {
        let (mut client, mut server) = (
            End::new(config.clone().segment_bytes(8192)),
            End::new(config),
        );
        let link = client
            .core
            .connect(server.core.listen("127.0.0.1:0").unwrap())
            .unwrap();

        let outcome = (&mut client, &mut server).wait_for(|(client, _)| client.outcome(link));

        for error in [outcome.unwrap_err(), server.first_turned_away().unwrap()] {
            assert_error(
                &error,
                ErrorKind::Incompatible,
                &["8192", "32768", "segment-size"],
            );
        }
    });
}

#[test]
fn ends_that_differ_in_window_and_in_all_else_agree() {
    on_each_driver(|config| {
        let narrow = config
            .clone()
            .exclusive(1)
            .floating(0)
            .max_per_channel(1)
            .max_events(1);
        let narrow = narrow
            .max_head_bytes(4096)
            .inline_bytes(0)
            .checksums(true)
            .resume_timeout(None);
        let wide = config.exclusive(8).max_per_channel(40).inline_bytes(1024);
        let mut pair = Pair::between(wide, narrow);

        Traffic::mixed(2, 200).exchange(&mut pair);

        let _channels = pair.channels(&["orders"]);
        pair.wait_until(|pair| pair.sender("orders").credit > 0);
        assert_eq!(pair.sender("orders").window, 1);
    });
}

#[test]
fn ends_that_differ_in_version_both_get_an_error_with_both_values() {
    on_each_driver(|config| {
        let later = Hello {
            versions: [2, 3],
            ..Hello::default()
        };
        let both = ["versions 2 to 3", "this node 1"];
        let mut end = End::new(config.clone());
        let address = end.core.listen("127.0.0.1:0").unwrap();
        let answer = end.mock_handshake(address, later.clone()).theirs.unwrap();
        assert_eq!(
            (answer.status, answer.versions),
            (Hello::NO_COMMON_VERSION, [1, 1])
        );
        assert_error(
            &end.first_turned_away().unwrap(),
            ErrorKind::Incompatible,
            &both,
        );

        let mut pair = MockPair::dialled(config, &TcpListener::bind("127.0.0.1:0").unwrap(), later);
        pair.mock.answer(Hello::NO_COMMON_VERSION);
        assert_error(&pair.link_error(), ErrorKind::Incompatible, &both);
    });
}

#[test]
fn a_dialler_that_asks_for_a_missing_core_is_told_how_many_there_are() {
    on_each_driver(|config| {
        let (mut client, mut server) =
            (End::new(config.clone()), End::new(config.unpinned_cores(2)));
        let address = server.core.listen("127.0.0.1:0").unwrap();
        let link = client.core.connect(Dial::from(address).core(2)).unwrap();

        let outcome = (&mut client, &mut server).wait_for(|(client, _)| client.outcome(link));

        assert_error(&outcome.unwrap_err(), ErrorKind::Rejected, &["has 2 cores"]);
    });
}

#[test]
fn an_http_request_or_noise_is_dropped_and_other_links_do_not_notice() {
    on_each_driver(|config| {
        let mut pair = Pair::over_tcp(config.handshake_timeout(Duration::from_secs(3600)));
        let address = pair.client.core.peer_address(pair.client_link).unwrap();
        let mut noise = vec![0; 100_000];
        fastrand::Rng::with_seed(3).fill(&mut noise);
        let mut damaged = Hello::default().encode();
        damaged[60] ^= 1;

        for bytes in [b"GET / HTTP/1.1\r\n\r\n", &noise[..], &noise[..3], &damaged] {
            let mut non_peer = Mock::connect(address);
            non_peer.write(bytes);
            (&mut pair, &mut non_peer).wait_until(|(_, non_peer)| non_peer.is_closed);
            assert_eq!(non_peer.status(), None);
        }

        assert!(pair.server.events.is_empty(), "{:?}", pair.server.events);
        Traffic::mixed(3, 50).exchange(&mut pair);
        let counters = pair.server.counters();
        assert_eq!((counters.refused_connections, counters.reconnects), (4, 0));
    });
}

#[test]
fn dialling_an_http_server_is_an_error_that_says_so() {
    on_each_driver(|config| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut end = End::new(config);
        let link = end.core.connect(listener.local_addr().unwrap()).unwrap();
        end.turn();
        let (mut server, _) = listener.accept().unwrap();
        server
            .write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            .unwrap();

        let error = end.wait_for(|end| end.outcome(link)).unwrap_err();

        assert_error(&error, ErrorKind::Incompatible, &["not a Ringweir node"]);
    });
}

/// Each of `violations` comes on a new link with a channel each way, ends it with a protocol error
/// that has the given words, and leaves nothing behind.
#[track_caller]
fn assert_each_ends_its_link(violations: &[(Vec<u8>, &str)]) {
    on_each_driver(|config| {
        // The channel has two credits, and can get no more.
        let mut pair = MockPair::new(config.max_per_channel(2));
        let (mut bystander, bystanders_link) = pair.end.accept_mock(pair.address, Hello::default());
        for (bytes, words) in violations {
            // Violations are encoded beforehand, with an acknowledgement of 0.
            pair.mock.auto_reply = false;
            let (mut gate, _) = pair.inbound("in");
            let partition = pair.outbound("out", Grant::of(5));

            pair.mock.write(bytes);

            assert_error(&pair.reported_error(), ErrorKind::Protocol, &[words]);
            assert_eq!(
                pair.end.read(&mut gate).pop(),
                Some(Seen::End(0, Err(ErrorKind::Protocol)))
            );
            assert_eq!(
                pair.end.finished(partition.channels()[0]),
                Some(Err(ErrorKind::Protocol))
            );
            bystander.pump();
            pair.start_over();
        }
        assert!(pair.end.outcome(bystanders_link).is_none() && !bystander.is_closed);
        pair.end.core.abort_link(pair.link, "done").unwrap();
        pair.end.core.abort_link(bystanders_link, "done").unwrap();
        drop(bystander);
        let MockPair { mut end, mock, .. } = pair;
        drop(mock);
        end.wait_until(|end| {
            let metrics = end.node.metrics();
            metrics.segments_free == metrics.segments && metrics.segments_promised == 0
        });
    });
}

fn batch(frames: impl IntoIterator<Item = Frame>) -> Vec<u8> {
    Batch {
        ack: 0,
        frames: frames.into_iter().collect(),
    }
    .encode(false)
}

fn whole(payload: &[u8]) -> Frame {
    Data::new(0, Data::WHOLE, payload).into()
}

#[test]
fn a_length_of_4_gib_ends_the_link_with_a_protocol_error() {
    let data = |form| Data {
        len: u32::MAX,
        ..Data::new(0, form, b"x")
    };
    assert_each_ends_its_link(&[
        (Batch::prefix(u32::MAX, 0, 0), "a head of 4294967295 bytes"),
        (
            Batch::prefix(24, u32::MAX - 1, 0),
            "shorter than its frames",
        ),
        (Batch::prefix(0, 0, 0), "shorter than its frames"),
        (
            batch([data(Data::WHOLE).into()]),
            "4294967295 bytes where 32768 fit",
        ),
        (
            batch([data(Data::BARE).into()]),
            "4294967295 bytes where 32768 fit",
        ),
        (
            batch([data(Data::BARE).inlined().into()]),
            "past the end of its head",
        ),
        (batch([Frame::Raw(vec![22, 0xff, 0xff])]), "over 1024 bytes"),
    ]);
}

#[test]
fn data_without_credit_ends_the_link_with_a_protocol_error() {
    let bare = |len| Data::new(0, Data::BARE, &vec![0; len]).into();
    assert_each_ends_its_link(&[
        (
            batch([whole(b"1"), whole(b"2"), whole(b"3")]),
            "data without credit on channel \"in\"",
        ),
        (
            batch([Frame::Return(0, 2), whole(b"1")]),
            "data without credit",
        ),
        (batch([bare(32_000), bare(761)]), "761 bytes where 764 fit"),
        (
            batch([Frame::Barrier(0, 1), whole(b"1")]),
            "past an aligned barrier",
        ),
        (
            batch([Frame::Barrier(0, 1), Frame::Event(0, Signal::Watermark(1))]),
            "past an aligned barrier",
        ),
    ]);
}

#[test]
fn an_unknown_channel_ends_the_link_with_a_protocol_error() {
    let unpaired = Frame::DeclareSender(1, "other".into());
    assert_each_ends_its_link(&[
        (
            batch([Data::new(9, Data::WHOLE, b"x").into()]),
            "unknown channel 9",
        ),
        (
            batch([Frame::Credit(u32::MAX, Grant::of(9))]),
            "unknown channel 4294967295",
        ),
        (batch([Frame::CloseReceiver(1, 0)]), "unknown channel 1"),
        (batch([unpaired, Frame::Seal(1)]), "unknown channel 1"),
        (
            batch([Frame::DeclareSender(u32::MAX, "far".into())]),
            "not the next free id",
        ),
        (
            batch([Frame::DeclareSender(0, "twice".into())]),
            "not the next free id",
        ),
        (
            batch([Frame::DeclineAsSender("other".into(), 2)]),
            "had not declared",
        ),
    ]);
}

#[test]
fn a_counter_that_goes_back_ends_the_link_with_a_protocol_error() {
    let fewer_events = Grant {
        ordered_events: 1,
        ..Grant::of(5)
    };
    assert_each_ends_its_link(&[
        (batch([Frame::Credit(0, Grant::of(4))]), "went back"),
        (batch([Frame::Credit(0, fewer_events)]), "went back"),
        (
            batch([Frame::Return(0, 1), Frame::Return(0, 0)]),
            "went back",
        ),
        (
            batch([Frame::Return(0, u64::MAX)]),
            "credit that it did not have",
        ),
        (
            [Batch::prefix(24, 0, 1), Batch::prefix(24, 0, 0)].concat(),
            "acknowledged 0 frames",
        ),
        (
            Batch::prefix(24, 0, u64::MAX),
            "acknowledged 18446744073709551615 frames",
        ),
    ]);
}

#[test]
fn a_malformed_frame_ends_the_link_with_a_protocol_error() {
    let mut unpadded = Vec::new();
    whole(b"x").encode(&mut unpadded);
    let chunk = || Data::new(0, Data::CHUNK, b"x").into();
    assert_each_ends_its_link(&[
        (batch([Frame::Raw(vec![0])]), "an unknown frame"),
        (batch([Frame::Raw(vec![127])]), "an unknown frame"),
        (
            batch([Frame::Raw(vec![200, 9, 0])]),
            "past the end of its head",
        ),
        (
            batch([Frame::Raw(vec![4, 0, 0])]),
            "past the end of its head",
        ),
        (
            batch([Frame::Raw(vec![13, 1, 0, 0, 0, 1, 0, 0xff])]),
            "not UTF-8",
        ),
        (
            batch([Frame::Raw(vec![7, 0, 0, 0, 0, 99])]),
            "an unknown event",
        ),
        (
            batch([Frame::Event(0, Signal::User(vec![0; 33]))]),
            "an oversized event",
        ),
        (batch([Data::new(0, 5, b"x").into()]), "an unknown form"),
        (batch([whole(b"")]), "an empty payload"),
        (batch([Frame::Raw(unpadded)]), "not padded"),
        (
            batch([chunk(), whole(b"x")]),
            "in the middle of a large record",
        ),
        (
            batch([Data::packed(0, &[b"x"]).into(), chunk()]),
            "shares a segment",
        ),
        (batch([Frame::Unblock(0)]), "no barrier blocks"),
        (batch(vec![Frame::Seal(0); 1025]), "more than 1024 frames"),
    ]);
}

#[test]
fn a_record_that_overruns_its_frame_ends_the_link_when_it_is_reached() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config);
        let (mut gate, _) = pair.inbound("orders");
        let payload = b"\x02\0\0\0ok\xff\xff\xff\xffshort";

        pair.mock.send([Data::new(0, Data::PACKED, payload).into()]);
        pair.sync();

        let broken = Seen::End(0, Err(ErrorKind::Protocol));
        assert_eq!(pair.end.read(&mut gate), [Seen::record(0, "ok"), broken]);
        assert_error(
            &pair.reported_error(),
            ErrorKind::Protocol,
            &["overruns its frame"],
        );
    });
}

#[test]
fn the_largest_values_in_every_field_that_takes_any_do_no_harm() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config);
        let (mut gate, _) = pair.inbound("in");
        let most = u32::MAX;
        let [segments, ordered_events, priority_events] = [u64::MAX; 3];
        let grant = Grant {
            segments,
            ordered_events,
            priority_events,
            exclusive: most,
            window: most,
            seal_bytes: 0,
        };
        let partition = pair.outbound("out", grant);

        pair.mock.send([
            Data {
                records: most,
                backlog: most,
                ..Data::packed(0, &[b"x"])
            }
            .into(),
            Frame::Backlog(0, most),
            Frame::PriorityEvent(0, Signal::Barrier(1), u64::MAX),
            Frame::CancelBarrier(0, u64::MAX),
            Frame::Recall(0, most),
            Frame::Pong(u64::MAX),
        ]);
        pair.end.core.send(&partition, b"y").unwrap();
        pair.expect_frame(|frame| matches!(frame, Frame::Data(_)));
        pair.sync();

        assert!(pair.end.read(&mut gate).contains(&Seen::record(0, "x")));
    });
}

#[test]
fn a_peers_reason_for_ending_the_link_is_shown_as_plain_text() {
    on_each_driver(|config| {
        let mut pair = MockPair::new(config);

        pair.mock.send([Frame::Fail("disk full\n\x1b[2J".into())]);

        assert_error(
            &pair.link_error(),
            ErrorKind::Rejected,
            &["says: disk full\u{fffd}\u{fffd}[2J"],
        );
    });
}

#[test]
fn a_sender_that_closes_with_data_queued_delivers_it_all_before_the_end() {
    on_each_driver(|config| {
        let mut pair = Pair::connected(config);
        let (partition, mut gate) = pair.channels(&["finished", "unfinished"]);
        let sent = [0, 1].map(|index| pair.fill(partition.channels()[index], &[7; 20_000]));
        assert!(pair.sender("finished").pending_buffers > 0);

        pair.client.core.finish(partition.channels()[0]).unwrap();
        pair.client.core.close(pair.client_link).unwrap();
        pair.settle();
        assert!(
            !pair
                .client
                .events
                .iter()
                .any(|event| matches!(event, Event::Closed { .. }))
        );

        let mut seen = Vec::new();
        let outcome = pair.wait_for(|pair| {
            seen.extend(pair.server.read(&mut gate));
            pair.client
                .outcome(pair.client_link)
                .filter(|_| gate.channels().is_empty())
        });
        outcome.unwrap();
        for (index, end) in [(0, Ok(())), (1, Err(ErrorKind::LinkClosed))] {
            let end = seen
                .iter()
                .position(|item| *item == Seen::End(index, end))
                .unwrap();
            let record = Seen::record(index, [7; 20_000]);
            assert_eq!(
                seen[..end].iter().filter(|item| **item == record).count(),
                sent[index]
            );
        }
    });
}
