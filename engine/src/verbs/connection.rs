//! The queue pairs to one peer, and the buffers that they hold.
//!
//! A posted buffer is kept here until its completion is polled or its queue pair is destroyed. If
//! the device refuses that, the buffer is leaked.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::{io, mem, ptr};

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::device::{Domain, register};
use super::route::{Gid, Port};
use super::sys::{self, Opaque, Owned};
use super::{
    Arrival, Endpoint, MAX_IMMEDIATES, MAX_PAYLOADS, MAX_WRITES, QueuePairs, Unfinished,
    WRITES_PER_COMPLETION,
};
use crate::{Segment, Slice};

/// The queue pairs' places.
const WRITES: usize = 0;
const PAYLOADS: usize = 1;

/// Work requests' ids. A write's is its number, from 1.
const IMMEDIATE: u64 = u64::MAX;
const SEND: u64 = u64::MAX - 1;
const RECEIVE: u64 = u64::MAX - 2;

/// A packet is sent again after 4.096 µs × 2¹⁶, or 0.27 s, up to seven times.
const ACK_TIMEOUT: u8 = 16;
const RETRIES: u8 = 7;
/// An operation that finds no receive is sent again every 0.64 ms, with no limit.
const NOT_READY_TIMER: u8 = 12;
const NOT_READY_RETRIES: u8 = 7;
const HOP_LIMIT: u8 = 64;
/// Sequence numbers and queue pairs' numbers have 24 bits.
const NUMBER_MASK: u32 = (1 << 24) - 1;

/// Registered memory that is reached only by copying. The fields drop in this order.
struct Region {
    registration: Owned<sys::Mr>,
    map: MmapRaw,
}

impl Region {
    /// # Safety
    /// `domain` outlives the result.
    unsafe fn new(domain: &Domain, bytes: usize, access: c_int) -> io::Result<Region> {
        let map = MmapRaw::from(MmapOptions::new().len(bytes).map_anon()?);
        // Copy-on-write after a fork would part these pages from those that the device has.
        // SAFETY: the range is this mapping, and the advice changes none of its bytes here.
        if unsafe { libc::madvise(map.as_mut_ptr().cast(), bytes, libc::MADV_WIPEONFORK) } != 0 {
            map.advise(Advice::DontFork)?;
        }
        let library = domain.device.library;
        // SAFETY: the region keeps the mapping, and makes no reference to it.
        let registration =
            unsafe { register(library, &domain.pd, map.as_mut_ptr(), bytes, access) };
        Ok(Region {
            registration: registration?,
            map,
        })
    }

    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.map.len() && len <= self.map.len() - offset);
        self.map.as_mut_ptr().wrapping_add(offset)
    }

    #[inline]
    fn store(&mut self, offset: usize, bytes: &[u8]) {
        // SAFETY: the range is in the region, to which there is no reference.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.at(offset, bytes.len()), bytes.len())
        };
    }

    #[inline]
    fn buffer(&self, range: Range<usize>) -> sys::Sge {
        sys::Sge {
            addr: self.at(range.start, range.len()).addr() as u64,
            length: range.len() as u32,
            lkey: self.keys().lkey,
        }
    }

    fn keys(&self) -> &sys::Mr {
        // SAFETY: the registration is live, and never changes.
        unsafe { &*self.registration.as_ptr() }
    }
}

/// [`QueuePairs`] on a real device.
pub struct Connection {
    // `drop` destroys the queue pairs, and the rest drops in this order.
    pairs: Option<[Owned<sys::Qp>; 2]>,
    sends: VecDeque<Slice>,
    receives: VecDeque<Segment>,
    completions: Owned<Opaque>,
    channel: Owned<sys::CompChannel>,
    inbox: Region,
    outbox: Region,
    /// For payloads that are not in the arena, from the first of those.
    copies: Option<Region>,
    domain: Arc<Domain>,
    port: Port,
    gid: Gid,
    ours: Endpoint,
    peer: Endpoint,
    writes_posted: u64,
    writes_finished: u64,
    /// After an error, a completion may no longer be that of the oldest buffer.
    has_failed: bool,
}

impl Connection {
    pub(super) fn new(
        domain: Arc<Domain>,
        port: Port,
        gid: Gid,
        box_bytes: usize,
    ) -> io::Result<Connection> {
        Connection::make(&domain, port, gid, box_bytes)
            .map_err(|error| domain.device.refusal("make a link's queue pairs", &error))
    }

    fn make(domain: &Arc<Domain>, port: Port, gid: Gid, bytes: usize) -> io::Result<Connection> {
        let (library, context) = (domain.device.library, domain.device.context.as_ptr());
        let (remote, entries) = (
            sys::ACCESS_LOCAL_WRITE | sys::ACCESS_REMOTE_WRITE,
            (MAX_WRITES + MAX_IMMEDIATES + 2 * MAX_PAYLOADS) as c_int,
        );
        // SAFETY: each object is made from live ones, which drop after it, both here on an error
        // and in the connection.
        let mut connection = unsafe {
            let channel = (library.ibv_create_comp_channel)(context);
            let channel = Owned::new(channel, library.ibv_destroy_comp_channel)?;
            sys::status(libc::fcntl(
                (*channel.as_ptr()).fd,
                libc::F_SETFL,
                libc::O_NONBLOCK,
            ))?;
            let queue =
                (library.ibv_create_cq)(context, entries, ptr::null_mut(), channel.as_ptr(), 0);
            let completions = Owned::new(queue, library.ibv_destroy_cq)?;
            let pair = |sends: usize, receives: usize| {
                let mut wanted = sys::QpInitAttr {
                    qp_context: ptr::null_mut(),
                    send_cq: queue,
                    recv_cq: queue,
                    srq: ptr::null_mut(),
                    cap: [sends as u32, receives as u32, 1, 1, 0],
                    qp_type: sys::QPT_RC,
                    sq_sig_all: 0,
                };
                let pair = (library.ibv_create_qp)(domain.pd.as_ptr(), &mut wanted);
                Owned::new(pair, library.ibv_destroy_qp)
            };
            let (inbox, outbox) = (
                Region::new(domain, bytes, remote)?,
                Region::new(domain, bytes, 0)?,
            );
            let pairs = [
                pair(MAX_WRITES, MAX_IMMEDIATES)?,
                pair(MAX_PAYLOADS, MAX_PAYLOADS)?,
            ];
            Connection {
                ours: Endpoint {
                    gid: gid.value.octets(),
                    lid: port.lid,
                    mtu: port.mtu,
                    queue_pairs: pairs.each_ref().map(|pair| (*pair.as_ptr()).qp_num),
                    // Random, so that a stray packet for an earlier holder of the number is dropped.
                    first_packet: RandomState::new().hash_one(0) as u32 & NUMBER_MASK,
                    inbox: inbox.at(0, 0).addr() as u64,
                    key: inbox.keys().rkey,
                },
                pairs: Some(pairs),
                sends: VecDeque::with_capacity(MAX_PAYLOADS),
                receives: VecDeque::with_capacity(MAX_PAYLOADS),
                completions,
                channel,
                inbox,
                outbox,
                copies: None,
                domain: domain.clone(),
                port,
                gid,
                peer: Endpoint::default(),
                writes_posted: 0,
                writes_finished: 0,
                has_failed: false,
            }
        };
        for (place, qp_access_flags) in [(WRITES, sys::ACCESS_REMOTE_WRITE), (PAYLOADS, 0)] {
            let attributes = sys::QpAttr {
                qp_state: sys::QPS_INIT,
                qp_access_flags,
                port_num: connection.port.number,
                ..sys::QpAttr::default()
            };
            connection.modify(place, attributes, sys::TO_INIT)?;
        }
        (0..MAX_IMMEDIATES).try_for_each(|_| connection.expect_immediate())?;
        Ok(connection)
    }

    /// Fails in a forked child too, since the queues are its parent's.
    #[inline]
    fn pair(&self, place: usize) -> io::Result<*mut sys::Qp> {
        match &self.pairs {
            Some(pairs) if !self.has_failed && self.domain.arena.process().is_current() => {
                Ok(pairs[place].as_ptr())
            }
            _ => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    #[inline]
    fn calls(&self) -> &sys::Context {
        // SAFETY: the device is open, and the part that is declared never changes.
        unsafe { &*self.domain.device.context.as_ptr() }
    }

    #[inline]
    fn check<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        self.has_failed |= result.is_err();
        result
    }

    fn modify(&self, place: usize, mut attributes: sys::QpAttr, mask: c_int) -> io::Result<()> {
        let modify = self.domain.device.library.ibv_modify_qp;
        // SAFETY: the queue pair is live, and the attributes hold no pointer.
        sys::status(unsafe { modify(self.pair(place)?, &mut attributes, mask) })
    }

    /// # Safety
    /// The device may read `buffer` until the request's completion, or the queue pair's end.
    #[inline]
    unsafe fn post_send(
        &mut self,
        place: usize,
        mut buffer: sys::Sge,
        request: sys::SendWr,
    ) -> io::Result<()> {
        let mut request = sys::SendWr {
            sg_list: &raw mut buffer,
            num_sge: 1,
            ..request
        };
        // SAFETY: the queue pair is live, and the call copies the request.
        let code = unsafe {
            (self.calls().post_send)(self.pair(place)?, &mut request, &mut ptr::null_mut())
        };
        self.check(sys::status(code))
    }

    /// # Safety
    /// The device may write `buffers` until the request's completion, or the queue pair's end.
    #[inline]
    unsafe fn post_receive(
        &mut self,
        place: usize,
        wr_id: u64,
        buffers: &mut [sys::Sge],
    ) -> io::Result<()> {
        let mut request = sys::RecvWr {
            wr_id,
            sg_list: buffers.as_mut_ptr(),
            num_sge: buffers.len() as c_int,
            ..sys::RecvWr::default()
        };
        // SAFETY: the queue pair is live, and the call copies the request.
        let code = unsafe {
            (self.calls().post_recv)(self.pair(place)?, &mut request, &mut ptr::null_mut())
        };
        self.check(sys::status(code))
    }

    /// # Safety
    /// As for `post_send`.
    unsafe fn post_payload(&mut self, buffer: sys::Sge) -> io::Result<()> {
        let request = sys::SendWr {
            wr_id: SEND,
            opcode: sys::WR_SEND,
            send_flags: sys::SEND_SIGNALED,
            ..sys::SendWr::default()
        };
        // SAFETY: the caller's promise.
        unsafe { self.post_send(PAYLOADS, buffer, request) }
    }

    fn expect_immediate(&mut self) -> io::Result<()> {
        // SAFETY: there is no buffer.
        unsafe { self.post_receive(WRITES, IMMEDIATE, &mut []) }
    }

    /// The device checks that the range is in the arena. A length of 0 would mean 2 GiB to some.
    fn in_arena(&mut self, start: *const u8, len: usize) -> io::Result<sys::Sge> {
        let buffer = (len > 0).then(|| sys::Sge {
            addr: start.addr() as u64,
            length: len as u32,
            lkey: self.domain.arena_key(),
        });
        self.check(buffer.ok_or_else(|| io::Error::other("a payload is empty")))
    }

    #[inline]
    fn next_arrival(&mut self) -> io::Result<Option<Arrival>> {
        self.pair(WRITES)?;
        loop {
            let mut done = sys::Wc::default();
            // SAFETY: the queue is live, and `done` has room for one completion.
            match unsafe { (self.calls().poll_cq)(self.completions.as_ptr(), 1, &mut done) } {
                0 => return Ok(None),
                1 if done.status == sys::WC_SUCCESS => {}
                1 => return Err(self.failure(done.status)),
                _ => return Err(io::Error::other("the RDMA completion queue failed")),
            }
            match done.wr_id {
                IMMEDIATE if done.wc_flags & sys::WC_WITH_IMM == 0 => {
                    return Err(io::Error::other(
                        "the peer sent a message in place of a write",
                    ));
                }
                IMMEDIATE => {
                    self.expect_immediate()?;
                    return Ok(Some(Arrival::Immediate(u32::from_be(done.imm_data))));
                }
                SEND => drop(self.sends.pop_front()),
                RECEIVE => {
                    let mut target = self.receives.pop_front().expect("a receive was posted");
                    target.advance(target.spare_len().min(done.byte_len as usize));
                    return Ok(Some(Arrival::Payload(target)));
                }
                number => self.writes_finished = number,
            }
        }
    }

    #[cold]
    fn failure(&self, status: u32) -> io::Error {
        // SAFETY: the call returns a static C string for any number.
        let cause = unsafe { sys::text((self.domain.device.library.ibv_wc_status_str)(status)) };
        let advice = match status {
            sys::WC_RETRY_EXC_ERR => ", so the peer is gone or the network drops RDMA",
            _ => "",
        };
        let device = &self.port.device;
        io::Error::other(format!(
            "the queue pair on {device} failed: {cause}{advice}"
        ))
    }
}

impl QueuePairs for Connection {
    fn endpoint(&self) -> Endpoint {
        self.ours
    }

    fn connect(&mut self, peer: &Endpoint) -> io::Result<()> {
        self.peer = *peer;
        let ah_attr = sys::AhAttr {
            grh: sys::GlobalRoute {
                dgid: peer.gid,
                sgid_index: self.gid.index,
                hop_limit: HOP_LIMIT,
                ..sys::GlobalRoute::default()
            },
            dlid: peer.lid,
            is_global: self.port.needs_global_route.into(),
            port_num: self.port.number,
            ..sys::AhAttr::default()
        };
        let connected = [WRITES, PAYLOADS].into_iter().try_for_each(|place| {
            let receiving = sys::QpAttr {
                qp_state: sys::QPS_RTR,
                ah_attr,
                path_mtu: peer.mtu.min(self.ours.mtu).max(1).into(),
                dest_qp_num: peer.queue_pairs[place] & NUMBER_MASK,
                rq_psn: peer.first_packet & NUMBER_MASK,
                min_rnr_timer: NOT_READY_TIMER,
                ..sys::QpAttr::default()
            };
            let sending = sys::QpAttr {
                qp_state: sys::QPS_RTS,
                sq_psn: self.ours.first_packet,
                timeout: ACK_TIMEOUT,
                retry_cnt: RETRIES,
                rnr_retry: NOT_READY_RETRIES,
                ..sys::QpAttr::default()
            };
            self.modify(place, receiving, sys::TO_RTR)?;
            self.modify(place, sending, sys::TO_RTS)
        });
        self.check(connected).map_err(|error| {
            let peer = std::net::Ipv6Addr::from(peer.gid).to_canonical();
            io::Error::other(format!(
                "{} has no path to the peer's GID {peer}: {error}. Put both ends on one RDMA \
                 network, or set ringweir.rdma.device",
                self.port
            ))
        })
    }

    #[inline]
    fn stage(&mut self, offset: usize, bytes: &[u8]) {
        self.outbox.store(offset, bytes);
    }

    #[inline]
    fn read(&self, offset: usize, bytes: &mut [u8]) {
        let from = self.inbox.at(offset, bytes.len());
        // The fences keep the copy a single one, made now: the device writes behind the compiler's
        // back, and the caller checks only the copy.
        fence(Ordering::Acquire);
        // SAFETY: the range is in the inbox, to which there is no reference. Any bytes are valid.
        unsafe { ptr::copy_nonoverlapping(from, bytes.as_mut_ptr(), bytes.len()) };
        fence(Ordering::Acquire);
    }

    #[inline]
    fn write(
        &mut self,
        range: Range<usize>,
        immediate: Option<u32>,
        confirm: bool,
    ) -> io::Result<()> {
        assert!(!range.is_empty(), "a write has no bytes");
        self.writes_posted += 1;
        let confirm = confirm || self.writes_posted.is_multiple_of(WRITES_PER_COMPLETION);
        let buffer = self.outbox.buffer(range.clone());
        let request = sys::SendWr {
            wr_id: self.writes_posted,
            opcode: immediate.map_or(sys::WR_RDMA_WRITE, |_| sys::WR_RDMA_WRITE_WITH_IMM),
            send_flags: if confirm { sys::SEND_SIGNALED } else { 0 },
            imm_data: immediate.unwrap_or(0).to_be(),
            remote_addr: self.peer.inbox.wrapping_add(range.start as u64),
            rkey: self.peer.key,
            ..sys::SendWr::default()
        };
        // SAFETY: the outbox stays mapped for as long as it is registered.
        unsafe { self.post_send(WRITES, buffer, request) }
    }

    fn is_registered(&self, payload: &[u8]) -> bool {
        self.domain.arena.holds(payload)
    }

    fn send(&mut self, payload: Slice) -> io::Result<()> {
        let buffer = self.in_arena(payload.as_ptr(), payload.len())?;
        self.sends.push_back(payload);
        // SAFETY: `sends` keeps the bytes, and a queue pair completes its sends in order.
        unsafe { self.post_payload(buffer) }
    }

    fn send_copy(&mut self, payload: &[u8]) -> io::Result<()> {
        assert!(self.sends.is_empty() && !payload.is_empty());
        let region = match self.copies.take() {
            Some(region) => region,
            // SAFETY: the domain drops after it.
            None => unsafe { Region::new(&self.domain, self.domain.arena.segment_bytes(), 0) }
                .map_err(|error| self.domain.device.refusal("register a buffer", &error))?,
        };
        let region = self.copies.insert(region);
        region.store(0, payload);
        let buffer = region.buffer(0..payload.len());
        self.sends.push_back(Slice::default());
        // SAFETY: the region stays mapped for as long as it is registered.
        unsafe { self.post_payload(buffer) }
    }

    fn receive(&mut self, mut target: Segment) -> io::Result<()> {
        let buffer = self.in_arena(target.spare_ptr(), target.spare_len());
        self.receives.push_back(target);
        // SAFETY: `receives` keeps the only view of the bytes, and a queue pair completes its
        // receives in order.
        unsafe { self.post_receive(PAYLOADS, RECEIVE, &mut [buffer?]) }
    }

    #[inline]
    fn poll(&mut self) -> io::Result<Option<Arrival>> {
        let arrival = self.next_arrival();
        self.check(arrival)
    }

    #[inline]
    fn unfinished(&self) -> Unfinished {
        Unfinished {
            writes: (self.writes_posted - self.writes_finished) as usize,
            sends: self.sends.len(),
            receives: self.receives.len(),
        }
    }

    fn arm(&mut self) -> io::Result<()> {
        self.pair(WRITES)?;
        // SAFETY: the queue is live.
        sys::status(unsafe { (self.calls().req_notify_cq)(self.completions.as_ptr(), 0) })
    }

    fn take_events(&mut self) {
        let (library, channel) = (self.domain.device.library, self.channel.as_ptr());
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live, and so is its one queue. Each event is acknowledged, without
        // which the queue could not be destroyed.
        unsafe {
            while self.domain.arena.process().is_current()
                && (library.ibv_get_cq_event)(channel, &mut queue, &mut context) == 0
            {
                (library.ibv_ack_cq_events)(queue, 1);
            }
        }
    }

    fn destroy(&mut self) -> io::Result<VecDeque<Segment>> {
        if let Some([writes, payloads]) = self.pairs.take() {
            drop(writes);
            if !payloads.destroy() {
                self.sends.drain(..).for_each(mem::forget);
                self.receives.drain(..).for_each(mem::forget);
                let device = &self.port.device;
                return Err(io::Error::other(format!(
                    "{device} refused to destroy a queue pair, so its segments are lost. Check the kernel's log"
                )));
            }
        }
        self.sends.clear();
        Ok(mem::take(&mut self.receives))
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel is live, and keeps its descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        _ = self.destroy();
    }
}
