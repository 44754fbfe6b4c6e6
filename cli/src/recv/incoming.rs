//! One file on its way in: its records go from its gate to its writer, in the segments that they
//! arrived in. A segment is credited again only once it is written, so the disk sets the pace.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use ringweir::{Core, Error, ErrorKind, Gate, Item, LinkId};

use super::pace::Pace;
use super::writer::Job;
use crate::transfer::protocol::Fingerprint;

/// Credit bounds the segments that a writer holds, but a segment can carry thousands of records.
const MOST_RECORDS_HELD: usize = 128;

pub(super) struct Incoming {
    pub(super) link: LinkId,
    pub(super) name: Arc<str>,
    /// `None` once the writer has had its last job.
    gate: Option<Gate>,
    writer: mpsc::Sender<Job>,
    records_held: usize,
    trailer: Option<Fingerprint>,
    pace: Pace,
}

impl Incoming {
    pub(super) fn new(
        link: LinkId,
        name: Arc<str>,
        gate: Gate,
        writer: mpsc::Sender<Job>,
        pace: Pace,
    ) -> Self {
        Self {
            link,
            name,
            gate: Some(gate),
            writer,
            records_held: 0,
            trailer: None,
            pace,
        }
    }

    pub(super) fn on_written(&mut self, records: usize) {
        self.records_held -= records;
    }

    /// Hands the writer all that it and the pace allow. Returns the time to come back, if the pace
    /// stands in the way.
    pub(super) fn advance(&mut self, core: &mut Core) -> Result<Option<Instant>, Error> {
        let Some(gate) = &mut self.gate else {
            return Ok(None);
        };
        let now = Instant::now();
        let (mut records, mut last_job) = (Vec::new(), None);
        while last_job.is_none()
            && self.records_held < MOST_RECORDS_HELD
            && self.pace.allows(now)
            && let Some(item) = gate.read(core)?
        {
            let record = match item {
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
            self.pace.on_read(record.len(), now);
            self.records_held += 1;
            records.push(record);
        }
        if !records.is_empty() {
            self.give(Job::Write(records));
        }
        if let Some(job) = last_job {
            self.end_with(job);
        }
        Ok(self.pace.due_after(now))
    }

    /// A file that has wholly arrived is stored all the same.
    pub(super) fn abandon(&mut self, cause: &str) {
        self.end_with(Job::Abandon(cause.into()));
    }

    fn end_with(&mut self, job: Job) {
        if self.gate.take().is_some() {
            self.give(job);
        }
    }

    fn give(&self, job: Job) {
        // A writer that has gone has left a note that says why.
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
