//! Records that are larger than a segment.

use ringweir::{ChannelEvent, ErrorKind, Item, Refused};
use ringweir_tests::{Pair, Seen, fixed_window, on_each_driver, on_each_link};

fn pattern(len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..=250).collect();
    let mut bytes = period.repeat(len / period.len() + 1);
    bytes.truncate(len);
    bytes
}

#[test]
fn a_large_record_comes_in_chunks_between_its_neighbours() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["blobs"]);
        let (channel, bytes) = (partition.channels()[0], pattern(70_000));
        pair.send(channel, "before");
        let mut large = pair.client.core.begin_record(channel, 70_000).unwrap();
        for piece in bytes.chunks(999) {
            assert_eq!(large.write(&mut pair.client.core, piece), Ok(piece.len()));
        }
        pair.send(channel, "after");

        let chunk =
            |range: std::ops::Range<usize>, last| Seen::Chunk(0, bytes[range].to_vec(), last);
        let expected = [
            Seen::record(0, "before"),
            chunk(0..32768, false),
            chunk(32768..65536, false),
            chunk(65536..70_000, true),
            Seen::record(0, "after"),
        ];
        assert!(pair.drain(&mut gate) == expected);
        assert_eq!(pair.receiver("blobs").records, 3);
    });
}

#[test]
fn gathering_a_large_record_is_a_counted_copy() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["blobs"]);
        let (core, bytes) = (&mut pair.client.core, pattern(100_000));
        let mut large = core.begin_record(partition.channels()[0], 100_000).unwrap();
        large.write(core, &bytes).unwrap();
        pair.settle();
        assert_eq!(pair.server.counters().copied_bytes, 0);

        let (mut whole, mut complete) = (Vec::new(), Vec::new());
        while let Some(Item::Chunk(chunk)) = gate.read(&mut pair.server.core).unwrap() {
            complete.push(chunk.gather(&pair.server.core, &mut whole));
        }

        assert!(whole == bytes);
        assert_eq!(complete, [false, false, false, true]);
        assert_eq!(pair.server.counters().copied_bytes, 100_000);
    });
}

#[test]
fn a_record_that_fits_a_segment_is_never_split_even_under_debloating() {
    on_each_link(
        |config| config.debloat(true),
        |mut pair| {
            let (partition, mut gate) = pair.channels(&["blobs"]);
            let channel = partition.channels()[0];
            pair.settle();
            for len in [0, 5000, 32768] {
                pair.send(channel, pattern(len));
                let mut large = pair.client.core.begin_record(channel, len as u64).unwrap();
                assert_eq!(large.write(&mut pair.client.core, &pattern(len)), Ok(len));

                let whole = Seen::record(0, pattern(len));
                assert!(pair.drain(&mut gate) == [whole.clone(), whole]);
            }
        },
    );
}

#[test]
fn a_channel_takes_nothing_else_in_the_middle_of_a_record() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, _gate) = pair.channels(&["blobs", "other"]);
        let (core, channel) = (&mut pair.client.core, partition.channels()[0]);
        let mut large = core.begin_record(channel, 40_000).unwrap();
        large.write(core, b"start").unwrap();

        let refusals = [
            core.send(channel, b"no").err(),
            core.send(partition.broadcast(), b"no").err(),
            core.emit(channel, ChannelEvent::Watermark(1)).err(),
            core.buffer(channel).err(),
            core.begin_record(channel, 1).err(),
            partition.barrier(core, 1).err(),
        ];

        assert_eq!(refusals, [Some(Refused::MidRecord); 6]);
        assert_eq!(core.send(partition.channels()[1], b"yes"), Ok(()));
        let overrun = large.write(core, &[0; 40_000]);
        assert!(matches!(
            overrun,
            Err(Refused::TooLarge { limit: 39_995, .. })
        ));
    });
}

#[test]
fn abandoning_a_large_record_breaks_the_channel() {
    for written in [0, 10, 40_000] {
        for finish in [false, true] {
            on_each_link(fixed_window, |mut pair| {
                let (partition, mut gate) = pair.channels(&["blobs"]);
                let channel = partition.channels()[0];
                pair.settle();
                let mut large = pair.client.core.begin_record(channel, 100_000).unwrap();
                large
                    .write(&mut pair.client.core, &pattern(written))
                    .unwrap();

                if finish {
                    pair.client.core.finish(channel).unwrap();
                }
                drop(large);

                let broken = Err(ErrorKind::Aborted);
                assert_eq!(pair.drain(&mut gate).last(), Some(&Seen::End(0, broken)));
                assert_eq!(pair.client.finished(channel), Some(broken));
            });
        }
    }
}

#[test]
fn each_end_holds_a_record_to_its_own_limit() {
    on_each_driver(|config| {
        let limited = |bytes| config.clone().max_record_bytes(bytes);
        let mut pair = Pair::between(limited(200_000), limited(50_000));
        let (partition, mut gate) = pair.channels(&["blobs"]);
        let (core, channel) = (&mut pair.client.core, partition.channels()[0]);

        let refused = core.begin_record(channel, 200_001).unwrap_err();
        assert!(matches!(refused, Refused::TooLarge { limit: 200_000, .. }));
        let mut large = core.begin_record(channel, 100_000).unwrap();
        large.write(core, &pattern(100_000)).unwrap();
        pair.run_until(|pair| pair.client.finished(channel).is_some());

        let end = Seen::End(0, Err(ErrorKind::Limit));
        assert_eq!(pair.server.read(&mut gate).last(), Some(&end));
    });
}
