//! Every way for a channel, a link or a node to end. None hangs, and none looks clean unless it is.

use std::any::Any;
use std::sync::Mutex;

use futures::FutureExt;
use futures::SinkExt;
use futures::executor::block_on;
use ringweir::{ChannelEvent, ErrorKind};
use ringweir_tests::{assert_error, fixed_window};

use super::*;

#[test]
fn only_finish_ends_a_channel_cleanly_and_both_ends_stay_ended() {
    on_each_link(std::convert::identity, |linked| {
        let (mut finished, mut clean) = linked.channel("finished");
        let (mut dropped, mut broken) = linked.channel("dropped");
        finished.send_blocking(b"a").unwrap();
        dropped.send_blocking(b"b").unwrap();
        expect(&mut broken, b"b");
        finished.finish_blocking().unwrap();
        drop(dropped);

        expect(&mut clean, b"a");
        for _ in 0..2 {
            finished.finish_blocking().unwrap();
            assert_eq!(clean.recv_blocking().unwrap(), None);
            let end = broken.recv_blocking().unwrap_err();
            assert_eq!(end.kind(), ErrorKind::Aborted);
        }
        let late = finished.send_blocking(b"late").unwrap_err();
        assert_eq!(late.kind(), ErrorKind::Usage);
    });
}

#[test]
fn a_dropped_reader_fails_a_writer_that_waits() {
    on_each_link(fixed_window, |linked| {
        let (mut writer, reader) = linked.channel("left");
        fill(&linked.near, &mut writer, 1000);
        let sender = thread::spawn(move || {
            while writer.send_blocking(&[0; 1000]).is_ok() {}
            writer.finish_blocking()
        });
        drop(reader);

        let end = sender.join().unwrap().unwrap_err();
        assert_eq!(end.kind(), ErrorKind::Aborted);
    });
}

#[test]
fn a_name_can_be_opened_again_at_once_after_its_handle_is_dropped() {
    on_each_link(std::convert::identity, |linked| {
        for number in 0..50 {
            let (mut writer, mut reader) = linked.channel("again");
            writer.send_blocking(&record(number, 10)).unwrap();
            expect(&mut reader, &record(number, 10));
        }
    });
}

#[test]
fn a_close_delivers_what_was_sent_and_breaks_what_was_not_finished() {
    on_each_link(fixed_window, |linked| {
        let (mut writer, mut reader) = linked.channel("unfinished");
        writer.send_blocking(b"first").unwrap();
        writer.send_blocking(&record(0, 3 << 20)).unwrap();
        let there = linked.there.clone();
        let closer = thread::spawn(move || there.close_blocking());

        let (count, end) = drain(&mut reader);
        assert_eq!((count, end.unwrap_err().kind()), (2, ErrorKind::LinkClosed));
        closer.join().unwrap().unwrap();
        linked.back.closed_blocking().unwrap();
        assert!(writer.finish_blocking().is_err());
        let late = linked.there.writer("late").unwrap_err();
        assert_eq!(late.kind(), ErrorKind::LinkClosed);
    });
}

#[test]
fn a_close_or_a_shutdown_that_cannot_deliver_says_so() {
    for (len, shuts_down) in [(1000, true), (3 << 20, true), (3 << 20, false)] {
        in_time(move || {
            let config = fixed_window(small()).close_timeout(Duration::from_millis(50));
            let linked = Linked::remote(config);
            let (mut writer, mut reader) = linked.channel("unread");
            fill(&linked.near, &mut writer, len);

            let closed = match shuts_down {
                true => linked.near.shutdown_blocking(),
                false => linked.there.close_blocking(),
            };
            assert!(closed.unwrap_err().to_string().contains("close-timeout"));
            assert!(drain(&mut reader).1.is_err());
        });
    }
}

#[test]
fn a_reader_keeps_all_that_had_arrived_when_its_node_shuts_down() {
    let tune = |config: Config| config.exclusive(50).max_per_channel(50);
    on_each_link(tune, |linked| {
        let (mut writer, mut reader) = linked.channel("kept");
        for number in 0..45 {
            writer.send_blocking(&record(number, SEGMENT)).unwrap();
        }
        writer.finish_blocking().unwrap();
        linked.far.shutdown_blocking().unwrap();

        (0..45).for_each(|number| expect(&mut reader, &record(number, SEGMENT)));
        assert_eq!(reader.recv_blocking().unwrap(), None);
        assert!(linked.far.accept_blocking().is_err());
        assert!(linked.far.listen("127.0.0.1:0").is_err());
    });
}

#[test]
fn a_receiver_that_leaves_right_after_the_end_still_confirms_it() {
    on_each_driver(|config| {
        in_time(move || {
            let linked = Linked::remote(config);
            let (mut writer, mut reader) = linked.channel("last");
            drop((linked.far, linked.back));
            let receiver = thread::spawn(move || drain(&mut reader));

            writer.send_blocking(b"bye").unwrap();
            writer.finish_blocking().unwrap();
            assert!(matches!(receiver.join().unwrap(), (1, Ok(()))));
        });
    });
}

#[test]
fn a_panic_on_a_cores_thread_reaches_every_handle() {
    on_each_driver(|config| {
        in_time(move || {
            let linked = Linked::remote(config.resume_timeout(None));
            let (mut trigger, mut trapped) = linked.channel("trap");
            let (_quiet, mut waiting) = linked.channel("waiting");
            let mut writer = linked.back.writer("out").unwrap();
            let (far, back) = (linked.far.clone(), linked.back.clone());
            let waiters = [
                thread::spawn(move || waiting.recv_blocking().map(drop)),
                thread::spawn(move || writer.finish_blocking()),
                thread::spawn(move || far.accept_blocking().map(drop)),
                thread::spawn(move || back.closed_blocking()),
            ];
            wake_with(&mut trapped, || resume_unwind(Box::new("on purpose")));
            trigger.send_blocking(b"now").unwrap();

            let mut ends = waiters.map(|waiter| waiter.join().unwrap()).to_vec();
            ends.push(drain(&mut trapped).1);
            ends.push(linked.back.writer("late").map(drop));
            ends.push(linked.far.shutdown_blocking());
            for end in ends {
                assert!(end.unwrap_err().to_string().contains("panicked"));
            }
            assert!(linked.there.closed_blocking().is_err());
        });
    });
}

/// Where the kernel lists the thread of the core that `reader` is on.
fn core_thread(writer: &mut Writer, reader: &mut Reader) -> std::path::PathBuf {
    let (found, path) = mpsc::channel();
    wake_with(reader, move || {
        _ = found.send(std::fs::canonicalize("/proc/thread-self"));
    });
    writer.send_blocking(b"who").unwrap();
    path.recv().unwrap().unwrap()
}

#[test]
fn dropping_everything_in_any_order_ends_the_threads() {
    on_each_driver(|config| {
        for seed in 0..12 {
            let config = config.clone();
            in_time(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                let linked = [Linked::remote, Linked::local][seed as usize % 2](config);
                let (mut out, mut far_in) = linked.channel("out");
                let mut back = linked.back.writer("back").unwrap();
                let mut near_in = linked.there.reader("back").unwrap();
                let threads = [
                    core_thread(&mut out, &mut far_in),
                    core_thread(&mut back, &mut near_in),
                ];
                assert!(threads.iter().all(|thread| thread.exists()));
                out.send_blocking(&mixed(41)).unwrap();
                let mut handles: Vec<Box<dyn Any>> = vec![
                    Box::new(far_in.recv_blocking()),
                    // The last drop may wait its full second for this one.
                    Box::new((seed == 0).then(|| linked.there.writer("never read"))),
                    Box::new(linked.near.connect_local(0)),
                    Box::new(linked.near),
                    Box::new(linked.far),
                    Box::new(linked.there),
                    Box::new(linked.back),
                    Box::new(out),
                    Box::new(far_in),
                    Box::new(back),
                    Box::new(near_in),
                ];
                random.shuffle(&mut handles);
                drop(handles);

                eventually(|| !threads.iter().any(|thread| thread.exists()));
            });
        }
    });
}

#[test]
fn the_last_handle_may_be_dropped_on_the_cores_own_thread() {
    in_time(|| {
        let linked = Linked::remote(small());
        let (mut writer, mut reader) = linked.channel("last");
        let thread = core_thread(&mut writer, &mut reader);
        expect(&mut reader, b"who");
        let owner = Arc::new(Mutex::new(None));
        let task = owner.clone();
        wake_with(&mut reader, move || drop(task.lock().unwrap().take()));
        *owner.lock().unwrap() = Some(reader);
        drop((linked.far, linked.back));

        writer.send_blocking(b"now").unwrap();
        linked.there.closed_blocking().unwrap();
        eventually(|| !thread.exists());
    });
}

#[test]
fn a_dropped_writer_delivers_all_that_it_took_before_the_error_and_the_close() {
    on_each_link(fixed_window, |linked| {
        let mut readers = Vec::new();
        for len in [500, SEGMENT, 1 << 20] {
            let (mut writer, reader) = linked.channel(&len.to_string());
            readers.push((fill(&linked.near, &mut writer, len), reader));
        }
        let there = linked.there.clone();
        let closer = thread::spawn(move || there.close_blocking());

        for (sent, mut reader) in readers {
            let (count, end) = drain(&mut reader);
            assert_eq!((count, end.unwrap_err().kind()), (sent, ErrorKind::Aborted));
        }
        closer.join().unwrap().unwrap();
    });
}

#[test]
fn a_close_says_so_if_a_dropped_writers_records_are_not_taken() {
    in_time(|| {
        let config = fixed_window(small()).close_timeout(Duration::from_millis(50));
        let linked = Linked::remote(config);
        let (mut writer, _unread) = linked.channel("unread");
        fill(&linked.near, &mut writer, 1000);
        drop(writer);

        let error = linked.there.close_blocking().unwrap_err();
        assert!(error.to_string().contains("close-timeout"));
    });
}

#[test]
fn a_name_is_free_again_while_its_dropped_writer_is_in_the_middle_of_a_record() {
    on_each_link(fixed_window, |linked| {
        let mut first = linked.there.writer("again").unwrap();
        first.send_blocking(&record(0, 1 << 20)).unwrap();
        drop(first);
        let mut second = linked.there.writer("again").unwrap();
        second.send_blocking(b"second").unwrap();

        let mut reader = linked.back.reader("again").unwrap();
        expect(&mut reader, &record(0, 1 << 20));
        assert_eq!(drain(&mut reader).1.unwrap_err().kind(), ErrorKind::Aborted);
        expect(&mut linked.back.reader("again").unwrap(), b"second");
    });
}

#[test]
fn the_answer_to_a_reader_that_left_fails_and_leaks_nothing() {
    on_each_link(std::convert::identity, |linked| {
        for call in 0..20 {
            let reader = linked.there.reader(&format!("reply {call}")).unwrap();
            let offer = linked.back.next_offer_blocking().unwrap().unwrap();
            drop(reader);
            // The news is in, or still on its way.
            if call % 2 == 0 {
                linked.round_trip();
            }

            let mut writer = linked.back.writer(offer.name()).unwrap();
            _ = writer.send_blocking(&[0; 1 << 20]);
            let end = writer.finish_blocking().unwrap_err();
            assert_eq!(end.kind(), ErrorKind::Aborted);
        }
        eventually(|| linked.far.node().metrics().channels.is_empty());
    });
}

#[test]
fn a_writer_that_is_opened_by_name_waits_for_the_next_reader() {
    on_each_link(std::convert::identity, |linked| {
        drop(linked.there.reader("again").unwrap());
        linked.round_trip();
        let mut writer = linked.back.writer("again").unwrap();
        writer.send_blocking(b"still wanted").unwrap();

        expect(&mut linked.there.reader("again").unwrap(), b"still wanted");
    });
}

/// The sink takes a record that must wait behind events, while it has the channel's only segment.
#[test]
fn a_sink_that_waits_is_woken_for_room_and_for_the_end() {
    on_each_driver(|config| {
        for reader_leaves in [false, true] {
            let config = config.clone().exclusive(1).arena_bytes(4 * SEGMENT as u64);
            in_time(move || {
                let linked = Linked::remote(config);
                let (mut writer, mut reader) = linked.channel("sink");
                writer.send_blocking(b"open").unwrap();
                let mut sent = 1;
                for _ in 0..50 {
                    while writer.try_emit(ChannelEvent::Watermark(0)).is_ok() {
                        sent += 1;
                    }
                    thread::sleep(Duration::from_millis(1));
                }
                let record = || vec![0; SEGMENT - 10].into();
                block_on(writer.feed(record())).unwrap();
                let sink = thread::spawn(move || {
                    block_on(writer.feed(record())).and_then(|()| block_on(writer.close()))
                });

                if reader_leaves {
                    drop(reader);
                    assert_eq!(sink.join().unwrap().unwrap_err().kind(), ErrorKind::Aborted);
                } else {
                    let (count, end) = drain(&mut reader);
                    assert_eq!((count, end.is_ok()), (sent + 2, true));
                    sink.join().unwrap().unwrap();
                }
            });
        }
    });
}

#[test]
fn a_close_or_a_shutdown_reports_unsent_records_unless_their_writer_has() {
    for (is_told, shuts_down) in [(false, false), (false, true), (true, false)] {
        on_each_driver(|config| {
            in_time(move || {
                let linked = Linked::remote(fixed_window(config));
                let (mut writer, reader) = linked.channel("left");
                fill(&linked.near, &mut writer, 1000);
                drop(reader);
                while is_told && writer.send_blocking(b"more").is_ok() {}
                drop(writer);

                let closed = match shuts_down {
                    true => linked.near.shutdown_blocking(),
                    false => linked.there.close_blocking(),
                };
                let says_so = closed.map_err(|error| error.to_string().contains("never left"));
                assert_eq!(says_so, if is_told { Ok(()) } else { Err(true) });
            });
        });
    }
}

#[test]
fn a_peer_that_exits_with_a_link_open_is_said_to_have_exited() {
    on_each_driver(|config| {
        in_time(move || {
            let cores = Cores::start(config.clone()).unwrap();
            let mut peer = ringweir_tests::End::new(config);
            let address = cores.listen("127.0.0.1:0").unwrap();
            peer.core.connect(address).unwrap();
            while peer.events.is_empty() {
                peer.poll();
            }
            let link = cores.accept_blocking().unwrap();
            let (mut reader, mut writer) = link.duplex("a").unwrap().split();
            drop(peer);

            let read = drain(&mut reader).1;
            for end in [read, writer.finish_blocking(), link.closed_blocking()] {
                assert_error(&end.unwrap_err(), ErrorKind::LinkLost, &["has exited"]);
            }
        });
    });
}

#[test]
fn no_channel_opens_while_a_close_waits_for_a_full_writer() {
    on_each_link(fixed_window, |linked| {
        let (mut writer, _reader) = linked.channel("full");
        fill(&linked.near, &mut writer, SEGMENT);
        writer.send_blocking(&record(0, 4 * SEGMENT)).unwrap();
        assert!(linked.there.close().now_or_never().is_none());

        let errors = [
            linked.there.writer("late").err(),
            linked.there.reader("late").err(),
        ];

        assert_eq!(
            errors.map(|it| Some(it?.kind())),
            [Some(ErrorKind::LinkClosed); 2]
        );
        linked.there.abort("done");
    });
}
