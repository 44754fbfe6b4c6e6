//! A receiving core's loop: it admits senders and their files, and answers each file with receipts.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use ringweir::{Core, Error, Event, GateId, LinkId, Wait};

use super::incoming::Incoming;
use super::peer::Peer;
use super::shared::Shared;
use super::writer::Report;
use crate::console;
use crate::transfer::entry::{Entry, Kind};
use crate::transfer::protocol::{ENTRY_PREFIX, Fingerprint, Status, TREE};
use crate::transfer::{Workers, log_event};

pub(super) struct Receiver<'a> {
    core: Core,
    shared: &'a Shared,
    peers: HashMap<LinkId, Peer>,
    /// Each file has a gate of its own, so leaving one unread holds back that file alone.
    files: HashMap<GateId, Incoming<'a>>,
    /// The files that wait for their `--limit`, and until when.
    throttled: HashMap<GateId, Instant>,
    writers: Workers<(GateId, Report)>,
    has_written: bool,
}

impl<'a> Receiver<'a> {
    /// Serves until there is a request to stop, and leaves no temporary file behind.
    pub(super) fn run(core: Core, shared: &'a Shared) -> Result<(), Error> {
        shared.stop.register(core.waker());
        let mut receiver = Self {
            writers: Workers::new(&core, shared.worker_cpus),
            core,
            shared,
            peers: HashMap::new(),
            files: HashMap::new(),
            throttled: HashMap::new(),
            has_written: false,
        };
        let outcome = receiver.serve().inspect_err(|error| shared.stop_for(error));
        drop(receiver.files);
        // A write to a pipe that nobody reads cannot be interrupted, and leaves nothing to remove.
        if !shared.output.is_stream() {
            receiver.writers.wait();
        }
        outcome
    }

    fn serve(&mut self) -> Result<(), Error> {
        loop {
            if let Some(reason) = self.shared.stop.reason() {
                let is_stream = self.shared.output.is_stream();
                if (self.peers.values()).all(|peer| is_stream && !peer.is_linked()) {
                    self.shared.progress.files_failed(self.files.len());
                    return Ok(());
                }
                for link in self.peers.keys() {
                    self.core.abort_link(*link, reason)?;
                }
            }
            self.wait()?;
            while let Some(event) = self.core.next_event() {
                self.on_event(event)?;
            }
            while let Some((gate, report)) = self.writers.next_report() {
                self.on_report(gate, report)?;
            }
            self.advance_throttled()?;
            self.admit_files();
            self.remove_closed_peers();
            // A sender waits for its receipts, so they must not wait for a buffer timeout.
            if std::mem::take(&mut self.has_written) {
                self.core.flush()?;
            }
        }
    }

    /// It sleeps and never spins: the writers have better use for the CPU.
    fn wait(&mut self) -> Result<(), Error> {
        match self.throttled.values().min() {
            Some(due) => {
                let left = due.saturating_duration_since(Instant::now());
                self.core.poll_timeout(Wait::Sleep, left)
            }
            None => self.core.poll(Wait::Sleep),
        }
    }

    fn on_event(&mut self, event: Event) -> Result<(), Error> {
        match event {
            Event::Accepted { link, .. } => self.on_accepted(link)?,
            Event::TurnedAway { peer, error, .. } => {
                console::warn(format_args!("turned {peer} away: {error}"));
            }
            Event::Offered { link, name, .. } => {
                if let Some(peer) = self.peers.get_mut(&link) {
                    peer.offers.push_back(name);
                }
            }
            Event::Requested { link, name, .. } => self.core.refuse_request(link, &name)?,
            Event::Readable { gate, .. } => self.advance(gate)?,
            Event::Writable { .. } => {
                for peer in self.peers.values_mut() {
                    self.has_written |= peer.send_receipts(&mut self.core);
                }
            }
            Event::Closed { link, result, .. } => self.on_closed(link, result),
            Event::Resumed { link, .. } | Event::Stalled { link, .. } => {
                if let Some(peer) = self.peers.get(&link) {
                    log_event(&event, &peer.address);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn on_accepted(&mut self, link: LinkId) -> Result<(), Error> {
        let Some(address) = Peer::address_of(&self.core, link) else {
            return Ok(());
        };
        let capacity = &self.shared.capacity;
        let opened = if capacity.take_sender() {
            Peer::open(&mut self.core, link, address.clone())
                .map_err(|error| error.to_string())
                .inspect_err(|_| capacity.return_sender())
        } else if self.shared.once {
            Err("`ringweir recv --once` has its sender already".to_owned())
        } else {
            Err(format!(
                "`ringweir recv` has {} senders, which is all that it has room for. Try again \
                 later, or raise its taskmanager.memory.network.min",
                capacity.max_senders
            ))
        };
        match opened {
            Ok(peer) => {
                self.shared.progress.begin();
                self.peers.insert(link, peer);
                Ok(())
            }
            Err(reason) => {
                console::warn(format_args!("turned {address} away: {reason}"));
                self.core.abort_link(link, &reason)
            }
        }
    }

    fn on_closed(&mut self, link: LinkId, result: Result<(), Error>) {
        let Some(peer) = self.peers.get_mut(&link) else {
            return;
        };
        if let Err(error) = &result {
            console::error(format_args!("sender {}: {error}", peer.address));
            if self.shared.once || self.shared.stop.reason().is_some() {
                self.shared.broken.store(true, Ordering::Relaxed);
            }
        }
        self.shared.progress.files_failed(peer.offers.len());
        peer.on_closed();
        for file in self.files.values_mut().filter(|file| file.link == link) {
            file.abandon("its link ended before it was whole");
        }
    }

    /// Removes the senders whose links are over and whose writers have ended.
    fn remove_closed_peers(&mut self) {
        let is_gone = |_: &LinkId, peer: &mut Peer| !peer.is_linked() && peer.open_files == 0;
        for _ in self.peers.extract_if(is_gone) {
            if self.shared.once {
                let reason = "`ringweir recv --once` has had its sender";
                self.shared.stop.request(reason.into());
            } else {
                self.shared.capacity.return_sender();
            }
        }
    }

    fn admit_files(&mut self) {
        while let Some((link, name)) = self.next_offer() {
            if *name == *TREE {
                self.answer_tree_offer(link);
            } else if let Err(cause) = self.open(link, &name) {
                self.end_file(link, &name, Path::new(&*name), Err(cause));
            }
        }
    }

    fn answer_tree_offer(&mut self, link: LinkId) {
        // Both calls fail only for a link of another core.
        let _ = self.core.refuse_offer(link, TREE);
        if self.shared.output.is_stream() {
            let reason = "`ringweir recv --out -` takes one file. Send it without --recursive";
            let _ = self.core.abort_link(link, reason);
        }
        self.free_slot(link, TREE, Status::Accepted);
    }

    /// Reserves a slot for the oldest offer of the sender that has the fewest files open.
    fn next_offer(&mut self) -> Option<(LinkId, Arc<str>)> {
        let waiting = self
            .peers
            .iter_mut()
            .filter(|(_, peer)| peer.can_open_file());
        let (link, peer) = waiting.min_by_key(|(_, peer)| peer.open_files)?;
        let capacity = &self.shared.capacity;
        let name = peer
            .offers
            .pop_front_if(|_| capacity.take_file(peer.open_files))?;
        peer.open_files += 1;
        Some((*link, name))
    }

    fn open(&mut self, link: LinkId, name: &Arc<str>) -> Result<(), String> {
        let entry = self.check_offer(link, name);
        let core = &mut self.core;
        let (entry, gate) = entry
            .map_err(str::to_owned)
            .and_then(|entry| {
                Ok((
                    entry,
                    core.gate([(link, name)]).map_err(|it| it.to_string())?,
                ))
            })
            .inspect_err(|_| drop(core.refuse_offer(link, name)))?;
        let (id, output) = (gate.id(), self.shared.output.clone());
        let writer = self.writers.spawn(move |jobs, reporter| {
            output.receive(jobs, |report| reporter.send((id, report)));
        })?;
        let mut file = Incoming::new(link, name.clone(), gate, writer, &self.shared.limits);
        if let Some(entry) = entry {
            file.begin(entry);
        }
        self.files.insert(id, file);
        Ok(())
    }

    /// Returns what the channel carries, unless its header will say.
    fn check_offer(&mut self, link: LinkId, name: &str) -> Result<Option<Entry>, &'static str> {
        let is_stream = self.shared.output.is_stream();
        if name.starts_with(ENTRY_PREFIX) && !is_stream {
            return Ok(None);
        }
        let entry = Entry::named(name)?;
        let peer = self.peers.get_mut(&link).expect("it has made an offer");
        if std::mem::replace(&mut peer.has_had_file, true) && is_stream {
            return Err("`ringweir recv --out -` takes one file, and has it. Give it a directory");
        }
        Ok(Some(entry))
    }

    fn advance(&mut self, gate: GateId) -> Result<(), Error> {
        if let Some(file) = self.files.get_mut(&gate)
            && let Some(due) = file.advance(&mut self.core)?
        {
            self.throttled.insert(gate, due);
        }
        Ok(())
    }

    fn advance_throttled(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        let due: Vec<_> = self.throttled.extract_if(|_, due| *due <= now).collect();
        due.into_iter().try_for_each(|(gate, _)| self.advance(gate))
    }

    fn on_report(&mut self, gate: GateId, report: Report) -> Result<(), Error> {
        let Some(file) = self.files.get_mut(&gate) else {
            return Ok(());
        };
        let (link, name) = (file.link, file.name.clone());
        match report {
            Report::Created => self.send_receipt(link, &name, Status::Accepted),
            Report::Written(records) => {
                file.on_written(records.len());
                self.shared
                    .progress
                    .moved(records.iter().map(|record| record.len()).sum());
                self.advance(gate)?;
            }
            Report::Ended(outcome) => {
                let label = file.label().to_owned();
                self.files.remove(&gate);
                self.throttled.remove(&gate);
                self.end_file(link, &name, &label, outcome);
            }
        }
        Ok(())
    }

    /// Reports how a file ended, to the user and to its sender, and frees its slot.
    fn end_file(
        &mut self,
        link: LinkId,
        name: &str,
        label: &Path,
        outcome: Result<(Kind, Fingerprint), String>,
    ) {
        let status = match outcome {
            Ok((kind, fingerprint)) => {
                self.shared.progress.on_stored(kind, fingerprint.bytes);
                Status::Stored(fingerprint)
            }
            Err(cause) => {
                let address = self.peers[&link].address.clone();
                console::error(format_args!("{label:?} from {address}: {cause}"));
                self.shared.progress.files_failed(1);
                Status::Failed(cause)
            }
        };
        self.free_slot(link, name, status);
    }

    /// Sends the last receipt for an offer that had a slot.
    fn free_slot(&mut self, link: LinkId, name: &str, status: Status) {
        let peer = self.peers.get_mut(&link);
        peer.expect("a sender outlasts its files").open_files -= 1;
        self.send_receipt(link, name, status);
        self.shared.capacity.return_file();
        // An offer on another core may wait for that slot.
        self.shared.stop.wake_cores();
    }

    fn send_receipt(&mut self, link: LinkId, name: &str, status: Status) {
        if let Some(peer) = self.peers.get_mut(&link) {
            self.has_written |= peer.send_receipt(&mut self.core, name, status);
        }
    }
}
