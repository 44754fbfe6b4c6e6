//! Many records at once, forwarding, and whole buffers.

use std::io::{Read, Write};

use ringweir::handles::Batch;
use ringweir::{ChannelEvent, ErrorKind};
use ringweir_tests::fixed_window;

use super::*;

fn next_batch(reader: &mut Reader) -> Batch {
    match reader.recv_batch_blocking().unwrap() {
        Some(Message::Record(batch)) => batch,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_batch_has_the_records_that_lie_together_and_mixes_with_other_reads() {
    on_each_driver(|config| {
        in_time(move || {
            let (linked, _event_loop) = Linked::inline(config);
            let (mut writer, mut reader) = linked.channel("a");
            for record in ["one", "partly", "", "four"] {
                writer.send_blocking(record.as_bytes()).unwrap();
            }
            writer.emit_blocking(ChannelEvent::Watermark(1)).unwrap();
            writer.finish_blocking().unwrap();

            expect(&mut reader, b"one");
            reader.read_exact(&mut [0; 4]).unwrap();
            assert!(next_batch(&mut reader).iter().eq([b"ly"]));
            assert!(next_batch(&mut reader).iter().eq([&b""[..], b"four"]));
            assert!(matches!(
                reader.try_recv_batch(),
                Ok(Some(Message::Event(_)))
            ));
            assert!(matches!(reader.try_recv_batch(), Ok(None)));
        });
    });
}

/// Passes on whole batches, single records and copies, in turn.
fn relay(mut from: Reader, mut to: Writer) -> Result<(), Error> {
    for turn in 0.. {
        let Some(Message::Record(mut batch)) = from.recv_batch_blocking()? else {
            break;
        };
        if turn % 3 > 0 {
            let first = batch.pop_front().unwrap();
            match turn % 3 {
                1 => to.forward_blocking(&first)?,
                _ => first
                    .iter()
                    .try_for_each(|record| to.send_blocking(record))?,
            }
        }
        to.forward_blocking(&batch)?;
    }
    to.finish_blocking()
}

#[test]
fn a_relay_keeps_the_order_of_records_of_every_size() {
    fn test(linked: Linked) {
        let (mut writer, from) = linked.channel("up");
        let to = linked.back.writer("down").unwrap();
        let mut reader = linked.there.reader("down").unwrap();
        let relay = thread::spawn(move || relay(from, to));
        let source = thread::spawn(move || {
            (0..1000).try_for_each(|number| writer.send_blocking(&mixed(number)))?;
            writer.finish_blocking()
        });

        (0..1000).for_each(|number| expect(&mut reader, &mixed(number)));
        assert_eq!(reader.recv_blocking().unwrap(), None);
        relay.join().unwrap().and(source.join().unwrap()).unwrap();
    }
    on_each_link(std::convert::identity, test);
    on_each_link(|config| config.exclusive(1).max_per_channel(1), test);
    on_each_link(|config| config.exclusive(0), test);
}

#[test]
fn forwarding_copies_nothing_and_passes_backpressure_to_the_source() {
    on_each_driver(|config| {
        in_time(move || {
            let linked = Linked::remote(fixed_window(config));
            let (mut writer, mut from) = linked.channel("up");
            let mut to = linked.back.writer("down").unwrap();
            let mut reader = linked.there.reader("down").unwrap();
            thread::spawn(move || {
                while let Ok(Some(Message::Record(batch))) = from.recv_batch_blocking() {
                    to.forward_blocking(&batch).unwrap();
                }
            });

            let sent = fill(&linked.near, &mut writer, 10_000);
            (0..sent).for_each(|number| expect(&mut reader, &record(number, 10_000)));
            assert_eq!(linked.far.node().metrics().counters.copied_bytes, 0);
        });
    });
}

#[test]
fn buffers_are_filled_anywhere_and_keep_their_place_among_records() {
    on_each_link(std::convert::identity, |linked| {
        let (mut writer, mut reader) = linked.channel("a");
        let lens = [0, 1, 5000, SEGMENT].repeat(20);
        let expected = lens.clone();
        let source = thread::spawn(move || {
            for len in lens {
                writer.send_blocking(b"head")?;
                drop(writer.buffer_blocking()?);
                let mut buffer = writer.buffer_blocking()?;
                thread::scope(|it| _ = it.spawn(|| buffer.write_all(&record(len, len)).unwrap()));
                writer.send_buffer(buffer)?;
            }
            let late = writer.buffer_blocking()?;
            writer.finish_blocking()?;
            writer.send_buffer(late)
        });

        for len in expected {
            expect(&mut reader, b"head");
            let batch = next_batch(&mut reader);
            let bytes = batch.iter().next().unwrap();
            assert!(bytes == record(len, len));
            assert!(len == 0 || bytes.as_ptr().addr().is_multiple_of(4096));
        }
        assert_eq!(reader.recv_blocking().unwrap(), None);
        assert_eq!(source.join().unwrap().unwrap_err().kind(), ErrorKind::Usage);
    });
}

#[test]
fn bytes_of_a_node_with_larger_segments_are_refused_if_they_do_not_fit() {
    in_time(|| {
        let (wide, narrow) = (
            Linked::local(small()),
            Linked::local(small().segment_bytes(4096)),
        );
        let (mut source, mut from) = wide.channel("a");
        let (mut to, mut reader) = narrow.channel("a");
        for (len, fits) in [(5000, false), (3000, true)] {
            let mut buffer = source.buffer_blocking().unwrap();
            buffer.write_all(&record(0, len)).unwrap();
            assert_eq!(to.send_buffer(buffer).is_ok(), fits);
            source.send_blocking(&record(1, len)).unwrap();
            assert_eq!(to.forward_blocking(&next_batch(&mut from)).is_ok(), fits);
        }
        (0..2).for_each(|number| expect(&mut reader, &record(number, 3000)));
    });
}

#[test]
fn a_length_that_a_peer_changes_in_shared_memory_breaks_only_its_own_channel() {
    on_each_driver(|config| {
        in_time(move || {
            let (linked, mut event_loop) = Linked::inline(config.clone());
            let address = linked.near.listen_on(&ringweir_tests::ipc_address());
            let mut peer = ringweir_tests::End::new(config);
            let link = peer.core.connect(address.unwrap()).unwrap();
            let mut turn = |peer: &mut ringweir_tests::End| {
                peer.poll();
                event_loop.poll(ringweir::Wait::Spin).unwrap();
            };
            while peer.events.is_empty() {
                turn(&mut peer);
            }
            let upstream = linked.near.accept_blocking().unwrap();
            let [mut relayed, mut read] = ["a", "b"].map(|name| upstream.reader(name).unwrap());
            let partition = peer.core.partition([(link, "a"), (link, "b")]).unwrap();
            let mut second_records = Vec::new();
            for &channel in partition.channels() {
                peer.core.send(channel, &[1; 1000]).unwrap();
                let mut slot = peer.core.claim(channel, 1000).unwrap();
                second_records.push(slot.raw_spare().as_mut_ptr());
                slot.advance(1000);
                slot.commit();
            }
            let batch = loop {
                if let Ok(Some(Message::Record(batch))) = relayed.try_recv_batch() {
                    break batch;
                }
                turn(&mut peer);
            };
            while read.try_recv_ref().is_err() {
                turn(&mut peer);
            }

            for record in second_records {
                // SAFETY: its length lies before it, still on loan, and nothing reads it meanwhile.
                unsafe { record.sub(4).write_bytes(0x7f, 4) };
            }

            assert_eq!(drain(&mut read).1.unwrap_err().kind(), ErrorKind::Protocol);
            let (mut to, mut downstream) = linked.channel("down");
            to.forward_blocking(&batch).unwrap();
            assert!(to.finish_blocking().is_err());
            let (count, end) = drain(&mut downstream);
            assert_eq!((count, end.unwrap_err().kind()), (1, ErrorKind::Aborted));
            linked.round_trip();
        });
    });
}
