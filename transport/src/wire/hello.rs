//! The handshake: one message of fixed size from the end that dials, and one in reply.

use bytes::{Buf, BufMut};

use super::label::Label;

pub(crate) const HELLO_BYTES: usize = 128;
pub(crate) const MAGIC: &[u8; 8] = b"RINGWEIR";
pub(crate) const VERSION: u16 = 1;
/// Stands for whichever core accepted the connection.
pub(crate) const ANY_CORE: u16 = u16::MAX;

/// Optional feature: this end wants checksums. They are on if either end does.
pub(crate) const CHECKSUMS: u32 = 1;
/// Optional feature: this end resumes links. They resume if both ends do.
pub(crate) const RESUMPTION: u32 = 2;

/// Optional feature: this end knows runs. They are used if both ends do.
pub(crate) const RUNS: u32 = 4;

/// Optional feature: this end knows the `Skipped` event.
pub(crate) const SKIPS: u32 = 16;

/// Required feature: this is no hello, but the start of a meeting for RDMA.
pub(crate) const RDMA: u32 = 128;

pub(crate) type Token = [u8; 16];

/// What a dialler asks for, or what an acceptor answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    /// The dialler has never had an answer for this token.
    New,
    Resume,
    Welcome,
    VersionMismatch,
    FeatureMismatch,
    SegmentSizeMismatch,
    NoSuchCore,
    TooManyLinks,
    ArenaFull,
    UnknownLink,
    /// The dialler spoke TLS, or something else, to a plain port.
    NotAHello,
    /// A refusal that a later version knows.
    Other,
}

impl Status {
    fn from_code(code: u16) -> Status {
        use Status::*;
        let known = [
            New,
            Resume,
            Welcome,
            VersionMismatch,
            FeatureMismatch,
            SegmentSizeMismatch,
            NoSuchCore,
            TooManyLinks,
            ArenaFull,
            UnknownLink,
            NotAHello,
        ];
        known.get(usize::from(code)).copied().unwrap_or(Other)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hello {
    pub(crate) oldest_version: u16,
    pub(crate) newest_version: u16,
    pub(crate) status: Status,
    /// The core wanted; in a welcome, the core reached; in `NoSuchCore`, how many there are.
    pub(crate) core: u16,
    /// Features that the other end must know.
    pub(crate) required_features: u32,
    pub(crate) optional_features: u32,
    pub(crate) segment_bytes: u32,
    /// The largest head that this end reads.
    pub(crate) head_bytes: u32,
    pub(crate) node: Token,
    pub(crate) token: Token,
    /// Rises with each dial, so that a connection that was overtaken cannot displace a newer one.
    pub(crate) epoch: u64,
    /// How many numbered frames this end has received whole.
    pub(crate) position: u64,
    /// Only a dialler has one.
    pub(crate) label: Label,
}

/// What the first bytes of a connection turned out to be.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Greeting {
    Incomplete,
    Hello(Hello),
    Damaged,
    Tls,
    Foreign,
}

impl Hello {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HELLO_BYTES);
        bytes.put_slice(MAGIC);
        bytes.put_u16_le(self.oldest_version);
        bytes.put_u16_le(self.newest_version);
        bytes.put_u16_le(self.status as u16);
        bytes.put_u16_le(self.core);
        bytes.put_u32_le(self.required_features);
        bytes.put_u32_le(self.optional_features);
        bytes.put_u32_le(self.segment_bytes);
        bytes.put_u32_le(self.head_bytes);
        bytes.put_slice(&self.node);
        bytes.put_slice(&self.token);
        bytes.put_u64_le(self.epoch);
        bytes.put_u64_le(self.position);
        bytes.put_slice(&self.label.0);
        bytes.resize(HELLO_BYTES - 4, 0);
        bytes.put_u32_le(crc32c::crc32c(&bytes));
        bytes
    }

    /// Reads as much of a hello as has arrived.
    pub(crate) fn decode(bytes: &[u8]) -> Greeting {
        if let [0x15 | 0x16, 0x03, ..] = bytes {
            return Greeting::Tls;
        }
        // A flipped bit or two is damage, to be retried; only more is another protocol.
        let wrong = bytes
            .iter()
            .zip(MAGIC)
            .filter(|(got, want)| got != want)
            .count();
        if wrong > 2 {
            return Greeting::Foreign;
        }
        let Some(whole) = bytes.first_chunk::<HELLO_BYTES>() else {
            return Greeting::Incomplete;
        };
        let (body, mut checksum) = whole.split_at(HELLO_BYTES - 4);
        if wrong > 0 || checksum.get_u32_le() != crc32c::crc32c(body) {
            return Greeting::Damaged;
        }
        let mut body = &body[MAGIC.len()..];
        Greeting::Hello(Hello {
            oldest_version: body.get_u16_le(),
            newest_version: body.get_u16_le(),
            status: Status::from_code(body.get_u16_le()),
            core: body.get_u16_le(),
            required_features: body.get_u32_le(),
            optional_features: body.get_u32_le(),
            segment_bytes: body.get_u32_le(),
            head_bytes: body.get_u32_le(),
            node: body.get_u128_le().to_le_bytes(),
            token: body.get_u128_le().to_le_bytes(),
            epoch: body.get_u64_le(),
            position: body.get_u64_le(),
            label: Label(*body.first_chunk().expect("a hello has room for it")),
        })
    }
}
