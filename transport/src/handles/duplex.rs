//! A channel each way, as one stream of bytes.

use std::io;

use super::{Reader, Writer};
use crate::Error;

/// A reader and a writer that stand in for a socket: [`Read`](io::Read) and [`Write`](io::Write),
/// and with the `tokio` feature `AsyncRead` and `AsyncWrite`.
///
/// Unlike a socket, it must be [`finish`](Self::finish)ed: the peer of one that was only dropped
/// reads an error, and not the end of the file.
///
/// ```
/// # let cores = ringweir::handles::Cores::start(ringweir::Config::default())?;
/// # let (link, peer) = (cores.connect_local(0)?, cores.accept_blocking()?);
/// use std::io::{Write, read_to_string};
///
/// let (mut near, far) = (link.duplex("chat")?, peer.duplex("chat")?);
/// near.write_all(b"hello")?;
/// near.finish_blocking()?;
/// assert_eq!(read_to_string(far)?, "hello");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping a duplex breaks its channels"]
pub struct Duplex {
    pub(super) reader: Reader,
    pub(super) writer: Writer,
}

impl Duplex {
    /// Joins any two ends. [`Link::duplex`](super::Link::duplex) opens a pair.
    pub fn new(reader: Reader, writer: Writer) -> Duplex {
        Duplex { reader, writer }
    }

    /// The two halves, for two threads or tasks. Each is still a stream of bytes.
    pub fn split(self) -> (Reader, Writer) {
        (self.reader, self.writer)
    }

    /// Ends the sending half, as [`Writer::finish`] does. The other half can still be read.
    pub async fn finish(&mut self) -> Result<(), Error> {
        self.writer.finish().await
    }

    /// [`finish`](Self::finish), blocking the thread.
    pub fn finish_blocking(&mut self) -> Result<(), Error> {
        self.writer.finish_blocking()
    }
}

impl io::Read for Duplex {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer)
    }
}

impl io::Write for Duplex {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
