//! Records and events arrive whole, once and in order.

use std::io::Write;
use std::thread;

use ringweir::handles::{Cores, Message, TryError};
use ringweir::{ChannelEvent, ErrorKind, Item, UserEvent};
use ringweir_tests::{End, Proxy, on_each_driver};

use super::*;

fn carries_mixed_records(mut writer: Writer, mut reader: Reader, count: usize) {
    let sender = thread::spawn(move || {
        for number in 0..count {
            writer.send_blocking(&mixed(number)).unwrap();
            if number % 7 == 0 {
                (writer.emit_blocking(ChannelEvent::Watermark(number as i64))).unwrap();
            }
        }
        writer.finish_blocking()
    });
    for number in 0..count {
        expect(&mut reader, &mixed(number));
        if number % 7 == 0 {
            let watermark = Message::Event(ChannelEvent::Watermark(number as i64));
            assert_eq!(reader.recv_blocking().unwrap(), Some(watermark));
        }
    }
    assert_eq!(reader.recv_blocking().unwrap(), None);
    sender.join().unwrap().unwrap();
}

#[test]
fn records_of_every_size_and_events_keep_their_order() {
    on_each_link(std::convert::identity, |linked| {
        let (writer, reader) = linked.channel("mixed");
        carries_mixed_records(writer, reader, 3000);
    });
}

#[test]
fn a_slot_as_large_as_a_segment_is_aligned_at_both_ends() {
    let tunings: [fn(Config) -> Config; 2] = [|config| config, |config| config.debloat(true)];
    for tune in tunings {
        on_each_link(tune, |linked| {
            let (mut writer, mut reader) = linked.channel("aligned");
            for len in [1, 200, 5000, SEGMENT] {
                writer.send_blocking(b"odd").unwrap();
                let sent = writer.send_with_blocking(writer.segment_bytes(), |slot| {
                    assert_eq!(slot.raw_spare().as_ptr().addr() % 4096, 0);
                    slot.write_all(&record(0, len))
                });
                sent.unwrap();

                expect(&mut reader, b"odd");
                let Some(Message::Record(received)) = reader.recv_blocking().unwrap() else {
                    panic!("no record");
                };
                assert_eq!(received, record(0, len));
                assert_eq!(received.as_ptr().addr() % 4096, 0, "{len} bytes");
            }
        });
    }
}

#[test]
fn the_smallest_windows_and_arena_still_carry_everything() {
    let tunings: [fn(Config) -> Config; 4] = [
        |config| config.exclusive(1).floating(0).max_per_channel(1),
        |config| config.exclusive(0).floating(1),
        |config| config.arena_bytes(10 * SEGMENT as u64),
        |config| config.debloat(true).max_events(1).checksums(true),
    ];
    for tune in tunings {
        on_each_link(tune, |linked| {
            let (writer, reader) = linked.channel("mixed");
            carries_mixed_records(writer, reader, 300);
        });
    }
}

#[test]
fn a_writer_s_open_segment_does_not_hold_the_only_credit_of_its_channel() {
    on_each_link(
        |config| config.exclusive(0).floating(1),
        |linked| {
            let (mut writer, mut reader) = linked.channel("trickle");
            for number in 0..20 {
                writer.send_blocking(&record(number, 8)).unwrap();
                expect(&mut reader, &record(number, 8));
                assert!(reader.try_recv().is_err());
            }
        },
    );
}

#[test]
fn resets_lose_and_repeat_nothing() {
    on_each_driver(|config| {
        in_time(move || {
            let near = Cores::start(config.clone()).unwrap();
            let far = Cores::start(config).unwrap();
            let proxy = Proxy::start(far.listen("127.0.0.1:0").unwrap(), 6);
            let writer = near.connect_blocking(proxy.address()).unwrap().writer("a");
            let reader = far.accept_blocking().unwrap().reader("a");
            proxy.reset_randomly(10, 1000..=200_000);

            carries_mixed_records(writer.unwrap(), reader.unwrap(), 2000);
            assert!(proxy.stats().resets > 0);
        });
    });
}

#[test]
fn each_size_around_a_boundary_leaves_alone_with_no_flush() {
    on_each_link(std::convert::identity, |linked| {
        let (mut writer, mut reader) = linked.channel("sizes");
        let edges = (SEGMENT - 6..=SEGMENT + 1).chain([2 * SEGMENT, 5 << 20]);
        for len in edges.flat_map(|len| [0, len, 1]) {
            writer.send_blocking(&record(len, len)).unwrap();
            let expected = Message::Record(record(len, len).into());
            assert!(reader.recv_blocking().unwrap() == Some(expected), "{len}");
        }
    });
}

#[test]
fn a_slot_sends_what_was_written_and_nothing_if_that_failed() {
    let linked = Linked::remote(small().max_record_bytes(1 << 20));
    let (mut writer, mut reader) = linked.channel("slots");
    for len in [4, SEGMENT] {
        let overrun = writer.send_with_blocking(len, |slot| slot.write_all(&vec![1; len + 1]));
        assert_eq!(overrun.unwrap_err().kind(), ErrorKind::Usage);
        (writer.send_with_blocking(len, |slot| write!(slot, "ok"))).unwrap();
        expect(&mut reader, b"ok");
    }

    let slot = writer.send_with_blocking(SEGMENT + 1, |_| unreachable!());
    assert_eq!(slot.unwrap_err().kind(), ErrorKind::Usage);
    let huge = writer.send_blocking(&vec![0; (1 << 20) + 1]);
    assert_eq!(huge.unwrap_err().kind(), ErrorKind::Limit);
    assert!(matches!(reader.try_recv(), Err(TryError::WouldBlock)));
    writer.finish_blocking().unwrap();
    assert!(matches!(reader.recv_blocking(), Ok(None)));
}

#[test]
fn only_a_record_larger_than_a_segment_is_copied_and_bytes_outlive_the_node() {
    let linked = Linked::remote(small().inline_bytes(0));
    let (mut writer, mut reader) = linked.channel("copies");
    let copied = || linked.far.node().metrics().counters.copied_bytes;

    writer.send_blocking(&record(1, 1000)).unwrap();
    let kept = reader.recv_blocking().unwrap();
    assert_eq!(copied(), 0);
    writer.send_blocking(&record(2, 100_000)).unwrap();
    expect(&mut reader, &record(2, 100_000));
    assert_eq!(copied(), 100_000);

    drop((writer, reader, linked));
    assert_eq!(kept, Some(Message::Record(record(1, 1000).into())));
}

#[test]
fn the_peer_may_own_its_loop() {
    let (mut end, cores) = (End::new(small()), Cores::start(small()).unwrap());
    let link = (end.core.connect(cores.listen("127.0.0.1:0").unwrap())).unwrap();
    let out = end.core.partition([(link, "out")]).unwrap();
    let mut gate = end.core.gate([(link, "back")]).unwrap();
    let note = ChannelEvent::User(UserEvent::new(b"note").unwrap());
    end.core.send(&out, b"before").unwrap();
    out.barrier(&mut end.core, 7).unwrap();
    end.core.emit(&out, note).unwrap();
    out.finish(&mut end.core).unwrap();

    let echo = thread::spawn(move || {
        let link = cores.accept_blocking().unwrap();
        let (mut reader, mut writer) = (link.reader("out").unwrap(), link.writer("back").unwrap());
        let messages: Vec<_> = std::iter::from_fn(|| reader.recv_blocking().unwrap()).collect();
        writer.send_blocking(b"one").unwrap();
        writer.send_blocking(b"two").unwrap();
        writer.finish_blocking().unwrap();
        messages
    });
    let mut back = Vec::new();
    eventually(|| {
        end.poll();
        while let Some(item) = gate.read(&mut end.core).unwrap() {
            if let Item::Record(record) = item {
                back.push(record.to_vec());
            }
        }
        echo.is_finished()
    });

    assert_eq!(back, [b"one", b"two"]);
    let expected = [
        Message::Record("before".into()),
        Message::Event(ChannelEvent::Barrier(7)),
        Message::Event(note),
    ];
    assert_eq!(echo.join().unwrap(), expected);
}

#[test]
fn whole_segments_that_are_given_up_are_replaced() {
    in_time(|| {
        let linked = Linked::remote(small());
        let (mut writer, mut reader) = linked.channel("second thoughts");
        for number in 0..200 {
            let given_up = writer.send_with_blocking(SEGMENT, |_| Err(std::io::Error::other("no")));
            assert!(given_up.is_err());
            if number % 50 == 49 {
                writer.send_blocking(b"yes").unwrap();
                expect(&mut reader, b"yes");
            }
        }
    });
}

/// Only a channel's first small records go by its queue, and later ones by the link's run.
#[test]
fn lone_records_wait_for_no_buffer_timeout() {
    let never = |config: Config| config.buffer_timeout(None);
    on_each_link(never, |linked| {
        let (mut writer, mut reader) = linked.channel("lone");
        for number in 0..20 {
            writer.send_blocking(&record(number, 64)).unwrap();
            expect(&mut reader, &record(number, 64));
        }
    });
}
