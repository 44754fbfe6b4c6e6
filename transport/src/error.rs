//! What can go wrong, and why a write can be turned down.

use std::fmt;
use std::io;
use std::sync::Arc;

use crate::{ConfigError, OutChannel};

/// Part of the wire: every version gives this reason when it exits with a link open.
const EXITING: &str = "its core was dropped before the link was closed";

/// A failure. Its text names the cause and, where there is one, the remedy.
///
/// The text is for people, and may change. A program goes by [`kind`](Self::kind).
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    text: String,
    /// How much of the text a peer may be told.
    peers_len: usize,
    errno: Option<i32>,
    /// A channel's other end closed it in good order, and nothing failed at this one.
    is_peer_close: bool,
}

/// Why something failed: words for a message, and the `errno` if a system call gave one.
#[derive(Clone, Debug)]
pub(crate) struct Cause {
    text: String,
    errno: Option<i32>,
}

impl Cause {
    pub(crate) fn new(text: impl fmt::Display, errno: Option<i32>) -> Cause {
        let text = text.to_string();
        Cause { text, errno }
    }

    /// An error of which this is the cause. `message` should quote it.
    pub(crate) fn error(&self, kind: ErrorKind, message: impl Into<String>) -> Error {
        let mut error = Error::new(kind, message);
        Arc::make_mut(&mut error.0).errno = self.errno;
        error
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl From<&str> for Cause {
    fn from(text: &str) -> Cause {
        Cause::new(text, None)
    }
}

impl From<String> for Cause {
    fn from(text: String) -> Cause {
        Cause { text, errno: None }
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Cause {
        Cause::new(&error, error.raw_os_error())
    }
}

impl From<Error> for Cause {
    fn from(error: Error) -> Cause {
        Cause::new(&error, error.raw_os_error())
    }
}

/// The kinds of [`Error`] that a program may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is not allowed.
    Config,
    /// The call makes no sense: a handle from another core, a name declared twice.
    Usage,
    /// The host refused something: memory, a CPU, a port, a driver.
    Host,
    /// The arena has too few segments for a link, a partition or a gate. [`Plan`](crate::Plan) says
    /// how many they need.
    InsufficientBuffers,
    /// A stated limit was passed.
    Limit,
    /// The peer could not be reached in time.
    Unreachable,
    /// The two ends cannot work together: versions, segment sizes, TLS.
    Incompatible,
    /// The peer turned the link or the channel down, or broke the link and said why.
    Rejected,
    /// The peer broke the protocol.
    Protocol,
    /// The connection was lost and not resumed, or the peer exited without closing the link.
    LinkLost,
    /// The peer is a new process, which knows nothing of the link.
    PeerRestarted,
    /// The link was closed before the channel was finished.
    LinkClosed,
    /// One end was dropped or aborted before a clean end.
    Aborted,
    /// The channel fell behind a broadcast, and its partition ended it.
    Lagged,
    /// A blocking call on a handle waited for as long as it was allowed. The handle is still usable.
    TimedOut,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error::with_local_note(kind, message.into(), "")
    }

    /// `note` ends the message, but is never sent to a peer.
    pub(crate) fn with_local_note(kind: ErrorKind, message: String, note: &str) -> Error {
        let peers_len = message.len();
        Error(Arc::new(Details {
            kind,
            text: message + note,
            peers_len,
            errno: None,
            is_peer_close: false,
        }))
    }

    pub(crate) fn caused_by_peer_close(mut self, is_so: bool) -> Error {
        Arc::make_mut(&mut self.0).is_peer_close = is_so;
        self
    }

    pub(crate) fn is_peer_close(&self) -> bool {
        self.0.is_peer_close
    }

    pub(crate) fn text_for_peer(&self) -> &str {
        &self.0.text[..self.0.peers_len]
    }

    #[cold]
    pub(crate) fn forked() -> Error {
        let cause = "its memory and its sockets are the parent's. Make a new node after the fork";
        Error::host(
            "use a core that was made before this process was forked",
            cause,
        )
    }

    /// What a core that exits tells its peers.
    pub(crate) fn exiting() -> Error {
        Error::new(ErrorKind::Aborted, EXITING)
    }

    /// The error for a link that `peer` has ended, with `reason`.
    pub(crate) fn ended_by(peer: impl fmt::Display, reason: &str) -> Error {
        if reason == EXITING {
            let message = format!("{peer} has exited: {reason}. Connect again once it is back");
            return Error::new(ErrorKind::LinkLost, message);
        }
        let reason = reason.replace(char::is_control, "\u{fffd}");
        let message = format!("{peer} ended the link, and says: {reason}");
        Error::new(ErrorKind::Rejected, message)
    }

    pub(crate) fn withdrawn(name: &str) -> Error {
        let message = format!("channel {name:?} broke: its receiver left before it was answered");
        Error::new(ErrorKind::Aborted, message).caused_by_peer_close(true)
    }

    pub(crate) fn usage(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Usage, message)
    }

    pub(crate) fn host(doing: impl fmt::Display, cause: impl Into<Cause>) -> Error {
        let cause = cause.into();
        cause.error(ErrorKind::Host, format!("cannot {doing}: {cause}"))
    }

    pub(crate) fn protocol(what: impl fmt::Display) -> Error {
        Error::new(
            ErrorKind::Protocol,
            format!("the peer broke the protocol: {what}"),
        )
    }

    /// `key` is the setting's name under `ringweir.limits.`.
    pub(crate) fn limit(what: impl fmt::Display, limit: impl fmt::Display, key: &str) -> Error {
        Error::new(
            ErrorKind::Limit,
            format!(
                "{what}, but the limit is {limit}. Raise ringweir.limits.{key} if that is meant"
            ),
        )
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The `errno` of the system call that caused it, such as `EADDRINUSE`, if one did. For a peer
    /// that could not be reached or resumed, it is that of the last attempt.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.0.errno
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Error {
        Error::new(ErrorKind::Config, error.to_string())
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        let kind = match error.kind() {
            ErrorKind::Config | ErrorKind::Usage => io::ErrorKind::InvalidInput,
            ErrorKind::Protocol => io::ErrorKind::InvalidData,
            ErrorKind::Unreachable | ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::Incompatible | ErrorKind::Rejected => io::ErrorKind::ConnectionRefused,
            ErrorKind::LinkLost | ErrorKind::PeerRestarted => io::ErrorKind::ConnectionReset,
            ErrorKind::LinkClosed | ErrorKind::Aborted | ErrorKind::Lagged => {
                io::ErrorKind::ConnectionAborted
            }
            ErrorKind::Host | ErrorKind::InsufficientBuffers | ErrorKind::Limit => {
                io::ErrorKind::Other
            }
        };
        io::Error::new(kind, error)
    }
}

impl From<ConfigError> for io::Error {
    fn from(error: ConfigError) -> io::Error {
        Error::from(error).into()
    }
}

/// Why a write was turned down. Nothing was written.
///
/// Under load a [transient](Self::is_transient) refusal is normal: it is the backpressure. Keep the
/// record, poll, and write it again. `?` would turn that into a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refused {
    /// The channel has queued all that it may. [`Event::Writable`](crate::Event::Writable) follows.
    #[error("the channel is full; poll until it is writable")]
    Full,
    /// The link holds a whole batch of unsent bytes. [`Event::Writable`](crate::Event::Writable)
    /// follows.
    #[error("the link is busy; poll until the channel is writable")]
    Busy,
    /// A broadcast waits for this channel's consumer. [`Event::Writable`](crate::Event::Writable)
    /// follows.
    #[error("a broadcast waits for a channel that is full; poll until it is writable")]
    Lagging(OutChannel),
    /// The channel was finished or has broken. [`Event::Finished`](crate::Event::Finished) says how.
    /// A route over a partition gives this when the partition has no live channel.
    #[error(
        "no channel takes the write: the one named has ended, or the partition has none that is live. \
         Its Finished event says how a channel ended; join another to write more"
    )]
    Ended,
    /// The record is longer than this call takes.
    #[error(
        "a record of {len} bytes is over this call's limit of {limit}. Write one that is larger than a \
         segment with `begin_record`, up to ringweir.limits.record-size"
    )]
    #[non_exhaustive]
    TooLarge {
        /// The record's length.
        len: u64,
        /// The most that the call takes.
        limit: u64,
    },
    /// A [`LargeRecord`](crate::LargeRecord) is being written on the channel.
    #[error("a large record is being written on the channel; complete it first")]
    MidRecord,
    /// An aligned barrier's number is not above the partition's last.
    #[error("a barrier's number must be above the one before it")]
    StaleBarrier,
    /// The handle was made by another core, or before this process was forked.
    #[error(
        "the handle belongs to another core; use it with the core that made it, and not after a fork"
    )]
    WrongCore,
}

impl Refused {
    /// Whether the same write can succeed after [`Event::Writable`](crate::Event::Writable).
    #[inline]
    pub fn is_transient(self) -> bool {
        matches!(self, Refused::Full | Refused::Busy | Refused::Lagging(_))
    }
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Error {
        let kind = match refused {
            Refused::Ended => ErrorKind::Aborted,
            Refused::Full | Refused::Busy | Refused::Lagging(_) | Refused::TooLarge { .. } => {
                ErrorKind::Limit
            }
            Refused::MidRecord | Refused::StaleBarrier | Refused::WrongCore => ErrorKind::Usage,
        };
        Error::new(kind, refused.to_string())
    }
}

/// A transient refusal becomes [`WouldBlock`](io::ErrorKind::WouldBlock).
impl From<Refused> for io::Error {
    fn from(refused: Refused) -> io::Error {
        if refused.is_transient() {
            io::Error::new(io::ErrorKind::WouldBlock, refused)
        } else {
            Error::from(refused).into()
        }
    }
}
