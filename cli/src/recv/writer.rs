//! The worker that writes one file straight from the segments that it arrived in.
//!
//! The bytes go to a temporary file, which takes its name only once it is checked and on disk.

use std::fs::{self, File};
use std::io::{self, IoSlice, Write};
use std::iter;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;

use ringweir::OwnedRecord;
use tempfile::NamedTempFile;

use crate::failure::Failure;
use crate::transfer::protocol::{Digest, Fingerprint, TEMPORARY_PREFIX, TEMPORARY_SUFFIX};

const EXISTS: &str = "it exists already. Remove it, or give `ringweir recv` --force";

pub(super) enum Job {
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
    Ended(Result<Fingerprint, String>),
}

/// Where the files go.
pub(super) struct Directory {
    path: PathBuf,
    handle: File,
    force: bool,
}

impl Directory {
    pub(super) fn open(path: &Path, force: bool) -> Result<Self, Failure> {
        let open = || {
            fs::create_dir_all(path)?;
            let directory = Self {
                path: path.to_owned(),
                handle: File::open(path)?,
                force,
            };
            directory.temporary().map(|_| directory)
        };
        open().map_err(|error| {
            Failure::Failed(format!("cannot write files in {path:?} (--out): {error}"))
        })
    }

    fn temporary(&self) -> io::Result<NamedTempFile> {
        // Unlike `tempfile_in`, this follows the umask, and keeps the directory's path out of an
        // error that a sender will see.
        tempfile::Builder::new()
            .prefix(TEMPORARY_PREFIX)
            .suffix(TEMPORARY_SUFFIX)
            .make_in(&self.path, |path| File::create_new(path))
    }

    /// Does the `jobs` of the file `name`, which is a plain file name.
    pub(super) fn receive(&self, name: &str, jobs: Receiver<Job>, report: impl Fn(Report)) {
        let outcome = self.write(&self.path.join(name), jobs, &report);
        report(Report::Ended(outcome));
    }

    fn write(
        &self,
        path: &Path,
        jobs: Receiver<Job>,
        report: impl Fn(Report),
    ) -> Result<Fingerprint, String> {
        // Fail early, to spare the transfer. What protects a file is the rename in `store`.
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => return Err("a directory has its name".into()),
            Ok(_) if !self.force => return Err(EXISTS.into()),
            _ => {}
        }
        let mut file = self.temporary().map_err(cannot("create"))?;
        report(Report::Created);

        let mut digest = Digest::default();
        loop {
            let (records, ending) = take_all(&jobs);
            records.iter().for_each(|record| digest.add(record));
            append(file.as_file_mut(), &records).map_err(cannot("write"))?;
            report(Report::Written(records));
            if let Some(sent) = ending.transpose()? {
                let got = digest.fingerprint();
                if got != sent {
                    return Err(format!(
                        "its checksum does not match: {sent} were sent, and {got} came. Send it again"
                    ));
                }
                return self.store(file, path).map(|()| sent);
            }
        }
    }

    /// The bytes are synced before the name is given, or a crash could leave the name without them.
    fn store(&self, file: NamedTempFile, path: &Path) -> Result<(), String> {
        file.as_file().sync_all().map_err(cannot("sync"))?;
        let named = if self.force {
            file.persist(path)
        } else {
            file.persist_noclobber(path)
        };
        named.map_err(|failed| match failed.error.kind() {
            io::ErrorKind::AlreadyExists => EXISTS.into(),
            _ => cannot("name")(failed.error),
        })?;
        self.handle
            .sync_all()
            .map_err(cannot("sync the directory of"))
    }
}

fn cannot(verb: &str) -> impl Fn(io::Error) -> String {
    move |error| format!("cannot {verb} it: {error}")
}

/// Waits for a job, and takes those behind it too: the slower the disk, the larger the writes.
fn take_all(jobs: &Receiver<Job>) -> (Vec<OwnedRecord>, Option<Result<Fingerprint, String>>) {
    let first = jobs
        .recv()
        .unwrap_or_else(|_| Job::Abandon("its core has stopped".into()));
    let mut records = Vec::new();
    for job in iter::once(first).chain(jobs.try_iter()) {
        match job {
            Job::Write(more) => records.extend(more),
            Job::Store(sent) => return (records, Some(Ok(sent))),
            Job::Abandon(cause) => return (Vec::new(), Some(Err(cause))),
        }
    }
    (records, None)
}

fn append(file: &mut File, records: &[OwnedRecord]) -> io::Result<()> {
    let mut slices: Vec<_> = records.iter().map(|record| IoSlice::new(record)).collect();
    let mut rest = &mut slices[..];
    // This passes over empty records, of which a write would make nothing.
    IoSlice::advance_slices(&mut rest, 0);
    while !rest.is_empty() {
        match file.write_vectored(rest) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut rest, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
