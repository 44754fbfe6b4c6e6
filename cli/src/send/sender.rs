//! The sending core's loop: it offers files, moves their segments and collects their receipts.

use std::collections::HashMap;
use std::error::Error;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringweir::{Core, ErrorKind, Event, Gate, Item, LinkId, OutChannel, Partition, Wait};

use super::outgoing::{Outgoing, READS_PER_FILE, Stage};
use super::reader::{self, Report};
use super::source::Source;
use crate::console;
use crate::transfer::entry::Kind;
use crate::transfer::protocol::{Digest, RECEIPTS, Receipt, Status, TREE};
use crate::transfer::{Progress, Stop, WorkerCpus, Workers, log_event};

/// How long a peer may take to offer its receipts, and so to show that it is a receiver of files.
const RECEIPTS_TIMEOUT: Duration = Duration::from_secs(30);
/// The most segments that one read fills.
const MAX_READ_SEGMENTS: usize = 16;

/// What ends the whole run. A file's own failure does not.
type Fatal = Box<dyn Error>;

pub(super) struct Limits {
    pub(super) parallel: usize,
    pub(super) arena_segments: usize,
}

pub(super) struct Sender<'a> {
    core: Core,
    link: LinkId,
    peer: &'a str,
    limits: Limits,
    partition: Partition,
    receipts: Gate,
    receipts_due: Option<Instant>,
    /// The offer of `TREE`, until the receiver has answered it. No file is offered meanwhile.
    tree_offer: Option<OutChannel>,
    files: HashMap<OutChannel, Outgoing>,
    channels: HashMap<Arc<str>, OutChannel>,
    readers: Workers<(OutChannel, Report)>,
    progress: &'a Progress,
}

impl<'a> Sender<'a> {
    pub(super) fn new(
        mut core: Core,
        link: LinkId,
        peer: &'a str,
        limits: Limits,
        worker_cpus: WorkerCpus,
        progress: &'a Progress,
    ) -> Result<Self, ringweir::Error> {
        Ok(Self {
            partition: core.empty_partition()?,
            receipts: core.empty_gate()?,
            readers: Workers::new(&core, worker_cpus),
            receipts_due: None,
            tree_offer: None,
            files: HashMap::new(),
            channels: HashMap::new(),
            core,
            link,
            peer,
            limits,
            progress,
        })
    }

    /// Runs until every file is confirmed or has failed, and ends the link.
    pub(super) fn run(
        mut self,
        sources: Vec<Source>,
        recursive: bool,
        stop: &Stop,
    ) -> Result<(), Fatal> {
        if recursive {
            self.tree_offer = Some(self.partition.join(&mut self.core, self.link, TREE)?);
        }
        match self.send(sources, stop) {
            Ok(()) => self.close(stop),
            Err(cause) => {
                self.core.abort_link(self.link, &cause.to_string())?;
                Err(cause)
            }
        }
    }

    fn send(&mut self, mut waiting: Vec<Source>, stop: &Stop) -> Result<(), Fatal> {
        waiting.reverse();
        while !(waiting.is_empty() && self.files.is_empty()) {
            if let Some(reason) = stop.reason() {
                return Err(reason.into());
            }
            while self.tree_offer.is_none()
                && self.files.len() < self.limits.parallel
                && let Some(source) = waiting.pop()
            {
                self.offer(source)?;
            }
            // A header must not wait for a buffer timeout, since its file waits for the answer.
            self.core.flush()?;
            self.wait()?;
            while let Some(event) = self.core.next_event() {
                self.on_event(event)?;
            }
            while let Some((channel, report)) = self.readers.next_report() {
                self.on_report(channel, report)?;
            }
            self.read_receipts()?;
        }
        Ok(())
    }

    fn close(&mut self, stop: &Stop) -> Result<(), Fatal> {
        self.core.close(self.link)?;
        while self.is_linked() && stop.reason().is_none() {
            self.core.poll(Wait::Sleep)?;
            while self.core.next_event().is_some() {}
        }
        Ok(())
    }

    fn is_linked(&self) -> bool {
        self.core.link_carrier(self.link).is_some()
    }

    /// It sleeps and never spins: the readers have better use for the CPU.
    fn wait(&mut self) -> Result<(), Fatal> {
        let Some(due) = self.receipts_due else {
            return Ok(self.core.poll(Wait::Sleep)?);
        };
        let left = due.checked_duration_since(Instant::now()).ok_or_else(|| {
            format!(
                "{} is a Ringweir node, but has not answered as `ringweir recv` does within \
                 {RECEIPTS_TIMEOUT:?}. Check the address",
                self.peer
            )
        })?;
        Ok(self.core.poll_timeout(Wait::Sleep, left)?)
    }

    fn offer(&mut self, source: Source) -> Result<(), Fatal> {
        let channel = self
            .partition
            .join(&mut self.core, self.link, &source.name)
            .map_err(|error| format!("cannot offer {:?}: {error}", source.entry.path()))?;
        self.channels.insert(source.name.clone(), channel);
        self.files.insert(channel, Outgoing::new(source));
        self.advance(channel);
        Ok(())
    }

    fn on_event(&mut self, event: Event) -> Result<(), Fatal> {
        match event {
            Event::Connected { .. } => self.receipts_due = Some(Instant::now() + RECEIPTS_TIMEOUT),
            Event::Offered { name, .. } if *name == *RECEIPTS && self.is_linked() => {
                self.receipts.join(&mut self.core, self.link, name)?;
                self.receipts_due = None;
            }
            Event::Offered { name, .. } => self.core.refuse_offer(self.link, &name)?,
            Event::Requested { name, .. } => self.core.refuse_request(self.link, &name)?,
            Event::Writable { channel, .. } => self.advance(channel),
            // When the receiver breaks a channel a receipt says why, and when the link does, `Closed`.
            Event::Finished {
                channel,
                result: Err(error),
                ..
            } if error.kind() == ErrorKind::InsufficientBuffers => self.fail(channel, error)?,
            Event::Closed { result, .. } => {
                // The last receipts may have come just before the end.
                let _ = self.read_receipts();
                result?;
                return Err(format!("{} closed the link too soon", self.peer).into());
            }
            other => log_event(&other, self.peer),
        }
        Ok(())
    }

    fn on_report(&mut self, channel: OutChannel, report: Report) -> Result<(), Fatal> {
        let Some(file) = self.files.get_mut(&channel) else {
            return Ok(());
        };
        match report {
            Report::Filled(buffers) => file.on_filled(buffers),
            Report::Ended(Ok(fingerprint)) => file.stage = Stage::Read(fingerprint),
            Report::Ended(Err(cause)) => self.fail(channel, cause)?,
        }
        self.advance(channel);
        Ok(())
    }

    fn advance(&mut self, channel: OutChannel) {
        // Readers hold a quarter of the arena at most, so that the rest can be in flight.
        let share = self.limits.arena_segments / 4 / READS_PER_FILE / self.files.len().max(1);
        if let Some(file) = self.files.get_mut(&channel) {
            let max_read_segments = share.clamp(1, MAX_READ_SEGMENTS);
            // An event follows every refusal: `Writable`, or `Finished`.
            let _ = file.advance(&mut self.core, channel, max_read_segments, self.progress);
        }
    }

    fn read_receipts(&mut self) -> Result<(), Fatal> {
        while let Some(item) = self.receipts.read(&mut self.core)? {
            match item {
                Item::Record(record) => {
                    if let Some(receipt) = Receipt::decode(&record)? {
                        self.on_receipt(receipt)?;
                    }
                }
                Item::End { result, .. } => {
                    result?;
                    return Err(format!("{} ended its receipts too soon", self.peer).into());
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn on_receipt(&mut self, Receipt { name, status }: Receipt) -> Result<(), Fatal> {
        if let Some(channel) = self.tree_offer.take_if(|_| name == TREE) {
            self.partition.leave(&mut self.core, channel)?;
            if status != Status::Accepted {
                return Err(format!(
                    "the receiver at {} is too old for --recursive. Upgrade it, or pipe `tar c` \
                     into `ringweir send ADDR -`",
                    self.peer
                )
                .into());
            }
        }
        let Some(&channel) = self.channels.get(&*name) else {
            return Ok(());
        };
        match (status, &self.files[&channel].stage) {
            (Status::Accepted, Stage::Offered) => self.start_reader(channel),
            (Status::Stored(stored), Stage::Sent(sent)) if stored == *sent => {
                let kind = self.files[&channel].source.entry.kind;
                self.progress.on_stored(kind, stored.bytes);
                self.forget(channel)
            }
            (Status::Failed(reason), _) => {
                self.fail(channel, format_args!("the receiver says: {reason}"))
            }
            _ => self.fail(
                channel,
                "the receiver's receipt does not match what was sent",
            ),
        }
    }

    fn start_reader(&mut self, channel: OutChannel) -> Result<(), Fatal> {
        let source = self.files[&channel].source.clone();
        if source.entry.kind == Kind::Directory {
            return self.on_report(channel, Report::Ended(Ok(Digest::default().fingerprint())));
        }
        let work = move |reads, reporter| reader::run(&source, channel, reads, &reporter);
        match self.readers.spawn(work) {
            Ok(reader) => {
                self.files
                    .entry(channel)
                    .and_modify(|file| file.stage = Stage::Reading(reader));
                self.advance(channel);
                Ok(())
            }
            Err(cause) => self.fail(channel, cause),
        }
    }

    fn fail(&mut self, channel: OutChannel, cause: impl Display) -> Result<(), Fatal> {
        if let Some(file) = self.files.get(&channel) {
            console::error(format_args!("{:?}: {cause}", file.source.entry.path()));
            self.progress.files_failed(1);
        }
        self.forget(channel)
    }

    /// Makes room for the next file. A channel that was not finished breaks.
    fn forget(&mut self, channel: OutChannel) -> Result<(), Fatal> {
        if let Some(file) = self.files.remove(&channel) {
            self.channels.remove(&file.source.name);
            self.partition.leave(&mut self.core, channel)?;
        }
        Ok(())
    }
}
