//! What `send` and `recv` say to each other on their channels. docs/command.md specifies it.

use std::fmt;
use std::path::Path;

use ringweir::{ChannelEvent, UserEvent};

/// The receiver's channel back to the sender. No file can have its name.
pub(crate) const RECEIPTS: &str = "/receipts";
/// A sender offers this channel to ask whether the receiver takes entries.
pub(crate) const TREE: &str = "/tree";
/// The first record of a channel whose name starts so is an entry's header.
pub(crate) const ENTRY_PREFIX: &str = "/tree/";
pub(crate) const TEMPORARY_PREFIX: &str = ".ringweir-";
pub(crate) const TEMPORARY_SUFFIX: &str = ".part";

/// Linux's `NAME_MAX`.
const MAX_NAME_BYTES: usize = 255;
/// With the longest name of a channel, this keeps a receipt within the smallest segment.
const MAX_REASON_BYTES: usize = 2048;

const TRAILER: u8 = 1;
/// An unknown event of a lower kind may change what a file's bytes mean, so it fails the file.
const FIRST_OPTIONAL_EVENT: u8 = 128;

const ACCEPTED: u8 = 1;
const STORED: u8 = 2;
const FAILED: u8 = 3;

/// Says why `name` cannot be a file's, if it cannot.
pub(crate) fn check_name(name: &[u8]) -> Result<(), &'static str> {
    if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.contains(&0) {
        Err("it is not a plain file name")
    } else if name.len() > MAX_NAME_BYTES {
        Err("its name is longer than 255 bytes")
    } else if name.starts_with(TEMPORARY_PREFIX.as_bytes())
        && name.ends_with(TEMPORARY_SUFFIX.as_bytes())
    {
        Err("names like .ringweir-*.part are kept for the receiver's temporary files")
    } else {
        Ok(())
    }
}

/// The number makes the name unique. The rest is for people, who see it in metrics and warnings.
pub(crate) fn entry_channel(number: usize, path: &Path) -> String {
    let mut name = format!("{ENTRY_PREFIX}{number}/{}", path.display());
    name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
    name
}

/// The length and checksum of a whole file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    pub(crate) bytes: u64,
    pub(crate) crc: u64,
}

impl Fingerprint {
    fn encode(self, to: &mut Vec<u8>) {
        to.extend(self.bytes.to_le_bytes());
        to.extend(self.crc.to_le_bytes());
    }

    fn decode(from: &[u8]) -> Option<Self> {
        let (bytes, rest) = from.split_first_chunk()?;
        Some(Self {
            bytes: u64::from_le_bytes(*bytes),
            crc: u64::from_le_bytes(*rest.first_chunk()?),
        })
    }

    /// The event that follows a file's last record.
    pub(crate) fn trailer(self) -> ChannelEvent {
        let mut bytes = vec![TRAILER];
        self.encode(&mut bytes);
        ChannelEvent::User(UserEvent::new(&bytes).expect("17 bytes fit an event"))
    }

    /// Reads an event on a file's channel. `None` is one that may be passed over.
    pub(crate) fn of_trailer(event: &ChannelEvent) -> Result<Option<Self>, &'static str> {
        let ChannelEvent::User(bytes) = event else {
            return Ok(None);
        };
        match bytes.split_first() {
            Some((&TRAILER, rest)) => Self::decode(rest)
                .map(Some)
                .ok_or("its trailer is cut short"),
            Some((FIRST_OPTIONAL_EVENT.., _)) => Ok(None),
            _ => Err("its sender uses a feature that this `ringweir recv` lacks. Upgrade it"),
        }
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes with CRC {:016x}", self.bytes, self.crc)
    }
}

/// Computes a [`Fingerprint`] incrementally.
#[derive(Default)]
pub(crate) struct Digest {
    bytes: u64,
    crc: crc64fast::Digest,
}

impl Digest {
    pub(crate) fn add(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        self.crc.write(bytes);
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint {
            bytes: self.bytes,
            crc: self.crc.sum64(),
        }
    }
}

/// One record of the [`RECEIPTS`] channel.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Receipt {
    pub(crate) name: String,
    pub(crate) status: Status,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Status {
    /// The receiver is ready for the file's bytes.
    Accepted,
    /// The file is on disk under its name.
    Stored(Fingerprint),
    Failed(String),
}

impl Receipt {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut record = vec![match self.status {
            Status::Accepted => ACCEPTED,
            Status::Stored(_) => STORED,
            Status::Failed(_) => FAILED,
        }];
        record.extend((self.name.len() as u16).to_le_bytes());
        record.extend(self.name.as_bytes());
        match &self.status {
            Status::Accepted => {}
            Status::Stored(fingerprint) => fingerprint.encode(&mut record),
            Status::Failed(reason) => {
                record.extend(&reason.as_bytes()[..reason.floor_char_boundary(MAX_REASON_BYTES)]);
            }
        }
        record
    }

    /// `None` is a kind of receipt that may be passed over.
    pub(crate) fn decode(record: &[u8]) -> Result<Option<Self>, &'static str> {
        const MALFORMED: &str = "the receiver sent a malformed receipt";
        let Some((&kind @ (ACCEPTED | STORED | FAILED), rest)) = record.split_first() else {
            return Ok(None);
        };
        let (len, rest) = rest.split_first_chunk().ok_or(MALFORMED)?;
        let (name, body) = rest
            .split_at_checked(u16::from_le_bytes(*len).into())
            .ok_or(MALFORMED)?;
        let status = match kind {
            ACCEPTED => Status::Accepted,
            STORED => Status::Stored(Fingerprint::decode(body).ok_or(MALFORMED)?),
            _ => Status::Failed(String::from_utf8_lossy(body).into_owned()),
        };
        let name = str::from_utf8(name).map_err(|_| MALFORMED)?.to_owned();
        Ok(Some(Self { name, status }))
    }
}
