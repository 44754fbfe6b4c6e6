//! Streams on demand: they need no name, and wait where room is short.

use std::io::{Read, Write, read_to_string};

use futures::FutureExt;
use ringweir::ErrorKind;
use ringweir::handles::{Duplex, block_on_timeout};
use ringweir_tests::assert_error;

use super::*;

fn accept(link: &Link) -> Duplex {
    link.accept_stream_blocking().unwrap().unwrap()
}

/// Opens streams until one has to wait.
fn open_all(link: &Link) -> Vec<Duplex> {
    let mut streams = vec![link.open_stream_blocking().unwrap()];
    loop {
        match block_on_timeout(Duration::from_millis(100), link.open_stream()) {
            Ok(stream) => streams.push(stream),
            Err(error) if error.kind() == ErrorKind::TimedOut => return streams,
            Err(error) => panic!("{error}"),
        }
    }
}

#[test]
fn both_sides_open_streams_which_arrive_in_order_and_are_not_offers() {
    on_each_link(std::convert::identity, |linked| {
        let links = [&linked.there, &linked.back];
        let mut calls = Vec::new();
        for (number, link) in links.repeat(2).into_iter().enumerate() {
            calls.push(link.open_stream_blocking().unwrap());
            calls[number].write_all(&[number as u8]).unwrap();
        }
        let _named = linked.there.writer("named").unwrap();
        assert_eq!(
            linked.back.next_offer_blocking().unwrap().unwrap().name(),
            "named"
        );
        let _taken = linked.back.reader("named").unwrap();

        for (number, call) in calls.into_iter().enumerate() {
            let (mut answer, mut asked) = (accept(links[1 - number % 2]), [0]);
            answer.read_exact(&mut asked).unwrap();
            write!(answer, "to {}", asked[0]).unwrap();
            drop(answer);
            assert_eq!(read_to_string(call).unwrap(), format!("to {number}"));
        }
        linked.there.close_blocking().unwrap();
        assert!(linked.back.accept_stream_blocking().unwrap().is_none());
    });
}

#[test]
fn a_stream_that_was_written_and_dropped_before_a_close_is_still_accepted() {
    on_each_link(std::convert::identity, |linked| {
        let mut stream = linked.there.open_stream_blocking().unwrap();
        stream.write_all(b"last words").unwrap();
        drop(stream);
        assert!(linked.there.close().now_or_never().is_none());

        assert_eq!(read_to_string(accept(&linked.back)).unwrap(), "last words");
        linked.there.close_blocking().unwrap();
    });
}

#[test]
fn opening_waits_for_a_peer_that_does_not_accept_and_keeps_within_its_limit() {
    let tune = |config: Config| config.max_undeclared_channels(32);
    on_each_link(tune, |linked| {
        // Those that are dropped still wait to be accepted.
        assert!(open_all(&linked.there).len() <= 2);
        let there = linked.there.clone();
        let waiting = thread::spawn(move || there.open_stream_blocking().unwrap().write(b"next"));

        while read_to_string(accept(&linked.back)).ok().as_deref() != Some("next") {}
        waiting.join().unwrap().unwrap();
    });
}

#[test]
fn opening_waits_for_memory_or_a_channel_and_leaves_room_for_others() {
    fn test(linked: Linked) {
        let (back, (accepted, answers)) = (linked.back.clone(), mpsc::channel());
        thread::spawn(move || {
            while let Ok(Some(stream)) = back.accept_stream_blocking() {
                _ = accepted.send(stream);
            }
        });
        let streams = open_all(&linked.there);
        linked.round_trip();
        let there = linked.there.clone();
        let waiting = thread::spawn(move || there.open_stream_blocking().map(drop));

        drop((streams, answers));
        waiting.join().unwrap().unwrap();
        linked.there.abort("done");
    }
    on_each_link(std::convert::identity, test);
    on_each_link(|config| config.max_channels_per_link(9), test);
}

#[test]
fn the_end_of_the_link_reaches_those_that_wait_to_open_or_accept() {
    fn test(linked: Linked, end: fn(&Linked)) -> [Result<bool, ErrorKind>; 2] {
        let _backlog = open_all(&linked.there);
        let (opens, accepts) = (linked.there.clone(), linked.there.clone());
        let waiting = [
            thread::spawn(move || opens.open_stream_blocking().map(|_| true)),
            thread::spawn(move || accepts.accept_stream_blocking().map(|it| it.is_some())),
        ];
        linked.round_trip();
        end(&linked);
        waiting.map(|it| it.join().unwrap().map_err(|error| error.kind()))
    }
    on_each_link(std::convert::identity, |linked| {
        let ends = test(linked, |linked| linked.back.abort("enough"));
        assert_eq!(ends, [Err(ErrorKind::Rejected); 2]);
    });
    on_each_link(std::convert::identity, |linked| {
        let ends = test(linked, |linked| linked.back.close_blocking().unwrap());
        assert_eq!(ends[1], Ok(false));
        // The peer's refusals make room, which the call may take just before it hears of the close.
        assert!(matches!(ends[0], Err(ErrorKind::LinkClosed) | Ok(true)));
    });
}

#[test]
fn settings_that_fit_no_stream_are_an_error_at_once() {
    in_time(|| {
        for (config, kind, cause) in [
            (
                small().max_channels_per_link(1),
                ErrorKind::Limit,
                "channels-per-link",
            ),
            (small().max_name_bytes(8), ErrorKind::Limit, "name-length"),
            (
                small().arena_bytes(5 * SEGMENT as u64),
                ErrorKind::InsufficientBuffers,
                "",
            ),
        ] {
            let error = Linked::remote(config)
                .there
                .open_stream_blocking()
                .unwrap_err();
            assert_error(&error, kind, &[cause]);
        }
    });
}

#[test]
fn an_inline_core_opens_and_accepts_more_streams_than_it_has_room_for() {
    on_each_driver(|config| {
        in_time(move || {
            let (linked, _event_loop) = Linked::inline(config);
            for number in 0..100 {
                write!(linked.there.open_stream_blocking().unwrap(), "{number}").unwrap();
                assert_eq!(
                    read_to_string(accept(&linked.back)).unwrap(),
                    number.to_string()
                );
            }
        });
    });
}

#[test]
fn both_sides_get_through_when_they_open_at_once_near_the_limit_on_channels() {
    on_each_link(
        |config| {
            config
                .max_channels_per_link(64)
                .exclusive(1)
                .segment_bytes(4096)
        },
        |linked| {
            let _named: Vec<_> = (0..56).map(|it| linked.channel(&it.to_string())).collect();
            let links = [&linked.there, &linked.back];
            let _opened = links.map(open_all);

            drop(links.map(accept));
            linked.there.abort("done");
        },
    );
}

#[test]
fn streams_that_one_core_opens_leave_another_room_to_accept() {
    in_time(|| {
        let near = Cores::start(small().unpinned_cores(2)).unwrap();
        let far = Cores::start(small().arena_bytes(32 << 20)).unwrap();
        let address = far.listen("127.0.0.1:0").unwrap();
        let mut held = Vec::new();
        let links = [0, 1].map(|core| {
            let there = near.on(core).unwrap().connect_blocking(address).unwrap();
            let back = far.accept_blocking().unwrap();
            let acceptor = back.clone();
            thread::spawn(move || {
                Vec::from_iter(std::iter::from_fn(|| {
                    acceptor.accept_stream_blocking().ok()?
                }))
            });
            (there, back)
        });
        held.extend(open_all(&links[0].0));
        let wait = Duration::from_millis(100);
        held.extend(std::iter::from_fn(|| {
            block_on_timeout(wait, links[1].0.open_stream()).ok()
        }));

        let _call = links[0].1.open_stream_blocking().unwrap();
        drop(accept(&links[0].0));
        links.iter().for_each(|(there, _)| there.abort("done"));
    });
}
