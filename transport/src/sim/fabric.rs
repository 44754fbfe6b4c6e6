//! Queue pairs with no device: operations that land late and in pieces, that fail, and that flush.
//!
//! It keeps to what the verbs promise and no more. Each queue pair is in order, but the two of a
//! connection overtake each other, the halves of a write land in either order, a buffer is read only
//! when its operation is carried out, and a completion comes some time after that.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ringweir_engine::verbs::{
    Arrival, Endpoint, MAX_IMMEDIATES, MAX_PAYLOADS, MAX_WRITES, QueuePairs, Unfinished,
    WRITES_PER_COMPLETION,
};
use ringweir_engine::{Arena, Segment, Slice};

use super::Rng;
use crate::io::Fabric;
use crate::time::Time;

/// How long an operation is tried before its queue pair fails.
const RETRY_LIMIT: Duration = Duration::from_millis(500);

/// What can befall an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// Half of it lands, and then its own end fails.
    Sender,
    /// Half of it lands, and then the other end fails.
    Receiver,
    /// All of it lands, but its own end fails all the same, as when the acknowledgement is lost.
    Acknowledgement,
}

/// The fabric between the two ends of the links to one listener.
#[derive(Default)]
pub(crate) struct Conditions {
    /// The longest that an operation takes to land, and a completion to follow.
    pub(crate) lateness: Duration,
    /// Each fault, and the operations that pass between the one before and it.
    pub(crate) faults: VecDeque<(usize, Fault)>,
    /// While it is down, no queue pair is made and no operation lands.
    pub(crate) is_down: bool,
    /// A queue pair that has receives posted cannot be destroyed.
    pub(crate) keeps_buffers: bool,
}

enum Work {
    Write {
        range: Range<usize>,
        immediate: Option<u32>,
        /// Its number, if it is to complete.
        confirms: Option<u64>,
    },
    Send(Box<dyn AsRef<[u8]> + Send>),
}

struct Operation {
    work: Work,
    due: Time,
    is_half_done: bool,
}

enum Done {
    Immediate(u32),
    Wrote(u64),
    Sent,
    /// With the bytes that the oldest receive got.
    Received(usize),
    Failed,
}

#[derive(Default)]
struct End {
    route: u16,
    peer: Option<u32>,
    outbox: Vec<u8>,
    inbox: Vec<u8>,
    /// Writes, and then payloads.
    queues: [VecDeque<Operation>; 2],
    receives: VecDeque<Segment>,
    /// How many of `receives` are filled, and how many immediates have not been polled.
    filled: usize,
    immediates: usize,
    /// Completions that are on their way, for each queue pair, and those that can be polled.
    coming: [VecDeque<(Time, Done)>; 2],
    completions: VecDeque<Done>,
    has_failed: bool,
    is_armed: bool,
    bell: Option<UnixStream>,
}

impl End {
    fn complete(&mut self, done: Done) {
        self.completions.push_back(done);
        if let Some(mut bell) = self.bell.as_ref().filter(|_| self.is_armed) {
            self.is_armed = false;
            bell.write_all(&[0]).expect("the other end is open");
        }
    }

    /// What was posted is flushed: it never lands, and its buffers stay until `destroy`.
    fn fail(&mut self, at: Time) {
        if !std::mem::replace(&mut self.has_failed, true) {
            self.coming[0].push_back((at, Done::Failed));
        }
    }
}

pub(crate) struct Switch {
    now: Time,
    rng: Rng,
    ends: BTreeMap<u32, End>,
    opened: u32,
    /// By the listener's port.
    pub(super) routes: BTreeMap<u16, Conditions>,
    /// Notices that woke a peer and brought no bytes, and operations that found no receive.
    pub(crate) bare_notices: u64,
    pub(crate) not_ready: u64,
}

/// The switch is behind a lock only because queue pairs go from core to core.
#[derive(Clone)]
pub(crate) struct SimFabric(Arc<Mutex<Switch>>);

impl SimFabric {
    pub(super) fn new(rng: Rng) -> SimFabric {
        SimFabric(Arc::new(Mutex::new(Switch {
            now: Time::default(),
            rng,
            ends: BTreeMap::new(),
            opened: 0,
            routes: BTreeMap::new(),
            bare_notices: 0,
            not_ready: 0,
        })))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Switch> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The fabric as one node has it, with its arena registered.
impl Fabric for (SimFabric, Arena) {
    type Pairs = SimPairs;
    const DROP_GRACE: Duration = Duration::ZERO;

    fn check(&self) -> io::Result<()> {
        Ok(())
    }

    fn prepare(&self, _local: SocketAddr) -> io::Result<()> {
        Ok(())
    }

    fn open(&self, local: SocketAddr, box_bytes: usize) -> io::Result<SimPairs> {
        let mut switch = self.0.lock();
        if switch.routes.entry(local.port()).or_default().is_down {
            return Err(io::Error::other("port 1 of sim0 is down"));
        }
        let (events, bell) = UnixStream::pair()?;
        events.set_nonblocking(true)?;
        let end = End {
            route: local.port(),
            outbox: vec![0; box_bytes],
            inbox: vec![0; box_bytes],
            bell: Some(bell),
            ..End::default()
        };
        switch.opened += 1;
        let number = switch.opened;
        switch.ends.insert(number, end);
        Ok(SimPairs {
            fabric: self.0.clone(),
            arena: self.1.clone(),
            number,
            events,
            writes: 0,
            unfinished: Unfinished::default(),
        })
    }
}

impl Switch {
    pub(crate) fn conditions(&mut self, route: SocketAddr) -> &mut Conditions {
        self.routes.entry(route.port()).or_default()
    }

    pub(super) fn open_ends(&self) -> usize {
        self.ends.len()
    }

    /// Overwrites a part of each inbox, and gives each end an immediate that its peer never sent.
    pub(crate) fn make_noise(&mut self, rng: &mut Rng) {
        for end in self.ends.values_mut() {
            let start = rng.scale(end.inbox.len());
            let noisy = end.inbox[start..].iter_mut().take(rng.scale(20_000));
            noisy.for_each(|byte| *byte = rng.next() as u8);
            end.immediates += 1;
            let mask = rng.pick(&[u32::MAX, 0xFFF, 0x30_0000, 0x30_0FFF]);
            end.complete(Done::Immediate(rng.next() as u32 & mask));
        }
    }

    fn end(&mut self, number: u32) -> &mut End {
        self.ends.get_mut(&number).expect("its handle is alive")
    }

    /// A time from now on, which is often soon and now and then as late as the route allows.
    fn later(&mut self, route: u16) -> Time {
        let lateness = self.routes[&route].lateness;
        let span = if self.rng.one_in(8) {
            lateness
        } else {
            lateness / 16
        };
        self.now + Duration::from_nanos(500) + self.rng.span(span)
    }

    fn post(&mut self, number: u32, queue: usize, work: Work) {
        let route = self.end(number).route;
        let due = self.later(route);
        let end = self.end(number);
        assert!(
            end.peer.is_some(),
            "a queue pair sends before it is connected"
        );
        end.queues[queue].push_back(Operation {
            work,
            due,
            is_half_done: false,
        });
    }

    /// Does all that the devices can do at this instant.
    pub(super) fn work(&mut self, now: Time) {
        self.now = now;
        for number in self.ends.keys().copied().collect::<Vec<_>>() {
            let mut end = self.ends.remove(&number).expect("it was just listed");
            for queue in 0..2 {
                while !end.has_failed
                    && end.queues[queue].front().is_some_and(|it| it.due <= now)
                    && self.carry_out(number, &mut end, queue)
                {}
            }
            self.ends.insert(number, end);
        }
        for end in self.ends.values_mut() {
            for queue in 0..2 {
                while let Some((_, done)) = end.coming[queue].pop_front_if(|it| it.0 <= now) {
                    end.complete(done);
                }
            }
        }
    }

    /// Takes the oldest operation of `queue` one step on. Returns whether it has finished.
    fn carry_out(&mut self, number: u32, end: &mut End, queue: usize) -> bool {
        let (now, second_half_at, completes_at) =
            (self.now, self.later(end.route), self.later(end.route));
        let conditions = self.routes.get_mut(&end.route).expect("opening lists it");
        let peer = end.peer.and_then(|peer| self.ends.get_mut(&peer));
        let Some(peer) = peer.filter(|it| !it.has_failed && !conditions.is_down) else {
            end.fail(now + RETRY_LIMIT);
            return false;
        };
        assert_eq!(peer.peer, Some(number), "the target is not connected yet");
        let operation = end.queues[queue].front_mut().expect("one is due");
        let (source, target, halves) = match &operation.work {
            Work::Write { immediate, .. }
                if immediate.is_some() && peer.immediates == MAX_IMMEDIATES =>
            {
                self.not_ready += 1;
                operation.due = now + Duration::from_micros(640);
                return false;
            }
            Work::Write { range, .. } => (
                &end.outbox[range.clone()],
                &mut peer.inbox[range.clone()],
                range.len() / 2,
            ),
            Work::Send(payload) => {
                let payload = (**payload).as_ref();
                let target = peer.receives.get_mut(peer.filled);
                let target = target.expect("a payload was sent before its receive was posted");
                if target.spare_len() < payload.len() {
                    end.fail(now);
                    peer.fail(now);
                    return false;
                }
                (payload, target.spare_mut(), payload.len() / 2)
            }
        };
        if !std::mem::replace(&mut operation.is_half_done, true) {
            let half = if self.rng.one_in(2) {
                0..halves
            } else {
                halves..source.len()
            };
            target[half.clone()].copy_from_slice(&source[half]);
            operation.due = second_half_at;
            return false;
        }
        let fault = conditions
            .faults
            .pop_front_if(|it| it.0 == 0)
            .map(|it| it.1);
        if let Some((clear, _)) = conditions.faults.front_mut().filter(|_| fault.is_none()) {
            *clear -= 1;
        }
        match fault {
            Some(Fault::Sender) => end.fail(completes_at),
            Some(Fault::Receiver) => peer.fail(now),
            _ => target[..source.len()].copy_from_slice(source),
        }
        if matches!(fault, Some(Fault::Sender | Fault::Receiver)) {
            return false;
        }
        // The sender's buffer is let go of here, which is never later than its completion.
        let (arrived, done) = match end.queues[queue].pop_front().expect("it is there").work {
            Work::Write {
                range,
                immediate,
                confirms,
            } => {
                peer.immediates += usize::from(immediate.is_some());
                self.bare_notices += u64::from(immediate.is_some() && range.start == 0);
                (immediate.map(Done::Immediate), confirms.map(Done::Wrote))
            }
            Work::Send(payload) => {
                peer.filled += 1;
                (
                    Some(Done::Received((*payload).as_ref().len())),
                    Some(Done::Sent),
                )
            }
        };
        arrived.into_iter().for_each(|it| peer.complete(it));
        match fault {
            Some(_) => end.fail(now + RETRY_LIMIT),
            None => end.coming[queue].extend(done.map(|it| (completes_at, it))),
        }
        true
    }

    /// When there may be more to do.
    pub(super) fn next_change(&self) -> Option<Time> {
        let of_end = |end: &End| {
            let live = end.queues.iter().filter(|_| !end.has_failed);
            let operations = live.filter_map(|queue| Some(queue.front()?.due));
            let completions = end.coming.iter().filter_map(|it| Some(it.front()?.0));
            operations.chain(completions).min()
        };
        let next = self.ends.values().filter_map(of_end).min();
        next.map(|next| next.max(self.now))
    }
}

pub(crate) struct SimPairs {
    fabric: SimFabric,
    arena: Arena,
    number: u32,
    events: UnixStream,
    writes: u64,
    unfinished: Unfinished,
}

impl AsFd for SimPairs {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

impl QueuePairs for SimPairs {
    fn endpoint(&self) -> Endpoint {
        Endpoint {
            queue_pairs: [self.number; 2],
            ..Endpoint::default()
        }
    }

    fn connect(&mut self, peer: &Endpoint) -> io::Result<()> {
        self.fabric.lock().end(self.number).peer = Some(peer.queue_pairs[0]);
        Ok(())
    }

    fn stage(&mut self, offset: usize, bytes: &[u8]) {
        self.fabric.lock().end(self.number).outbox[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.fabric.lock().end(self.number).inbox[offset..][..bytes.len()]);
    }

    fn write(
        &mut self,
        range: Range<usize>,
        immediate: Option<u32>,
        confirm: bool,
    ) -> io::Result<()> {
        self.writes += 1;
        self.unfinished.writes += 1;
        assert!(self.unfinished.writes <= MAX_WRITES && !range.is_empty());
        let confirm = confirm || self.writes.is_multiple_of(WRITES_PER_COMPLETION);
        let work = Work::Write {
            range,
            immediate,
            confirms: confirm.then_some(self.writes),
        };
        self.fabric.lock().post(self.number, 0, work);
        Ok(())
    }

    fn is_registered(&self, payload: &[u8]) -> bool {
        self.arena.holds(payload)
    }

    fn send(&mut self, payload: Slice) -> io::Result<()> {
        self.unfinished.sends += 1;
        assert!(self.unfinished.sends <= MAX_PAYLOADS && self.is_registered(&payload));
        (self.fabric.lock()).post(self.number, 1, Work::Send(Box::new(payload)));
        Ok(())
    }

    fn send_copy(&mut self, payload: &[u8]) -> io::Result<()> {
        self.unfinished.sends += 1;
        assert!(self.unfinished.sends == 1 && payload.len() <= self.arena.segment_bytes());
        (self.fabric.lock()).post(self.number, 1, Work::Send(Box::new(payload.to_vec())));
        Ok(())
    }

    fn receive(&mut self, target: Segment) -> io::Result<()> {
        self.unfinished.receives += 1;
        assert!(self.unfinished.receives <= MAX_PAYLOADS && target.spare_len() > 0);
        (self.fabric.lock().end(self.number).receives).push_back(target);
        Ok(())
    }

    fn poll(&mut self) -> io::Result<Option<Arrival>> {
        let mut switch = self.fabric.lock();
        let end = switch.end(self.number);
        while let Some(done) = end.completions.pop_front() {
            match done {
                Done::Failed => return Err(io::Error::other("the queue pair on sim0 failed")),
                Done::Wrote(number) => self.unfinished.writes = (self.writes - number) as usize,
                Done::Sent => self.unfinished.sends -= 1,
                Done::Immediate(word) => {
                    end.immediates -= 1;
                    return Ok(Some(Arrival::Immediate(word)));
                }
                Done::Received(bytes) => {
                    let mut target = end.receives.pop_front().expect("it was posted");
                    target.advance(bytes);
                    end.filled -= 1;
                    self.unfinished.receives -= 1;
                    return Ok(Some(Arrival::Payload(target)));
                }
            }
        }
        Ok(None)
    }

    fn unfinished(&self) -> Unfinished {
        self.unfinished
    }

    fn arm(&mut self) -> io::Result<()> {
        self.fabric.lock().end(self.number).is_armed = true;
        Ok(())
    }

    fn take_events(&mut self) {
        while matches!(self.events.read(&mut [0]), Ok(1)) {}
    }

    fn destroy(&mut self) -> io::Result<VecDeque<Segment>> {
        let mut switch = self.fabric.lock();
        let end = switch.end(self.number);
        (end.has_failed, end.queues, end.coming) = (true, Default::default(), Default::default());
        end.completions.clear();
        let (receives, route) = (std::mem::take(&mut end.receives), end.route);
        match switch.routes[&route].keeps_buffers && !receives.is_empty() {
            true => Err(io::Error::other("sim0 refused to destroy a queue pair")),
            false => Ok(receives),
        }
    }
}

impl Drop for SimPairs {
    fn drop(&mut self) {
        self.fabric.lock().ends.remove(&self.number);
    }
}
