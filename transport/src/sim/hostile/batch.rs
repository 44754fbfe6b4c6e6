//! The frames that a script makes a peer send.

use super::script::Script;
use crate::wire::frame::{Data, Ending, Form, Frame, Grant};
use crate::wire::run;
use crate::{ChannelEvent, Direction, StallCause};

#[derive(Default)]
pub(super) struct Batch {
    pub(super) frames: Vec<u8>,
    pub(super) payloads: Vec<Vec<u8>>,
}

impl Batch {
    pub(super) fn add_frame(&mut self, script: &mut Script<'_>) {
        use Ending::*;
        let (kind, channel) = (script.below(36), script.number() as u32);
        let end = [Direction::Out, Direction::In][kind % 2];
        let endings = [
            Clean, Clean, Aborted, Refused, Lagged, LinkClosed, NoSegments,
        ];
        let event = ChannelEvent::Watermark(0);
        let frame = match kind {
            0..6 => Frame::Declare {
                end,
                channel,
                name: script.name().into(),
                grant: grant(script),
            },
            6..13 => return self.add_data(channel, script),
            13 => Frame::Seal { channel },
            14 => Frame::Backlog {
                channel,
                backlog: script.number() as u32,
            },
            15 | 16 => Frame::Credit {
                channel,
                grant: grant(script),
            },
            17 => Frame::Recall {
                channel,
                segments: script.number() as u32,
            },
            18 => Frame::Return {
                channel,
                returned: script.number(),
            },
            19 => Frame::Event { channel, event },
            20 => Frame::PriorityEvent {
                channel,
                event,
                records_before: script.number(),
            },
            21 => Frame::Barrier {
                channel,
                barrier: script.number(),
            },
            22 => Frame::CancelBarrier {
                channel,
                barrier: script.number(),
            },
            23 => Frame::Unblock { channel },
            24 => Frame::Stall {
                channel,
                cause: StallCause::SegmentsHeld,
            },
            25 => Frame::Bye,
            26 | 27 => Frame::Decline {
                end,
                name: script.name().into(),
                ending: script.pick(&endings),
            },
            28 | 29 => Frame::Close {
                end,
                channel,
                ending: script.pick(&endings),
            },
            32.. => Frame::RunId {
                channel,
                id: script.number() as u32,
            },
            30 => Frame::Ping {
                stamp: script.number(),
            },
            _ => Frame::Pong {
                stamp: script.number(),
            },
        };
        frame.encode(&mut self.frames);
    }

    fn add_data(&mut self, channel: u32, script: &mut Script<'_>) {
        use Form::*;
        let form = script.pick(&[Packed, Packed, Bare, Whole, Chunk, LastChunk]);
        let flags = script.byte();
        let flag = |place: u8| flags >> place & 1 == 1;
        let mut payload = vec![flags; script.len()];
        if form == Packed && !flag(7) {
            payload.splice(..0, (payload.len() as u32).to_le_bytes());
        }
        let data = Data {
            channel,
            len: if flags == 255 {
                script.number() as u32
            } else {
                payload.len() as u32
            },
            records: script.number() as u32,
            backlog: script.number() as u32,
            checksum: crc32c::crc32c(&payload) ^ u32::from(flag(6) && flag(5)),
            form,
            seals: flag(0) || (flag(1) && !form.shares_segment()),
            inline: flag(2),
            handover: flag(3),
        };
        Frame::Data(data).encode(&mut self.frames);
        match data.inline {
            true => self.frames.extend(payload),
            false => self.payloads.push(payload),
        }
    }
}

/// The entries of a run, most of them well formed.
pub(super) fn run_entries(script: &mut Script<'_>) -> Vec<u8> {
    let mut entries = Vec::new();
    for _ in 0..=script.below(4) {
        let tag = run::tag(script.number() as u32 / 2 % run::MAX_IDS as u32);
        match script.below(16) {
            0 => entries.extend(script.bytes()),
            1..4 => entries.extend(run::opening(tag)),
            _ => {
                let len = script.len() % 1100;
                entries.extend((tag | len as u32).to_le_bytes());
                entries.resize(entries.len() + len, 7);
            }
        }
    }
    entries
}

fn grant(script: &mut Script<'_>) -> Grant {
    Grant {
        segments: script.number(),
        events: [script.number(); 2],
        exclusive: script.number() as u32,
        window: script.number() as u32,
        seal_bytes: script.number() as u32,
    }
}
