//! The queues between a scenario and the tasks that drive an async library on the same thread.
//!
//! Messages are written in place into batches, so that a library sees few large writes, and what
//! it receives is read where it lies. Only a message that it splits is copied.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

use anyhow::{Context, Result};
use bytes::{Bytes, BytesMut};

use crate::backend::frame;
use crate::endpoint::QUEUE_BYTES;

#[derive(Clone)]
pub struct Queues(Rc<RefCell<State>>);

pub struct State {
    outboxes: Vec<Outbox>,
    batch: usize,
    inboxes: Vec<Inbox>,
    /// Channels that hold chunks and are not paused.
    ready: Vec<usize>,
    /// Tasks to wake in the next poll. Waking one from outside the runtime costs a system call.
    to_wake: Vec<Waker>,
    /// Outboxes that no task has come for yet.
    pub unopened: usize,
    pub failure: Option<anyhow::Error>,
    /// Whether anything has happened that the scenario should wake for.
    pub has_activity: bool,
    pub scenario: Option<Waker>,
}

#[derive(Default)]
struct Outbox {
    buffer: BytesMut,
    used: usize,
    /// Buffers that the library was given. Each is used again once the library lets go of it.
    in_use: VecDeque<Bytes>,
    refused: bool,
    writer: Option<Waker>,
}

#[derive(Default)]
struct Inbox {
    chunks: Vec<Bytes>,
    len: usize,
    /// The start of a frame whose end is in a later chunk.
    split: Vec<u8>,
    paused: bool,
    reader: Option<Waker>,
}

/// The tasks' side.
impl Queues {
    pub fn new(outboxes: usize, batch: usize, channels: usize) -> Self {
        Self(Rc::new(RefCell::new(State {
            outboxes: (0..outboxes).map(|_| Outbox::default()).collect(),
            batch,
            inboxes: (0..channels).map(|_| Inbox::default()).collect(),
            ready: Vec::new(),
            to_wake: Vec::new(),
            unopened: outboxes,
            failure: None,
            has_activity: false,
            scenario: None,
        })))
    }

    #[inline]
    pub fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }

    /// Runs `task`. Its failure is the trial's.
    pub fn spawn(&self, task: impl Future<Output = Result<()>> + 'static) {
        let queues = self.clone();
        tokio::task::spawn_local(async move {
            if let Err(error) = task.await {
                let mut state = queues.state();
                state.failure.get_or_insert(error);
                state.notify();
            }
        });
    }

    /// Says that one more outbox has a stream to go out on.
    pub fn opened(&self) {
        self.state().unopened -= 1;
    }

    /// Waits for messages in an outbox, and takes them all.
    pub async fn next_batch(&self, outbox: usize) -> Bytes {
        poll_fn(|cx| {
            let mut state = self.state();
            let outbox = &mut state.outboxes[outbox];
            if outbox.used == 0 {
                outbox.writer = Some(cx.waker().clone());
                return Poll::Pending;
            }
            let buffer = std::mem::take(&mut outbox.buffer).freeze();
            let batch = buffer.slice(..std::mem::take(&mut outbox.used));
            outbox.in_use.push_back(buffer);
            if std::mem::take(&mut outbox.refused) {
                state.notify();
            }
            Poll::Ready(batch)
        })
        .await
    }

    /// Queues the next piece of a channel's frames, and waits until there is room for more.
    pub async fn deliver(&self, channel: usize, chunk: Bytes) -> Result<()> {
        if self.state().push(channel, chunk)? >= QUEUE_BYTES {
            poll_fn(|cx| {
                let inbox = &mut self.state().inboxes[channel];
                if inbox.len < QUEUE_BYTES {
                    return Poll::Ready(());
                }
                inbox.reader = Some(cx.waker().clone());
                Poll::Pending
            })
            .await;
        }
        Ok(())
    }
}

/// The scenario's side.
impl State {
    /// Room for a frame of `len` bytes, unless the outbox holds a whole batch.
    #[inline]
    pub fn append(&mut self, outbox: usize, len: usize) -> Option<&mut [u8]> {
        let outbox = &mut self.outboxes[outbox];
        let at = outbox.used;
        if at >= self.batch {
            outbox.refused = true;
            return None;
        }
        if at == 0 {
            self.to_wake.extend(outbox.writer.take());
            if let Some(buffer) = outbox.in_use.pop_front_if(|buffer| buffer.is_unique()) {
                outbox.buffer = buffer.into();
            }
        }
        outbox.used += len;
        if outbox.buffer.len() < outbox.used {
            outbox.buffer.resize(outbox.used, 0);
        }
        Some(&mut outbox.buffer[at..at + len])
    }

    #[inline]
    pub fn receive(&mut self, each: &mut impl FnMut(usize, &[u8])) {
        for channel in self.ready.drain(..) {
            let inbox = &mut self.inboxes[channel];
            for chunk in inbox.chunks.drain(..) {
                let whole = finish_split(&mut inbox.split, &chunk, each);
                inbox
                    .split
                    .extend_from_slice(frame::each_message(whole, each));
            }
            inbox.len = 0;
            self.to_wake.extend(inbox.reader.take());
        }
    }

    pub fn wake_tasks(&mut self) {
        self.to_wake.drain(..).for_each(Waker::wake);
    }

    pub fn set_paused(&mut self, channel: usize, paused: bool) {
        self.inboxes[channel].paused = paused;
        self.ready.retain(|&ready| ready != channel);
        if !paused {
            self.ready.push(channel);
            self.notify();
        }
    }

    /// Returns how many bytes the channel now holds.
    fn push(&mut self, channel: usize, chunk: Bytes) -> Result<usize> {
        let inbox = self
            .inboxes
            .get_mut(channel)
            .context("a frame names no channel")?;
        inbox.len += chunk.len();
        inbox.chunks.push(chunk);
        let len = inbox.len;
        if inbox.chunks.len() == 1 && !inbox.paused {
            self.ready.push(channel);
            self.notify();
        }
        Ok(len)
    }

    fn notify(&mut self) {
        self.has_activity = true;
        if let Some(scenario) = self.scenario.take() {
            scenario.wake();
        }
    }
}

/// Completes a split frame from the start of `chunk`, and returns the rest of the chunk.
#[inline]
fn finish_split<'a>(
    split: &mut Vec<u8>,
    mut chunk: &'a [u8],
    each: &mut impl FnMut(usize, &[u8]),
) -> &'a [u8] {
    while !split.is_empty() && !chunk.is_empty() {
        let missing = frame::len(split).unwrap_or(frame::HEADER) - split.len();
        let (part, rest) = chunk.split_at(missing.min(chunk.len()));
        split.extend_from_slice(part);
        chunk = rest;
        if frame::each_message(split, each).is_empty() {
            split.clear();
        }
    }
    chunk
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_come_out_whole_wherever_the_chunks_end() {
        let mut stream = [0; 2 * (frame::HEADER + 5)];
        let (first, second) = stream.split_at_mut(frame::HEADER + 5);
        frame::start(first, 0).copy_from_slice(b"hello");
        frame::start(second, 0).copy_from_slice(b"world");

        for chunk_len in 1..=stream.len() {
            let queues = Queues::new(0, 0, 1);
            let mut messages = Vec::new();
            for chunk in stream.chunks(chunk_len) {
                queues
                    .state()
                    .push(0, Bytes::copy_from_slice(chunk))
                    .unwrap();
                queues
                    .state()
                    .receive(&mut |_, message| messages.push(message.to_vec()));
            }
            assert_eq!(messages, [b"hello", b"world"], "chunks of {chunk_len}");
        }
    }
}
