//! Making and ending links, and turning down what a peer declares on them.

use std::ffi::c_char;

use ringweir::{Dial, DialId, LinkId};

use self::ringweir_dial_flag::*;
use crate::handle::{Kind, Named, ringweir_core, ringweir_dial, ringweir_link};
use crate::pointer::{
    Growable, malloc_text, optional_text, output, struct_input, text, write_if_wanted,
};
use crate::registry::with_core;
use crate::status::{Failure, Result, ringweir_status};

impl Named for LinkId {
    const KIND: Kind = Kind::Link;
}

impl Named for DialId {
    const KIND: Kind = Kind::Dial;
}

/// Bits of the `flags` of ringweir_dial_options.
#[repr(C)]
pub enum ringweir_dial_flag {
    /// Asks for the peer's core number `core`. By default the link goes to the one that listens.
    RINGWEIR_DIAL_CORE = 1,
}

/// How to dial. All zeroes are the defaults.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ringweir_dial_options {
    /// Any of ringweir_dial_flag, joined by `|`.
    pub flags: u32,
    /// See RINGWEIR_DIAL_CORE.
    pub core: u32,
    /// The name that the peer's certificate must have under TLS, or NULL for the address's host.
    pub server_name: *const c_char,
    /// Tells the peer who dials, or what for: 1 to 40 bytes, or NULL. It proves nothing.
    pub label: *const c_char,
}

// SAFETY: it is numbers and pointers, whose sizes add up to its own.
unsafe impl Growable for ringweir_dial_options {
    const FIRST_SIZE: usize = 24;
}

unsafe fn dial(
    address: *const c_char,
    options: *const ringweir_dial_options,
    size: usize,
) -> Result<Dial> {
    // SAFETY: the caller's pointers.
    let (address, options) = unsafe { (text(address, "address")?, struct_input(options, size)?) };
    let mut dial = Dial::parse(address)?;
    let Some(options) = options else {
        return Ok(dial);
    };
    match options.flags {
        0 => {}
        flags if flags == RINGWEIR_DIAL_CORE as u32 => dial = dial.core(options.core as usize),
        _ => {
            return Err(Failure::usage(
                "`flags` has a bit that is no ringweir_dial_flag",
            ));
        }
    }
    // SAFETY: the caller's pointer.
    if let Some(name) = unsafe { optional_text(options.server_name, "server_name") }? {
        dial = dial.server_name(name);
    }
    // SAFETY: the caller's pointer.
    if let Some(label) = unsafe { optional_text(options.label, "label") }? {
        dial = dial.label(label)?;
    }
    Ok(dial)
}

/// Accepts links for all of the node's cores at `address`, which is "HOST:PORT", "ipc://PATH" or
/// "rdma://HOST:PORT". Unless `bound` is NULL, it gets the address to dial, with the port
/// that was picked for a 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_listen(
    core: ringweir_core,
    address: *const c_char,
    bound: *mut *mut c_char,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        let address = state.core.listen_on(unsafe { text(address, "address") }?)?;
        state.listeners.push(address.clone());
        if !bound.is_null() {
            // SAFETY: the caller's pointer.
            unsafe { bound.write(malloc_text(address)?) };
        }
        Ok(())
    })
}

/// Closes the listener for which ringweir_listen() gave `bound`. Its links go on, but cannot resume
/// after a reset unless a core of this node listens there again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_stop_listening(
    core: ringweir_core,
    bound: *const c_char,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        let bound = unsafe { text(bound, "bound") }?;
        let place = state
            .listeners
            .iter()
            .position(|it| it.to_string() == bound);
        let place = place.ok_or_else(|| {
            Failure::usage(format_args!(
                "the core does not listen on {bound:?}. Give the address that ringweir_listen() gave"
            ))
        })?;
        Ok(state.core.stop_listening(state.listeners.remove(place))?)
    })
}

/// Starts a link to an address of the form that ringweir_listen() takes. `options` may be NULL.
///
/// Channels can be declared and written at once. The peer is dialled until
/// "ringweir.link.connect-timeout", and RINGWEIR_EVENT_CONNECTED or RINGWEIR_EVENT_CLOSED follows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_connect(
    core: ringweir_core,
    address: *const c_char,
    options: *const ringweir_dial_options,
    size: usize,
    link: *mut ringweir_link,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointers.
        let (link, dial) = unsafe { (output(link, "link")?, dial(address, options, size)?) };
        link.write(state.links.insert(state.core.connect(dial)?));
        Ok(())
    })
}

/// Like ringweir_connect(), and keeps a link up until ringweir_stop_dialling(): however one ends, the
/// core makes another, with backoff. `dial` may be NULL.
///
/// Each comes as RINGWEIR_EVENT_CONNECTED. It is a new link with no channels, so declare them again
/// there. The old link's channels have ended with errors, which mark the gap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_keep_connected(
    core: ringweir_core,
    address: *const c_char,
    options: *const ringweir_dial_options,
    size: usize,
    dial: *mut ringweir_dial,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointers.
        let peer = unsafe { self::dial(address, options, size) }?;
        let handle = state.dials.insert(state.core.keep_connected(peer)?);
        // SAFETY: the caller's pointer.
        unsafe { write_if_wanted(dial, handle) };
        Ok(())
    })
}

/// Makes no more links for a dial, and frees it. A link that you were told of goes on.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_stop_dialling(
    core: ringweir_core,
    dial: ringweir_dial,
) -> ringweir_status {
    with_core(core, |state| {
        let dial = state.dials.get(dial)?;
        state.dials.remove(dial);
        Ok(state.core.stop_dialling(dial)?)
    })
}

/// Starts a link to the core number `index` of this node, which may be this core. It hands segments
/// over with no socket and no copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_connect_local(
    core: ringweir_core,
    index: usize,
    link: *mut ringweir_link,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        let link = unsafe { output(link, "link") }?;
        link.write(state.links.insert(state.core.connect_local(index)?));
        Ok(())
    })
}

/// Closes a link once all that both ends have queued is delivered. A channel that was not finished
/// ends with an error, behind its records. RINGWEIR_EVENT_CLOSED follows.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_link_close(core: ringweir_core, link: ringweir_link) -> ringweir_status {
    with_core(core, |state| {
        Ok(state.core.close(state.links.get(link)?)?)
    })
}

/// Breaks a link at once, and tells the peer `reason`. What was queued is lost.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_link_abort(
    core: ringweir_core,
    link: ringweir_link,
    reason: *const c_char,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        let reason = unsafe { text(reason, "reason") }?;
        Ok(state.core.abort_link(state.links.get(link)?, reason)?)
    })
}

/// Turns down the channel of a RINGWEIR_EVENT_OFFERED, if it is still on offer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_link_refuse_offer(
    core: ringweir_core,
    link: ringweir_link,
    name: *const c_char,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        let name = unsafe { text(name, "name") }?;
        Ok(state.core.refuse_offer(state.links.get(link)?, name)?)
    })
}

/// Turns down the channel of a RINGWEIR_EVENT_REQUESTED, if it is still asked for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_link_refuse_request(
    core: ringweir_core,
    link: ringweir_link,
    name: *const c_char,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        let name = unsafe { text(name, "name") }?;
        Ok(state.core.refuse_request(state.links.get(link)?, name)?)
    })
}
