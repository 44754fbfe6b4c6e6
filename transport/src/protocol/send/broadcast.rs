//! Records that go to all of a partition's channels, from one shared segment, unless they `skip`.
//!
//! At any moment either the broadcast segment or the channels' own have unflushed records, never
//! both. That keeps each channel's order.

use ringweir_engine::{Segment, Slice};

use super::Senders;
use super::flush::OpenOwner;
use super::queue::QueuedData;
use super::skip::{self, Records};
use crate::protocol::context::Context;
use crate::store::Key;
use crate::wire::frame::{Ending, Form};
use crate::{OutChannel, Refused};

pub(super) fn prepare(
    send: &mut Senders,
    cx: &mut Context,
    key: Key,
    len: usize,
) -> Result<(), Refused> {
    let partition = send.partitions.get(key).ok_or(Refused::Ended)?;
    if send.written >= send.budget_end {
        send.flush_all(cx);
    } else if partition.open.is_hot(key, len) && !partition.members.is_empty() {
        return Ok(());
    }
    let open = &send.partitions[key].open;
    if send.partitions[key].skips {
        skip::prepare(send, cx, key, len)?;
    } else if !open.whole && open.fits(len) {
        admit(send, cx, key, 0)?;
    } else {
        let segment = next_segment(send, cx, key)?;
        let partition = &mut send.partitions[key];
        let members = partition.members.iter();
        let seal_bytes = members.map(|it| send.channels[*it].seal_bytes()).min();
        (partition.open).start(segment, len, seal_bytes.unwrap_or(u32::MAX));
    }
    let open = &mut send.partitions[key].open;
    send.unflushed.mark(open, OpenOwner::Broadcast(key), cx.now);
    Ok(())
}

/// Checks that every channel takes `segments` more: a broadcast goes to all or to none.
fn admit(send: &mut Senders, cx: &mut Context, key: Key, segments: u32) -> Result<(), Refused> {
    send.partitions.get(key).ok_or(Refused::Ended)?;
    let mut place = 0;
    while let Some(&member) = send.partitions[key].members.get(place) {
        send.writable(member)?;
        send.flush_before_foreign(cx, member);
        match send.admit(cx, member, segments) {
            Ok(()) => place += 1,
            Err(Refused::Full) => end_or_await_laggard(send, cx, member)?,
            Err(_) if end_if_silent(send, cx, member) => {}
            Err(busy) => return Err(busy),
        }
    }
    (place > 0).then_some(()).ok_or(Refused::Ended)
}

/// Ends a channel that has held up a broadcast for its partition's limit. Until then, the
/// broadcast is refused.
fn end_or_await_laggard(send: &mut Senders, cx: &mut Context, key: Key) -> Result<(), Refused> {
    let channel = &mut send.channels[key];
    let limit = send.partitions[channel.partition].lag_limit;
    if !limit.is_some_and(|limit| channel.has_lagged(cx, key, limit)) {
        channel.refuse_full(cx);
        return Err(Refused::Lagging(OutChannel { key, core: cx.id }));
    }
    end_laggard(send, cx, key);
    Ok(())
}

/// Ends a channel whose link holds up a broadcast, if its peer has been silent for the limit. A
/// dead peer leaves its channel's credit unused, so the credit does not show it.
fn end_if_silent(send: &mut Senders, cx: &mut Context, key: Key) -> bool {
    let channel = &mut send.channels[key];
    let limit = send.partitions[channel.partition].lag_limit;
    let is_silent = limit.is_some_and(|limit| channel.is_silent(cx, key, limit));
    if is_silent {
        end_laggard(send, cx, key);
    }
    is_silent
}

fn end_laggard(send: &mut Senders, cx: &mut Context, key: Key) {
    cx.counters.lagged_channels.add(1);
    send.abort(cx, key, Ending::Lagged);
}

/// Gives up the broadcast segment, and takes a new one if every channel has room for it.
pub(super) fn next_segment(
    send: &mut Senders,
    cx: &mut Context,
    key: Key,
) -> Result<Segment, Refused> {
    let partition = send.partitions.get_mut(key).ok_or(Refused::Ended)?;
    if partition.skips {
        return skip::take_segment(send, cx, key);
    }
    let was_open = partition.open.segment.is_attached();
    if let Some(data) = partition.open.cut(true) {
        enqueue(send, cx, key, data);
    } else if was_open {
        // The seals bring the acknowledgements that free the segment.
        for place in 0..partition.members.len() {
            let member = send.partitions[key].members[place];
            if send.channels[member].large_remaining == 0 {
                send.close_open(cx, member);
            }
        }
    }
    admit(send, cx, key, 1)?;
    let partition = &mut send.partitions[key];
    if let Some(segment) = partition.take_for_broadcast(cx, &send.channels, key) {
        return Ok(segment);
    }
    // The segments are in the queues, and the longest of those keeps the oldest.
    let members = partition.members.iter().copied();
    let longest = members.max_by_key(|member| send.channels[*member].uncredited());
    let longest = longest.ok_or(Refused::Ended)?;
    let channel = &mut send.channels[longest];
    let refused = partition.refuse_for_segment(cx, channel, longest);
    if channel.uncredited() > 0 || channel.blocked {
        end_or_await_laggard(send, cx, longest)?;
    } else {
        // With credit for all that is queued, the segments wait for some link.
        for place in (0..partition.members.len()).rev() {
            end_if_silent(send, cx, send.partitions[key].members[place]);
        }
    }
    Err(refused)
}

#[inline]
pub(super) fn flush(send: &mut Senders, cx: &mut Context, key: Key) {
    let partition = &mut send.partitions[key];
    if partition.skips {
        skip::flush(send, cx, key);
    } else if let Some(data) = partition.open.cut(false) {
        enqueue(send, cx, key, data);
    }
}

/// Broadcasts one record that already lies in a segment. `take` is called only on success.
pub(super) fn send_slice(
    send: &mut Senders,
    cx: &mut Context,
    key: Key,
    form: Form,
    take: impl FnOnce() -> Slice,
) -> Result<(), Refused> {
    let skips = send.partitions.get(key).ok_or(Refused::Ended)?.skips;
    flush(send, cx, key);
    if skips {
        skip::admit(send, cx, key)?;
        let (bytes, count, written) = (&*take(), 1, cx.now);
        skip::copy_to_all(
            send,
            cx,
            key,
            Records {
                bytes,
                form,
                count,
                written,
            },
        );
    } else {
        admit(send, cx, key, 1)?;
        enqueue(send, cx, key, QueuedData::new(take(), form, 1, cx.now));
    }
    Ok(())
}

fn enqueue(send: &mut Senders, cx: &mut Context, key: Key, data: QueuedData) {
    for place in 0..send.partitions[key].members.len() {
        let copy = QueuedData {
            bytes: data.bytes.clone(),
            handover: false,
            ..data
        };
        send.enqueue(cx, send.partitions[key].members[place], copy);
    }
}
