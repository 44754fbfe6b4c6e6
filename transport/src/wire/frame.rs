//! The frames in a head, and their encoding.
//!
//! A frame names a channel by the id that the frame's own sender gave its end, so that an id is free
//! again as soon as its `Close` is on the wire.

use std::sync::Arc;

use bytes::{Buf, BufMut, TryGetError};

use crate::{ChannelEvent, Direction, Error, StallCause, UserEvent};

/// No frame is longer than this, apart from its name, text or inline payload.
pub(crate) const MAX_FIXED_BYTES: usize = 64;
pub(crate) const MAX_TEXT_BYTES: usize = 1024;
/// From this tag on a frame states its length, so that a version that lacks it can skip it.
const FIRST_EXTENSION: u8 = 128;
const FIRST_NUMBERED_EXTENSION: u8 = 192;

/// The classes of event, as indices. Each has its own slots.
pub(crate) const ORDERED: usize = 0;
pub(crate) const PRIORITY: usize = 1;

/// How a data frame's payload holds records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// Whole records, each behind its length.
    Packed,
    /// One record with no length before it. The receiver writes the length into its segment.
    Bare,
    /// One record that has a segment to itself.
    Whole,
    /// A piece of a large record, with a segment to itself.
    Chunk,
    LastChunk,
}

impl Form {
    pub(crate) fn shares_segment(self) -> bool {
        matches!(self, Form::Packed | Form::Bare)
    }

    /// The bytes that the receiver writes before the payload.
    pub(crate) fn added_bytes(self) -> usize {
        if self == Form::Bare {
            super::RECORD_PREFIX
        } else {
            0
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Data {
    pub(crate) channel: u32,
    pub(crate) len: u32,
    pub(crate) records: u32,
    /// How many more segments the sender has queued.
    pub(crate) backlog: u32,
    pub(crate) checksum: u32,
    pub(crate) form: Form,
    /// The receiver's segment takes nothing after this payload.
    pub(crate) seals: bool,
    /// The payload follows this frame in the head.
    pub(crate) inline: bool,
    /// Within a node: the payload starts a segment that no other channel shares.
    pub(crate) handover: bool,
}

/// All that a receiver allows a sender. The counts are cumulative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
// Every sender keeps one, and without padding an idle channel stays under 512 bytes.
#[repr(Rust, packed(4))]
pub(crate) struct Grant {
    pub(crate) segments: u64,
    /// Slots for ordered events, then for priority events.
    pub(crate) events: [u64; 2],
    pub(crate) exclusive: u32,
    pub(crate) window: u32,
    /// The size at which to seal segments.
    pub(crate) seal_bytes: u32,
}

/// Why one end of a channel closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// From a sender, the clean end; from a receiver, that it arrived.
    Clean,
    Aborted,
    Refused,
    Lagged,
    LinkClosed,
    NoSegments,
}

impl Ending {
    /// The same cause, for a channel that cannot have ended cleanly.
    pub(crate) fn unclean(self) -> Ending {
        match self {
            Ending::Clean => Ending::Aborted,
            ending => ending,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Frame {
    Data(Data),
    Seal {
        channel: u32,
    },
    Backlog {
        channel: u32,
        backlog: u32,
    },
    Credit {
        channel: u32,
        grant: Grant,
    },
    Recall {
        channel: u32,
        segments: u32,
    },
    Return {
        channel: u32,
        returned: u64,
    },
    Event {
        channel: u32,
        event: ChannelEvent,
    },
    PriorityEvent {
        channel: u32,
        event: ChannelEvent,
        records_before: u64,
    },
    Barrier {
        channel: u32,
        barrier: u64,
    },
    CancelBarrier {
        channel: u32,
        barrier: u64,
    },
    Unblock {
        channel: u32,
    },
    Stall {
        channel: u32,
        cause: StallCause,
    },
    /// The grant is a receiver's first; a sender's is empty and not on the wire.
    Declare {
        end: Direction,
        channel: u32,
        name: Arc<str>,
        grant: Grant,
    },
    /// A declaration and its close in one, from an end that does not want the channel.
    Decline {
        end: Direction,
        name: Arc<str>,
        ending: Ending,
    },
    Close {
        end: Direction,
        channel: u32,
        ending: Ending,
    },
    Bye,
    Ping {
        stamp: u64,
    },
    Pong {
        stamp: u64,
    },
    Fail {
        text: Arc<str>,
    },
    /// The receiver's name for the channel in runs, which the sender may use from now on.
    RunId {
        channel: u32,
        id: u32,
    },
    /// Stands for a run in the log. A run is numbered like a frame, but is in no head.
    Run {
        read_ahead: usize,
    },
    /// Something that only a later version knows, and that is safe to pass over.
    Unknown {
        numbered: bool,
    },
}

impl Frame {
    /// Numbered frames are kept until acknowledged, and sent again after a reset.
    pub(crate) fn is_numbered(&self) -> bool {
        !matches!(
            self,
            Frame::Ping { .. }
                | Frame::Pong { .. }
                | Frame::Fail { .. }
                | Frame::Unknown { numbered: false }
        )
    }

    /// The peer waits for these to be acknowledged, to free a segment or to end.
    pub(crate) fn wants_ack(&self) -> bool {
        use Frame::*;
        matches!(self, Seal { .. } | Close { .. } | Decline { .. } | Bye)
    }

    /// For a frame between two paired ends: the end that it goes to, and the id of the other.
    pub(crate) fn addressee(&self) -> Option<(Direction, u32)> {
        use Frame::*;
        match self {
            Credit { channel, .. }
            | Recall { channel, .. }
            | RunId { channel, .. }
            | Unblock { channel }
            | Stall { channel, .. } => Some((Direction::Out, *channel)),
            Seal { channel }
            | Backlog { channel, .. }
            | Return { channel, .. }
            | Event { channel, .. }
            | PriorityEvent { channel, .. }
            | Barrier { channel, .. }
            | CancelBarrier { channel, .. } => Some((Direction::In, *channel)),
            _ => None,
        }
    }

    /// An upper bound on the encoded size, without any inline payload.
    pub(crate) fn max_bytes(&self) -> usize {
        match self {
            Frame::Declare { name: text, .. }
            | Frame::Decline { name: text, .. }
            | Frame::Fail { text } => MAX_FIXED_BYTES + text.len(),
            _ => MAX_FIXED_BYTES,
        }
    }

    pub(crate) fn encode(&self, out: &mut impl BufMut) {
        let mut start = |tag: u8, channel: &u32| {
            out.put_u8(tag);
            out.put_u32_le(*channel);
        };
        match self {
            Frame::Data(data) => {
                start(1, &data.channel);
                let flags = u8::from(data.seals) << 3
                    | u8::from(data.inline) << 4
                    | u8::from(data.handover) << 5;
                out.put_u8(data.form as u8 | flags);
                for field in [data.len, data.records, data.backlog, data.checksum] {
                    out.put_u32_le(field);
                }
            }
            Frame::Seal { channel } => start(2, channel),
            Frame::Backlog { channel, backlog } => {
                start(3, channel);
                out.put_u32_le(*backlog);
            }
            Frame::Credit { channel, grant } => {
                start(4, channel);
                put_grant(out, grant);
            }
            Frame::Recall { channel, segments } => {
                start(5, channel);
                out.put_u32_le(*segments);
            }
            Frame::Return { channel, returned } => {
                start(6, channel);
                out.put_u64_le(*returned);
            }
            Frame::Event { channel, event } => {
                start(7, channel);
                put_event(out, event);
            }
            Frame::PriorityEvent {
                channel,
                event,
                records_before,
            } => {
                start(8, channel);
                put_event(out, event);
                out.put_u64_le(*records_before);
            }
            Frame::Barrier { channel, barrier } => {
                start(9, channel);
                out.put_u64_le(*barrier);
            }
            Frame::CancelBarrier { channel, barrier } => {
                start(10, channel);
                out.put_u64_le(*barrier);
            }
            Frame::Unblock { channel } => start(11, channel),
            Frame::Stall { channel, cause } => {
                start(12, channel);
                out.put_u8(cause.code());
            }
            Frame::Declare {
                end,
                channel,
                name,
                grant,
            } => {
                start(13 + *end as u8, channel);
                put_text(out, name);
                if *end == Direction::In {
                    put_grant(out, grant);
                }
            }
            Frame::Decline { end, name, ending } => {
                out.put_u8(15 + *end as u8);
                put_text(out, name);
                out.put_u8(*ending as u8);
            }
            Frame::Close {
                end,
                channel,
                ending,
            } => {
                start(17 + *end as u8, channel);
                out.put_u8(*ending as u8);
            }
            Frame::Bye => out.put_u8(19),
            Frame::Ping { stamp } => {
                out.put_u8(20);
                out.put_u64_le(*stamp);
            }
            Frame::Pong { stamp } => {
                out.put_u8(21);
                out.put_u64_le(*stamp);
            }
            Frame::Fail { text } => {
                out.put_u8(22);
                put_text(out, text);
            }
            Frame::RunId { channel, id } => {
                start(23, channel);
                out.put_u32_le(*id);
            }
            Frame::Run { .. } => unreachable!("a run is in no head"),
            Frame::Unknown { numbered: false } => out.put_slice(&[FIRST_EXTENSION, 0, 0]),
            Frame::Unknown { numbered: true } => out.put_slice(&[FIRST_NUMBERED_EXTENSION, 0, 0]),
        }
    }

    /// Takes one frame off the front of `bytes`, and leaves an inline payload there.
    pub(crate) fn decode(bytes: &mut &[u8]) -> Result<Frame, Malformed> {
        let tag = bytes.try_get_u8()?;
        let end = if tag % 2 == 1 {
            Direction::Out
        } else {
            Direction::In
        };
        let channel = if matches!(tag, 1..=14 | 17 | 18 | 23) {
            bytes.try_get_u32_le()?
        } else {
            0
        };
        Ok(match tag {
            1 => Frame::Data(get_data(bytes, channel)?),
            2 => Frame::Seal { channel },
            3 => Frame::Backlog {
                channel,
                backlog: bytes.try_get_u32_le()?,
            },
            4 => Frame::Credit {
                channel,
                grant: get_grant(bytes)?,
            },
            5 => Frame::Recall {
                channel,
                segments: bytes.try_get_u32_le()?,
            },
            6 => Frame::Return {
                channel,
                returned: bytes.try_get_u64_le()?,
            },
            7 => Frame::Event {
                channel,
                event: get_event(bytes)?,
            },
            8 => Frame::PriorityEvent {
                channel,
                event: get_event(bytes)?,
                records_before: bytes.try_get_u64_le()?,
            },
            9 => Frame::Barrier {
                channel,
                barrier: bytes.try_get_u64_le()?,
            },
            10 => Frame::CancelBarrier {
                channel,
                barrier: bytes.try_get_u64_le()?,
            },
            11 => Frame::Unblock { channel },
            12 => match StallCause::from_code(bytes.try_get_u8()?) {
                Some(cause) => Frame::Stall { channel, cause },
                None => Frame::Unknown { numbered: true },
            },
            13 => Frame::Declare {
                end,
                channel,
                name: get_text(bytes)?,
                grant: Grant::default(),
            },
            14 => Frame::Declare {
                end,
                channel,
                name: get_text(bytes)?,
                grant: get_grant(bytes)?,
            },
            15 | 16 => Frame::Decline {
                end,
                name: get_text(bytes)?,
                ending: get_ending(bytes)?,
            },
            17 | 18 => Frame::Close {
                end,
                channel,
                ending: get_ending(bytes)?,
            },
            19 => Frame::Bye,
            20 => Frame::Ping {
                stamp: bytes.try_get_u64_le()?,
            },
            21 => Frame::Pong {
                stamp: bytes.try_get_u64_le()?,
            },
            22 => Frame::Fail {
                text: get_text(bytes)?,
            },
            23 => Frame::RunId {
                channel,
                id: bytes.try_get_u32_le()?,
            },
            FIRST_EXTENSION.. => {
                let len = bytes.try_get_u16_le()?.into();
                get_bytes(bytes, len)?;
                Frame::Unknown {
                    numbered: tag >= FIRST_NUMBERED_EXTENSION,
                }
            }
            _ => return Err(Malformed("an unknown frame")),
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Malformed(&'static str);

const TRUNCATED: Malformed = Malformed("a frame runs past the end of its head");

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Malformed {
        TRUNCATED
    }
}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Error {
        Error::protocol(malformed.0)
    }
}

pub(crate) fn get_bytes<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8], Malformed> {
    bytes.split_off(..len).ok_or(TRUNCATED)
}

fn get_data(bytes: &mut &[u8], channel: u32) -> Result<Data, Malformed> {
    let flags = bytes.try_get_u8()?;
    let forms = [
        Form::Packed,
        Form::Bare,
        Form::Whole,
        Form::Chunk,
        Form::LastChunk,
    ];
    Ok(Data {
        channel,
        form: *forms
            .get(usize::from(flags & 7))
            .ok_or(Malformed("an unknown form of data"))?,
        seals: flags & 1 << 3 != 0,
        inline: flags & 1 << 4 != 0,
        handover: flags & 1 << 5 != 0,
        len: bytes.try_get_u32_le()?,
        records: bytes.try_get_u32_le()?,
        backlog: bytes.try_get_u32_le()?,
        checksum: bytes.try_get_u32_le()?,
    })
}

fn put_grant(out: &mut impl BufMut, grant: &Grant) {
    for count in [grant.segments, grant.events[0], grant.events[1]] {
        out.put_u64_le(count);
    }
    for field in [grant.exclusive, grant.window, grant.seal_bytes] {
        out.put_u32_le(field);
    }
}

fn get_grant(bytes: &mut &[u8]) -> Result<Grant, Malformed> {
    Ok(Grant {
        segments: bytes.try_get_u64_le()?,
        events: [bytes.try_get_u64_le()?, bytes.try_get_u64_le()?],
        exclusive: bytes.try_get_u32_le()?,
        window: bytes.try_get_u32_le()?,
        seal_bytes: bytes.try_get_u32_le()?,
    })
}

fn put_event(out: &mut impl BufMut, event: &ChannelEvent) {
    match event {
        ChannelEvent::Watermark(time) => {
            out.put_u8(0);
            out.put_i64_le(*time);
        }
        ChannelEvent::Barrier(barrier) => {
            out.put_u8(1);
            out.put_u64_le(*barrier);
        }
        ChannelEvent::User(bytes) => {
            out.put_slice(&[2, bytes.len() as u8]);
            out.put_slice(bytes);
        }
        ChannelEvent::Skipped { records, events } => {
            out.put_u8(3);
            out.put_u64_le(*records);
            out.put_u64_le(*events);
        }
    }
}

fn get_event(bytes: &mut &[u8]) -> Result<ChannelEvent, Malformed> {
    Ok(match bytes.try_get_u8()? {
        0 => ChannelEvent::Watermark(bytes.try_get_i64_le()?),
        1 => ChannelEvent::Barrier(bytes.try_get_u64_le()?),
        2 => {
            let len = bytes.try_get_u8()?.into();
            ChannelEvent::User(
                UserEvent::new(get_bytes(bytes, len)?)
                    .map_err(|_| Malformed("an oversized event"))?,
            )
        }
        3 => ChannelEvent::Skipped {
            records: bytes.try_get_u64_le()?,
            events: bytes.try_get_u64_le()?,
        },
        _ => return Err(Malformed("an unknown event")),
    })
}

fn put_text(out: &mut impl BufMut, text: &str) {
    out.put_u16_le(text.len() as u16);
    out.put_slice(text.as_bytes());
}

fn get_text(bytes: &mut &[u8]) -> Result<Arc<str>, Malformed> {
    let len = bytes.try_get_u16_le()?.into();
    if len > MAX_TEXT_BYTES {
        return Err(Malformed("a name or text of over 1024 bytes"));
    }
    Ok(str::from_utf8(get_bytes(bytes, len)?)
        .map_err(|_| Malformed("a name or text that is not UTF-8"))?
        .into())
}

/// A reason that only a later version knows is still not a clean end.
fn get_ending(bytes: &mut &[u8]) -> Result<Ending, Malformed> {
    use Ending::*;
    let known = [Clean, Aborted, Refused, Lagged, LinkClosed, NoSegments];
    Ok(known
        .get(usize::from(bytes.try_get_u8()?))
        .copied()
        .unwrap_or(Aborted))
}
