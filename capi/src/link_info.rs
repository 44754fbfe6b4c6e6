//! Who is at the far end of a link.

use std::ffi::{CString, c_char, c_void};
use std::ptr;

use ringweir::PeerIdentity;

use crate::handle::{ringweir_core, ringweir_link};
use crate::pointer::{Growable, StructOutput, c_string};
use crate::registry::with_core;
use crate::status::{Failure, ringweir_status};

/// A link's far end. What its pointers lead to lasts until the core's next ringweir_link_describe().
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ringweir_link_info {
    /// "tcp", "ipc", "rdma", or "local" within the node.
    pub carrier: *const c_char,
    /// The peer's "IP:PORT", or "" if it has none, or none yet.
    pub address: *const c_char,
    /// The label that the dialler gave, at either end, or "".
    pub label: *const c_char,
    /// Under TLS, the certificate that the peer has proved to be its own, in DER. Otherwise NULL.
    pub certificate: *const c_void,
    /// How many bytes `certificate` has.
    pub certificate_len: usize,
    /// Within the node, the index of the peer's core. Otherwise -1.
    pub core: i32,
    /// Over shared memory, the peer's process, if it can be seen from here. Otherwise -1.
    pub pid: i32,
    /// Over shared memory, the peer's effective user. Otherwise `(uid_t)-1`.
    pub uid: u32,
    /// Over shared memory, the peer's effective group. Otherwise `(gid_t)-1`.
    pub gid: u32,
}

// SAFETY: its fields' sizes add up to its own, and it is never read from the caller.
unsafe impl Growable for ringweir_link_info {
    const FIRST_SIZE: usize = 56;
}

/// What the last description points to.
#[derive(Default)]
pub(crate) struct Description {
    carrier: CString,
    address: CString,
    label: CString,
    identity: Option<PeerIdentity>,
}

/// Says who is at the far end of a link. It is RINGWEIR_EMPTY for a link that is over, whose
/// RINGWEIR_EVENT_CLOSED waits to be taken.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_link_describe(
    core: ringweir_core,
    link: ringweir_link,
    info: *mut ringweir_link_info,
    size: usize,
) -> ringweir_status {
    with_core(core, |state| {
        // SAFETY: the caller's pointer.
        let output = unsafe { StructOutput::new(info, size, "info") }?;
        let (link, core) = (state.links.get(link)?, &state.core);
        state.description = Description {
            carrier: c_string(core.link_carrier(link).ok_or(Failure::EMPTY)?),
            address: core.peer_address(link).map(c_string).unwrap_or_default(),
            label: core.link_label(link).map(c_string).unwrap_or_default(),
            identity: core.peer_identity(link).cloned(),
        };
        let (kept, process) = (&state.description, core.peer_process(link));
        let certificate = kept.identity.as_ref().map(PeerIdentity::certificate);
        output.write(ringweir_link_info {
            carrier: kept.carrier.as_ptr(),
            address: kept.address.as_ptr(),
            label: kept.label.as_ptr(),
            certificate: certificate.map_or(ptr::null(), |der| der.as_ptr().cast()),
            certificate_len: certificate.map_or(0, <[u8]>::len),
            core: core.peer_core(link).map_or(-1, |index| index.0 as i32),
            pid: process.and_then(|it| it.pid).map_or(-1, |pid| pid as i32),
            uid: process.map_or(u32::MAX, |it| it.uid),
            gid: process.map_or(u32::MAX, |it| it.gid),
        });
        Ok(())
    })
}
