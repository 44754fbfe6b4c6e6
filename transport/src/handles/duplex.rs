//! A channel each way, as one stream of bytes.

use std::time::Duration;
use std::{io, thread};

use super::shared::End;
use super::{Reader, Writer};
use crate::Error;

/// A reader and a writer that stand in for a socket: [`Read`](io::Read) and [`Write`](io::Write),
/// and with the `tokio` feature `AsyncRead` and `AsyncWrite`.
///
/// Dropping it is a socket's close: the peer reads all that was written, and then the end of the
/// file. After a panic or an [`abort`](Self::abort) it reads an error instead. Only
/// [`finish`](Self::finish) says whether all of it arrived.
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
#[must_use = "dropping a duplex closes it"]
pub struct Duplex {
    pub(super) reader: Reader,
    writer: FinishOnDrop,
}

/// Empty only once the duplex has been split.
#[derive(Debug)]
struct FinishOnDrop(Option<Writer>);

impl Drop for FinishOnDrop {
    fn drop(&mut self) {
        if let Some(writer) = self.0.as_mut().filter(|_| !thread::panicking()) {
            writer.end(End::Finished);
            // As with a socket, nobody hears of what a peer that has closed did not take.
            writer.waive_loss();
        }
    }
}

const UNSPLIT: &str = "only `split` takes the writer";

/// A socket's flush and shutdown do not fail because the peer has closed, and protocols such as
/// HTTP rely on that.
pub(super) fn ignore_peer_close(result: Result<(), Error>) -> io::Result<()> {
    match result {
        Err(error) if error.is_peer_close() => Ok(()),
        result => Ok(result?),
    }
}

impl Duplex {
    /// Joins any two ends. [`Link::duplex`](super::Link::duplex) opens a pair.
    pub fn new(reader: Reader, writer: Writer) -> Duplex {
        Duplex {
            reader,
            writer: FinishOnDrop(Some(writer)),
        }
    }

    /// The two halves, for two threads or tasks. Each is still a stream of bytes. The writer must be
    /// finished, as any other.
    pub fn split(mut self) -> (Reader, Writer) {
        (self.reader, self.writer.0.take().expect(UNSPLIT))
    }

    /// Limits the wait of each blocking call on both halves, as a socket's timeouts do.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.reader.set_timeout(timeout);
        self.writer().set_timeout(timeout);
    }

    pub(super) fn writer(&mut self) -> &mut Writer {
        self.writer.0.as_mut().expect(UNSPLIT)
    }

    /// Ends the sending half, as [`Writer::finish`] does. The other half can still be read.
    pub async fn finish(&mut self) -> Result<(), Error> {
        self.writer().finish().await
    }

    /// [`finish`](Self::finish), blocking the thread.
    pub fn finish_blocking(&mut self) -> Result<(), Error> {
        self.writer().finish_blocking()
    }

    /// Breaks both halves at once, as a socket's reset does. See [`Writer::abort`].
    pub fn abort(self) {
        self.split().1.abort();
    }
}

impl io::Read for Duplex {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer)
    }
}

impl io::Write for Duplex {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        ignore_peer_close(self.writer().flush_blocking())
    }
}
