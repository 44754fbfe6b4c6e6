//! An endpoint made of tasks on a single-threaded tokio runtime, which runs whenever it is polled.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::time::{Instant, Sleep};

use super::queues::Queues;
use crate::backend::frame;
use crate::endpoint::{Endpoint, Offer};
use crate::socket;
use crate::trial::Trial;

/// What the producer may write ahead of the library, over all busy channels.
const UNSENT_BYTES: usize = 512 << 10;

/// What an async library does with one connection.
pub trait Protocol: 'static {
    /// Whether each channel has a stream and an outbox of its own, or they share the link's.
    const HAS_STREAMS: bool;

    fn run(link: Link) -> impl Future<Output = Result<()>> + 'static;
}

pub struct Link {
    pub index: usize,
    pub socket: TcpStream,
    pub is_client: bool,
    pub channels: Range<usize>,
    pub queues: Queues,
}

pub struct OnTokio<P> {
    trial: Trial,
    queues: Queues,
    /// One timer serves every poll, since arming a new one would cost each round trip.
    timer: Pin<Box<Sleep>>,
    runtime: LocalRuntime,
    protocol: PhantomData<P>,
}

impl<P: Protocol> OnTokio<P> {
    fn new(trial: &Trial, sockets: Vec<std::net::TcpStream>, is_client: bool) -> Result<Self> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .build_local(LocalOptions::default())?;
        let _context = runtime.enter();
        let queues = match P::HAS_STREAMS {
            true => Queues::new(
                trial.open_channels(),
                UNSENT_BYTES.div_ceil(trial.channels),
                trial.open_channels(),
            ),
            false => Queues::new(sockets.len(), UNSENT_BYTES, trial.open_channels()),
        };
        let width = trial.open_channels() / sockets.len();
        for (index, socket) in sockets.into_iter().enumerate() {
            socket.set_nonblocking(true)?;
            let socket = TcpStream::from_std(socket)?;
            let channels = index * width..(index + 1) * width;
            queues.spawn(P::run(Link {
                index,
                socket,
                is_client,
                channels,
                queues: queues.clone(),
            }));
        }
        let timer = Box::pin(tokio::time::sleep(Duration::ZERO));
        Ok(Self {
            trial: trial.clone(),
            queues,
            timer,
            runtime,
            protocol: PhantomData,
        })
    }
}

impl<P: Protocol> Endpoint for OnTokio<P> {
    fn connect(trial: &Trial, server: SocketAddr) -> Result<Self> {
        Self::new(trial, socket::connect(trial, server)?, true)
    }

    fn accept(trial: &Trial, ip: IpAddr, announce: impl FnOnce(u16) -> Result<()>) -> Result<Self> {
        Self::new(trial, socket::accept(trial, ip, announce)?, false)
    }

    fn is_open(&mut self) -> bool {
        self.queues.state().unopened == 0
    }

    #[inline(always)]
    fn send(&mut self, channel: usize, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Offer> {
        let outbox = if P::HAS_STREAMS {
            channel
        } else {
            self.trial.link_of(channel)
        };
        let mut state = self.queues.state();
        let Some(frame) = state.append(outbox, frame::HEADER + len) else {
            return Ok(if P::HAS_STREAMS {
                Offer::ChannelFull
            } else {
                Offer::LinkBusy
            });
        };
        fill(frame::start(frame, channel));
        Ok(Offer::Accepted)
    }

    /// Does nothing: the next poll runs the writers first.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn poll(&mut self, timeout: Duration) -> Result<()> {
        let Self {
            runtime,
            queues,
            timer,
            ..
        } = self;
        runtime.block_on(async {
            queues.state().wake_tasks();
            if timeout.is_zero() || queues.state().has_activity {
                return tokio::task::yield_now().await;
            }
            let deadline = Instant::now() + timeout;
            if timer.is_elapsed() || timer.deadline() > deadline {
                timer.as_mut().reset(deadline);
            }
            poll_fn(|cx| {
                let mut state = queues.state();
                if state.has_activity {
                    return Poll::Ready(());
                }
                state.scenario = Some(cx.waker().clone());
                timer.as_mut().poll(cx)
            })
            .await;
        });
        let mut state = queues.state();
        (state.has_activity, state.scenario) = (false, None);
        state.failure.take().map_or(Ok(()), Err)
    }

    #[inline]
    fn receive(&mut self, mut each: impl FnMut(usize, &[u8])) -> Result<()> {
        self.queues.state().receive(&mut each);
        Ok(())
    }

    fn set_paused(&mut self, channel: usize, paused: bool) -> Result<()> {
        self.queues.state().set_paused(channel, paused);
        Ok(())
    }
}
