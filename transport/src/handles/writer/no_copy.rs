//! Sending bytes that lie in a segment already: a buffer that the user filled, or a received batch.

use std::future::poll_fn;
use std::task::{Context, Poll};

use super::Writer;
use crate::handles::TryError;
use crate::handles::batch::{Batch, Records};
use crate::handles::shared::Step;
use crate::wire::frame::Form;
use crate::{Buffer, Error};

impl Writer {
    /// An empty segment to fill at leisure, as across an `await` or on another thread, and to give
    /// to [`send_buffer`](Self::send_buffer). It waits while the channel is full.
    ///
    /// A channel is sure of only one segment. So send or drop each buffer before you wait for
    /// anything else on its writer.
    ///
    /// # Errors
    /// If the channel has ended.
    pub async fn buffer(&mut self) -> Result<Buffer, Error> {
        poll_fn(|context| self.poll_buffer(context)).await
    }

    /// [`buffer`](Self::buffer), blocking the thread.
    pub fn buffer_blocking(&mut self) -> Result<Buffer, Error> {
        self.timeout.block_on(self.buffer())
    }

    /// [`buffer`](Self::buffer), for a hand-written future.
    pub fn poll_buffer(&mut self, context: &mut Context<'_>) -> Poll<Result<Buffer, Error>> {
        self.poll(context, |writer| {
            let segment = writer.next_segment(writer.limits.segment_bytes)?;
            Ok(Buffer::new(
                segment.expect("a record of this size shares no segment"),
            ))
        })
    }

    /// Sends what was written to `buffer` as one record, with no copy. It never waits, since the
    /// channel made room when it lent the buffer. The record uses a whole credit, and starts at a
    /// multiple of 4,096 at both ends.
    ///
    /// # Errors
    /// If the channel has ended, or the buffer is another node's and holds more than a segment.
    /// The buffer is dropped, as the records that an ended channel had queued are.
    pub fn send_buffer(&mut self, buffer: Buffer) -> Result<(), Error> {
        self.check_open()?;
        self.check_fits(buffer.len())?;
        self.push_waiting();
        self.seal();
        self.push(Step::Whole(buffer.into_slice()));
        Ok(())
    }

    /// Sends each record of a received batch, from where it landed. It waits while the channel is
    /// full, and if the future is dropped, none was sent.
    ///
    /// The batch holds its upstream credit until it has arrived, so backpressure passes through.
    /// Only a batch of up to 1 KiB is copied, and a record that is larger than a segment.
    ///
    /// # Errors
    /// If the channel has ended, or the batch is another node's and holds more than a segment.
    pub async fn forward(&mut self, batch: &Batch) -> Result<(), Error> {
        poll_fn(|context| self.poll_forward(context, batch)).await
    }

    /// [`forward`](Self::forward), blocking the thread.
    pub fn forward_blocking(&mut self, batch: &Batch) -> Result<(), Error> {
        self.try_forward(batch)
            .or_else(|_| self.timeout.block_on(self.forward(batch)))
    }

    /// [`forward`](Self::forward), for a hand-written future.
    pub fn poll_forward(
        &mut self,
        context: &mut Context<'_>,
        batch: &Batch,
    ) -> Poll<Result<(), Error>> {
        self.poll(context, |writer| writer.try_forward(batch))
    }

    /// [`forward`](Self::forward), without waiting.
    pub fn try_forward(&mut self, batch: &Batch) -> Result<(), TryError> {
        let (bytes, form) = match &batch.0 {
            Records::Packed(packed) => (packed, Form::Packed),
            Records::Whole(record) => (record, Form::Whole),
            Records::Large(record) => {
                return self.try_send_large(record.len(), || [record.clone()].into());
            }
        };
        self.prepare_step()?;
        self.check_fits(bytes.len())?;
        if form == Form::Whole || !bytes.is_empty() {
            let records = batch.iter().count() as u32;
            self.seal();
            self.push(Step::Forward(bytes.clone(), form, records));
        }
        Ok(())
    }

    fn check_fits(&self, len: usize) -> Result<(), Error> {
        let limit = self.limits.segment_bytes;
        if len <= limit {
            return Ok(());
        }
        Err(Error::usage(format!(
            "cannot send {len} bytes as they lie: this node's segments have {limit}. Use `send`, \
             which takes any size"
        )))
    }
}
