//! The data path allocates nothing, and nothing is leaked.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use crate::{arena, core, recycle, take};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static RELEASES: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        RELEASES.set(RELEASES.get() + 1);
        // SAFETY: the contract is the caller's.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_segments_whole_round_allocates_nothing() {
    let arena = arena(20);
    let (mut pools, _) = core(&arena);
    let pool = pools.create(1, 1).unwrap();
    let before = ALLOCATIONS.get();

    pools.resize(pool, 1, usize::MAX).unwrap();
    pools.refresh();
    let slices = [(); 8].map(|()| take(&mut pools, pool, 0).split_filled());
    drop((slices.clone(), slices));
    recycle(&mut pools, pool);

    assert_eq!(pools.stocked(), 8);
    assert_eq!(ALLOCATIONS.get(), before);
}

#[test]
fn the_last_view_frees_everything_even_if_a_core_left_while_it_waited() {
    let live = || ALLOCATIONS.get().wrapping_sub(RELEASES.get());
    // The first arena reads the machine's topology, which is kept.
    drop(core(&arena(1)));
    let before = live();

    let slice = {
        let arena = arena(1);
        let ((mut first, _), (mut second, _)) = (core(&arena), core(&arena));
        let borrower = first.create(0, 1).unwrap();
        let slice = take(&mut first, borrower, 0).freeze();
        let newcomer = second.create(1, 1).unwrap();
        assert!(!second.is_ready(newcomer));
        slice
    };
    assert_ne!(live(), before);

    drop(slice);
    assert_eq!(live(), before);
}
