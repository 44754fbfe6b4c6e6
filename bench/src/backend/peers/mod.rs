//! The libraries that people use today, each tuned as its documentation advises.

mod codec;
mod http2;
mod queues;
mod runtime;
mod yamux;
mod zeromq;

pub type Tokio = runtime::OnTokio<codec::Codec>;
pub type H2 = runtime::OnTokio<http2::Http2>;
pub type Yamux = runtime::OnTokio<yamux::Yamux>;
pub use zeromq::Zmq;
