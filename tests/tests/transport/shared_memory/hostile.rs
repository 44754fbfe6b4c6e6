//! A peer that misuses descriptors or shared memory ends its own link, and no other.

use std::fs::File;
use std::io::{IoSlice, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;

use ringweir::{ErrorKind, Item, LinkId};
use ringweir_tests::mock::Hello;
use ringweir_tests::{Pair, Seen, assert_error, ipc_address};
use socket2::{Domain, MsgHdr, SockAddr, Socket, Type};

use super::{in_heap, small};

const RING_AT: u64 = 4096;
const RING_FILE_BYTES: u64 = RING_AT + (64 << 10);

fn memory(bytes: u64, seals: i32) -> File {
    // SAFETY: the name ends in a zero, and the descriptor is new.
    let file = unsafe {
        let fd = libc::memfd_create(
            c"mock".as_ptr(),
            libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING,
        );
        assert!(fd >= 0);
        File::from_raw_fd(fd)
    };
    file.set_len(bytes).unwrap();
    // SAFETY: the call takes no pointer.
    let status = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) };
    assert_eq!(status, 0);
    file
}

fn sealed(bytes: u64) -> File {
    memory(bytes, libc::F_SEAL_SHRINK)
}

/// A node that listens, with an honest link that must not notice anything.
struct Target {
    pair: Pair,
    address: String,
}

impl Target {
    fn new() -> Target {
        let (mut pair, address) = (Pair::sharing_memory(small()), ipc_address());
        pair.server.core.listen_on(&address).unwrap();
        Target { pair, address }
    }

    fn greet(&self, descriptors: &[&File]) -> Socket {
        let socket = Socket::new(Domain::UNIX, Type::SEQPACKET, None).unwrap();
        socket
            .connect(&SockAddr::unix(self.address.replace("ipc://@", "\0")).unwrap())
            .unwrap();
        let mut control = (size_of::<libc::cmsghdr>() + 4 * descriptors.len())
            .to_ne_bytes()
            .to_vec();
        let words = [libc::SOL_SOCKET, libc::SCM_RIGHTS].into_iter();
        control.extend(
            words
                .chain(descriptors.iter().map(|it| it.as_raw_fd()))
                .flat_map(i32::to_ne_bytes),
        );
        let hello = Hello {
            optional: Hello::RUNS,
            ..Hello::default()
        }
        .encode();
        let parts = [IoSlice::new(&hello)];
        socket
            .sendmsg(
                &MsgHdr::new().with_buffers(&parts).with_control(&control),
                0,
            )
            .unwrap();
        socket
    }

    /// A link from a mock with a sound ring, which is returned, and a heap of one page.
    fn admit(&mut self) -> (Socket, File, LinkId) {
        let (ring, mut link) = (sealed(RING_FILE_BYTES), None);
        ring.write_all_at(b"RWRING01", 0).unwrap();
        let socket = self.greet(&[&ring, &sealed(4096)]);
        self.pair.run_until(|pair| {
            link = pair.server.take_accepted();
            link.is_some()
        });
        (socket, ring, link.unwrap())
    }

    fn check_honest_link(mut self) {
        let (partition, mut gate) = self.pair.channels(&["a"]);
        self.pair.send(&partition, [7; 5000]);
        assert_eq!(self.pair.drain(&mut gate), [Seen::record(0, [7; 5000])]);
    }
}

#[test]
fn a_wrong_descriptor_is_refused_and_both_ends_hear_why() {
    let (ring, plain) = (
        sealed(RING_FILE_BYTES),
        File::open("/proc/self/status").unwrap(),
    );
    let cases: [(&[&File], _); 8] = [
        (&[], "0 descriptors"),
        (&[&ring, &ring, &ring], "3 descriptors"),
        (&[&plain], "no memfd"),
        (
            &[&memory(RING_FILE_BYTES, 0)],
            "not sealed against shrinking",
        ),
        (&[&sealed(4096)], "wrong size (4096 bytes)"),
        (
            &[&ring, &memory(4096, libc::F_SEAL_GROW)],
            "not sealed against shrinking",
        ),
        (&[&ring, &sealed(0)], "wrong size"),
        (&[&ring, &sealed(1 << 40)], "wrong size"),
    ];
    let mut target = Target::new();
    for (descriptors, words) in cases {
        let mut socket = target.greet(descriptors);

        target
            .pair
            .run_until(|pair| pair.server.first_turned_away().is_some());

        assert_error(
            &target.pair.server.first_turned_away().unwrap(),
            ErrorKind::Protocol,
            &[words],
        );
        let mut answer = [0; 1024];
        let len = socket.read(&mut answer).unwrap();
        assert!(String::from_utf8_lossy(&answer[Hello::BYTES..len]).contains(words));
        target.pair.server.events.clear();
    }
    target.check_honest_link();
}

/// The first entry of a ring.
fn entry(kind: u64, len: u64, words: &[u32]) -> Vec<u8> {
    let header = 1 << 63 | kind << 24 | len;
    header
        .to_ne_bytes()
        .into_iter()
        .chain(words.iter().flat_map(|it| it.to_le_bytes()))
        .collect()
}

#[test]
fn a_peer_that_scribbles_on_its_ring_ends_its_own_link() {
    let cases = [
        (0, vec![0; RING_FILE_BYTES as usize], "lost its mark"),
        (8, vec![0x55; RING_FILE_BYTES as usize - 8], "read position"),
        (256, vec![0x55; 8000], "overwritten"),
        (RING_AT, entry(1, 1 << 20, &[]), "overruns its ring"),
        (RING_AT, entry(9, 0, &[]), "kind 9"),
        (RING_AT, entry(1, 8, &[24, 0]), "cut short"),
        (RING_AT, entry(2, 4, &[0]), "names no channel"),
        (RING_AT, entry(3, 4, &[0]), "did not announce"),
        (
            RING_AT,
            entry(4, 12, &[0, 4000, 100]),
            "outside its shared memory",
        ),
        (RING_AT, entry(4, 12, &[u32::MAX, 0, 100]), "number"),
        (RING_AT, entry(5, 8, &[0, 0]), "wrong size"),
        (RING_AT, entry(6, 4, &[3]), "does not have"),
    ];
    let mut target = Target::new();
    for (offset, bytes, words) in cases {
        let (_socket, ring, link) = target.admit();
        assert!(ring.set_len(0).is_err());

        ring.write_all_at(&bytes, offset).unwrap();

        target
            .pair
            .run_until(|pair| pair.server.outcome(link).is_some());
        assert_error(
            &target.pair.server.outcome(link).unwrap().unwrap_err(),
            ErrorKind::Protocol,
            &[words],
        );
    }
    target.check_honest_link();
}

#[test]
fn a_peer_that_rewrites_a_run_after_it_has_arrived_changes_only_the_bytes_of_its_own_records() {
    let mut pair = Pair::sharing_memory(small());
    let (partition, mut gate) = pair.channels(&["a"]);
    pair.send(&partition, b"first");
    pair.drain(&mut gate);
    let mut slot = pair.client.core.claim(&partition, 0).unwrap();
    let start = slot.raw_spare().as_mut_ptr();
    slot.commit();
    (0..20).for_each(|_| pair.send(&partition, [1; 60]));
    pair.settle();

    // SAFETY: the run is still mapped, and nothing reads it during the call.
    unsafe { start.write_bytes(0xee, 20 * 64) };

    assert!(
        matches!(gate.read(&mut pair.server.core), Ok(Some(Item::Record(it))) if it.is_empty())
    );
    let Some(Item::Record(record)) = gate.read(&mut pair.server.core).unwrap() else {
        panic!("the record is missing")
    };
    assert!(in_heap(&record).is_some());
    let channel = record.channel();
    // Pausing copies the rest out of the run.
    gate.pause(&mut pair.server.core, channel).unwrap();
    gate.resume(&mut pair.server.core, channel).unwrap();
    assert_eq!(pair.server.records(&mut gate), [[0xee; 60]; 19]);
}
