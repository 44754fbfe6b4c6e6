//! The worker that writes one file straight from the segments that it arrived in.
//!
//! The bytes go to a temporary file, which takes its name only once it is checked and on disk.

use std::fs::{self, File, Permissions};
use std::io::{self, IoSlice, Write};
use std::os::unix::fs::PermissionsExt;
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

pub(super) enum Note {
    Created,
    Written {
        records: usize,
        bytes: usize,
    },
    /// The last note. The temporary file is gone by now.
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
        tempfile::Builder::new()
            .prefix(TEMPORARY_PREFIX)
            .suffix(TEMPORARY_SUFFIX)
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(&self.path)
            // The library's text holds the directory's path, which is not for a sender to see.
            .map_err(|error| error.kind().into())
    }

    /// Does the `jobs` of the file `name`, which is a plain file name.
    pub(super) fn receive(&self, name: &str, jobs: Receiver<Job>, tell: impl Fn(Note)) {
        let outcome = self.write(&self.path.join(name), jobs, &tell);
        tell(Note::Ended(outcome));
    }

    fn write(
        &self,
        path: &Path,
        jobs: Receiver<Job>,
        tell: impl Fn(Note),
    ) -> Result<Fingerprint, String> {
        // This look only spares a transfer in vain. It is `store` that keeps a file safe.
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => return Err("a directory has its name".into()),
            Ok(_) if !self.force => return Err(EXISTS.into()),
            _ => {}
        }
        let mut file = self.temporary().map_err(cannot("create"))?;
        tell(Note::Created);

        let mut digest = Digest::default();
        for job in jobs {
            match job {
                Job::Write(records) => {
                    records.iter().for_each(|record| digest.add(record));
                    let bytes = append(file.as_file_mut(), &records).map_err(cannot("write"))?;
                    let records = records.len();
                    tell(Note::Written { records, bytes });
                }
                Job::Store(sent) if sent == digest.fingerprint() => {
                    return self.store(file, path).map(|()| sent);
                }
                Job::Store(sent) => {
                    let got = digest.fingerprint();
                    return Err(format!(
                        "its checksum does not match: {sent} were sent, and {got} came. Send it again"
                    ));
                }
                Job::Abandon(cause) => return Err(cause),
            }
        }
        Err("its core has stopped".into())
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

/// Gives the number of bytes.
fn append(file: &mut File, records: &[OwnedRecord]) -> io::Result<usize> {
    let mut slices: Vec<_> = records.iter().map(|record| IoSlice::new(record)).collect();
    let (mut rest, mut bytes) = (&mut slices[..], 0);
    // This passes over empty records, of which a write would make nothing.
    IoSlice::advance_slices(&mut rest, 0);
    while !rest.is_empty() {
        match file.write_vectored(rest) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => {
                IoSlice::advance_slices(&mut rest, written);
                bytes += written;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(bytes)
}
