//! `aeron-ipc` and `aeron-udp`: Aeron's C client and media driver, with an exclusive publication for
//! each direction. Messages are claimed, and polled from the image, in place.
//!
//! An end has one CPU, so the driver and the client's conductor get no threads of their own: the
//! end invokes them. Aeron cannot wake a sleeper, so to block an end sleeps briefly when it finds
//! no work, as Aeron's sleeping idle strategy does.

use std::ffi::{CStr, CString};
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::{Context, Result, bail, ensure};
use rusteron_media_driver::bindings::aeron_threading_mode_t::AERON_THREADING_MODE_INVOKER;
use rusteron_media_driver::{
    Aeron as Client, AeronBufferClaim, AeronCError, AeronContext, AeronDriver, AeronDriverContext,
    AeronExclusivePublication, AeronImage, AeronOfferError, AeronSubscription, Handlers,
};

use crate::backend::turns::{self, Turns};
use crate::endpoint::{Endpoint, Offer};
use crate::socket;
use crate::trial::{Backend, TIMEOUT, Trial};

/// A sweep with `--batch` found no better length for a term.
const TERM_BYTES: usize = 4 << 20;
/// A term must hold eight of the largest frames.
const MIN_TERM_BYTES: usize = 512 << 10;
/// The socket buffers and the receiver's window in Aeron's own throughput and latency scripts.
const SOCKET_BYTES: usize = 2 << 20;
/// Those scripts' MTU. Loopback and shared memory take the largest that Aeron allows.
const NETWORK_MTU: usize = 8 << 10;
const MAX_MTU: usize = 65_504;
const FRAME_HEADER: usize = 32;
const DATAGRAMS_PER_CALL: u32 = 16;
const MESSAGES_PER_POLL: usize = 256;
/// Over shared memory the driver only cleans the log and moves the publisher's limit, so it is
/// invoked after this many bytes, and otherwise stays out of a message's way.
const BYTES_PER_INVOCATION: usize = 64 << 10;
/// What a poll counts as, so that an idle end keeps its heartbeat.
const BYTES_PER_POLL: usize = 16;
const SLEEP: Duration = Duration::from_micros(1);

const TO_SERVER: i32 = 1;
const TO_CLIENT: i32 = 2;

/// A client, and its driver unless the other end runs that.
struct Agents {
    client: Client,
    driver: Option<AeronDriver>,
}

impl Agents {
    fn start(trial: &Trial, folder: &str, mtu: usize, has_driver: bool) -> Result<Self> {
        let folder = CString::new(format!("{}-{folder}", trial.shared_path().display()))?;
        let driver = has_driver.then(|| start_driver(trial, &folder, mtu));
        let driver = driver.transpose().context("cannot start Aeron's driver")?;
        let context = AeronContext::new()?;
        context.set_dir(&folder)?;
        context.set_use_conductor_agent_invoker(true)?;
        context.set_pre_touch_mapped_memory(true)?;
        let client = Client::new(&context)?;
        client.start()?;
        Ok(Self { client, driver })
    }

    /// Returns whether there was work.
    fn invoke(&self) -> Result<bool> {
        let driver = self.driver.as_ref().map(AeronDriver::main_do_work);
        Ok(driver.transpose()?.unwrap_or(0) + self.client.main_do_work()? > 0)
    }

    fn wait_for<T>(&self, poll: impl Fn() -> Result<Option<T>, AeronCError>) -> Result<T> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            if let Some(done) = poll()? {
                return Ok(done);
            }
            ensure!(Instant::now() < deadline, "Aeron's driver did not answer");
            if !self.invoke()? {
                thread::sleep(SLEEP);
            }
        }
    }

    fn subscribe(&self, uri: &str, stream: i32) -> Result<AeronSubscription> {
        let uri = CString::new(uri)?;
        let pending =
            self.client
                .async_add_subscription(&uri, stream, Handlers::NONE, Handlers::NONE)?;
        self.wait_for(|| pending.poll())
    }

    fn publish(&self, uri: &str, stream: i32) -> Result<AeronExclusivePublication> {
        let uri = CString::new(uri)?;
        let pending = self.client.async_add_exclusive_publication(&uri, stream)?;
        self.wait_for(|| pending.poll())
    }
}

fn start_driver(trial: &Trial, folder: &CStr, mtu: usize) -> Result<AeronDriver, AeronCError> {
    let term = trial.batch.unwrap_or(TERM_BYTES);
    let term = term.next_power_of_two().max(MIN_TERM_BYTES);
    let context = AeronDriverContext::new()?;
    context.set_dir(folder)?;
    context.set_dir_delete_on_start(true)?;
    context.set_dir_delete_on_shutdown(true)?;
    context.set_threading_mode(AERON_THREADING_MODE_INVOKER)?;
    context.set_term_buffer_sparse_file(false)?;
    context.set_ipc_term_buffer_length(term)?;
    context.set_ipc_mtu_length(mtu)?;
    context.set_term_buffer_length(term)?;
    context.set_mtu_length(mtu)?;
    context.set_socket_so_sndbuf(SOCKET_BYTES)?;
    context.set_socket_so_rcvbuf(SOCKET_BYTES)?;
    context.set_rcv_initial_window_length(SOCKET_BYTES)?;
    context.set_sender_io_vector_capacity(DATAGRAMS_PER_CALL)?;
    context.set_receiver_io_vector_capacity(DATAGRAMS_PER_CALL)?;
    context.set_network_publication_max_messages_per_send(DATAGRAMS_PER_CALL)?;
    let driver = AeronDriver::new(&context)?;
    driver.start(true)?;
    Ok(driver)
}

pub struct Aeron {
    image: Option<AeronImage>,
    subscription: AeronSubscription,
    publication: AeronExclusivePublication,
    agents: Agents,
    claim: AeronBufferClaim,
    turns: Turns,
    is_udp: bool,
    bytes_since_invocation: usize,
    was_busy: bool,
}

impl Aeron {
    fn over_ipc(trial: &Trial, streams: [i32; 2]) -> Result<Self> {
        // The consumer's end runs the driver, since bulk is several times slower the other way.
        let agents = Agents::start(trial, "ipc", MAX_MTU, streams[0] == TO_SERVER)?;
        let subscription = agents.subscribe("aeron:ipc", streams[0])?;
        let publication = agents.publish("aeron:ipc", streams[1])?;
        Ok(Self::new(trial, agents, subscription, publication))
    }

    /// Each end has a driver. They tell each other their ports on `meeting`.
    fn over_udp(trial: &Trial, streams: [i32; 2], mut meeting: TcpStream) -> Result<Self> {
        let uri = |ip: IpAddr, port| {
            let endpoint = SocketAddr::new(ip.to_canonical(), port);
            format!("aeron:udp?endpoint={endpoint}")
        };
        let mtu = match trial.client_ip.is_loopback() {
            true => MAX_MTU,
            false => NETWORK_MTU.max((FRAME_HEADER + trial.size).next_multiple_of(FRAME_HEADER)),
        };
        let agents = Agents::start(trial, &format!("udp-{}", streams[0]), mtu, true)?;
        let subscription = agents.subscribe(&uri(meeting.local_addr()?.ip(), 0), streams[0])?;
        let bound = agents.wait_for(|| {
            let endpoint = subscription.resolved_endpoint_as_string(64)?;
            Ok(endpoint.parse::<SocketAddr>().ok())
        })?;
        let mut port = bound.port().to_be_bytes();
        meeting.set_read_timeout(Some(TIMEOUT))?;
        meeting.write_all(&port)?;
        meeting.read_exact(&mut port)?;
        let theirs = uri(meeting.peer_addr()?.ip(), u16::from_be_bytes(port));
        let publication = agents.publish(&theirs, streams[1])?;
        Ok(Self::new(trial, agents, subscription, publication))
    }

    fn new(
        trial: &Trial,
        agents: Agents,
        subscription: AeronSubscription,
        publication: AeronExclusivePublication,
    ) -> Self {
        Self {
            image: None,
            subscription,
            publication,
            agents,
            claim: AeronBufferClaim::new_zeroed_on_heap(),
            turns: Turns::new(trial),
            is_udp: trial.backend == Backend::AeronUdp,
            bytes_since_invocation: 0,
            was_busy: false,
        }
    }
}

impl Endpoint for Aeron {
    fn unsupported(trial: &Trial) -> Option<String> {
        let most = MAX_MTU - FRAME_HEADER;
        let apart = trial.why_not_shared();
        apart
            .filter(|_| trial.backend == Backend::AeronIpc)
            .or_else(|| turns::unsupported(trial))
            .or_else(|| (trial.size > most).then(|| format!("it claims {most} B at most")))
    }

    fn connect(trial: &Trial, server: SocketAddr) -> Result<Self> {
        let streams = [TO_CLIENT, TO_SERVER];
        match trial.backend {
            Backend::AeronIpc => Self::over_ipc(trial, streams),
            _ => Self::over_udp(trial, streams, socket::connect(trial, server)?.remove(0)),
        }
    }

    fn accept(trial: &Trial, ip: IpAddr, announce: impl FnOnce(u16) -> Result<()>) -> Result<Self> {
        let streams = [TO_SERVER, TO_CLIENT];
        if trial.backend == Backend::AeronUdp {
            let meeting = socket::accept(trial, ip, announce)?.remove(0);
            return Self::over_udp(trial, streams, meeting);
        }
        announce(0)?;
        Self::over_ipc(trial, streams)
    }

    fn is_open(&mut self) -> bool {
        self.image = self.subscription.image_at_index(0);
        self.image.is_some() && self.publication.is_connected()
    }

    #[inline(always)]
    fn send(&mut self, _channel: usize, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Offer> {
        loop {
            match self.publication.try_claim(len, &self.claim) {
                Ok(_) => break,
                Err(AeronOfferError::AdminAction) => {}
                Err(AeronOfferError::BackPressured) => {
                    self.bytes_since_invocation = BYTES_PER_INVOCATION;
                    return Ok(Offer::LinkBusy);
                }
                Err(error) => bail!("cannot claim: {error}"),
            }
        }
        fill(self.claim.data_mut());
        self.claim.commit()?;
        Ok(Offer::Accepted)
    }

    #[inline]
    fn flush(&mut self) -> Result<()> {
        if self.is_udp {
            self.was_busy |= self.agents.invoke()?;
        }
        Ok(())
    }

    #[inline]
    fn poll(&mut self, timeout: Duration) -> Result<()> {
        self.bytes_since_invocation += BYTES_PER_POLL;
        if self.is_udp || !timeout.is_zero() || self.bytes_since_invocation >= BYTES_PER_INVOCATION
        {
            self.bytes_since_invocation = 0;
            self.was_busy |= self.agents.invoke()?;
        }
        if !mem::take(&mut self.was_busy) && !timeout.is_zero() {
            thread::sleep(SLEEP);
        }
        Ok(())
    }

    #[inline]
    fn receive(&mut self, mut each: impl FnMut(usize, &[u8])) -> Result<()> {
        let image = self.image.as_ref().context("the publisher has gone")?;
        // Over UDP the driver makes system calls, so all that it has brought is read before it runs.
        loop {
            let count = image.poll_fn(
                |message, _| {
                    self.bytes_since_invocation += message.len();
                    each(self.turns.take(), message);
                },
                MESSAGES_PER_POLL,
            )?;
            self.was_busy |= count > 0;
            if !self.is_udp || count == 0 {
                return Ok(());
            }
        }
    }
}
