//! A head and the payloads after it.

use bytes::{Buf, BufMut};

use super::{Data, Frame};

const PREFIX_BYTES: usize = 24;
const PADDED_BYTES: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    pub ack: u64,
    pub frames: Vec<Frame>,
}

fn checksum(bytes: &[u8], checksums: bool) -> u32 {
    if checksums { crc32c::crc32c(bytes) } else { 0 }
}

impl Batch {
    /// A prefix that says whatever a test likes, for a link without checksums.
    pub fn prefix(head_bytes: u32, frame_bytes: u32, ack: u64) -> Vec<u8> {
        let mut prefix = Vec::new();
        prefix.put_u32_le(head_bytes);
        prefix.put_u32_le(frame_bytes);
        prefix.put_u64_le(ack);
        prefix.resize(PREFIX_BYTES, 0);
        prefix
    }

    pub fn encode(mut self, checksums: bool) -> Vec<u8> {
        let (mut body, mut payloads) = (Vec::new(), Vec::new());
        for frame in &mut self.frames {
            if let Frame::Data(data) = frame {
                data.checksum = checksum(&data.payload, checksums);
                if !data.inline {
                    payloads.put_slice(&data.payload);
                }
            }
            frame.encode(&mut body);
        }
        let frame_bytes = body.len();
        if !payloads.is_empty() {
            body.resize(frame_bytes.max(PADDED_BYTES - PREFIX_BYTES), 0);
        }
        let mut out = Batch::prefix(
            (PREFIX_BYTES + body.len()) as u32,
            frame_bytes as u32,
            self.ack,
        );
        out.truncate(16);
        out.put_u32_le(checksum(&body, checksums));
        out.put_u32_le(checksum(&out, checksums));
        [out, body, payloads].concat()
    }

    /// The batch at the front of `bytes` and its length, if all of it is there. Panics if it breaks
    /// a rule.
    pub fn decode(bytes: &[u8], checksums: bool, head_limit: u32) -> Option<(Batch, usize)> {
        let mut prefix = bytes.get(..PREFIX_BYTES)?;
        let (head_bytes, frame_bytes) =
            (prefix.get_u32_le() as usize, prefix.get_u32_le() as usize);
        let (ack, body_checksum) = (prefix.get_u64_le(), prefix.get_u32_le());
        assert_eq!(prefix.get_u32_le(), checksum(&bytes[..20], checksums));
        assert!(
            head_bytes <= head_limit as usize,
            "a head of {head_bytes} bytes"
        );
        let body = bytes.get(PREFIX_BYTES..head_bytes)?;
        assert_eq!(body_checksum, checksum(body, checksums));
        let (mut listed, padding) = body.split_at(frame_bytes);
        assert!(padding.iter().all(|byte| *byte == 0));

        let (mut frames, mut len) = (Vec::new(), head_bytes);
        while !listed.is_empty() {
            let mut frame = Frame::decode(&mut listed);
            if let Frame::Data(data @ Data { inline: false, .. }) = &mut frame {
                assert!(head_bytes >= PADDED_BYTES && data.len > 0);
                data.payload = bytes.get(len..len + data.len as usize)?.to_vec();
                assert_eq!(data.checksum, checksum(&data.payload, checksums));
                len += data.payload.len();
            }
            frames.push(frame);
        }
        assert!(frames.len() <= 1024);
        Some((Batch { ack, frames }, len))
    }
}
