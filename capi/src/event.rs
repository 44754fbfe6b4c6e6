//! What a core tells its user.

use std::ffi::{CString, c_char};
use std::fmt::Display;

use ringweir::{Direction, Error, Event, LinkId};

use self::ringweir_event_kind::*;
use crate::core::State;
use crate::handle::{
    ringweir_channel, ringweir_core, ringweir_dial, ringweir_gate, ringweir_link,
    ringweir_partition,
};
use crate::pointer::{Growable, StructOutput, c_string};
use crate::registry::with_core;
use crate::status::{Failure, RINGWEIR_OK, ringweir_status};

/// What happened, and the fields of ringweir_event that say more. Pass over a kind you do not know.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum ringweir_event_kind {
    /// A `link` that this core dialled is up. It is new if it comes from a `dial` that is kept up.
    RINGWEIR_EVENT_CONNECTED = 1,
    /// A peer made a `link` to this core. ringweir_link_abort() turns it down.
    RINGWEIR_EVENT_ACCEPTED = 2,
    /// A peer asked for a link and got none. `name` is its address, and `status` says why.
    RINGWEIR_EVENT_TURNED_AWAY = 3,
    /// A `link` lost its connection, as `status` says, and waits for a new one.
    RINGWEIR_EVENT_INTERRUPTED = 4,
    /// A `link` has a new connection. Nothing was lost or repeated.
    RINGWEIR_EVENT_RESUMED = 5,
    /// A `link` is over. `status` is RINGWEIR_OK after a close in which all that this end had queued
    /// arrived. Gates still hold what they had received.
    RINGWEIR_EVENT_CLOSED = 6,
    /// The peer wants to send the channel `name` on `link`. Have it join a gate, or refuse it.
    RINGWEIR_EVENT_OFFERED = 7,
    /// The peer wants to receive the channel `name` on `link`. Answer with
    /// ringweir_partition_join_requested, or refuse it.
    RINGWEIR_EVENT_REQUESTED = 8,
    /// Something reached a `gate`. No further event comes for what is left unread.
    RINGWEIR_EVENT_READABLE = 9,
    /// A write to this `channel` of `partition` is worth trying again.
    RINGWEIR_EVENT_WRITABLE = 10,
    /// The `channel`, which was `name` on `link`, is over and has left its `partition`. `status` is
    /// RINGWEIR_OK if it was finished and all of it reached the receiver's gate.
    RINGWEIR_EVENT_FINISHED = 11,
    /// The channel `name` that this core sends on `link` has long had a backlog and no credit.
    /// `message` is the cause.
    RINGWEIR_EVENT_SEND_STALLED = 12,
    /// The same, for a channel that this core receives.
    RINGWEIR_EVENT_RECEIVE_STALLED = 13,
    /// ringweir_wake() was called.
    RINGWEIR_EVENT_WOKEN = 14,
    /// A `dial` that is kept up could not make a link, as `status` says, and will try again.
    RINGWEIR_EVENT_DIAL_FAILED = 15,
}

/// Something that happened during a poll. A field that its kind does not use is 0 or "". Its text
/// lasts until the core's next ringweir_next_event().
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ringweir_event {
    /// What happened.
    pub kind: ringweir_event_kind,
    /// RINGWEIR_OK, or an error that `message` explains.
    pub status: ringweir_status,
    /// The link that it is about.
    pub link: ringweir_link,
    /// The partition that it is about.
    pub partition: ringweir_partition,
    /// The sending end that it is about.
    pub channel: ringweir_channel,
    /// The gate that it is about.
    pub gate: ringweir_gate,
    /// The kept-up dial that it is about.
    pub dial: ringweir_dial,
    /// A channel's name, or a peer's address.
    pub name: *const c_char,
    /// The cause, for people.
    pub message: *const c_char,
    /// The errno behind `status`, or 0 if no system call caused it.
    pub system_errno: i32,
    /// Always 0.
    pub reserved: u32,
}

// SAFETY: its fields' sizes add up to its own, and it is never read from the caller.
unsafe impl Growable for ringweir_event {
    const FIRST_SIZE: usize = 72;
}

/// The text of the last event.
#[derive(Default)]
pub(crate) struct EventText {
    name: CString,
    message: CString,
}

impl ringweir_event {
    fn new(kind: ringweir_event_kind, link: ringweir_link) -> Self {
        ringweir_event {
            kind,
            status: RINGWEIR_OK,
            link,
            partition: 0,
            channel: 0,
            gate: 0,
            dial: 0,
            name: c"".as_ptr(),
            message: c"".as_ptr(),
            system_errno: 0,
            reserved: 0,
        }
    }

    fn name(mut self, text: &mut EventText, name: impl Display) -> Self {
        text.name = c_string(name);
        self.name = text.name.as_ptr();
        self
    }

    fn message(mut self, text: &mut EventText, message: impl Display) -> Self {
        text.message = c_string(message);
        self.message = text.message.as_ptr();
        self
    }

    fn error(mut self, text: &mut EventText, error: Option<Error>) -> Self {
        let Some(error) = error else { return self };
        self.status = error.kind().into();
        self.system_errno = error.raw_os_error().unwrap_or(0);
        self.message(text, error)
    }
}

impl State {
    /// The event as C sees it, unless it is about something that C has freed or cannot name.
    #[warn(clippy::wildcard_enum_match_arm)]
    fn translate(&mut self, event: Event) -> Option<ringweir_event> {
        let (links, text) = (&mut self.links, &mut self.event_text);
        let on = |kind, link: LinkId| Some(ringweir_event::new(kind, links.handle_of(link)?));
        Some(match event {
            Event::Connected { link, .. } => on(RINGWEIR_EVENT_CONNECTED, link)?,
            Event::DialConnected { dial, link, .. } => ringweir_event {
                dial: self.dials.handle_of(dial).unwrap_or(0),
                ..ringweir_event::new(RINGWEIR_EVENT_CONNECTED, links.insert(link))
            },
            Event::DialFailed { dial, error, .. } => ringweir_event {
                dial: self.dials.handle_of(dial)?,
                ..ringweir_event::new(RINGWEIR_EVENT_DIAL_FAILED, 0).error(text, Some(error))
            },
            Event::Accepted { link, .. } => {
                ringweir_event::new(RINGWEIR_EVENT_ACCEPTED, links.insert(link))
            }
            Event::TurnedAway { peer, error, .. } => {
                let event = ringweir_event::new(RINGWEIR_EVENT_TURNED_AWAY, 0);
                event.name(text, peer).error(text, Some(error))
            }
            Event::Interrupted { link, error, .. } => {
                on(RINGWEIR_EVENT_INTERRUPTED, link)?.error(text, Some(error))
            }
            Event::Resumed { link, .. } => on(RINGWEIR_EVENT_RESUMED, link)?,
            Event::Closed { link, result, .. } => {
                let event = ringweir_event::new(RINGWEIR_EVENT_CLOSED, links.remove(link)?);
                event.error(text, result.err())
            }
            // C would take such a name for a shorter one, and could never answer it.
            Event::Offered { link, name, .. } if name.contains('\0') => {
                return self.core.refuse_offer(link, &name).ok().and(None);
            }
            Event::Requested { link, name, .. } if name.contains('\0') => {
                return self.core.refuse_request(link, &name).ok().and(None);
            }
            Event::Offered { link, name, .. } => on(RINGWEIR_EVENT_OFFERED, link)?.name(text, name),
            Event::Requested { link, name, .. } => {
                on(RINGWEIR_EVENT_REQUESTED, link)?.name(text, name)
            }
            Event::Readable { gate, .. } => ringweir_event {
                gate: self.gates.handle_of(gate)?,
                ..ringweir_event::new(RINGWEIR_EVENT_READABLE, 0)
            },
            Event::Writable { channel, .. } => {
                let (channel, entry) = self.partitions.channel_of(channel)?;
                ringweir_event {
                    channel,
                    partition: entry.partition,
                    ..ringweir_event::new(RINGWEIR_EVENT_WRITABLE, 0)
                }
            }
            Event::Finished {
                channel,
                link,
                name,
                result,
                ..
            } => {
                let (channel, entry) = self.partitions.remove_channel(&mut self.core, channel)?;
                let event = ringweir_event {
                    channel,
                    partition: entry.partition,
                    ..ringweir_event::new(
                        RINGWEIR_EVENT_FINISHED,
                        links.handle_of(link).unwrap_or(0),
                    )
                };
                event.name(text, name).error(text, result.err())
            }
            Event::Stalled {
                link,
                name,
                direction,
                cause,
                ..
            } => {
                let kind = match direction {
                    Direction::Out => RINGWEIR_EVENT_SEND_STALLED,
                    Direction::In => RINGWEIR_EVENT_RECEIVE_STALLED,
                };
                on(kind, link)?.name(text, name).message(text, cause)
            }
            Event::Woken => ringweir_event::new(RINGWEIR_EVENT_WOKEN, 0),
            _ => return None,
        })
    }
}

/// Takes the oldest event, or returns RINGWEIR_EMPTY. Take them all after each poll.
///
/// A channel whose name has a NUL is refused, and raises no event.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_next_event(
    core: ringweir_core,
    event: *mut ringweir_event,
    size: usize,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        let output = unsafe { StructOutput::new(event, size, "event") }?;
        loop {
            let event = state.core.next_event().ok_or(Failure::EMPTY)?;
            if let Some(event) = state.translate(event) {
                output.write(event);
                return Ok(());
            }
        }
    })
}
