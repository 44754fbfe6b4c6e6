//! One core's view of the network. It never blocks: the world does the waiting.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::collections::btree_map::Entry;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ringweir_engine::{IoCounts, Segment, Slice, SocketId, Watcher};

use super::network::{Network, Sink, Source};
use crate::io::{Completion, DetachedSocket, Io, OnResolved, Resolved};
use crate::time::Time;
use crate::wire::hello::Token;

pub(crate) struct Port {
    network: Rc<RefCell<Network>>,
    pub(super) number: usize,
    /// As in the reactor, an operation starts with the next poll.
    sends: Vec<(SocketId, Source)>,
    receives: Vec<(SocketId, Sink)>,
    gathered: VecDeque<Completion>,
}

impl Port {
    pub(super) fn new(network: &Rc<RefCell<Network>>) -> Port {
        Port {
            number: network.borrow_mut().add_port(),
            network: network.clone(),
            sends: Vec::new(),
            receives: Vec::new(),
            gathered: VecDeque::new(),
        }
    }

    fn submit(&mut self) {
        if self.sends.is_empty() && self.receives.is_empty() {
            return;
        }
        let mut network = self.network.borrow_mut();
        for (socket, source) in self.sends.drain(..) {
            network.send(self.number, socket, source);
        }
        for (socket, sink) in self.receives.drain(..) {
            network.receive(self.number, socket, sink);
        }
        network.work();
    }
}

impl Io for Port {
    fn now(&self) -> Time {
        self.network.borrow().now
    }

    fn random(&mut self) -> io::Result<Token> {
        let rng = &mut self.network.borrow_mut().rng;
        Ok(std::array::from_fn(|_| rng.next() as u8))
    }

    fn resolve(&mut self, name: Arc<str>, reply: OnResolved) {
        let addresses = self.network.borrow().names.get(&*name).cloned();
        let addresses = addresses.filter(|it| !it.is_empty());
        let addresses = addresses.ok_or_else(|| io::Error::other("no such host"));
        reply(Resolved { name, addresses });
    }

    fn listen(&mut self, address: SocketAddr) -> io::Result<SocketAddr> {
        self.network.borrow_mut().listen(self.number, address)
    }

    fn listen_with(&mut self, _listener: TcpListener) -> io::Result<SocketAddr> {
        Err(io::Error::other("a real socket is not on this network"))
    }

    fn stop_listening(&mut self, bound: SocketAddr) {
        self.network.borrow_mut().stop_listening(bound);
    }

    fn connect(&mut self, address: SocketAddr, _server_name: Option<&str>) -> io::Result<SocketId> {
        Ok(self.network.borrow_mut().connect(self.number, address))
    }

    fn detach(&mut self, socket: SocketId) -> io::Result<DetachedSocket> {
        self.submit();
        Ok(Box::new(
            self.network.borrow_mut().detach(self.number, socket),
        ))
    }

    fn adopt(&mut self, detached: DetachedSocket) -> io::Result<SocketId> {
        let socket = **detached
            .downcast::<Arc<SocketId>>()
            .expect("a node's cores share one kind of I/O");
        self.network.borrow_mut().adopt(self.number, socket);
        Ok(socket)
    }

    fn close(&mut self, socket: SocketId, abort: bool) {
        self.network.borrow_mut().close(socket, abort);
    }

    fn send(&mut self, socket: SocketId, slices: Vec<Slice>) {
        self.sends.push((socket, Source::Slices(slices)));
    }

    fn receive(&mut self, socket: SocketId, targets: Vec<Segment>) {
        self.receives.push((socket, Sink::Segments(targets)));
    }

    fn send_bytes(&mut self, socket: SocketId, bytes: Vec<u8>) {
        self.sends.push((socket, Source::Bytes(bytes)));
    }

    fn receive_bytes(&mut self, socket: SocketId, bytes: Vec<u8>, at_most: usize) {
        self.receives.push((socket, Sink::Bytes(bytes, at_most)));
    }

    fn watch(&mut self, fd: BorrowedFd<'_>, key: u64) -> io::Result<()> {
        let watchers = &mut self.network.borrow_mut().watchers;
        match watchers.entry(self.number) {
            Entry::Occupied(watcher) => watcher.get().watch(fd, key),
            Entry::Vacant(place) => place.insert(Watcher::new()?).watch(fd, key),
        }
    }

    fn unwatch(&mut self, fd: BorrowedFd<'_>) {
        if let Some(watcher) = self.network.borrow().watchers.get(&self.number) {
            watcher.unwatch(fd);
        }
    }

    fn poll(&mut self, _wait: Option<Duration>) -> io::Result<()> {
        self.submit();
        for mut done in self.network.borrow_mut().completions[self.number].drain(..) {
            if let Completion::Sent { slices, .. } = &mut done {
                slices.clear();
            }
            self.gathered.push_back(done);
        }
        Ok(())
    }

    fn next_completion(&mut self) -> Option<Completion> {
        self.gathered.pop_front()
    }

    fn prepare_to_wait(&mut self) -> io::Result<bool> {
        self.submit();
        Ok(self.gathered.is_empty())
    }

    fn fd(&self) -> BorrowedFd<'_> {
        unreachable!("the world waits for a simulated core, with no descriptor")
    }

    fn local_address(&mut self, socket: SocketId) -> io::Result<SocketAddr> {
        self.network.borrow().local_address(socket)
    }

    fn counts(&self) -> IoCounts {
        IoCounts::default()
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.network.borrow_mut().remove_port(self.number);
    }
}
