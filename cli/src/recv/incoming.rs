//! One file on its way in: its records go from its gate to its writer, in the segments that they
//! arrived in. A segment is credited again only once it is written, so the disk sets the pace.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use ringweir::{Core, Error, ErrorKind, Gate, Item, LinkId};

use super::rate_limit::RateLimit;
use super::writer::Job;
use crate::transfer::entry::Entry;
use crate::transfer::protocol::Fingerprint;

/// The most records that a writer holds. Credit bounds only segments, which can carry thousands.
const MAX_RECORDS_HELD: usize = 128;

pub(super) struct Incoming<'a> {
    pub(super) link: LinkId,
    /// The name of its channel.
    pub(super) name: Arc<str>,
    /// `None` until an entry's header has come.
    path: Option<PathBuf>,
    limits: &'a HashMap<PathBuf, u64>,
    /// `None` once the writer has had its last job.
    gate: Option<Gate>,
    writer: mpsc::Sender<Job>,
    records_held: usize,
    trailer: Option<Fingerprint>,
    rate_limit: RateLimit,
}

impl<'a> Incoming<'a> {
    pub(super) fn new(
        link: LinkId,
        name: Arc<str>,
        gate: Gate,
        writer: mpsc::Sender<Job>,
        limits: &'a HashMap<PathBuf, u64>,
    ) -> Self {
        Self {
            link,
            name,
            path: None,
            limits,
            gate: Some(gate),
            writer,
            records_held: 0,
            trailer: None,
            rate_limit: RateLimit::Free,
        }
    }

    /// Says what the channel carries.
    pub(super) fn begin(&mut self, entry: Entry) {
        if let Some(rate) = self.limits.get(entry.path()) {
            self.rate_limit = RateLimit::limited(*rate);
        }
        self.path = Some(entry.path().to_owned());
        self.send_job(Job::Create(entry));
    }

    /// What to call it in a message.
    pub(super) fn label(&self) -> &Path {
        self.path.as_deref().unwrap_or(Path::new(&*self.name))
    }

    pub(super) fn on_written(&mut self, records: usize) {
        self.records_held -= records;
    }

    /// Hands the writer all that it can take. If the rate limit stops that, returns when to call
    /// this again.
    pub(super) fn advance(&mut self, core: &mut Core) -> Result<Option<Instant>, Error> {
        if self.gate.is_none() {
            return Ok(None);
        }
        let now = Instant::now();
        let (mut records, mut last_job) = (Vec::new(), None);
        while last_job.is_none()
            && self.records_held < MAX_RECORDS_HELD
            && self.rate_limit.allows(now)
            && let Some(gate) = &mut self.gate
            && let Some(item) = gate.read(core)?
        {
            let record = match item {
                Item::Record(header) if self.path.is_none() => {
                    match Entry::of_header(&header) {
                        Ok(entry) => self.begin(entry),
                        Err(cause) => last_job = Some(Job::Abandon(cause)),
                    }
                    continue;
                }
                Item::Chunk(_) if self.path.is_none() => {
                    last_job = Some(Job::Abandon("its header is too long".into()));
                    continue;
                }
                Item::Record(record) => record.retain(),
                Item::Chunk(chunk) => chunk.retain(),
                Item::Event { event, .. } => {
                    match Fingerprint::of_trailer(&event) {
                        Ok(trailer) => self.trailer = trailer.or(self.trailer),
                        Err(cause) => last_job = Some(Job::Abandon(cause.into())),
                    }
                    continue;
                }
                Item::End { result, .. } => {
                    last_job = Some(ending(result, self.trailer));
                    continue;
                }
                _ => {
                    last_job = Some(Job::Abandon("its sender put a barrier in it".into()));
                    continue;
                }
            };
            self.rate_limit.on_read(record.len(), now);
            self.records_held += 1;
            records.push(record);
        }
        if !records.is_empty() {
            self.send_job(Job::Write(records));
        }
        if let Some(job) = last_job {
            self.end_with(job);
        }
        Ok(self.rate_limit.due_after(now))
    }

    /// Fails the file, unless all of it has arrived already.
    pub(super) fn abandon(&mut self, cause: &str) {
        self.end_with(Job::Abandon(cause.into()));
    }

    fn end_with(&mut self, job: Job) {
        if self.gate.take().is_some() {
            self.send_job(job);
        }
    }

    fn send_job(&self, job: Job) {
        // A writer that has gone has reported why, so the error is ignored.
        let _ = self.writer.send(job);
    }
}

fn ending(result: Result<(), Error>, trailer: Option<Fingerprint>) -> Job {
    match (result, trailer) {
        (Ok(()), Some(fingerprint)) => Job::Store(fingerprint),
        (Ok(()), None) => Job::Abandon("it ended without a checksum. Use `ringweir send`".into()),
        (Err(error), _) if error.kind() == ErrorKind::Aborted => {
            Job::Abandon("its sender gave it up, and says why at its own end".into())
        }
        (Err(error), _) => Job::Abandon(error.to_string()),
    }
}
