//! What carries each link's batches to its peer.
//!
//! | module | job |
//! |---|---|
//! | `carrier` | the trait that every kind of link implements |
//! | `tcp` | links between nodes, over connections that come and go, of TCP or RDMA |
//! | `ipc` | links between processes, over shared memory |
//! | `local` | links within the node |
//! | `hello` | the handshake's rules, with no socket |
//! | `scheme` | the kinds of carrier, and how an address names one |
//! | `address` | whom to dial |
//! | `mailbox` | what cores hand to each other |

mod address;
mod carrier;
mod hello;
mod ipc;
mod local;
mod mailbox;
mod scheme;
mod tcp;

use std::io;
use std::time::Duration;

pub use self::address::Dial;
pub(crate) use self::address::UNRESOLVED;
use self::carrier::{Carrier, Env};
use self::ipc::IpcLinks;
use self::local::LocalLinks;
pub(crate) use self::mailbox::CoreSlots;
use self::mailbox::Mail;
pub use self::scheme::{Address, CarrierKind, PeerProcess};
use self::tcp::TcpLinks;
use crate::io::{Completion, Io};
use crate::metrics::counters::CoreCells;
use crate::protocol::{Action, Protocol};
use crate::store::Key;
use crate::time::Time;
use crate::wire::hello::Token;
use crate::{CoreIndex, Error, PeerIdentity};

/// The most extra reads of a socket in one poll.
const MAX_EXTRA_READS: usize = 8;

/// One core's I/O and carriers. Each call borrows the core's [`Protocol`].
pub(crate) struct Connections {
    pub(crate) io: Box<dyn Io>,
    tcp: TcpLinks,
    ipc: IpcLinks,
    local: LocalLinks,
}

impl Connections {
    pub(crate) fn new(
        io: Box<dyn Io>,
        protocol: &Protocol,
        node: Token,
        slots: &CoreSlots,
    ) -> Connections {
        Connections {
            tcp: TcpLinks::new(protocol, node, slots.clone()),
            ipc: IpcLinks::new(protocol, node, slots.clone()),
            local: LocalLinks::new(slots.clone()),
            io,
        }
    }

    pub(crate) fn dial(&mut self, protocol: &mut Protocol, dial: Dial) -> Result<Key, Error> {
        protocol.cx.check_process()?;
        let mut env = Env::new(&mut *self.io, protocol);
        match dial.carrier {
            CarrierKind::Tcp => self.tcp.dial(&mut env, dial),
            CarrierKind::Ipc => self.ipc.dial(&mut env, dial),
            CarrierKind::Rdma => {
                let doing = format_args!("dial rdma://{}", dial.target());
                (env.io.check_rdma()).map_err(|error| Error::host(doing, error))?;
                self.tcp.dial(&mut env, dial)
            }
            CarrierKind::Local => unreachable!("no address names a core"),
        }
    }

    /// Returns the address that was bound.
    pub(crate) fn listen(
        &mut self,
        protocol: &mut Protocol,
        address: &Address,
    ) -> Result<Address, Error> {
        protocol.cx.check_process()?;
        let failed = |error| Error::host(format_args!("listen on {address}"), error);
        match address {
            Address::Tcp(address) => self.io.listen(*address).map(Address::Tcp).map_err(failed),
            Address::Ipc(path) => {
                let listening = self
                    .ipc
                    .listen(&mut Env::new(&mut *self.io, protocol), path);
                listening.map(|()| address.clone()).map_err(failed)
            }
            Address::Rdma(address) => (self.io.check_rdma())
                .and_then(|()| self.io.listen_rdma(*address))
                .map(Address::Rdma)
                .map_err(failed),
        }
    }

    /// `address` is one that [`listen`](Self::listen) returned.
    pub(crate) fn stop_listening(&mut self, address: &Address) {
        match address {
            Address::Tcp(address) | Address::Rdma(address) => self.io.stop_listening(*address),
            Address::Ipc(path) => self.ipc.stop_listening(&mut *self.io, path),
        }
    }

    pub(crate) fn connect_local(
        &mut self,
        protocol: &mut Protocol,
        to: CoreIndex,
    ) -> Result<Key, Error> {
        self.local.connect(protocol, to)
    }

    pub(crate) fn peer_identity(&self, link: Key) -> Option<&PeerIdentity> {
        self.tcp.peer_identity(link)
    }

    pub(crate) fn peer_process(&self, link: Key) -> Option<PeerProcess> {
        self.ipc.peer_process(link)
    }

    pub(crate) fn publish_counts(&self, counters: &CoreCells) {
        let counts = self.io.counts();
        (counters.syscalls).set(counts.syscalls + self.ipc.system_calls);
        counters.fixed_bytes.set(counts.fixed_bytes);
        counters.zero_copy_bytes.set(counts.zero_copy_bytes);
        counters.ring_bytes.set(counts.ring_bytes);
        counters.direct_bytes.set(counts.direct_bytes);
    }

    /// Whether the core has ever listened or dialled over shared memory.
    #[inline(always)]
    pub(crate) fn shares_memory(&self) -> bool {
        self.ipc.is_in_use()
    }

    /// Whether a spinning poll has to ask the kernel. With no TCP connection, it seldom does.
    #[inline]
    pub(crate) fn needs_kernel(&self, now: Time) -> bool {
        self.tcp.has_sockets() || self.ipc.needs_kernel(now)
    }

    /// Asks peers over shared memory to wake this core. Returns false if it must not sleep.
    pub(crate) fn announce_sleep(&mut self, protocol: &mut Protocol) -> bool {
        self.ipc.prepare_to_sleep(protocol)
    }

    /// Reads what peers have written to shared memory. Returns whether there was anything.
    #[inline]
    pub(crate) fn read_shared(&mut self, protocol: &mut Protocol) -> bool {
        self.ipc.receive(&mut Env::new(&mut *self.io, protocol))
    }

    /// Carries out what the protocol asks for, and starts what its links have to send. Returns
    /// whether that left nothing for the driver to submit.
    #[inline(always)]
    pub(crate) fn transmit(&mut self, protocol: &mut Protocol) -> bool {
        self.tcp.has_started_io = false;
        loop {
            if let Some(action) = protocol.next_action() {
                self.carry_out(protocol, &action);
                continue;
            }
            let env = &mut Env::new(&mut *self.io, protocol);
            match env.protocol.cx.links.next_due() {
                None => return !self.tcp.has_started_io,
                Some((link, CarrierKind::Local)) => self.local.transmit(env, link),
                Some((link, CarrierKind::Ipc)) => self.ipc.transmit(env, link),
                Some((link, _)) => self.tcp.transmit(env, link),
            }
        }
    }

    #[cold]
    fn carry_out(&mut self, protocol: &mut Protocol, action: &Action) {
        self.tcp.has_started_io = true;
        let env = &mut Env::new(&mut *self.io, protocol);
        let carriers: [&mut dyn Carrier; 3] = [&mut self.tcp, &mut self.ipc, &mut self.local];
        for carrier in carriers {
            match action {
                Action::Reset { link } => carrier.on_silence(env, *link),
                Action::Hangup { link, fail_frame } => {
                    carrier.hang_up(env, *link, fail_frame.as_deref())
                }
            }
        }
    }

    /// Handles the operations that have finished. Returns whether there were any.
    #[inline(always)]
    pub(crate) fn complete(&mut self, protocol: &mut Protocol) -> bool {
        let mut env = Env::new(&mut *self.io, protocol);
        let mut any = false;
        while let Some(completion) = env.io.next_completion() {
            any = true;
            match completion {
                Completion::Readable { key } => self.ipc.on_readable(&mut env, key),
                completion => self.tcp.on_completion(&mut env, completion),
            }
        }
        any
    }

    /// Reads again while a read of heads fills its buffer. Heads are read a little at a time, so
    /// with one read a poll a busy producer would fall behind its acknowledgements and its credit.
    #[inline]
    pub(crate) fn drain_sockets(&mut self, protocol: &mut Protocol) -> io::Result<()> {
        for _ in 0..MAX_EXTRA_READS {
            if !self.tcp.take_more_to_read() {
                break;
            }
            self.io.poll(Some(Duration::ZERO))?;
            self.complete(protocol);
        }
        Ok(())
    }

    /// Takes in what other threads have left for this one.
    pub(crate) fn on_wake(&mut self, protocol: &mut Protocol, slots: &CoreSlots) {
        let mailbox = &slots[protocol.cx.index].mailbox;
        while let Some(mail) = mailbox.take() {
            let mut env = Env::new(&mut *self.io, protocol);
            match *mail {
                Mail::Connection(handover) => self.tcp.on_handover(&mut env, handover),
                Mail::Resolved(resolved) => self.tcp.on_resolved(env.protocol.cx.now, resolved),
                Mail::Process(request) => self.ipc.admit(&mut env, request),
                Mail::Pipe { end, from } => self.local.accept(env.protocol, end, from),
            }
        }
        self.local.receive(protocol);
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        let deadlines = [self.tcp.next_deadline(), self.ipc.next_deadline()];
        deadlines.into_iter().flatten().min()
    }

    #[inline]
    pub(crate) fn run_timers(&mut self, protocol: &mut Protocol) {
        self.tcp.run_timers(&mut Env::new(&mut *self.io, protocol));
    }
}
