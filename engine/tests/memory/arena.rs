//! The mapping: its limits, and how the kernel sees it.

use std::fs;
use std::path::Path;

use ringweir_engine::{Arena, ArenaError};

use crate::{core, take_all};

/// The addresses of all segments, ascending.
fn addresses(arena: &Arena) -> Vec<usize> {
    let (mut pools, _) = core(arena);
    let pool = pools.create(0, usize::MAX).unwrap();
    let segments = take_all(&mut pools, pool);
    let mut all = Vec::from_iter(segments.iter().map(|it| it.filled().as_ptr().addr()));
    all.sort_unstable();
    all
}

fn has_kernel_flag(address: usize, flag: &str) -> bool {
    let holds_address = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let hex = |text| usize::from_str_radix(text, 16).ok();
        Some((hex(start)?..hex(end)?).contains(&address))
    };
    let maps = fs::read_to_string("/proc/self/smaps").unwrap();
    let mut lines = maps
        .lines()
        .skip_while(|it| holds_address(it) != Some(true));
    let flags = lines.find(|line| line.starts_with("VmFlags:")).unwrap();
    flags.split(' ').any(|it| it == flag)
}

#[test]
fn segments_tile_one_page_aligned_range() {
    let all = addresses(&Arena::new(8192, 5, false).unwrap());
    assert_eq!(all[0] % 4096, 0);
    assert_eq!(all, [0, 1, 2, 3, 4].map(|i| all[0] + i * 8192));
}

#[test]
fn it_is_faulted_in_and_kept_from_forked_children() {
    let arena = Arena::new(1 << 20, 4, false).unwrap();
    let base = addresses(&arena)[0];
    let mut pages = [0; 1024];
    // SAFETY: the range is mapped, and `pages` has a byte for each of its pages.
    let status = unsafe { libc::mincore(base as _, 4 << 20, pages.as_mut_ptr()) };
    // SAFETY: the call takes no pointer.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;

    assert_eq!(status, 0);
    assert!(pages[..(4 << 20) / page_bytes].iter().all(|it| it & 1 == 1));
    assert!(has_kernel_flag(base, "wf"));
}

#[test]
fn huge_pages_are_aligned_and_asked_for() {
    let arena = Arena::new(32 << 10, 65, true).unwrap();
    let base = addresses(&arena)[0];
    assert_eq!(base % (2 << 20), 0);
    if !Path::new("/sys/kernel/mm/transparent_hugepage").exists() {
        return eprintln!("skipped: this kernel has no transparent huge pages");
    }
    assert!(has_kernel_flag(base, "hg"));
}

#[test]
fn impossible_shapes_are_errors() {
    let error = |bytes, segments| Arena::new(bytes, segments, false).unwrap_err();
    assert!(matches!(error(0, 1), ArenaError::SegmentSize(0)));
    assert!(matches!(error(2048, 1), ArenaError::SegmentSize(2048)));
    assert!(matches!(error(12288, 1), ArenaError::SegmentSize(12288)));
    assert!(matches!(error(4096, 0), ArenaError::Empty));
    assert!(matches!(error(4096, 1 << 32), ArenaError::TooLarge { .. }));
    assert!(matches!(error(1 << 62, 4), ArenaError::TooLarge { .. }));
    assert!(matches!(error(1 << 62, 1), ArenaError::Map { .. }));
}
