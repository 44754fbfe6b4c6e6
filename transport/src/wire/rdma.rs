//! What a link over RDMA adds to the wire: the meeting, and the layout of each end's inbox.
//!
//! The bytes of one write may land in any order, so whatever is read with no completion to vouch
//! for it ends in a checksum. `docs/wire.md` is the specification.

use std::ops::Range;

use bytes::{Buf, BufMut};
use ringweir_engine::verbs::Endpoint;

use super::frame::{Frame, Grant};
use super::hello::{Greeting, HELLO_BYTES, Hello, RDMA, Status, Token, VERSION};
use super::label::Label;

pub(crate) const MEETING_BYTES: usize = 1024;
const CHECKSUM_BYTES: usize = 4;

/// The size of the progress report, and of each slot for credit.
pub(crate) const SLOT_BYTES: usize = 64;
pub(crate) const CREDIT_SLOTS: u64 = 256;
pub(crate) const RING_BYTES: u64 = 128 * 1024;
/// The most writes with an immediate that the peer has not reported as taken.
pub(crate) const NOTICE_WINDOW: u64 = 256;

pub(crate) const PROGRESS: Range<usize> = 0..SLOT_BYTES;
const CREDIT_START: usize = PROGRESS.end;
const RING_START: usize = CREDIT_START + CREDIT_SLOTS as usize * SLOT_BYTES;
pub(crate) const INBOX_BYTES: usize = RING_START + RING_BYTES as usize;

pub(crate) type Slot = [u8; SLOT_BYTES];

/// Where the `number`-th grant of a connection goes, counted from 0.
pub(crate) fn credit_offset(number: u64) -> usize {
    CREDIT_START + (number % CREDIT_SLOTS) as usize * SLOT_BYTES
}

/// Where the stream's byte at `position` goes, and how many fit from there before the ring wraps.
pub(crate) fn ring_offset(position: u64) -> (usize, usize) {
    let within = position % RING_BYTES;
    (RING_START + within as usize, (RING_BYTES - within) as usize)
}

fn seal(bytes: &mut [u8]) {
    let (body, mut checksum) = bytes.split_at_mut(bytes.len() - CHECKSUM_BYTES);
    checksum.put_u32_le(crc32c::crc32c(body));
}

fn unseal(bytes: &[u8]) -> Option<&[u8]> {
    let (body, checksum) = bytes.split_last_chunk()?;
    (crc32c::crc32c(body) == u32::from_le_bytes(*checksum)).then_some(body)
}

/// What each end says over TCP, once. It starts as a hello that requires RDMA, so that a node that
/// expects a hello can answer, and name the cause.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Meeting {
    Request(Endpoint),
    Welcome(Endpoint),
    Refusal(String),
}

/// What the first bytes of a connection turned out to be.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Met {
    Meeting(Meeting),
    /// A hello here is one that does not require RDMA.
    Other(Greeting),
}

impl Meeting {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Hello {
            oldest_version: VERSION,
            newest_version: VERSION,
            status: match self {
                Meeting::Request(_) => Status::New,
                Meeting::Welcome(_) => Status::Welcome,
                Meeting::Refusal(_) => Status::FeatureMismatch,
            },
            core: 0,
            required_features: RDMA,
            optional_features: 0,
            segment_bytes: 0,
            head_bytes: 0,
            node: Token::default(),
            token: Token::default(),
            epoch: 0,
            position: 0,
            label: Label::NONE,
        }
        .encode();
        match self {
            Meeting::Request(end) | Meeting::Welcome(end) => {
                bytes.put_slice(&end.gid);
                bytes.put_u16_le(end.lid);
                bytes.put_u16_le(end.mtu.into());
                bytes.put_u32_le(end.queue_pairs[0]);
                bytes.put_u32_le(end.queue_pairs[1]);
                bytes.put_u32_le(end.first_packet);
                bytes.put_u64_le(end.inbox);
                bytes.put_u32_le(end.key);
            }
            Meeting::Refusal(text) => {
                let len = text.floor_char_boundary(MEETING_BYTES - HELLO_BYTES - CHECKSUM_BYTES);
                bytes.put_slice(&text.as_bytes()[..len]);
            }
        }
        bytes.resize(MEETING_BYTES, 0);
        seal(&mut bytes[HELLO_BYTES..]);
        bytes
    }

    /// Reads as much of a meeting as has arrived.
    pub(crate) fn decode(bytes: &[u8]) -> Met {
        let status = match Hello::decode(bytes) {
            Greeting::Hello(hello) if hello.required_features & RDMA != 0 => hello.status,
            other => return Met::Other(other),
        };
        let Some(body) = bytes.get(HELLO_BYTES..MEETING_BYTES) else {
            return Met::Other(Greeting::Incomplete);
        };
        let Some(mut body) = unseal(body) else {
            return Met::Other(Greeting::Damaged);
        };
        let meeting = match status {
            Status::New => Meeting::Request,
            Status::Welcome => Meeting::Welcome,
            _ => {
                let text = String::from_utf8_lossy(body);
                let text = text.trim_end_matches('\0');
                return Met::Meeting(Meeting::Refusal(text.replace(char::is_control, "\u{fffd}")));
            }
        };
        Met::Meeting(meeting(Endpoint {
            gid: body.get_u128_le().to_le_bytes(),
            lid: body.get_u16_le(),
            mtu: body.get_u16_le() as u8,
            queue_pairs: [body.get_u32_le(), body.get_u32_le()],
            first_packet: body.get_u32_le(),
            inbox: body.get_u64_le(),
            key: body.get_u32_le(),
        }))
    }
}

/// A write's immediate, which its target gets as a completion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Notice {
    /// How many more bytes of the stream are in the ring. With none, the notice only wakes.
    pub(crate) bytes: usize,
    /// How many payloads follow those bytes in the stream.
    pub(crate) payloads: usize,
    /// The writer may be asleep from now on, so every write to it must be followed by a notice.
    pub(crate) sleeps: bool,
}

impl Notice {
    pub(crate) fn encode(self) -> u32 {
        self.bytes as u32 | (self.payloads as u32) << 20 | u32::from(self.sleeps) << 31
    }

    pub(crate) fn decode(word: u32) -> Notice {
        Notice {
            bytes: (word & 0xF_FFFF) as usize,
            payloads: (word >> 20 & 0x7FF) as usize,
            sleeps: word >> 31 == 1,
        }
    }
}

/// How far an end has come with what its peer sends. Each count is cumulative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub(crate) ring_bytes: u64,
    pub(crate) grants: u64,
    pub(crate) notices: u64,
    /// The payloads for which it has posted a receive.
    pub(crate) payloads: u64,
}

impl Progress {
    pub(crate) fn encode(&self) -> Slot {
        let mut slot = [0; SLOT_BYTES];
        let mut cursor = &mut slot[..];
        for count in [self.ring_bytes, self.grants, self.notices, self.payloads] {
            cursor.put_u64_le(count);
        }
        seal(&mut slot);
        slot
    }

    pub(crate) fn decode(slot: &Slot) -> Option<Progress> {
        let mut body = unseal(slot)?;
        Some(Progress {
            ring_bytes: body.get_u64_le(),
            grants: body.get_u64_le(),
            notices: body.get_u64_le(),
            payloads: body.get_u64_le(),
        })
    }
}

/// One channel's credit counters, as they are written into the sender's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Credit {
    /// It takes effect when this many bytes of the ring have been read, and before any more. That
    /// puts it behind its channel's declaration, and ahead of its close.
    pub(crate) position: u64,
    pub(crate) channel: u32,
    pub(crate) grant: Grant,
}

impl Credit {
    pub(crate) fn encode(&self, number: u64) -> Slot {
        let (mut slot, channel, grant) = ([0; SLOT_BYTES], self.channel, self.grant);
        let mut cursor = &mut slot[..];
        cursor.put_u64_le(number + 1);
        cursor.put_u64_le(self.position);
        Frame::Credit { channel, grant }.encode(&mut cursor);
        seal(&mut slot);
        slot
    }

    /// The `number`-th grant, if all of it has landed in `slot`.
    #[inline]
    pub(crate) fn decode(slot: &Slot, number: u64) -> Option<Credit> {
        let mut body = unseal(Some(slot).filter(|it| it[..8] == (number + 1).to_le_bytes())?)?;
        body.advance(8);
        let position = body.get_u64_le();
        let Ok(Frame::Credit { channel, grant }) = Frame::decode(&mut body) else {
            return None;
        };
        Some(Credit {
            position,
            channel,
            grant,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn credit(segments: u64) -> Credit {
        Credit {
            position: segments * 1000,
            channel: 7,
            grant: Grant {
                segments,
                ..Grant::default()
            },
        }
    }

    #[test]
    fn a_grant_is_read_only_once_every_byte_of_it_has_landed() {
        let number = CREDIT_SLOTS + 3;
        let (old, new) = (credit(1).encode(3), credit(300).encode(number));
        assert_eq!(Credit::decode(&new, number), Some(credit(300)));
        assert_eq!(Credit::decode(&old, number), None);
        assert_eq!(Credit::decode(&[0; SLOT_BYTES], 0), None);
        for late in (0..SLOT_BYTES).filter(|&it| old[it] != new[it]) {
            let mut torn = new;
            torn[late] = old[late];
            assert_eq!(Credit::decode(&torn, number), None, "byte {late}");
        }
    }

    #[test]
    fn an_empty_inbox_reports_no_progress() {
        assert_eq!(Progress::decode(&[0; SLOT_BYTES]), None);
    }

    #[test]
    fn a_notice_holds_a_whole_ring_and_a_whole_head_of_payloads() {
        let most = Notice {
            bytes: RING_BYTES as usize,
            payloads: crate::wire::head::MAX_FRAMES,
            sleeps: true,
        };
        assert_eq!(Notice::decode(most.encode()), most);
    }

    #[test]
    fn a_meeting_is_read_only_whole_and_undamaged() {
        let request = Meeting::Request(Endpoint {
            gid: [9; 16],
            lid: 1,
            mtu: 3,
            queue_pairs: [4, 5],
            first_packet: 6,
            inbox: 7 << 40,
            key: 8,
        });
        let mut bytes = request.encode();
        assert_eq!(Meeting::decode(&bytes), Met::Meeting(request));
        for len in 0..MEETING_BYTES {
            assert_eq!(
                Meeting::decode(&bytes[..len]),
                Met::Other(Greeting::Incomplete)
            );
        }
        bytes[HELLO_BYTES] ^= 1;
        assert_eq!(Meeting::decode(&bytes), Met::Other(Greeting::Damaged));
    }

    #[test]
    fn a_refusal_is_cut_to_fit_and_loses_its_control_characters() {
        let sent = Meeting::Refusal(format!("\x1b{}", "é".repeat(MEETING_BYTES)));
        let Met::Meeting(Meeting::Refusal(text)) = Meeting::decode(&sent.encode()) else {
            panic!("it is no refusal")
        };
        assert!(text.starts_with("\u{fffd}é") && text.ends_with('é'));
    }
}
