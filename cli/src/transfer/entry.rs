//! A file or an empty directory, and where it goes under the receiver's directory.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::protocol::check_name;

/// With this, a header fits the smallest segment.
const MAX_PATH_BYTES: usize = 4000;

const FILE: u8 = 1;
const DIRECTORY: u8 = 2;

/// The only bits of a mode that travel.
const EXECUTABLE_BITS: u8 = 0o111;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    File { executable_bits: u8 },
    Directory,
}

impl Kind {
    pub(crate) fn file_with_mode(mode: u32) -> Kind {
        let executable_bits = mode as u8 & EXECUTABLE_BITS;
        Kind::File { executable_bits }
    }
}

/// Its path is relative, and each part of it is a plain name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    path: PathBuf,
    pub(crate) kind: Kind,
}

impl Entry {
    pub(crate) fn new(path: &Path, kind: Kind) -> Result<Self, &'static str> {
        let bytes = path.as_os_str().as_bytes();
        if bytes.len() > MAX_PATH_BYTES {
            return Err("its path is longer than 4,000 bytes");
        }
        // `Path::components` would hide an empty part or a `.`.
        bytes.split(|byte| *byte == b'/').try_for_each(check_name)?;
        let path = path.to_owned();
        Ok(Self { path, kind })
    }

    /// The file that a channel with a plain name carries.
    pub(crate) fn named(name: &str) -> Result<Self, &'static str> {
        check_name(name.as_bytes())?;
        Self::new(name.as_ref(), Kind::file_with_mode(0))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The first record of an entry's channel.
    pub(crate) fn header(&self) -> Vec<u8> {
        let start = match self.kind {
            Kind::File { executable_bits } => [FILE, executable_bits],
            Kind::Directory => [DIRECTORY, 0],
        };
        [&start, self.path.as_os_str().as_bytes()].concat()
    }

    pub(crate) fn of_header(record: &[u8]) -> Result<Self, String> {
        let (kind, path) = match record {
            [FILE, mode, path @ ..] => (Kind::file_with_mode((*mode).into()), path),
            [DIRECTORY, _, path @ ..] => (Kind::Directory, path),
            [] | [_] => return Err("its header is cut short".into()),
            _ => return Err("this `ringweir recv` does not know its kind. Upgrade it".into()),
        };
        let shown = OsStr::from_bytes(&path[..path.len().min(256)]);
        Self::new(OsStr::from_bytes(path).as_ref(), kind)
            .map_err(|cause| format!("the path {shown:?} is refused: {cause}"))
    }
}
