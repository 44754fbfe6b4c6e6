//! A peer over shared memory with no core behind it. It writes what it is told to its ring, lends
//! what it likes, and changes both while the core reads them.

use std::os::fd::AsFd;

use ringweir_engine::{Arena, Heap, OwnRing, Pools, Rings, Segment, UnixConnection, Waker};

use super::batch::Batch;
use super::script::Script;
use super::{Liar, SEGMENT_BYTES, honest_hello};
use crate::Address;
use crate::sim::{CoreId, World};
use crate::wire::frame::Frame;
use crate::wire::head::{PREFIX_BYTES, Prefix};
use crate::wire::hello::{HELLO_BYTES, RUNS};
use crate::wire::ipc::*;
use crate::wire::run;

const BLOCKS: usize = 4;

pub(super) struct Process {
    address: Address,
    heap: Heap,
    /// All of the heap, to be written at any time.
    blocks: Vec<Segment>,
    socket: UnixConnection,
    /// Until the core has answered.
    own_ring: Option<OwnRing>,
    rings: Option<Rings>,
    batch: Batch,
    /// How many numbered frames it has had.
    position: u64,
    /// The numbers of the core's loans.
    borrowed: Vec<u32>,
    loans: u32,
    /// Where the last loan lies: its block and its length.
    last_loan: (usize, usize),
    is_deaf: bool,
}

fn dial(address: &Address, heap: &Heap) -> (UnixConnection, Option<OwnRing>) {
    let Address::Ipc(path) = address else {
        unreachable!("the core listens for shared memory")
    };
    let (socket, (own, ring)) = (
        UnixConnection::connect(path).unwrap(),
        OwnRing::new().unwrap(),
    );
    let mut hello = honest_hello();
    hello.optional_features = RUNS;
    socket
        .send(&hello.encode(), &[ring.as_fd(), heap.as_fd()])
        .unwrap();
    (socket, Some(own))
}

impl Process {
    pub(super) fn new(world: &mut World, core: CoreId) -> Process {
        let arena = Arena::new(SEGMENT_BYTES, BLOCKS, false).unwrap();
        let mut pools = Pools::new(&arena, Waker::new().unwrap());
        let pool = pools.create(BLOCKS, BLOCKS).unwrap();
        let mut heap = Heap::new(SEGMENT_BYTES, BLOCKS).unwrap();
        let block = |_| {
            assert!(pools.reserve(pool));
            heap.place(pools.take(pool, 0))
        };
        let (blocks, address) = (
            (0..BLOCKS).map(block).collect(),
            world.listen_for_processes(core),
        );
        let (socket, own_ring) = dial(&address, &heap);
        Process {
            address,
            heap,
            blocks,
            socket,
            own_ring,
            rings: None,
            batch: Batch::default(),
            position: 0,
            borrowed: Vec::new(),
            loans: 0,
            last_loan: (0, 0),
            is_deaf: false,
        }
    }

    fn write(&mut self, kind: u8, bytes: &[u8]) {
        if let Some(rings) = &mut self.rings {
            rings.write(kind.max(1), &bytes[..bytes.len().min(Rings::MAX_BYTES)]);
        }
    }

    /// Copies `bytes` through the ring, or lends them.
    fn send(&mut self, [kind, loan_kind]: [u8; 2], bytes: &[u8], script: &mut Script<'_>) {
        let way = script.byte();
        if way & 1 == 0 {
            let part = if way == 2 {
                script.len().max(1)
            } else {
                usize::MAX
            };
            return bytes.chunks(part).for_each(|part| self.write(kind, part));
        }
        let (block, len) = (self.loans as usize % BLOCKS, bytes.len().min(SEGMENT_BYTES));
        self.blocks[block].spare_mut()[..len].copy_from_slice(&bytes[..len]);
        let mut words = [self.loans, (block * SEGMENT_BYTES) as u32, len as u32];
        if way > 240 {
            words[script.below(3)] = script.number() as u32;
        }
        (self.loans, self.last_loan) = (self.loans + 1, (block, len));
        self.write(loan_kind, words.map(u32::to_le_bytes).as_flattened());
    }

    fn send_batch(&mut self, script: &mut Script<'_>) {
        let Batch { frames, payloads } = std::mem::take(&mut self.batch);
        let mut head = [&[0; PREFIX_BYTES], &frames[..]].concat();
        Prefix::write(&mut head, frames.len(), self.position, false);
        self.write(HEAD, &head);
        for payload in payloads {
            self.send([PAYLOAD, PAYLOAD_LOAN], &payload, script);
        }
    }

    fn send_run(&mut self, script: &mut Script<'_>) {
        let mut entries = Vec::new();
        for _ in 0..=script.below(8) {
            let tag = run::tag(script.number() as u32 / 2);
            match script.byte() {
                255 => entries.extend(run::opening(tag)),
                len => {
                    entries.extend((tag | u32::from(len)).to_le_bytes());
                    entries.extend(std::iter::repeat_n(len, len.into()));
                }
            }
        }
        self.send([RUN, RUN_LOAN], &entries, script);
    }
}

impl Liar for Process {
    /// All that the core sends must be well formed.
    fn poll(&mut self) {
        let (mut bytes, mut descriptors) = ([0; Rings::MAX_BYTES], Vec::new());
        while let Ok(len @ 1..) = self.socket.receive(&mut bytes, Some(&mut descriptors)) {
            if len == HELLO_BYTES && !descriptors.is_empty() {
                let own = self.own_ring.take().expect("the core answers once");
                self.rings = Some(Rings::new(own, descriptors.remove(0)).unwrap());
            }
        }
        let Some(rings) = self.rings.as_mut().filter(|_| !self.is_deaf) else {
            return;
        };
        while let Some(message) = rings.read().unwrap() {
            message.copy_to(&mut bytes);
            if matches!(message.kind, RUN_LOAN | PAYLOAD_LOAN) {
                self.borrowed
                    .push(u32::from_le_bytes(*bytes.first_chunk().unwrap()));
            }
            let mut frames = match message.kind {
                HEAD => &bytes[PREFIX_BYTES..message.bytes()],
                _ => &[],
            };
            let mut numbered = u64::from(matches!(message.kind, RUN | RUN_LOAN));
            while !frames.is_empty() {
                let frame = Frame::decode(&mut frames).expect("the core's frames are well formed");
                numbered += u64::from(frame.is_numbered());
                if let Frame::Data(data) = frame
                    && data.inline
                {
                    frames = &frames[data.len as usize..];
                }
            }
            self.position += numbered;
        }
        if rings.release() {
            let _ = self.socket.send(&[WAKE], &[]);
        }
    }

    fn act(&mut self, script: &mut Script<'_>) {
        match script.below(64) {
            0..28 => {
                self.batch.add_frame(script);
                self.send_batch(script);
            }
            28..32 => self.batch.add_frame(script),
            32..44 => self.send_run(script),
            44..52 => {
                let (block, len) = self.last_loan;
                let offset = script.len() % len.max(1);
                let rest = self.blocks[block].spare_mut()[offset..].iter_mut();
                rest.zip(script.bytes()).for_each(|(old, new)| *old = *new);
            }
            52..55 => {
                let number = self
                    .borrowed
                    .pop()
                    .unwrap_or_else(|| script.number() as u32);
                self.write(RETURNS, &number.to_le_bytes());
            }
            55 | 56 => self.write(script.below(8) as u8, script.bytes()),
            57..60 => {
                // The control words lie in the first lines, and the entries from the second page.
                let offset =
                    script.pick(&[0, 4096, 4096]) + 64 * script.below(256) + script.below(8);
                if let Some(rings) = &mut self.rings {
                    rings.own().scribble(offset, script.bytes());
                }
            }
            60 => _ = self.socket.send(script.bytes(), &[]),
            61 => self.is_deaf = !self.is_deaf,
            _ => {
                (self.socket, self.own_ring) = dial(&self.address, &self.heap);
                (self.rings, self.position, self.loans) = (None, 0, 0);
                self.borrowed.clear();
            }
        }
        let _ = self.socket.send(&[WAKE], &[]);
    }
}
