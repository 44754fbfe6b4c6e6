//! `tokio`: the length-delimited codec on one connection, with a bounded queue for each channel.

use anyhow::{Context, Result, bail};
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::runtime::{Link, Protocol};
use crate::backend::frame;

/// The default of 8 KiB would cost a call for each few records.
const READ_BUFFER: usize = 256 << 10;

pub struct Codec;

impl Protocol for Codec {
    const HAS_STREAMS: bool = false;

    async fn run(
        Link {
            index,
            socket,
            queues,
            ..
        }: Link,
    ) -> Result<()> {
        let (reader, mut writer) = socket.into_split();
        let outgoing = queues.clone();
        queues.spawn(async move {
            loop {
                writer.write_all(&outgoing.next_batch(index).await).await?;
            }
        });
        queues.opened();

        let codec = LengthDelimitedCodec::builder()
            .little_endian()
            .length_adjustment(frame::HEADER as isize)
            .num_skip(0)
            .max_frame_length(usize::MAX)
            .new_codec();
        let mut frames = FramedRead::with_capacity(reader, codec, READ_BUFFER);
        while let Some(bytes) = frames.next().await {
            let bytes = bytes?.freeze();
            let (channel, _) = frame::first(&bytes).context("the codec cut a frame")?;
            queues.deliver(channel, bytes).await?;
        }
        bail!("the other end closed the connection")
    }
}
