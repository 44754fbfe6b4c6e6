//! The files named on the command line, checked before anything is sent.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::failure::Failure;
use crate::transfer::protocol::check_name;

const STANDARD_INPUT: &str = "-";

#[derive(Clone)]
pub(super) struct Source {
    /// The name of its channel, and of the file at the receiver.
    pub(super) name: Arc<str>,
    /// Its size, unless it is a pipe or a device. Only the progress bar relies on it.
    pub(super) bytes: Option<u64>,
    path: PathBuf,
}

impl Source {
    pub(super) fn list(paths: &[PathBuf]) -> Result<Vec<Self>, Failure> {
        let mut seen = HashMap::new();
        let mut sources = Vec::new();
        for path in paths {
            let name = name_of(path)
                .map_err(|cause| Failure::Usage(format!("cannot send {path:?}: {cause}")))?;
            if let Some(first) = seen.insert(name, path) {
                return Err(Failure::Usage(format!(
                    "{first:?} and {path:?} would both arrive as {name:?}. Rename one, or send \
                     it to another receiver"
                )));
            }
            let bytes = size_of(path)
                .map_err(|cause| Failure::Failed(format!("cannot send {path:?}: {cause}")))?;
            sources.push(Self {
                name: name.into(),
                bytes,
                path: path.clone(),
            });
        }
        Ok(sources)
    }

    /// `None` for standard input.
    pub(super) fn path(&self) -> Option<&Path> {
        (self.path.as_os_str() != STANDARD_INPUT).then_some(&self.path)
    }

    /// Opening a named pipe waits for its writer.
    pub(super) fn open(&self) -> io::Result<File> {
        match self.path() {
            Some(path) => File::open(path),
            // `Stdin` would read through a buffer of its own.
            None => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        }
    }
}

fn name_of(path: &Path) -> Result<&str, &'static str> {
    if path.as_os_str() == STANDARD_INPUT {
        return Ok("stdin");
    }
    let name = path.file_name().unwrap_or_default().to_str();
    let name = name.ok_or("its name is not UTF-8, as a channel's must be. Rename it")?;
    check_name(name).map(|()| name)
}

fn size_of(path: &Path) -> io::Result<Option<u64>> {
    if path.as_os_str() == STANDARD_INPUT {
        return Ok(None);
    }
    let metadata = fs::metadata(path)?;
    if metadata.is_dir() {
        return Err(io::Error::other(
            "it is a directory. Name its files, or pipe `tar c` into `ringweir send ADDR -`",
        ));
    }
    Ok(metadata.is_file().then_some(metadata.len()))
}
