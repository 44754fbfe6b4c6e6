//! `yamux`: a stream for each channel, with the windows that it tunes by itself.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Poll, ready};

use anyhow::{Context, Result, bail};
use bytes::{Buf, Bytes};
use futures_util::{AsyncReadExt, AsyncWrite, AsyncWriteExt, StreamExt};
use tokio::io::BufStream;
use tokio_util::compat::TokioAsyncReadCompatExt;
use yamux::{Config, Connection, Mode, Stream};

use super::queues::Queues;
use super::runtime::{Link, Protocol};

/// yamux reads and writes each header apart from its body, so it wants a buffer below it.
const SOCKET_BUFFER: usize = 64 << 10;
/// The default of 16 KiB trades throughput for fairness on slow links.
const FRAME: usize = 256 << 10;

pub struct Yamux;

impl Protocol for Yamux {
    const HAS_STREAMS: bool = true;

    async fn run(
        Link {
            socket,
            is_client,
            mut channels,
            queues,
            ..
        }: Link,
    ) -> Result<()> {
        let mut config = Config::default();
        config
            .set_max_connection_receive_window(None)
            .set_max_num_streams(channels.len())
            .set_split_send_size(FRAME);
        let socket = BufStream::with_capacity(SOCKET_BUFFER, SOCKET_BUFFER, socket).compat();
        let mut connection = Connection::new(
            socket,
            config,
            if is_client {
                Mode::Client
            } else {
                Mode::Server
            },
        );
        let first = channels.start;
        // The client's streams are numbered 1, 3, 5 and so on, in whatever order they arrive.
        let start = |stream: Stream| {
            let channel = first + stream.id().val() as usize / 2;
            queues.spawn(run_stream(queues.clone(), channel, stream));
        };
        poll_fn(|cx| {
            loop {
                while is_client
                    && !channels.is_empty()
                    && let Poll::Ready(stream) = connection.poll_new_outbound(cx)
                {
                    start(stream?);
                    channels.next();
                }
                // This is also what drives the connection.
                start(
                    ready!(connection.poll_next_inbound(cx))
                        .context("the other end closed the connection")??,
                );
            }
        })
        .await
    }
}

async fn run_stream(queues: Queues, channel: usize, mut stream: Stream) -> Result<()> {
    // A stream opens, and is acknowledged, only with its first byte each way.
    stream.write_all(&[0]).await?;
    stream.read_exact(&mut [0]).await?;
    queues.opened();

    // `split` would hide the stream's packets, which are received without a copy.
    let stream = Rc::new(RefCell::new(stream));
    queues.spawn(write(queues.clone(), channel, stream.clone()));
    while let Some(packet) = poll_fn(|cx| stream.borrow_mut().poll_next_unpin(cx)).await {
        queues.deliver(channel, Bytes::from_owner(packet?)).await?;
    }
    bail!("a stream ended early")
}

async fn write(queues: Queues, channel: usize, stream: Rc<RefCell<Stream>>) -> Result<()> {
    loop {
        let mut batch = queues.next_batch(channel).await;
        while !batch.is_empty() {
            let len =
                poll_fn(|cx| Pin::new(&mut *stream.borrow_mut()).poll_write(cx, &batch)).await?;
            batch.advance(len);
        }
    }
}
