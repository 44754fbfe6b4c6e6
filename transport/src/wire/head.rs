//! A batch's head: a fixed prefix, its frames, and padding if payloads follow.

use bytes::{Buf, BufMut};

use super::frame::{Data, Frame, MAX_TEXT_BYTES, get_bytes};
use crate::Error;

pub(crate) const PREFIX_BYTES: usize = 24;
/// How much a receiver reads when it does not yet know a head's length. A head with payloads
/// behind it is padded to this, so that the read never swallows payload.
pub(crate) const SPECULATIVE_BYTES: usize = 512;
/// Every end reads heads of at least this size.
pub(crate) const MIN_HEAD_LIMIT: usize = 4096;
pub(crate) const MAX_FRAMES: usize = 1024;
/// In place of the length of a head's frames, this says that the prefix is a run's.
const RUN_MARK: u32 = u32::MAX;

/// The last head on a link that has failed, which tells the peer why.
pub(crate) fn fail(reason: &str, ack: u64, checksums: bool) -> Vec<u8> {
    let mut head = vec![0; PREFIX_BYTES];
    Frame::Fail {
        text: reason[..reason.floor_char_boundary(MAX_TEXT_BYTES)].into(),
    }
    .encode(&mut head);
    let frame_bytes = head.len() - PREFIX_BYTES;
    Prefix::write(&mut head, frame_bytes, ack, checksums);
    head
}

/// A checksum did not match. The connection is reset and the bytes are sent again.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Corrupt;

/// Why incoming bytes were not taken.
pub(crate) enum Fault {
    /// Damage on the way. A new connection mends it.
    Corrupt,
    Fatal(Error),
}

impl From<Corrupt> for Fault {
    fn from(_: Corrupt) -> Fault {
        Fault::Corrupt
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        Fault::Fatal(error)
    }
}

/// A whole head that has passed its checks, and those of its frames that have not been read.
pub(crate) struct Head<'a> {
    /// Its whole size.
    pub(crate) bytes: usize,
    pub(crate) ack: u64,
    frames: &'a [u8],
    count: usize,
}

/// What a stream holds next.
pub(crate) enum Unit<'a> {
    Head(Head<'a>),
    Run { bytes: usize, read_ahead: usize },
}

/// The head or run of up to `limit` bytes that `bytes` start with, if all of it is there.
#[inline(always)]
pub(crate) fn parse(
    bytes: &[u8],
    limit: usize,
    checksums: bool,
) -> Result<Option<Unit<'_>>, Fault> {
    let Some(prefix) = bytes.first_chunk() else {
        return Ok(None);
    };
    let prefix = Prefix::read(prefix, checksums)?;
    let (unit_bytes, read_ahead) = (prefix.unit_bytes(), prefix.read_ahead());
    let frame_bytes = read_ahead.map_or(prefix.frame_bytes as usize, |_| 0);
    if unit_bytes > limit || unit_bytes < PREFIX_BYTES + frame_bytes {
        return Err(wrong_size(unit_bytes, limit).into());
    }
    let Some(unit) = bytes.get(..unit_bytes) else {
        return Ok(None);
    };
    if checksums {
        prefix.verify(unit)?;
    }
    let bytes = unit_bytes;
    Ok(Some(match read_ahead {
        Some(read_ahead) => Unit::Run { bytes, read_ahead },
        None => Unit::Head(Head {
            bytes,
            ack: prefix.ack,
            frames: &unit[PREFIX_BYTES..][..frame_bytes],
            count: 0,
        }),
    }))
}

/// How many payloads follow `unit`, a head or a run that this end has written.
#[cfg(any(test, fuzzing, feature = "rdma"))]
pub(crate) fn payloads_after(unit: &[u8]) -> usize {
    let padded = (unit.len() >= SPECULATIVE_BYTES).then(|| parse(unit, usize::MAX, false));
    let Some(Ok(Some(Unit::Head(mut head)))) = padded else {
        return 0;
    };
    let mut payloads = 0;
    while let Ok(Some(frame)) = head.next_frame() {
        if let Frame::Data(data) = frame {
            payloads += usize::from(matches!(head.inline_payload(&data), Ok(None)));
        }
    }
    payloads
}

#[cold]
fn wrong_size(bytes: usize, limit: usize) -> Error {
    match bytes > limit {
        true => Error::protocol(format_args!(
            "a head of {bytes} bytes, over the {limit} agreed (ringweir.limits.head-size)"
        )),
        false => Error::protocol("a head that is shorter than its frames"),
    }
}

impl<'a> Head<'a> {
    #[inline]
    pub(crate) fn next_frame(&mut self) -> Result<Option<Frame>, Error> {
        if self.frames.is_empty() {
            return Ok(None);
        }
        self.count += 1;
        if self.count > MAX_FRAMES {
            return Err(Error::protocol(format_args!(
                "a head with more than {MAX_FRAMES} frames"
            )));
        }
        Ok(Some(Frame::decode(&mut self.frames)?))
    }

    /// The payload of the data frame that was just read, if it is in the head.
    pub(crate) fn inline_payload(&mut self, data: &Data) -> Result<Option<&'a [u8]>, Error> {
        match (data.inline, data.len) {
            (true, len) => Ok(Some(get_bytes(&mut self.frames, len as usize)?)),
            (false, 0) => Err(Error::protocol("an empty payload that is not inline")),
            (false, _) => Ok(None),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Prefix {
    /// The whole head: prefix, frames and padding.
    pub(crate) head_bytes: u32,
    pub(crate) frame_bytes: u32,
    /// How many numbered frames the sender of this head has received whole.
    pub(crate) ack: u64,
    body_checksum: u32,
}

impl Prefix {
    /// Fills in the prefix of a head whose frames and padding are already written.
    #[inline(always)]
    pub(crate) fn write(head: &mut [u8], frame_bytes: usize, ack: u64, checksums: bool) {
        let checksum = |bytes: &[u8]| if checksums { crc32c::crc32c(bytes) } else { 0 };
        let head_bytes = head.len() as u32;
        let (prefix, body) = head.split_at_mut(PREFIX_BYTES);
        let (fields, mut own_checksum) = prefix.split_at_mut(PREFIX_BYTES - 4);
        let mut cursor = &mut *fields;
        cursor.put_u32_le(head_bytes);
        cursor.put_u32_le(frame_bytes as u32);
        cursor.put_u64_le(ack);
        cursor.put_u32_le(checksum(body));
        own_checksum.put_u32_le(checksum(fields));
    }

    /// Fills in the prefix of a run. Its promise stands where a head has its acknowledgement.
    #[inline]
    pub(crate) fn write_run(run: &mut [u8], read_ahead: usize, checksums: bool) {
        Prefix::write(run, RUN_MARK as usize, read_ahead as u64, checksums);
    }

    /// The size of the whole head or run.
    #[inline]
    pub(crate) fn unit_bytes(self) -> usize {
        self.head_bytes as usize
    }

    /// For a run: how many bytes after it are sure to be heads and runs.
    #[inline]
    pub(crate) fn read_ahead(self) -> Option<usize> {
        (self.frame_bytes == RUN_MARK).then_some(self.ack as u32 as usize)
    }

    /// The prefix has a checksum of its own, so that a flipped length is a reset and not a hang.
    #[inline]
    pub(crate) fn read(bytes: &[u8; PREFIX_BYTES], checksums: bool) -> Result<Prefix, Corrupt> {
        let (mut fields, mut own_checksum) = bytes.split_at(PREFIX_BYTES - 4);
        if checksums && own_checksum.get_u32_le() != crc32c::crc32c(fields) {
            return Err(Corrupt);
        }
        Ok(Prefix {
            head_bytes: fields.get_u32_le(),
            frame_bytes: fields.get_u32_le(),
            ack: fields.get_u64_le(),
            body_checksum: fields.get_u32_le(),
        })
    }

    pub(crate) fn verify(&self, head: &[u8]) -> Result<(), Corrupt> {
        if crc32c::crc32c(&head[PREFIX_BYTES..]) == self.body_checksum {
            Ok(())
        } else {
            Err(Corrupt)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_is_taken_only_when_whole_and_within_the_limit() {
        let head = fail("why", 7, true);
        for len in 0..head.len() {
            assert!(matches!(parse(&head[..len], 99, true), Ok(None)));
        }
        assert!(matches!(
            parse(&head[..], 99, true),
            Ok(Some(Unit::Head(Head { ack: 7, .. })))
        ));
        assert!(matches!(
            parse(&head[..], head.len() - 1, true),
            Err(Fault::Fatal(_))
        ));
    }

    #[test]
    fn every_flipped_bit_is_damage_and_none_is_fatal() {
        let head = fail("why", 7, true);
        for bit in 0..8 * head.len() {
            let mut damaged = head.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(
                matches!(parse(&damaged[..], 99, true), Err(Fault::Corrupt)),
                "bit {bit}"
            );
        }
    }
}
