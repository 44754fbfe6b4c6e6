//! Writing, freezing, sharing and trading the views of a segment.

use std::panic::catch_unwind;

use ringweir_engine::{Arena, Pools, Segment, Slice};

use crate::{SEGMENT_BYTES, arena, core, returned, take};

/// A segment tagged `tag`, and the pools that it returns to.
fn taken(arena: &Arena, tag: u32) -> (Segment, Pools) {
    let (mut pools, _) = core(arena);
    let pool = pools.create(1, 1).unwrap();
    (take(&mut pools, pool, tag), pools)
}

/// A segment that has outlived its pools and its arena's last handle.
fn holding(bytes: &[u8]) -> Segment {
    let (mut segment, _) = taken(&arena(1), 0);
    segment.extend_from_slice(bytes);
    segment
}

#[test]
fn views_are_small_and_cross_threads() {
    fn shareable_size<T: Send + Sync>() -> usize {
        size_of::<T>()
    }
    assert!(shareable_size::<Segment>() <= 32);
    assert!(shareable_size::<Slice>() <= 24);
}

#[test]
fn bytes_move_between_spare_and_filled() {
    let mut segment = holding(b"ab");
    segment.spare_mut()[0] = b'c';
    segment.advance(1);
    segment.filled_mut()[0] = b'A';
    for ahead in [0, SEGMENT_BYTES, usize::MAX] {
        segment.prefetch_spare(ahead);
    }
    assert_eq!(segment.filled(), b"Abc");
    assert_eq!(segment.spare_len(), SEGMENT_BYTES - 3);

    segment.clear();
    assert_eq!((segment.len(), segment.spare_len()), (0, SEGMENT_BYTES));
}

#[test]
fn skipping_and_limiting_narrow_the_range() {
    let mut segment = holding(b"0123456789");
    segment.clear();
    segment.skip(2);
    segment.advance(1);
    segment.limit(4);
    segment.limit(usize::MAX);
    assert_eq!(segment.filled(), b"2");
    assert_eq!(segment.spare_mut(), b"3456");
}

#[test]
fn split_writers_have_neighbouring_ranges() {
    let mut rest = holding(b"");
    let mut head = rest.split_spare(4);
    rest.extend_from_slice(b"body");
    head.extend_from_slice(b"head");
    assert_eq!((head.spare_len(), rest.spare_len()), (0, SEGMENT_BYTES - 8));

    let mut whole = head.freeze();
    whole.try_join(rest.split_filled()).unwrap();
    rest.extend_from_slice(b"more");
    assert_eq!(&*whole, b"headbody");
}

#[test]
fn a_slice_narrows_without_a_copy() {
    let whole = holding(b"0123456789").freeze();
    let mut part = whole.slice(2..8);
    part.advance(1);
    part.truncate(3);
    part.truncate(9);
    assert_eq!((&*part, part.as_ptr()), (&b"345"[..], whole[3..].as_ptr()));
}

#[test]
fn slices_do_not_join_across_a_gap_or_a_segments_edge() {
    let whole = holding(b"0123").freeze();
    let refused = whole.slice(0..1).try_join(whole.slice(2..4)).unwrap_err();
    assert_eq!(&*refused, b"23");

    let arena = arena(2);
    let [mut first, second] = [(); 2].map(|()| {
        let (mut segment, _) = taken(&arena, 0);
        segment.advance(SEGMENT_BYTES);
        segment.freeze()
    });
    assert_eq!(first.as_ptr_range().end, second.as_ptr());
    assert!(first.try_join(second).is_err());
}

#[test]
fn only_the_last_view_returns_a_segment() {
    let (mut segment, mut pools) = taken(&arena(1), 7);
    let slice = segment.split_filled();
    let last = slice.slice(0..0);

    drop((segment, slice));
    assert_eq!(pools.next_returned(), None);
    drop(last);
    assert_eq!(returned(&mut pools), [7]);
}

#[test]
fn only_a_sole_view_rewinds() {
    let mut segment = holding(b"kept");
    let slice = segment.split_filled();
    segment.limit(1);
    assert!(!segment.rewind());
    assert_eq!(segment.spare_len(), 1);

    drop(slice);
    assert!(segment.rewind());
    assert_eq!(segment.spare_len(), SEGMENT_BYTES);
    assert_eq!(&segment.spare_mut()[..4], b"kept");
}

#[test]
fn a_trade_repays_the_sender_at_once_and_charges_the_receiver() {
    let arena = arena(2);
    let ((mut sent, mut sender), (payment, mut receiver)) = (taken(&arena, 1), taken(&arena, 2));
    sent.extend_from_slice(b"tick");
    let sent = sent.freeze();

    payment.trade_owner(&sent);
    assert_eq!(returned(&mut sender), [1]);
    assert_eq!((receiver.next_returned(), &*sent), (None, &b"tick"[..]));

    drop(sent);
    assert_eq!(returned(&mut receiver), [2]);
}

#[test]
fn nothing_is_traded_across_arenas_or_within_a_segment() {
    let (ours, theirs) = (arena(1), arena(1));
    let (mut segment, mut pools) = taken(&ours, 1);
    let foreign = taken(&theirs, 2).0.freeze();
    assert!(segment.belongs_to(&ours) && !segment.belongs_to(&theirs));
    assert!(foreign.belongs_to(&theirs) && !foreign.belongs_to(&ours));

    segment.split_spare(1).trade_owner(&segment.split_filled());
    segment.trade_owner(&foreign);

    assert_eq!(returned(&mut pools), [1]);
}

#[test]
fn default_views_are_empty_and_belong_nowhere() {
    let (arena, mut segment) = (arena(1), Segment::default());
    assert!(!segment.is_attached() && !segment.rewind() && !segment.belongs_to(&arena));
    assert!(segment.split_spare(0).spare_mut().is_empty());
    assert!(segment.freeze().is_empty());
    assert!(!Slice::default().belongs_to(&arena));
}

#[test]
fn no_view_can_be_pushed_past_its_range() {
    let misuses: [fn(); 9] = [
        || holding(b"x").advance(SEGMENT_BYTES),
        || holding(b"x").advance(usize::MAX),
        || holding(b"x").extend_from_slice(&[0; SEGMENT_BYTES]),
        || holding(b"x").skip(1),
        || holding(b"").skip(SEGMENT_BYTES + 1),
        || drop(holding(b"x").split_spare(1)),
        || drop(holding(b"").split_spare(SEGMENT_BYTES + 1)),
        || drop(holding(b"x").freeze().slice(0..2)),
        || holding(b"x").freeze().advance(2),
    ];
    for (i, misuse) in misuses.into_iter().enumerate() {
        assert!(catch_unwind(misuse).is_err(), "misuse {i}");
    }
}
