//! Statuses, each thread's last error, and the guard that stops a panic.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ringweir::{ConfigError, Error, ErrorKind, Refused};

pub(crate) use self::ringweir_status::*;
use crate::pointer::c_string;

/// How a call, a channel or a link ended. Go by the sign for a value that you do not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum ringweir_status {
    /// Success.
    RINGWEIR_OK = 0,
    /// There is no event, or no item, to take.
    RINGWEIR_EMPTY = 1,
    /// The channel has queued all that it may. RINGWEIR_EVENT_WRITABLE follows.
    RINGWEIR_FULL = 2,
    /// The link holds a whole batch of unsent bytes. RINGWEIR_EVENT_WRITABLE follows.
    RINGWEIR_BUSY = 3,
    /// The call makes no sense: a NULL pointer, a name declared twice, a claim left open.
    RINGWEIR_ERR_USAGE = -1,
    /// A handle is 0, freed, of another kind or of another core.
    RINGWEIR_ERR_HANDLE = -2,
    /// The core belongs to another thread.
    RINGWEIR_ERR_THREAD = -3,
    /// A bug in Ringweir. A core that has met one can only be freed.
    RINGWEIR_ERR_INTERNAL = -4,
    /// A setting is not allowed.
    RINGWEIR_ERR_CONFIG = -5,
    /// The host refused something: memory, a CPU, a port, a driver.
    RINGWEIR_ERR_HOST = -6,
    /// The arena has too few segments for a link, a partition or a gate.
    RINGWEIR_ERR_INSUFFICIENT_BUFFERS = -7,
    /// A stated limit was passed.
    RINGWEIR_ERR_LIMIT = -8,
    /// A write found its channel finished or broken, or its partition with no live channel.
    RINGWEIR_ERR_ENDED = -9,
    /// The peer could not be reached in time.
    RINGWEIR_ERR_UNREACHABLE = -10,
    /// The two ends cannot work together: versions, segment sizes, TLS.
    RINGWEIR_ERR_INCOMPATIBLE = -11,
    /// The peer turned the link or the channel down, or broke the link and said why.
    RINGWEIR_ERR_REJECTED = -12,
    /// The peer broke the protocol.
    RINGWEIR_ERR_PROTOCOL = -13,
    /// The connection was lost.
    RINGWEIR_ERR_LINK_LOST = -14,
    /// The peer is a new process, which knows nothing of the link.
    RINGWEIR_ERR_PEER_RESTARTED = -15,
    /// The link was closed before the channel was finished.
    RINGWEIR_ERR_LINK_CLOSED = -16,
    /// One end was freed or aborted before a clean end.
    RINGWEIR_ERR_ABORTED = -17,
    /// The channel fell behind a broadcast, and its partition ended it.
    RINGWEIR_ERR_LAGGED = -18,
}

impl From<ErrorKind> for ringweir_status {
    #[warn(clippy::wildcard_enum_match_arm)]
    fn from(kind: ErrorKind) -> ringweir_status {
        match kind {
            ErrorKind::Config => RINGWEIR_ERR_CONFIG,
            ErrorKind::Usage => RINGWEIR_ERR_USAGE,
            ErrorKind::Host => RINGWEIR_ERR_HOST,
            ErrorKind::InsufficientBuffers => RINGWEIR_ERR_INSUFFICIENT_BUFFERS,
            ErrorKind::Limit => RINGWEIR_ERR_LIMIT,
            ErrorKind::Unreachable => RINGWEIR_ERR_UNREACHABLE,
            ErrorKind::Incompatible => RINGWEIR_ERR_INCOMPATIBLE,
            ErrorKind::Rejected => RINGWEIR_ERR_REJECTED,
            ErrorKind::Protocol => RINGWEIR_ERR_PROTOCOL,
            ErrorKind::LinkLost => RINGWEIR_ERR_LINK_LOST,
            ErrorKind::PeerRestarted => RINGWEIR_ERR_PEER_RESTARTED,
            ErrorKind::LinkClosed => RINGWEIR_ERR_LINK_CLOSED,
            ErrorKind::Aborted => RINGWEIR_ERR_ABORTED,
            ErrorKind::Lagged => RINGWEIR_ERR_LAGGED,
            // Only the handles have timeouts.
            ErrorKind::TimedOut => RINGWEIR_ERR_INTERNAL,
            _ => RINGWEIR_ERR_INTERNAL,
        }
    }
}

thread_local! {
    /// The message and the `errno` of this thread's last error.
    static LAST_ERROR: RefCell<(CString, c_int)> = RefCell::default();
}

/// A status other than success. If it is an error, the thread has its message.
#[derive(Debug)]
pub(crate) struct Failure(ringweir_status);

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    pub(crate) const EMPTY: Failure = Failure(RINGWEIR_EMPTY);

    #[cold]
    pub(crate) fn new(status: ringweir_status, message: impl Display) -> Failure {
        Failure::with_errno(status, &message, 0)
    }

    #[cold]
    pub(crate) fn usage(message: impl Display) -> Failure {
        Failure::new(RINGWEIR_ERR_USAGE, message)
    }

    fn with_errno(status: ringweir_status, message: &dyn Display, errno: c_int) -> Failure {
        // A thread that is exiting has no place left for it.
        _ = LAST_ERROR.try_with(|last| last.replace((c_string(message), errno)));
        Failure(status)
    }

    #[cold]
    fn panicked(payload: Box<dyn Any + Send>) -> Failure {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied());
        let text = text.unwrap_or("a panic");
        let message = format_args!("a bug in Ringweir: {text}. Please report it");
        Failure::new(RINGWEIR_ERR_INTERNAL, message)
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Failure {
        let errno = error.raw_os_error().unwrap_or(0);
        Failure::with_errno(error.kind().into(), &error, errno)
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Failure {
        Error::from(error).into()
    }
}

/// Backpressure is no error, so it allocates nothing and leaves the last message alone.
impl From<Refused> for Failure {
    #[cold]
    fn from(refused: Refused) -> Failure {
        match refused {
            Refused::Busy => Failure(RINGWEIR_BUSY),
            _ if refused.is_transient() => Failure(RINGWEIR_FULL),
            Refused::Ended => Failure::new(RINGWEIR_ERR_ENDED, refused),
            _ => Error::from(refused).into(),
        }
    }
}

/// Runs the body of an exported function.
#[inline(always)]
pub(crate) fn guard(body: impl FnOnce() -> Result) -> ringweir_status {
    guard_with(body, || {})
}

/// Like [`guard`], and calls `on_panic` if the body panics.
#[inline(always)]
pub(crate) fn guard_with(
    body: impl FnOnce() -> Result,
    on_panic: impl FnOnce(),
) -> ringweir_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => RINGWEIR_OK,
        Ok(Err(failure)) => failure.0,
        Err(payload) => {
            on_panic();
            Failure::panicked(payload).0
        }
    }
}

/// The cause of the last error that a call on this thread returned, and its remedy. The text is for
/// people, and may change. It is never NULL, and lasts until this thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_error_message() -> *const c_char {
    (LAST_ERROR.try_with(|last| last.borrow().0.as_ptr())).unwrap_or(c"".as_ptr())
}

/// The errno behind that error, such as EADDRINUSE, or 0 if no system call caused it.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_error_errno() -> c_int {
    LAST_ERROR.try_with(|last| last.borrow().1).unwrap_or(0)
}
