//! A batch's head: a fixed prefix, its frames, and padding if payloads follow.

use bytes::{Buf, BufMut};

use super::frame::{Frame, MAX_TEXT_BYTES};

pub(crate) const PREFIX_BYTES: usize = 24;
/// How much a receiver reads when it does not yet know a head's length. A head with payloads
/// behind it is padded to this, so that the read never swallows payload.
pub(crate) const SPECULATIVE_BYTES: usize = 512;
/// Every end reads heads of at least this size.
pub(crate) const MIN_HEAD_LIMIT: usize = 4096;
pub(crate) const MAX_FRAMES: usize = 1024;

/// The last head on a link that has failed, which tells the peer why.
pub(crate) fn farewell(reason: &str, ack: u64, checksums: bool) -> Vec<u8> {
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

    /// The prefix has a checksum of its own, so that a flipped length is a reset and not a hang.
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
