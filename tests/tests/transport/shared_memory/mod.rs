//! What only links over shared memory do. The rest of the suite runs on them too.

mod death;
mod hostile;
mod in_place;
mod meeting;
mod waiting;

use std::fs;

use ringweir::{Config, Dial, LinkId};
use ringweir_tests::{End, Pollable, TEST_TIMEOUT, settle};

fn small() -> Config {
    let config = Config::default().arena_bytes(4 << 20).huge_pages(false);
    config
        .connect_timeout(TEST_TIMEOUT)
        .handshake_timeout(TEST_TIMEOUT)
}

/// Links `near` to `far`, and returns the link's name at each.
fn link(near: &mut End, far: &mut End, address: &str) -> (LinkId, LinkId) {
    let address = far.core.listen_on(address).unwrap();
    let there = near.core.connect(address).unwrap();
    let mut ends = (near, far);
    let back = ends.wait_for(|(_, far)| far.take_accepted());
    ends.wait_until(|(near, _)| near.node.metrics().links.iter().all(|link| link.up));
    (there, back)
}

/// Dials `address` from `near` until that fails, and returns why.
fn refusal(near: &mut End, far: &mut End, address: &str) -> ringweir::Error {
    let link = near.core.connect(Dial::parse(address).unwrap()).unwrap();
    near.wait_until(|near| {
        settle(&mut [far]);
        near.outcome(link).is_some()
    });
    near.outcome(link).unwrap().unwrap_err()
}

/// Where some bytes lie in a heap.
#[derive(Debug, PartialEq, Eq)]
struct InHeap {
    inode: u64,
    offset: usize,
    is_writable: bool,
}

/// What the kernel says of the memory behind `bytes`, if that is a heap.
fn in_heap(bytes: &[u8]) -> Option<InHeap> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mut heaps = maps.lines().filter(|line| line.contains("ringweir-heap"));
    heaps.find_map(|line| {
        let fields: Vec<_> = line.split([' ', '-']).filter(|it| !it.is_empty()).collect();
        let [start, end] = [0, 1].map(|place| usize::from_str_radix(fields[place], 16).unwrap());
        (start..end)
            .contains(&bytes.as_ptr().addr())
            .then(|| InHeap {
                inode: line.split_whitespace().nth(4).unwrap().parse().unwrap(),
                offset: bytes.as_ptr().addr() - start,
                is_writable: line.contains(" rw-s "),
            })
    })
}
