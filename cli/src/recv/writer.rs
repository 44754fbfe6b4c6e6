//! The worker that writes one file straight from the segments that it arrived in.
//!
//! In a directory, the bytes go to a temporary file, which takes its name only once it is checked
//! and on disk.

use std::fs::File;
use std::io::{self, IoSlice, IsTerminal, Write};
use std::iter;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::mpsc::Receiver;

use ringweir::OwnedRecord;

use super::directory::{Directory, cannot};
use crate::failure::Failure;
use crate::transfer::Blocking;
use crate::transfer::entry::{Entry, Kind};
use crate::transfer::protocol::{Digest, Fingerprint};

pub(super) enum Job {
    /// The first job, unless the file is abandoned before its name is known.
    Create(Entry),
    Write(Vec<OwnedRecord>),
    /// All has come, and this is what the sender says that it was.
    Store(Fingerprint),
    Abandon(String),
}

pub(super) enum Report {
    Created,
    /// Written records go back for the core to drop together: dropped on this thread, each would
    /// wake the core and be credited alone.
    Written(Vec<OwnedRecord>),
    /// The last report. The temporary file is gone by now.
    Ended(Result<(Kind, Fingerprint), String>),
}

/// Where the files go.
pub(super) enum Output {
    Directory(Directory),
    /// Standard output, which takes one file.
    Stream(File),
}

impl Output {
    pub(super) fn open(path: &Path, force: bool) -> Result<Self, Failure> {
        if path.as_os_str() != "-" {
            return Directory::open(path, force).map(Self::Directory);
        }
        if io::stdout().is_terminal() {
            return Err(Failure::Usage(
                "--out - would let a sender's bytes steer this terminal. Redirect standard output, \
                 or pipe it to a pager"
                    .into(),
            ));
        }
        // `Stdout` would write through a buffer of its own.
        let descriptor = io::stdout().as_fd().try_clone_to_owned();
        Ok(Self::Stream(descriptor.map_err(Failure::of_output)?.into()))
    }

    pub(super) fn is_stream(&self) -> bool {
        matches!(self, Self::Stream(_))
    }

    /// Does the `jobs` of one file or directory.
    pub(super) fn receive(&self, jobs: Receiver<Job>, report: impl Fn(Report)) {
        let outcome = match next_job(&jobs) {
            Job::Create(entry) => self.write(&entry, jobs, &report).map(|it| (entry.kind, it)),
            Job::Abandon(cause) => Err(cause),
            Job::Write(_) | Job::Store(_) => Err("it has no header".into()),
        };
        report(Report::Ended(outcome));
    }

    fn write(
        &self,
        entry: &Entry,
        jobs: Receiver<Job>,
        report: impl Fn(Report),
    ) -> Result<Fingerprint, String> {
        let path = entry.path();
        match (self, entry.kind) {
            (Self::Stream(file), _) => {
                let sent = copy(jobs, Blocking(file), report)?;
                if file.metadata().is_ok_and(|it| it.is_file()) {
                    file.sync_all().map_err(cannot("sync"))?;
                }
                Ok(sent)
            }
            (Self::Directory(directory), Kind::Directory) => {
                directory.make(path)?;
                // An empty slice takes no byte, so a directory that brings any fails.
                copy(jobs, &mut [][..], report)
            }
            (Self::Directory(directory), Kind::File { executable_bits }) => {
                let (parent, name) = path.parent().zip(path.file_name()).expect("it is checked");
                let temporary = directory.create(parent, name, executable_bits)?;
                let sent = copy(jobs, Blocking(&temporary.file), report)?;
                temporary.store(name).map(|()| sent)
            }
        }
    }
}

/// Writes all that comes, and checks it against what its sender says that it was.
fn copy(
    jobs: Receiver<Job>,
    mut to: impl Write,
    report: impl Fn(Report),
) -> Result<Fingerprint, String> {
    report(Report::Created);
    let mut digest = Digest::default();
    loop {
        let (records, ending) = take_all(&jobs);
        records.iter().for_each(|record| digest.add(record));
        append(&mut to, &records).map_err(cannot("write"))?;
        report(Report::Written(records));
        if let Some(sent) = ending.transpose()? {
            let got = digest.fingerprint();
            return (got == sent).then_some(sent).ok_or_else(|| {
                format!(
                    "its checksum does not match: {sent} were sent, and {got} came. Send it again"
                )
            });
        }
    }
}

fn next_job(jobs: &Receiver<Job>) -> Job {
    jobs.recv()
        .unwrap_or_else(|_| Job::Abandon("its core has stopped".into()))
}

/// Waits for a job, and takes those behind it too: the slower the disk, the larger the writes.
fn take_all(jobs: &Receiver<Job>) -> (Vec<OwnedRecord>, Option<Result<Fingerprint, String>>) {
    let mut records = Vec::new();
    for job in iter::once(next_job(jobs)).chain(jobs.try_iter()) {
        match job {
            Job::Create(_) => unreachable!("a file is created once"),
            Job::Write(more) => records.extend(more),
            Job::Store(sent) => return (records, Some(Ok(sent))),
            Job::Abandon(cause) => return (Vec::new(), Some(Err(cause))),
        }
    }
    (records, None)
}

fn append(file: &mut impl Write, records: &[OwnedRecord]) -> io::Result<()> {
    let mut slices: Vec<_> = records.iter().map(|record| IoSlice::new(record)).collect();
    let mut rest = &mut slices[..];
    // This passes over empty records, of which a write would make nothing.
    IoSlice::advance_slices(&mut rest, 0);
    while !rest.is_empty() {
        match file.write_vectored(rest)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut rest, written),
        }
    }
    Ok(())
}
