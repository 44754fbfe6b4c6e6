//! What a link delivers to a channel.

use ringweir_engine::{Segment, Slice};

use crate::wire::frame::{Data, Ending, Form};
use crate::{ChannelEvent, Error};

/// One entry of a receiving channel's inbox.
pub(crate) enum Arrival {
    Data {
        bytes: Slice,
        form: Form,
        records: u32,
    },
    /// The segment behind a credit whose payloads lie in the sender's memory. Dropping it returns
    /// the credit, so it waits here until the reader has passed them.
    Hold {
        _segment: Segment,
    },
    Event(ChannelEvent),
    PriorityEvent {
        event: ChannelEvent,
        records_before: u64,
    },
    Barrier(u64),
    /// The sender's close, before it has been answered.
    Closed(Ending),
    End(Result<(), Error>),
}

impl Arrival {
    /// A payload that is read where its sender wrote it, where a bare record has no length before it.
    pub(crate) fn in_place(data: &Data, bytes: Slice) -> Arrival {
        Arrival::Data {
            bytes,
            form: match data.form {
                Form::Bare => Form::Whole,
                form => form,
            },
            records: data.records,
        }
    }
}
