//! Frames. Each variant's fields are in the order of the wire, and a leading `u32` is the id.

use bytes::{Buf, BufMut};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    Data(Data),
    Seal(u32),
    Backlog(u32, u32),
    Credit(u32, Grant),
    Recall(u32, u32),
    Return(u32, u64),
    Event(u32, Signal),
    PriorityEvent(u32, Signal, u64),
    Barrier(u32, u64),
    CancelBarrier(u32, u64),
    Unblock(u32),
    Stall(u32, u8),
    DeclareSender(u32, String),
    DeclareReceiver(u32, String, Grant),
    DeclineAsSender(String, u8),
    DeclineAsReceiver(String, u8),
    CloseSender(u32, u8),
    CloseReceiver(u32, u8),
    Bye,
    Ping(u64),
    Pong(u64),
    Fail(String),
    RunId(u32, u32),
    /// Whatever bytes a test likes, in a frame's place.
    Raw(Vec<u8>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Data {
    pub id: u32,
    pub form: u8,
    pub seals: bool,
    pub inline: bool,
    /// What the frame says, which a test may make differ from the payload's.
    pub len: u32,
    pub records: u32,
    pub backlog: u32,
    pub checksum: u32,
    pub payload: Vec<u8>,
}

impl Data {
    pub const PACKED: u8 = 0;
    pub const BARE: u8 = 1;
    pub const WHOLE: u8 = 2;
    pub const CHUNK: u8 = 3;
    pub const LAST_CHUNK: u8 = 4;

    /// A payload that comes after the head, and seals its segment if its form must.
    pub fn new(id: u32, form: u8, payload: &[u8]) -> Data {
        Data {
            id,
            form,
            seals: form >= Data::WHOLE,
            len: payload.len() as u32,
            records: u32::from(form != Data::CHUNK),
            payload: payload.to_vec(),
            ..Data::default()
        }
    }

    pub fn packed(id: u32, records: &[&[u8]]) -> Data {
        let mut payload = Vec::new();
        for record in records {
            payload.put_u32_le(record.len() as u32);
            payload.put_slice(record);
        }
        Data {
            records: records.len() as u32,
            ..Data::new(id, Data::PACKED, &payload)
        }
    }

    pub fn inlined(self) -> Data {
        Data {
            inline: true,
            ..self
        }
    }
}

impl From<Data> for Frame {
    fn from(data: Data) -> Frame {
        Frame::Data(data)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub segments: u64,
    pub ordered_events: u64,
    pub priority_events: u64,
    pub exclusive: u32,
    pub window: u32,
    pub seal_bytes: u32,
}

impl Grant {
    pub fn of(segments: u64) -> Grant {
        Grant {
            segments,
            ordered_events: 64,
            priority_events: 8,
            exclusive: 2,
            window: 10,
            seal_bytes: u32::MAX,
        }
    }
}

/// What the page calls an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signal {
    Watermark(i64),
    Barrier(u64),
    User(Vec<u8>),
}

/// A field of a frame.
trait Field: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn get(bytes: &mut &[u8]) -> Self;
}

macro_rules! integer_fields {
    ($($type:ty),*) => {$(
        impl Field for $type {
            fn put(&self, out: &mut Vec<u8>) {
                out.put_slice(&self.to_le_bytes());
            }

            fn get(bytes: &mut &[u8]) -> Self {
                Self::from_le_bytes(take(bytes, size_of::<Self>()).try_into().unwrap())
            }
        }
    )*};
}

integer_fields!(u8, u16, u32, u64, i64);

macro_rules! put {
    ($out:expr; $($field:expr),*) => {{ $($field.put($out);)* }};
}

fn get<T: Field>(bytes: &mut &[u8]) -> T {
    T::get(bytes)
}

fn take(bytes: &mut &[u8], len: usize) -> Vec<u8> {
    bytes.copy_to_bytes(len).into()
}

impl Field for String {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out; self.len() as u16);
        out.put_slice(self.as_bytes());
    }

    fn get(bytes: &mut &[u8]) -> String {
        let len: u16 = get(bytes);
        assert!(len <= 1024);
        String::from_utf8(take(bytes, len.into())).unwrap()
    }
}

impl Field for Grant {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out; self.segments, self.ordered_events, self.priority_events);
        put!(out; self.exclusive, self.window, self.seal_bytes);
    }

    fn get(bytes: &mut &[u8]) -> Grant {
        Grant {
            segments: get(bytes),
            ordered_events: get(bytes),
            priority_events: get(bytes),
            exclusive: get(bytes),
            window: get(bytes),
            seal_bytes: get(bytes),
        }
    }
}

impl Field for Signal {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Signal::Watermark(time) => put!(out; 0u8, time),
            Signal::Barrier(barrier) => put!(out; 1u8, barrier),
            Signal::User(bytes) => {
                put!(out; 2u8, bytes.len() as u8);
                out.put_slice(bytes);
            }
        }
    }

    fn get(bytes: &mut &[u8]) -> Signal {
        match bytes.get_u8() {
            0 => Signal::Watermark(get(bytes)),
            1 => Signal::Barrier(get(bytes)),
            2 => {
                let len = bytes.get_u8();
                Signal::User(take(bytes, len.into()))
            }
            kind => panic!("an event of kind {kind}"),
        }
    }
}

impl Field for Data {
    fn put(&self, out: &mut Vec<u8>) {
        let flags = self.form | u8::from(self.seals) << 3 | u8::from(self.inline) << 4;
        put!(out; self.id, flags, self.len, self.records, self.backlog, self.checksum);
        if self.inline {
            out.put_slice(&self.payload);
        }
    }

    fn get(bytes: &mut &[u8]) -> Data {
        let (id, flags, len): (u32, u8, u32) = (get(bytes), get(bytes), get(bytes));
        assert_eq!(flags >> 5, 0, "reserved flags");
        let inline = flags & 1 << 4 != 0;
        Data {
            id,
            form: flags & 7,
            seals: flags & 1 << 3 != 0,
            inline,
            len,
            records: get(bytes),
            backlog: get(bytes),
            checksum: get(bytes),
            payload: take(bytes, if inline { len as usize } else { 0 }),
        }
    }
}

impl Frame {
    pub fn is_numbered(&self) -> bool {
        !matches!(self.tag(), 20..=22 | 128..=191)
    }

    pub fn tag(&self) -> u8 {
        let mut bytes = Vec::new();
        self.encode(&mut bytes);
        bytes[0]
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Frame::Data(data) => put!(out; 1u8, data),
            Frame::Seal(id) => put!(out; 2u8, id),
            Frame::Backlog(id, backlog) => put!(out; 3u8, id, backlog),
            Frame::Credit(id, grant) => put!(out; 4u8, id, grant),
            Frame::Recall(id, segments) => put!(out; 5u8, id, segments),
            Frame::Return(id, returned) => put!(out; 6u8, id, returned),
            Frame::Event(id, event) => put!(out; 7u8, id, event),
            Frame::PriorityEvent(id, event, before) => put!(out; 8u8, id, event, before),
            Frame::Barrier(id, barrier) => put!(out; 9u8, id, barrier),
            Frame::CancelBarrier(id, barrier) => put!(out; 10u8, id, barrier),
            Frame::Unblock(id) => put!(out; 11u8, id),
            Frame::Stall(id, cause) => put!(out; 12u8, id, cause),
            Frame::DeclareSender(id, name) => put!(out; 13u8, id, name),
            Frame::DeclareReceiver(id, name, grant) => put!(out; 14u8, id, name, grant),
            Frame::DeclineAsSender(name, ending) => put!(out; 15u8, name, ending),
            Frame::DeclineAsReceiver(name, ending) => put!(out; 16u8, name, ending),
            Frame::CloseSender(id, ending) => put!(out; 17u8, id, ending),
            Frame::CloseReceiver(id, ending) => put!(out; 18u8, id, ending),
            Frame::Bye => put!(out; 19u8),
            Frame::Ping(stamp) => put!(out; 20u8, stamp),
            Frame::Pong(stamp) => put!(out; 21u8, stamp),
            Frame::Fail(reason) => put!(out; 22u8, reason),
            Frame::RunId(id, run_id) => put!(out; 23u8, id, run_id),
            Frame::Raw(bytes) => out.put_slice(bytes),
        }
    }

    /// Takes a frame off the front of `bytes`. An extension comes back raw, without its body.
    pub fn decode(bytes: &mut &[u8]) -> Frame {
        match bytes.get_u8() {
            1 => Frame::Data(get(bytes)),
            2 => Frame::Seal(get(bytes)),
            3 => Frame::Backlog(get(bytes), get(bytes)),
            4 => Frame::Credit(get(bytes), get(bytes)),
            5 => Frame::Recall(get(bytes), get(bytes)),
            6 => Frame::Return(get(bytes), get(bytes)),
            7 => Frame::Event(get(bytes), get(bytes)),
            8 => Frame::PriorityEvent(get(bytes), get(bytes), get(bytes)),
            9 => Frame::Barrier(get(bytes), get(bytes)),
            10 => Frame::CancelBarrier(get(bytes), get(bytes)),
            11 => Frame::Unblock(get(bytes)),
            12 => Frame::Stall(get(bytes), get(bytes)),
            13 => Frame::DeclareSender(get(bytes), get(bytes)),
            14 => Frame::DeclareReceiver(get(bytes), get(bytes), get(bytes)),
            15 => Frame::DeclineAsSender(get(bytes), get(bytes)),
            16 => Frame::DeclineAsReceiver(get(bytes), get(bytes)),
            17 => Frame::CloseSender(get(bytes), get(bytes)),
            18 => Frame::CloseReceiver(get(bytes), get(bytes)),
            19 => Frame::Bye,
            20 => Frame::Ping(get(bytes)),
            21 => Frame::Pong(get(bytes)),
            22 => Frame::Fail(get(bytes)),
            23 => Frame::RunId(get(bytes), get(bytes)),
            tag @ 128.. => {
                let len = bytes.get_u16_le();
                bytes.advance(len.into());
                Frame::Raw(vec![tag])
            }
            tag => panic!("a frame with the tag {tag}"),
        }
    }
}
