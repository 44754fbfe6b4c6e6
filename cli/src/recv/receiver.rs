//! A receiving core's loop: it admits senders and their files, and answers each file with receipts.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use ringweir::{Core, Error, Event, GateId, LinkId, Wait};

use super::Shared;
use super::incoming::Incoming;
use super::pace::Pace;
use super::peer::Peer;
use super::writer::Note;
use crate::console;
use crate::transfer::protocol::{Fingerprint, Verdict, check_name};
use crate::transfer::{Workers, mention};

pub(super) struct Receiver<'a> {
    core: Core,
    shared: &'a Shared,
    peers: HashMap<LinkId, Peer>,
    /// Each file has a gate of its own, so leaving one unread holds back that file alone.
    files: HashMap<GateId, Incoming>,
    /// The files that wait for their `--limit`, and until when.
    paced: HashMap<GateId, Instant>,
    writers: Workers<(GateId, Note)>,
    has_written: bool,
}

impl<'a> Receiver<'a> {
    /// Serves until there is a request to stop, and leaves no temporary file behind.
    pub(super) fn run(core: Core, shared: &'a Shared) -> Result<(), Error> {
        shared.stop.enrol(core.waker());
        let mut receiver = Self {
            writers: Workers::new(&core, shared.home),
            core,
            shared,
            peers: HashMap::new(),
            files: HashMap::new(),
            paced: HashMap::new(),
            has_written: false,
        };
        let outcome = receiver.serve().inspect_err(|error| shared.stop_for(error));
        drop(receiver.files);
        receiver.writers.wait();
        outcome
    }

    fn serve(&mut self) -> Result<(), Error> {
        loop {
            if let Some(reason) = self.shared.stop.reason() {
                if self.peers.is_empty() {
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
            while let Some((gate, note)) = self.writers.next_note() {
                self.on_note(gate, note)?;
            }
            self.advance_paced()?;
            self.admit_files();
            self.dismiss_peers();
            // A sender waits for its receipts, so they must not wait for a buffer timeout.
            if std::mem::take(&mut self.has_written) {
                self.core.flush()?;
            }
        }
    }

    /// It sleeps and never spins: the writers have better use for the CPU.
    fn wait(&mut self) -> Result<(), Error> {
        match self.paced.values().min() {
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
                    mention(&event, peer.address);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn on_accepted(&mut self, link: LinkId) -> Result<(), Error> {
        let Some(address) = self.core.peer_address(link) else {
            return Ok(());
        };
        let capacity = &self.shared.capacity;
        let greeted = if capacity.take_sender() {
            Peer::greet(&mut self.core, link, address)
                .map_err(|error| error.to_string())
                .inspect_err(|_| capacity.return_sender())
        } else if self.shared.once {
            Err("`ringweir recv --once` has its sender already".to_owned())
        } else {
            Err(format!(
                "`ringweir recv` has {} senders, which is all that it has room for. Try again \
                 later, or raise its taskmanager.memory.network.min",
                capacity.most_senders
            ))
        };
        match greeted {
            Ok(peer) => {
                self.shared.tally.begin();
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
        self.shared.tally.files_failed(peer.offers.len());
        peer.on_closed();
        for file in self.files.values_mut().filter(|file| file.link == link) {
            file.abandon("its link ended before it was whole");
        }
    }

    /// Lets go of the senders whose links are over and whose writers have ended.
    fn dismiss_peers(&mut self) {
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
            if let Err(cause) = self.open(link, &name) {
                self.settle(link, &name, Err(cause));
            }
        }
    }

    /// Takes room for the oldest offer of the sender that has the fewest files open.
    fn next_offer(&mut self) -> Option<(LinkId, Arc<str>)> {
        let waiting = self
            .peers
            .iter_mut()
            .filter(|(_, peer)| peer.wants_a_turn());
        let (link, peer) = waiting.min_by_key(|(_, peer)| peer.open_files)?;
        let capacity = &self.shared.capacity;
        let name = peer
            .offers
            .pop_front_if(|_| capacity.take_file(peer.open_files))?;
        peer.open_files += 1;
        Some((*link, name))
    }

    fn open(&mut self, link: LinkId, name: &Arc<str>) -> Result<(), String> {
        let core = &mut self.core;
        let gate = check_name(name)
            .map_err(str::to_owned)
            .and_then(|()| core.gate([(link, name)]).map_err(|error| error.to_string()))
            .inspect_err(|_| drop(core.refuse_offer(link, name)))?;
        let (id, directory, own_name) = (gate.id(), self.shared.directory.clone(), name.clone());
        let writer = self.writers.spawn(move |jobs, post| {
            directory.receive(&own_name, jobs, |note| post.send((id, note)));
        })?;
        let rate = self.shared.limits.get(&**name);
        let pace = rate.map_or(Pace::Free, |rate| Pace::limited(*rate));
        let file = Incoming::new(link, name.clone(), gate, writer, pace);
        self.files.insert(id, file);
        Ok(())
    }

    fn advance(&mut self, gate: GateId) -> Result<(), Error> {
        if let Some(file) = self.files.get_mut(&gate)
            && let Some(due) = file.advance(&mut self.core)?
        {
            self.paced.insert(gate, due);
        }
        Ok(())
    }

    fn advance_paced(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        let due: Vec<_> = self.paced.extract_if(|_, due| *due <= now).collect();
        due.into_iter().try_for_each(|(gate, _)| self.advance(gate))
    }

    fn on_note(&mut self, gate: GateId, note: Note) -> Result<(), Error> {
        let Some(file) = self.files.get_mut(&gate) else {
            return Ok(());
        };
        let (link, name) = (file.link, file.name.clone());
        match note {
            Note::Created => self.tell(link, &name, Verdict::Accepted),
            Note::Written(records) => {
                file.on_written(records.len());
                self.shared
                    .tally
                    .moved(records.iter().map(|record| record.len()).sum());
                self.advance(gate)?;
            }
            Note::Ended(outcome) => {
                self.files.remove(&gate);
                self.paced.remove(&gate);
                self.settle(link, &name, outcome);
            }
        }
        Ok(())
    }

    /// Tells everyone how a file ended, and frees its room.
    fn settle(&mut self, link: LinkId, name: &str, outcome: Result<Fingerprint, String>) {
        let peer = self
            .peers
            .get_mut(&link)
            .expect("a sender outlasts its files");
        peer.open_files -= 1;
        let verdict = match outcome {
            Ok(fingerprint) => {
                self.shared.tally.file_stored(fingerprint.bytes);
                Verdict::Stored(fingerprint)
            }
            Err(cause) => {
                console::error(format_args!("{name:?} from {}: {cause}", peer.address));
                self.shared.tally.files_failed(1);
                Verdict::Failed(cause)
            }
        };
        self.tell(link, name, verdict);
        self.shared.capacity.return_file();
        // An offer on another core may wait for that room.
        self.shared.stop.wake_cores();
    }

    fn tell(&mut self, link: LinkId, name: &str, verdict: Verdict) {
        if let Some(peer) = self.peers.get_mut(&link) {
            self.has_written |= peer.tell(&mut self.core, name, verdict);
        }
    }
}
