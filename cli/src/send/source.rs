//! What the command line names, checked before anything is sent.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};

use super::tree;
use crate::failure::Failure;
use crate::transfer::entry::{Entry, Kind};
use crate::transfer::protocol::{check_name, entry_channel};

const STANDARD_INPUT: &str = "-";

#[derive(Clone)]
pub(super) struct Source {
    /// The name of its channel.
    pub(super) name: Arc<str>,
    pub(super) entry: Entry,
    /// Its size, unless it is a pipe or a device. Only the progress bar relies on it.
    pub(super) bytes: Option<u64>,
    path: PathBuf,
}

#[derive(Default)]
pub(super) struct Sources {
    pub(super) list: Vec<Source>,
    /// What was found in a directory, and is neither a file nor a directory.
    pub(super) skipped: u64,
}

impl Sources {
    pub(super) fn find(paths: &[PathBuf], recursive: bool) -> Result<Self, Failure> {
        let mut seen = HashMap::new();
        let mut sources = Self::default();
        for path in paths {
            let name = name_of(path, recursive).map_err(unfit(path))?;
            if let Some(first) = seen.insert(name.clone(), path) {
                return Err(Failure::Usage(format!(
                    "{first:?} and {path:?} would both arrive as {name:?}. Rename one, or send \
                     it to another receiver"
                )));
            }
            let metadata = (path.as_os_str() != STANDARD_INPUT).then(|| fs::metadata(path));
            let metadata = metadata.transpose().map_err(unreadable(path))?;
            match (metadata.as_ref().is_some_and(Metadata::is_dir), recursive) {
                (true, true) => tree::walk(&mut sources, path, name.as_ref())?,
                (true, false) => {
                    let cause = io::Error::other("it is a directory. Give --recursive");
                    return Err(unreadable(path)(cause));
                }
                (false, true) => sources.add_entry(path, name.as_ref(), metadata.as_ref())?,
                (false, false) => {
                    let name = name.to_string_lossy();
                    let entry = Entry::named(&name).map_err(unfit(path))?;
                    sources.add(name.into(), entry, path, metadata.as_ref());
                }
            }
        }
        Ok(sources)
    }

    /// Adds a file or an empty directory whose path travels in a header.
    pub(super) fn add_entry(
        &mut self,
        path: &Path,
        arrives_as: &Path,
        metadata: Option<&Metadata>,
    ) -> Result<(), Failure> {
        let kind = match metadata {
            Some(metadata) if metadata.is_dir() => Kind::Directory,
            _ => Kind::file_with_mode(metadata.map_or(0, Metadata::mode)),
        };
        let entry = Entry::new(arrives_as, kind).map_err(unfit(path))?;
        let name = entry_channel(self.list.len(), arrives_as);
        self.add(name.into(), entry, path, metadata);
        Ok(())
    }

    fn add(&mut self, name: Arc<str>, entry: Entry, path: &Path, metadata: Option<&Metadata>) {
        let bytes = match entry.kind {
            Kind::Directory => Some(0),
            Kind::File { .. } => metadata.filter(|it| it.is_file()).map(Metadata::len),
        };
        self.list.push(Source {
            name,
            entry,
            bytes,
            path: path.to_owned(),
        });
    }
}

impl Source {
    /// `None` for standard input.
    pub(super) fn path(&self) -> Option<&Path> {
        (self.path.as_os_str() != STANDARD_INPUT).then_some(&self.path)
    }

    /// Opening a named pipe waits for its writer.
    pub(super) fn open(&self) -> io::Result<File> {
        match self.path() {
            // It was found in a directory as a regular file, and may have been replaced since.
            Some(path) if self.entry.path().iter().count() > 1 => {
                let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
                let is_file = file.metadata()?.is_file();
                (is_file.then_some(file))
                    .ok_or_else(|| io::Error::other("it is no longer a regular file"))
            }
            Some(path) => File::open(path),
            // `Stdin` would read through a buffer of its own.
            None => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        }
    }
}

fn name_of(path: &Path, recursive: bool) -> Result<OsString, &'static str> {
    let name = match path.file_name() {
        _ if path.as_os_str() == STANDARD_INPUT => "stdin".into(),
        // `.` and `..` arrive under the names that they stand for.
        None if recursive => {
            let real = fs::canonicalize(path).unwrap_or_default();
            real.file_name().unwrap_or_default().to_owned()
        }
        name => name.unwrap_or_default().to_owned(),
    };
    if !recursive && name.to_str().is_none() {
        return Err("its name is not UTF-8, as a channel's must be. Give --recursive");
    }
    check_name(name.as_bytes()).map(|()| name)
}

fn unfit(path: &Path) -> impl Fn(&str) -> Failure {
    move |cause| Failure::Usage(format!("cannot send {path:?}: {cause}"))
}

pub(super) fn unreadable(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::Failed(format!("cannot send {path:?}: {error}"))
}
