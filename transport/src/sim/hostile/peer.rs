//! A peer with no core behind it. It knows enough of the wire to get far, and says what it is told.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use ringweir_engine::SocketId;

use super::batch::{Batch, run_entries};
use super::script::Script;
use super::{Liar, honest_hello};
use crate::io::{Completion, Io};
use crate::sim::port::Port;
use crate::sim::{CoreId, Path, World};
use crate::wire::frame::Frame;
use crate::wire::head::{PREFIX_BYTES, Prefix, SPECULATIVE_BYTES};
use crate::wire::hello::{Greeting, HELLO_BYTES, Hello, Status};

const PATH: Path = Path {
    buffer_bytes: 16 << 10,
    ..Path::LOOPBACK
};

pub(super) struct Peer {
    port: Port,
    /// Where it dials. With none, the core does the dialling.
    address: Option<SocketAddr>,
    /// What it will say on its next connection.
    hello: Hello,
    connection: Option<Connection>,
    /// How many numbered frames it has had.
    position: u64,
    /// It reads nothing.
    deaf: bool,
    batch: Batch,
    last_batch: Vec<u8>,
}

struct Connection {
    socket: SocketId,
    sending: bool,
    receiving: bool,
    greeted: bool,
    unsent: Vec<u8>,
    unread: Vec<u8>,
}

impl Peer {
    pub(super) fn new(world: &mut World, core: CoreId, script: &mut Script<'_>) -> Peer {
        let mut port = world.port();
        let address = if script.below(2) == 0 {
            Some(world.listen(core, PATH))
        } else {
            let address = port.listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
            world.core(core).connect(address).unwrap();
            None
        };
        let mut peer = Peer {
            port,
            address,
            hello: Hello {
                status: address.map_or(Status::Welcome, |_| Status::New),
                ..honest_hello()
            },
            connection: None,
            position: 0,
            deaf: false,
            batch: Batch::default(),
            last_batch: Vec::new(),
        };
        peer.reconnect();
        peer
    }

    fn reconnect(&mut self) {
        if let Some(old) = self.connection.take() {
            self.port.close(old.socket, true);
        }
        if let Some(address) = self.address {
            let socket = self.port.connect(address, None).unwrap();
            self.take_up(socket);
            self.hello.epoch = self.hello.epoch.wrapping_add(1);
            self.greet();
        }
    }

    fn take_up(&mut self, socket: SocketId) {
        let new = Connection {
            socket,
            sending: false,
            receiving: false,
            greeted: false,
            unsent: Vec::new(),
            unread: Vec::new(),
        };
        if let Some(old) = self.connection.replace(new) {
            self.port.close(old.socket, true);
        }
    }

    fn greet(&mut self) {
        self.hello.position = self.position;
        self.say(&self.hello.encode());
        if self.hello.status == Status::New {
            self.hello.status = Status::Resume;
        }
    }

    fn say(&mut self, bytes: &[u8]) {
        if let Some(connection) = &mut self.connection {
            connection.unsent.extend_from_slice(bytes);
        }
    }

    /// Takes in one hello or batch, if it is whole. All that the core sends must be well formed.
    fn understand(&mut self) -> Option<()> {
        let connection = self.connection.as_mut()?;
        if !connection.greeted {
            let Greeting::Hello(theirs) = Hello::decode(connection.unread.get(..HELLO_BYTES)?)
            else {
                panic!("the core's hello is malformed");
            };
            connection.unread.drain(..HELLO_BYTES);
            connection.greeted = true;
            if self.address.is_none() {
                (self.hello.token, self.hello.epoch) = (theirs.token, theirs.epoch);
                self.greet();
            }
            return Some(());
        }
        let prefix = Prefix::read(connection.unread.first_chunk()?, false).unwrap();
        let head = connection.unread.get(..prefix.head_bytes as usize)?;
        let (mut frames, mut numbered) = match prefix.read_ahead() {
            Some(_) => (&[][..], 1),
            None => (&head[PREFIX_BYTES..][..prefix.frame_bytes as usize], 0),
        };
        let mut batch_bytes = head.len();
        while !frames.is_empty() {
            let frame = Frame::decode(&mut frames).expect("the core's frames are well formed");
            numbered += u64::from(frame.is_numbered());
            match frame {
                Frame::Data(data) if data.inline => frames = &frames[data.len as usize..],
                Frame::Data(data) => batch_bytes += data.len as usize,
                _ => {}
            }
        }
        connection.unread.get(..batch_bytes)?;
        connection.unread.drain(..batch_bytes);
        self.position = self.position.wrapping_add(numbered);
        Some(())
    }

    fn change_hello(&mut self, script: &mut Script<'_>) {
        use Status::*;
        let (hello, number) = (&mut self.hello, script.number());
        match script.below(10) {
            0 => {
                hello.status = script.pick(&[New, Resume, Welcome, UnknownLink, NoSuchCore, Other])
            }
            1 => (hello.token[0], hello.status, self.position) = (number as u8, New, 0),
            2 => hello.node[0] = number as u8,
            3 => hello.epoch = number,
            4 => hello.core = number as u16,
            5 => hello.optional_features = number as u32,
            6 => hello.required_features = number as u32,
            7 => hello.segment_bytes = number as u32,
            8 => hello.head_bytes = number as u32,
            _ => hello.oldest_version = number as u16,
        }
    }

    /// Sends the first `bytes` of the batch. It always has checksums, which the core may ignore.
    fn send_batch(&mut self, bytes: usize) {
        let mut batch = vec![0; PREFIX_BYTES];
        let Batch { frames, payloads } = std::mem::take(&mut self.batch);
        let (frame_bytes, payloads) = (frames.len(), payloads.concat());
        batch.extend(frames);
        if !payloads.is_empty() {
            batch.resize(batch.len().max(SPECULATIVE_BYTES), 0);
        }
        Prefix::write(&mut batch, frame_bytes, self.position, true);
        batch.extend(payloads);
        self.say(&batch[..bytes.min(batch.len())]);
        self.last_batch = batch;
    }
}

impl Liar for Peer {
    fn poll(&mut self) {
        self.port.poll(Some(Duration::ZERO)).unwrap();
        while let Some(done) = self.port.next_completion() {
            match (done, &mut self.connection) {
                (Completion::Accepted { socket, .. }, _) => self.take_up(socket),
                (Completion::SentBytes { socket, .. }, Some(it)) if it.socket == socket => {
                    it.sending = false
                }
                (
                    Completion::ReceivedBytes {
                        socket,
                        result: Ok(1..),
                        bytes,
                    },
                    Some(it),
                ) if it.socket == socket => {
                    it.receiving = false;
                    it.unread.extend(bytes);
                    while self.understand().is_some() {}
                }
                _ => {}
            }
        }
        let Some(it) = &mut self.connection else {
            return;
        };
        if !it.unsent.is_empty() && !std::mem::replace(&mut it.sending, true) {
            self.port
                .send_bytes(it.socket, std::mem::take(&mut it.unsent));
        }
        if !self.deaf && !std::mem::replace(&mut it.receiving, true) {
            self.port.receive_bytes(it.socket, Vec::new(), 1 << 16);
        }
        self.port.prepare_to_wait().unwrap();
    }

    fn act(&mut self, script: &mut Script<'_>) {
        match script.below(38) {
            32.. => {
                let mut run = [vec![0; PREFIX_BYTES], run_entries(script)].concat();
                Prefix::write_run(&mut run, script.number() as usize, true);
                self.say(&run);
                self.last_batch = run;
            }
            0..18 => {
                self.batch.add_frame(script);
                self.send_batch(usize::MAX);
            }
            18..22 => self.batch.add_frame(script),
            22 => self.batch.frames.extend(script.bytes()),
            23 => self.send_batch(usize::MAX),
            24 => self.send_batch(script.len()),
            25 => self.say(script.bytes()),
            26 => self.say(&self.last_batch.repeat(script.pick(&[1, 1, 2, 100]))),
            27 | 28 => self.reconnect(),
            29 => self.deaf = !self.deaf,
            30 => self.position = self.position.wrapping_add(script.number()).wrapping_sub(2),
            _ => self.change_hello(script),
        }
    }
}
