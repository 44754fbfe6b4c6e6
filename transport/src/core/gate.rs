//! The user's handle on a gate. It walks the records of one piece of a segment by itself, and goes
//! to the protocol only for the next piece.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{fmt, mem};

use ringweir_engine::Slice;

use super::{Chunk, Core, DropList, Dropped, Record, named};
use crate::protocol::{Context, Protocol, Reading, Receivers, spill};
use crate::store::{Key, Members};
use crate::wire::frame::Form;
use crate::wire::record_at;
use crate::{ChannelEvent, Error, GateId, InChannel, LinkId};

/// What a [`Gate`] gives. `index` is a channel's number in its gate: 0 for the first that joined.
///
/// A record that is larger than a segment comes only as [`Chunk`](Item::Chunk)s. If a sender may
/// write one, do not leave those to the wildcard arm.
#[derive(Debug)]
#[non_exhaustive]
pub enum Item<'a> {
    /// A record.
    Record(Record<'a>),
    /// A piece of a record that is larger than a segment.
    Chunk(Chunk<'a>),
    /// An event.
    #[non_exhaustive]
    Event {
        /// The channel.
        channel: InChannel,
        /// Its number.
        index: usize,
        /// What the sender emitted.
        event: ChannelEvent,
        /// For a priority event, how many of the channel's records it overtook.
        passed: Option<u64>,
    },
    /// A channel is over, and has left the gate.
    #[non_exhaustive]
    End {
        /// The channel.
        channel: InChannel,
        /// Its number.
        index: usize,
        /// Its link.
        link: LinkId,
        /// Its name.
        name: Arc<str>,
        /// `Ok` only if the sender finished it and every record was read.
        result: Result<(), Error>,
    },
    /// Every channel has reached this aligned barrier, and waits for [`Gate::resume_barrier`].
    BarrierAligned(u64),
    /// This aligned barrier was given up, and the channels that had reached it flow again.
    BarrierCancelled(u64),
}

/// The piece of a segment that is being read.
pub(super) struct Cursor {
    pub(super) bytes: Slice,
    form: Form,
    offset: usize,
    records: u32,
    pub(super) channel: InChannel,
    pub(super) index: u32,
    /// The protocol's `read_stamp` when the piece was taken, or 0 if it is no piece of one channel.
    stamp: u64,
    /// The stamp of the protocol's current span, if that is what is being read.
    pub(super) span_stamp: AtomicU64,
}

/// What `read` is about to return, if that is no record. Were it returned from a call, the compiler
/// would pass every record through memory too, which doubles the cost of reading one.
pub(super) type NextItem = Option<Result<Item<'static>, Error>>;

/// What a gate has moved on to.
enum Next {
    Record(Range<usize>),
    /// All of the cursor's bytes.
    Chunk,
    /// The core's `next_item`.
    Other,
    Nothing,
}

/// In place of a span's stamp: the last record was retained. No stamp has an upper half of 0.
pub(super) const RETAINED: u64 = 1;

impl Cursor {
    #[inline(always)]
    fn next_record(&mut self) -> Option<Range<usize>> {
        let record = record_at(&self.bytes, self.offset)?;
        self.offset = record.end;
        self.records += 1;
        Some(record)
    }

    #[inline(always)]
    fn record(&self, range: Range<usize>) -> Record<'_> {
        Record {
            bytes: &self.bytes[range],
            cursor: self,
        }
    }

    #[inline(always)]
    fn next_in_span(&mut self, recv: &mut Receivers) -> Option<Range<usize>> {
        let record;
        (record, self.channel.key, self.index) = recv.runs.next_record()?;
        Some(record)
    }

    #[inline(always)]
    fn start_span(&mut self, recv: &mut Receivers, span: Slice) -> Next {
        (self.bytes, *self.span_stamp.get_mut()) = (span, recv.runs.current.stamp);
        Next::Record(self.next_in_span(recv).expect("a span has a record"))
    }

    /// Lets go of what was read, and hands the protocol what was not.
    #[inline]
    fn put_back(&mut self, protocol: &mut Protocol) {
        if mem::take(self.span_stamp.get_mut()) == RETAINED {
            spill::from_now_on(&mut protocol.recv, &mut protocol.cx, self.channel.key);
        }
        // The protocol keeps the place in a span itself.
        if mem::take(&mut self.stamp) == 0 {
            self.bytes = Slice::default();
            return;
        }
        let (mut rest, read) = (mem::take(&mut self.bytes), mem::take(&mut self.offset));
        if self.records > 0 || !rest.is_empty() {
            rest.advance(read);
            protocol.recv.put_back(
                &mut protocol.cx,
                self.channel.key,
                rest,
                mem::take(&mut self.records),
                read,
            );
        }
    }
}

/// A reader over some channels, with one pool of segments. It reads them in fair turns.
///
/// Dropping it breaks its channels.
#[must_use = "dropping a gate breaks its channels"]
pub struct Gate {
    cursor: Cursor,
    id: GateId,
    channels: Members<InChannel>,
    dropped: DropList,
}

impl Core {
    /// Declares the receiving ends of `channels`, each a link and a name. The senders may declare
    /// theirs before or after.
    ///
    /// # Errors
    /// If a link is over, a name is in use or too long, or the arena cannot promise each channel
    /// its exclusive segments. Then nothing was declared.
    pub fn gate(
        &mut self,
        channels: impl IntoIterator<Item = (LinkId, impl AsRef<str>)>,
    ) -> Result<Gate, Error> {
        self.gate_of(named(channels))
    }

    /// [`gate`](Self::gate), which shares the names with its caller.
    pub(crate) fn gate_of(&mut self, channels: Vec<(LinkId, Arc<str>)>) -> Result<Gate, Error> {
        let Protocol { cx, recv, .. } = self.refresh();
        let (core, (key, channels)) = (cx.id, recv.add_gate(cx, channels)?);
        let channel = InChannel {
            key: Key::NONE,
            core,
        };
        Ok(Gate {
            cursor: Cursor {
                bytes: Slice::default(),
                form: Form::Packed,
                offset: 0,
                records: 0,
                channel,
                index: 0,
                stamp: 0,
                span_stamp: AtomicU64::new(0),
            },
            id: GateId { key, core },
            channels: channels
                .into_iter()
                .map(|key| InChannel { key, core })
                .collect(),
            dropped: self.dropped.clone(),
        })
    }

    /// A gate that channels [`join`](Gate::join) later.
    ///
    /// # Errors
    /// If the arena cannot promise it one segment.
    pub fn empty_gate(&mut self) -> Result<Gate, Error> {
        self.gate(None::<(LinkId, &str)>)
    }
}

impl Gate {
    /// Its name in events.
    pub fn id(&self) -> GateId {
        self.id
    }

    /// The channels that have not ended or left, in the order in which they joined.
    pub fn channels(&self) -> &[InChannel] {
        &self.channels
    }

    /// The next item that has arrived. Read until `None` before the core sleeps: a segment is
    /// credited again only once the gate has been asked for what follows it.
    ///
    /// # Errors
    /// If `core` is not the gate's, or this is a forked child.
    #[inline(always)]
    pub fn read(&mut self, core: &mut Core) -> Result<Option<Item<'_>>, Error> {
        let (cursor, recv) = (&mut self.cursor, &mut core.protocol.recv);
        // A forked child has no segment behind the cursor.
        let range = if core.protocol.cx.is_inherited() {
            None
        } else if *cursor.span_stamp.get_mut() == recv.runs.current.stamp {
            cursor.next_in_span(recv)
        } else if cursor.stamp == recv.read_stamp {
            cursor.next_record()
        } else {
            None
        };
        match range.map_or_else(|| self.next_piece(core), Next::Record) {
            Next::Record(range) => Ok(Some(Item::Record(self.cursor.record(range)))),
            Next::Nothing => Ok(None),
            Next::Chunk => Ok(Some(Item::Chunk(Chunk {
                piece: self.cursor.record(0..self.cursor.offset),
                last: (self.cursor.form == Form::LastChunk).into(),
            }))),
            Next::Other => core.next_item.take().transpose(),
        }
    }

    /// Goes from one span to the next, or to nothing, with no more work than that takes.
    #[inline(never)]
    fn next_piece(&mut self, core: &mut Core) -> Next {
        let protocol = &mut core.protocol;
        let (cursor, recv) = (&mut self.cursor, &mut protocol.recv);
        if cursor.stamp == 0
            && *cursor.span_stamp.get_mut() != RETAINED
            && protocol.cx.check_core(self.id.core).is_ok()
            && let Some(span) = recv.next_span(self.id.key)
        {
            if let Some(span) = span {
                return cursor.start_span(recv, span);
            }
            (cursor.bytes, *cursor.span_stamp.get_mut()) = (Slice::default(), 0);
            recv.runs.count();
            return Next::Nothing;
        }
        self.next_reading(protocol, &mut core.next_item)
    }

    #[inline(never)]
    fn next_reading(&mut self, protocol: &mut Protocol, other: &mut NextItem) -> Next {
        let core = self.id.core;
        if let Err(refused) = protocol.cx.check_core(core) {
            *other = Some(Err(refused.into()));
            return Next::Other;
        }
        let cursor = &mut self.cursor;
        loop {
            if cursor.stamp == protocol.recv.read_stamp && cursor.offset < cursor.bytes.len() {
                cursor.offset = cursor.bytes.len();
                protocol.on_malformed_records(cursor.channel.key);
            }
            cursor.put_back(protocol);
            let Some(reading) = protocol.recv.next_reading(&mut protocol.cx, self.id.key) else {
                protocol.recv.runs.count();
                return Next::Nothing;
            };
            *other = Some(Ok(match reading {
                Reading::Span(span) => return cursor.start_span(&mut protocol.recv, span),
                Reading::Data {
                    channel,
                    index,
                    bytes,
                    form,
                } => {
                    (cursor.channel.key, cursor.index, cursor.stamp) =
                        (channel, index, protocol.recv.read_stamp);
                    (cursor.bytes, cursor.form) = (bytes, form);
                    if form == Form::Packed {
                        let Some(range) = cursor.next_record() else {
                            continue;
                        };
                        return Next::Record(range);
                    }
                    (cursor.offset, cursor.records) =
                        (cursor.bytes.len(), u32::from(form != Form::Chunk));
                    return match form {
                        Form::Whole => Next::Record(0..cursor.offset),
                        _ => Next::Chunk,
                    };
                }
                Reading::Event {
                    channel,
                    index,
                    event,
                    passed,
                } => Item::Event {
                    channel: InChannel { key: channel, core },
                    index: index as usize,
                    event,
                    passed,
                },
                Reading::End {
                    channel,
                    index,
                    link,
                    name,
                    result,
                } => {
                    self.channels.remove(InChannel { key: channel, core });
                    Item::End {
                        channel: InChannel { key: channel, core },
                        index: index as usize,
                        link: LinkId { key: link, core },
                        name,
                        result,
                    }
                }
                Reading::Aligned(number) => Item::BarrierAligned(number),
                Reading::Cancelled(number) => Item::BarrierCancelled(number),
            }));
            return Next::Other;
        }
    }

    /// Takes the whole piece that the last `read` began, and counts all its records as read.
    pub(super) fn take_piece(&mut self, core: &mut Core) -> (Slice, Form) {
        let (cursor, protocol) = (&mut self.cursor, core.protocol());
        while cursor.next_record().is_some() {}
        let (mut piece, len) = (mem::take(&mut cursor.bytes), mem::take(&mut cursor.offset));
        let (channel, records) = (cursor.channel.key, mem::take(&mut cursor.records));
        protocol
            .recv
            .put_back(&mut protocol.cx, channel, Slice::default(), records, len);
        if len < piece.len() {
            piece.truncate(len);
            protocol.on_malformed_records(channel);
        }
        (piece, cursor.form)
    }

    /// Adds a channel, and its exclusive segments to the gate's promise.
    ///
    /// A barrier aligns over the channels that have joined when it is read. If it must cover a
    /// channel, join that before the first [`read`](Self::read).
    ///
    /// # Errors
    /// As for [`Core::gate`].
    pub fn join(
        &mut self,
        core: &mut Core,
        link: LinkId,
        name: impl AsRef<str>,
    ) -> Result<InChannel, Error> {
        let (recv, cx) = core.refresh().receivers(self.id.core)?;
        let channel = InChannel {
            key: recv.join(cx, self.id.key, link, name.as_ref().into())?,
            core: self.id.core,
        };
        self.channels.push(channel);
        Ok(channel)
    }

    /// Takes a channel out, drops what was not read, and breaks it at the sender.
    ///
    /// # Errors
    /// If `core` or `channel` is not the gate's.
    pub fn leave(&mut self, core: &mut Core, channel: InChannel) -> Result<(), Error> {
        let (recv, cx) = self.stop_reading(core, channel)?;
        recv.leave(cx, channel.key);
        self.channels.remove(channel);
        Ok(())
    }

    /// Stops reading one channel. Its sender is refused once its window is full.
    ///
    /// # Errors
    /// If `core` or `channel` is not the gate's, or channels have no exclusive segment: a paused
    /// one could then hold all that the others have.
    pub fn pause(&mut self, core: &mut Core, channel: InChannel) -> Result<(), Error> {
        if core.protocol().cx.settings.exclusive == 0 {
            return Err(Error::usage(
                "cannot pause a channel while taskmanager.network.memory.buffers-per-channel is 0. Raise it",
            ));
        }
        let (recv, cx) = self.stop_reading(core, channel)?;
        recv.set_paused(cx, channel.key, true);
        Ok(())
    }

    /// Reads a paused channel again.
    ///
    /// # Errors
    /// If `core` or `channel` is not the gate's.
    pub fn resume(&mut self, core: &mut Core, channel: InChannel) -> Result<(), Error> {
        let (recv, cx) = self.stop_reading(core, channel)?;
        recv.set_paused(cx, channel.key, false);
        Ok(())
    }

    /// Lets the channels flow again after [`Item::BarrierAligned`].
    ///
    /// # Errors
    /// If `core` is not the gate's, or no barrier is aligned.
    pub fn resume_barrier(&mut self, core: &mut Core) -> Result<(), Error> {
        let (recv, cx) = core.protocol.receivers(self.id.core)?;
        let resumed = recv.resume_barrier(cx, self.id.key);
        resumed.then_some(()).ok_or_else(|| {
            Error::usage("no barrier is aligned. Read the gate until Item::BarrierAligned")
        })
    }

    /// Gives up the aligned barrier `number`, and all before it, unless it is aligned already.
    ///
    /// # Errors
    /// If `core` is not the gate's.
    pub fn cancel_barrier(&mut self, core: &mut Core, number: u64) -> Result<(), Error> {
        let (recv, cx) = core.protocol.receivers(self.id.core)?;
        recv.cancel_barrier(cx, self.id.key, number);
        Ok(())
    }

    /// Checks that `channel` is the gate's, and stops in the middle of its piece if that is open.
    fn stop_reading<'c>(
        &mut self,
        core: &'c mut Core,
        channel: InChannel,
    ) -> Result<(&'c mut Receivers, &'c mut Context), Error> {
        let protocol = core.protocol();
        protocol.cx.check_core(self.id.core)?;
        if !protocol.recv.is_member(self.id.key, channel.key) {
            return Err(Error::usage(
                "the channel is not in this gate: it has ended, or belongs to another",
            ));
        }
        if self.cursor.channel == channel || self.cursor.stamp == 0 {
            self.cursor.put_back(protocol);
        }
        Ok((&mut protocol.recv, &mut protocol.cx))
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.dropped.push(Dropped::Gate(self.id.key));
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate")
            .field("id", &self.id)
            .field("channels", &self.channels.len())
            .finish()
    }
}
