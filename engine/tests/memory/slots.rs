//! A slot stays within its bytes, and changes its segment only when it is committed.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::BufMut;
use ringweir_engine::{Segment, Slot};

use crate::{arena, core, take};

const GUARD: u8 = 0xee;
const PREFIX: usize = 4;

/// A few spare bytes at an odd address, with another writer's bytes right behind them.
struct Fenced {
    segment: Segment,
    neighbour: Segment,
    records: u32,
    bytes: u64,
}

impl Fenced {
    fn new(spare: usize) -> Fenced {
        let (mut pools, _) = core(&arena(1));
        let pool = pools.create(1, 1).unwrap();
        let mut neighbour = take(&mut pools, pool, 0);
        neighbour.spare_mut().fill(GUARD);
        neighbour.skip(1);
        Fenced {
            segment: neighbour.split_spare(spare),
            neighbour,
            records: 0,
            bytes: 0,
        }
    }

    fn slot(&mut self, len: usize, tag: Option<u32>) -> Slot<'_> {
        self.segment
            .slot(len, tag, &mut self.records, &mut self.bytes)
    }

    #[track_caller]
    fn assert_holds(&mut self, records: u32, filled: &[u8]) {
        assert_eq!(self.segment.filled(), filled);
        assert_eq!((self.records, self.bytes), (records, filled.len() as u64));
        assert!(self.neighbour.spare_mut().iter().all(|byte| *byte == GUARD));
    }
}

fn panics(action: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(action)).is_err()
}

#[test]
fn every_small_slot_fits_or_panics_and_commits_only_what_was_written() {
    for (spare, prefixed) in (0..=8).flat_map(|spare| [(spare, false), (spare, true)]) {
        let prefix = if prefixed { PREFIX } else { 0 };
        for len in (0..=9).chain(usize::MAX - PREFIX..=usize::MAX) {
            if len.saturating_add(prefix) > spare {
                let mut fenced = Fenced::new(spare);
                assert!(panics(|| drop(fenced.slot(len, prefixed.then_some(0)))));
                fenced.assert_holds(0, b"");
                continue;
            }
            for offered in 0..=len + 1 {
                let mut fenced = Fenced::new(spare);
                let mut slot = fenced.slot(len, prefixed.then_some(0));
                let taken = slot.write(&vec![7; offered]).unwrap();
                assert_eq!(taken, offered.min(len));
                assert_eq!((slot.written(), slot.remaining()), (taken, len - taken));
                assert_eq!(slot.raw_spare().len(), len - taken);
                slot.commit();

                let length = (taken as u32).to_le_bytes();
                fenced.assert_holds(1, &[&length[..prefix], &vec![7; taken]].concat());
            }
        }
    }
}

#[test]
fn the_ways_to_write_follow_one_another_and_so_do_records() {
    let mut fenced = Fenced::new(2 * PREFIX + 7);
    let mut slot = fenced.slot(9, Some(0));
    slot.write_all(b"a").unwrap();
    slot.put_slice(b"b");
    slot.raw_spare()[0] = b'c';
    slot.advance(1);
    slot.put_bytes(b'd', 2);
    slot.commit();
    let mut slot = fenced.slot(2, Some(0));
    slot.put_u16(0x0102);
    slot.commit();

    fenced.assert_holds(2, b"\x05\0\0\0abcdd\x02\0\0\0\x01\x02");
}

#[test]
fn a_slot_is_unchanged_by_a_write_past_its_end() {
    let overruns: [fn(&mut Slot<'_>); 4] = [
        |slot| slot.advance(3),
        |slot| slot.advance(usize::MAX),
        |slot| slot.put_slice(b"xyz"),
        |slot| slot.put_bytes(0, 3),
    ];
    for overrun in overruns {
        let mut fenced = Fenced::new(PREFIX + 3);
        let mut slot = fenced.slot(3, Some(0));
        slot.put_u8(b'a');
        assert!(panics(|| overrun(&mut slot)));
        slot.commit();
        fenced.assert_holds(1, b"\x01\0\0\0a");
    }
}

#[test]
fn a_slot_that_is_not_committed_leaves_no_record() {
    let mut fenced = Fenced::new(PREFIX + 4);
    fenced.slot(4, Some(0)).put_slice(b"lost");
    fenced.assert_holds(0, b"");

    let mut slot = fenced.slot(4, Some(0));
    slot.put_slice(b"ok");
    slot.commit();
    fenced.assert_holds(1, b"\x02\0\0\0ok");
}

#[test]
fn a_segment_with_no_memory_has_only_an_empty_slot() {
    let mut fenced = Fenced::new(0);
    fenced.segment = Segment::default();
    assert!(panics(|| drop(fenced.slot(0, Some(0)))));
    fenced.slot(0, None).commit();
    fenced.assert_holds(1, b"");
}
