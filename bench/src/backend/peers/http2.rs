//! `h2`: each channel is one long request and its response, as in a streaming gRPC call.

use std::future::poll_fn;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use h2::{RecvStream, SendStream, client, server};
use http::{Request, Response};

use super::queues::Queues;
use super::runtime::{Link, Protocol};

/// hyper's windows for a client. The connection's is larger, so a stalled stream cannot fill it.
const STREAM_WINDOW: u32 = 2 << 20;
const CONNECTION_WINDOW: u32 = 5 << 20;
/// Each frame is a call, so the default of 16 KiB is far too small.
const FRAME: u32 = 1 << 20;
const SEND_BUFFER: usize = 1 << 20;

/// The two builders have the same settings, and no trait in common.
macro_rules! tuned {
    ($builder:expr) => {
        $builder
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME)
            .max_send_buffer_size(SEND_BUFFER)
            // Small frames from a known peer are no attack.
            .data_frame_budget(usize::MAX / 2)
    };
}

pub struct Http2;

impl Protocol for Http2 {
    const HAS_STREAMS: bool = true;

    async fn run(link: Link) -> Result<()> {
        if link.is_client {
            request(link).await
        } else {
            respond(link).await
        }
    }
}

async fn request(
    Link {
        socket,
        channels,
        queues,
        ..
    }: Link,
) -> Result<()> {
    let (mut requests, connection) = tuned!(client::Builder::new()).handshake(socket).await?;
    queues.spawn(async { Ok(connection.await?) });
    for channel in channels {
        requests = requests.ready().await?;
        let (response, outgoing) =
            requests.send_request(Request::post("http://server/").body(())?, false)?;
        spawn_stream(&queues, channel, outgoing, response.await?.into_body());
    }
    Ok(())
}

async fn respond(
    Link {
        socket,
        mut channels,
        queues,
        ..
    }: Link,
) -> Result<()> {
    let mut connection = tuned!(server::Builder::new()).handshake(socket).await?;
    while let Some(accepted) = connection.accept().await {
        let (request, mut reply) = accepted?;
        let channel = channels.next().context("more streams than channels")?;
        let outgoing = reply.send_response(Response::new(()), false)?;
        spawn_stream(&queues, channel, outgoing, request.into_body());
    }
    bail!("the other end closed the connection")
}

fn spawn_stream(
    queues: &Queues,
    channel: usize,
    outgoing: SendStream<Bytes>,
    incoming: RecvStream,
) {
    queues.spawn(write(queues.clone(), channel, outgoing));
    queues.spawn(read(queues.clone(), channel, incoming));
    queues.opened();
}

async fn write(queues: Queues, channel: usize, mut stream: SendStream<Bytes>) -> Result<()> {
    loop {
        let batch = queues.next_batch(channel).await;
        // As in hyper: wait for some capacity, then let h2 deal out the whole batch.
        stream.reserve_capacity(1);
        while stream.capacity() == 0 {
            poll_fn(|cx| stream.poll_capacity(cx))
                .await
                .context("a stream was closed")??;
        }
        stream.send_data(batch, false)?;
    }
}

async fn read(queues: Queues, channel: usize, mut stream: RecvStream) -> Result<()> {
    while let Some(chunk) = stream.data().await {
        let chunk = chunk?;
        let len = chunk.len();
        queues.deliver(channel, chunk).await?;
        stream.flow_control().release_capacity(len)?;
    }
    bail!("a stream ended early")
}
