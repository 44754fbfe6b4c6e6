//! The part of `libibverbs` that is used, as `<infiniband/verbs.h>` declares it.
//!
//! The library is loaded at run time, so a program builds and starts on a host that lacks it. A
//! structure that only the library allocates is declared up to the last field that is read.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;
use std::sync::OnceLock;

pub(super) const PORT_ACTIVE: u32 = 4;
pub(super) const LINK_LAYER_ETHERNET: u8 = 2;
pub(super) const QPF_GRH_REQUIRED: u8 = 1;
pub(super) const GID_TYPE_ROCE_V2: u32 = 2;
pub(super) const ACCESS_LOCAL_WRITE: c_int = 1;
pub(super) const ACCESS_REMOTE_WRITE: c_int = 2;
pub(super) const QPT_RC: u32 = 2;
pub(super) const QPS_INIT: u32 = 1;
pub(super) const QPS_RTR: u32 = 2;
pub(super) const QPS_RTS: u32 = 3;
pub(super) const WR_RDMA_WRITE: u32 = 0;
pub(super) const WR_RDMA_WRITE_WITH_IMM: u32 = 1;
pub(super) const WR_SEND: u32 = 2;
pub(super) const SEND_SIGNALED: u32 = 2;
pub(super) const WC_SUCCESS: u32 = 0;
pub(super) const WC_RETRY_EXC_ERR: u32 = 12;
pub(super) const WC_WITH_IMM: u32 = 2;

/// The attributes of each step: the state, the access flags, the partition and the port.
pub(super) const TO_INIT: c_int = 1 | 1 << 3 | 1 << 4 | 1 << 5;
/// The state, the path, its MTU, and the receiving side's numbers.
pub(super) const TO_RTR: c_int = 1 | 1 << 7 | 1 << 8 | 1 << 12 | 1 << 15 | 1 << 17 | 1 << 20;
/// The state, the retries, and the sending side's numbers.
pub(super) const TO_RTS: c_int = 1 | 1 << 9 | 1 << 10 | 1 << 11 | 1 << 13 | 1 << 16;

/// A structure that is only passed back to the library.
pub(super) type Opaque = c_void;

/// The calls of the data path are inline in C, and go through this table of the driver's.
#[repr(C)]
pub(super) struct Context {
    _device_and_older_calls: [usize; 12],
    pub(super) poll_cq: unsafe extern "C" fn(*mut Opaque, c_int, *mut Wc) -> c_int,
    pub(super) req_notify_cq: unsafe extern "C" fn(*mut Opaque, c_int) -> c_int,
    _other_calls: [usize; 12],
    pub(super) post_send: unsafe extern "C" fn(*mut Qp, *mut SendWr, *mut *mut SendWr) -> c_int,
    pub(super) post_recv: unsafe extern "C" fn(*mut Qp, *mut RecvWr, *mut *mut RecvWr) -> c_int,
}

#[repr(C)]
pub(super) struct DeviceAttr {
    _limits: [u64; 28],
    _pkeys_and_delay: [u8; 3],
    pub(super) phys_port_cnt: u8,
}

#[repr(C)]
pub(super) struct PortAttr {
    pub(super) state: u32,
    _max_mtu: u32,
    pub(super) active_mtu: u32,
    pub(super) gid_tbl_len: c_int,
    _capabilities_and_counters: [u16; 9],
    pub(super) lid: u16,
    _subnet: [u8; 10],
    pub(super) link_layer: u8,
    pub(super) flags: u8,
    _later_fields: [u32; 4],
}

#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
pub(super) struct GidEntry {
    pub(super) gid: [u8; 16],
    pub(super) gid_index: u32,
    pub(super) port_num: u32,
    pub(super) gid_type: u32,
    _ndev_ifindex: u32,
}

#[repr(C)]
pub(super) struct Mr {
    _context_domain_and_range: [usize; 4],
    _handle: u32,
    pub(super) lkey: u32,
    pub(super) rkey: u32,
}

#[repr(C)]
pub(super) struct CompChannel {
    _context: usize,
    pub(super) fd: c_int,
}

#[repr(C)]
pub(super) struct Qp {
    _owners: [usize; 6],
    _handle: u32,
    pub(super) qp_num: u32,
}

#[repr(C)]
pub(super) struct QpInitAttr {
    pub(super) qp_context: *mut Opaque,
    pub(super) send_cq: *mut Opaque,
    pub(super) recv_cq: *mut Opaque,
    pub(super) srq: *mut Opaque,
    /// The most sends and receives, the most buffers in each, and the most inline bytes.
    pub(super) cap: [u32; 5],
    pub(super) qp_type: u32,
    pub(super) sq_sig_all: c_int,
}

#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
pub(super) struct GlobalRoute {
    pub(super) dgid: [u8; 16],
    pub(super) flow_label: u32,
    pub(super) sgid_index: u8,
    pub(super) hop_limit: u8,
    pub(super) traffic_class: u8,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct AhAttr {
    pub(super) grh: GlobalRoute,
    pub(super) dlid: u16,
    pub(super) sl: u8,
    pub(super) src_path_bits: u8,
    pub(super) static_rate: u8,
    pub(super) is_global: u8,
    pub(super) port_num: u8,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct QpAttr {
    pub(super) qp_state: u32,
    pub(super) cur_qp_state: u32,
    pub(super) path_mtu: u32,
    pub(super) path_mig_state: u32,
    pub(super) qkey: u32,
    pub(super) rq_psn: u32,
    pub(super) sq_psn: u32,
    pub(super) dest_qp_num: u32,
    pub(super) qp_access_flags: c_int,
    pub(super) cap: [u32; 5],
    pub(super) ah_attr: AhAttr,
    pub(super) alt_ah_attr: AhAttr,
    pub(super) partitions_and_draining: [u16; 3],
    pub(super) max_rd_atomic: u8,
    pub(super) max_dest_rd_atomic: u8,
    pub(super) min_rnr_timer: u8,
    pub(super) port_num: u8,
    pub(super) timeout: u8,
    pub(super) retry_cnt: u8,
    pub(super) rnr_retry: u8,
    pub(super) alternate_and_rate: [u8; 7],
}

#[repr(C)]
pub(super) struct Sge {
    pub(super) addr: u64,
    pub(super) length: u32,
    pub(super) lkey: u32,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct SendWr {
    pub(super) wr_id: u64,
    pub(super) next: *mut SendWr,
    pub(super) sg_list: *mut Sge,
    pub(super) num_sge: c_int,
    pub(super) opcode: u32,
    pub(super) send_flags: u32,
    /// Big-endian.
    pub(super) imm_data: u32,
    pub(super) remote_addr: u64,
    pub(super) rkey: u32,
    pub(super) other_operations: [u64; 9],
}

#[derive(Default)]
#[repr(C)]
pub(super) struct RecvWr {
    pub(super) wr_id: u64,
    pub(super) next: *mut RecvWr,
    pub(super) sg_list: *mut Sge,
    pub(super) num_sge: c_int,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Wc {
    pub(super) wr_id: u64,
    pub(super) status: u32,
    _opcode_and_vendor_err: [u32; 2],
    pub(super) byte_len: u32,
    /// Big-endian.
    pub(super) imm_data: u32,
    _queue_pairs: [u32; 2],
    pub(super) wc_flags: u32,
    _source: [u16; 3],
}

macro_rules! library {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Library {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Library {
            /// # Safety
            /// `handle` is `libibverbs`, and stays loaded.
            unsafe fn find(handle: *mut c_void) -> Result<Library, String> {
                Ok(Library {
                    // SAFETY: the library's function of this name has this signature.
                    $($name: unsafe {
                        let name = concat!(stringify!($name), "\0");
                        let symbol = libc::dlsym(handle, name.as_ptr().cast());
                        if symbol.is_null() {
                            return Err(loader_error());
                        }
                        std::mem::transmute::<
                            *mut c_void,
                            unsafe extern "C" fn($($argument),*) $(-> $result)?,
                        >(symbol)
                    },)*
                })
            }
        }
    };
}

library! {
    ibv_get_device_list(*mut c_int) -> *mut *mut Opaque;
    ibv_free_device_list(*mut *mut Opaque);
    ibv_get_device_name(*mut Opaque) -> *const c_char;
    ibv_open_device(*mut Opaque) -> *mut Context;
    ibv_close_device(*mut Context) -> c_int;
    ibv_query_device(*mut Context, *mut DeviceAttr) -> c_int;
    ibv_query_port(*mut Context, u8, *mut PortAttr) -> c_int;
    _ibv_query_gid_table(*mut Context, *mut GidEntry, usize, u32, usize) -> isize;
    ibv_alloc_pd(*mut Context) -> *mut Opaque;
    ibv_dealloc_pd(*mut Opaque) -> c_int;
    ibv_reg_mr(*mut Opaque, *mut c_void, usize, c_int) -> *mut Mr;
    ibv_dereg_mr(*mut Mr) -> c_int;
    ibv_create_comp_channel(*mut Context) -> *mut CompChannel;
    ibv_destroy_comp_channel(*mut CompChannel) -> c_int;
    ibv_create_cq(*mut Context, c_int, *mut c_void, *mut CompChannel, c_int) -> *mut Opaque;
    ibv_destroy_cq(*mut Opaque) -> c_int;
    ibv_get_cq_event(*mut CompChannel, *mut *mut Opaque, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut Opaque, u32);
    ibv_create_qp(*mut Opaque, *mut QpInitAttr) -> *mut Qp;
    ibv_modify_qp(*mut Qp, *mut QpAttr, c_int) -> c_int;
    ibv_destroy_qp(*mut Qp) -> c_int;
    ibv_wc_status_str(u32) -> *const c_char;
}

/// Loads the library, once it is there.
pub(super) fn library() -> io::Result<&'static Library> {
    static LOADED: OnceLock<Library> = OnceLock::new();
    if let Some(library) = LOADED.get() {
        return Ok(library);
    }
    // SAFETY: the name is a C string, the library's initialisers are sound, and it is never closed.
    let found = unsafe {
        match libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW) {
            handle if handle.is_null() => Err(loader_error()),
            handle => Library::find(handle),
        }
    };
    found.map(|it| LOADED.get_or_init(|| it)).map_err(|cause| {
        io::Error::other(format!(
            "RDMA needs libibverbs, from rdma-core 32 or later: {cause}. Install it (on Debian, \
             libibverbs1 and ibverbs-providers)"
        ))
    })
}

fn loader_error() -> String {
    // SAFETY: the result is null, or a C string that lasts until this thread's next call.
    unsafe { text(libc::dlerror()) }
}

/// # Safety
/// `string` is null or a C string.
pub(super) unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into()
}

/// For a call that returns 0 or an `errno`. Some drivers return -1 and set `errno` instead.
pub(super) fn status(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(code)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// An object of the library's, and the call that destroys it.
pub(super) struct Owned<T> {
    pointer: *mut T,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
    process: crate::Process,
}

// SAFETY: every verb may be called from any thread, and from several at once.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes the result of a call that returns null and sets `errno` if it fails.
    ///
    /// # Safety
    /// `destroy` is the call for `pointer`, and what the object was made from outlives the result.
    pub(super) unsafe fn new(
        pointer: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Owned<T>> {
        if pointer.is_null() {
            return Err(io::Error::last_os_error());
        }
        Ok(Owned {
            pointer,
            destroy,
            process: crate::Process::current(),
        })
    }

    pub(super) fn as_ptr(&self) -> *mut T {
        self.pointer
    }

    /// Returns whether the device is sure to have let go of this process's memory.
    pub(super) fn destroy(self) -> bool {
        std::mem::ManuallyDrop::new(self).release()
    }

    /// A forked child leaves the object alone, since it is the parent's. `EIO` says that the device
    /// was removed, and the kernel has destroyed its objects.
    fn release(&mut self) -> bool {
        if !self.process.is_current() {
            return true;
        }
        // SAFETY: by the promise to `new`, and the pointer is not used again.
        let destroyed = status(unsafe { (self.destroy)(self.pointer) });
        !destroyed.is_err_and(|error| error.raw_os_error() != Some(libc::EIO))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    use super::*;

    /// Each C expression, with the value that this file gives it.
    fn claims() -> Vec<(String, usize)> {
        let mut claims = Vec::new();
        macro_rules! fields {
            ($rust:ty = $c:literal $path:literal: $($field:ident)*) => {$(
                let expression = format!("offsetof(struct {}, {}{})", $c, $path, stringify!($field));
                claims.push((expression, offset_of!($rust, $field)));
            )*};
        }
        macro_rules! constants {
            ($($name:ident)*) => {
                $(claims.push((format!("IBV_{}", stringify!($name)), $name as usize));)*
            };
        }
        fields!(Context = "ibv_context" "ops.": poll_cq req_notify_cq post_send post_recv);
        fields!(DeviceAttr = "ibv_device_attr" "": phys_port_cnt);
        fields!(PortAttr = "ibv_port_attr" "": state active_mtu gid_tbl_len lid link_layer flags);
        fields!(GidEntry = "ibv_gid_entry" "": gid gid_index port_num gid_type);
        fields!(Mr = "ibv_mr" "": lkey rkey);
        fields!(CompChannel = "ibv_comp_channel" "": fd);
        fields!(Qp = "ibv_qp" "": qp_num);
        fields!(QpInitAttr = "ibv_qp_init_attr" "": send_cq recv_cq srq cap qp_type sq_sig_all);
        fields!(GlobalRoute = "ibv_global_route" "": dgid sgid_index hop_limit);
        fields!(AhAttr = "ibv_ah_attr" "": grh dlid is_global port_num);
        fields!(QpAttr = "ibv_qp_attr" "": qp_state path_mtu rq_psn sq_psn dest_qp_num
            qp_access_flags ah_attr max_rd_atomic max_dest_rd_atomic min_rnr_timer port_num
            timeout retry_cnt rnr_retry);
        fields!(Sge = "ibv_sge" "": addr length lkey);
        fields!(SendWr = "ibv_send_wr" "": wr_id next sg_list num_sge opcode send_flags imm_data);
        fields!(SendWr = "ibv_send_wr" "wr.rdma.": remote_addr rkey);
        fields!(RecvWr = "ibv_recv_wr" "": wr_id next sg_list num_sge);
        fields!(Wc = "ibv_wc" "": wr_id status byte_len imm_data wc_flags);
        constants!(PORT_ACTIVE LINK_LAYER_ETHERNET QPF_GRH_REQUIRED GID_TYPE_ROCE_V2
            ACCESS_LOCAL_WRITE ACCESS_REMOTE_WRITE QPT_RC QPS_INIT QPS_RTR QPS_RTS WR_RDMA_WRITE
            WR_RDMA_WRITE_WITH_IMM WR_SEND SEND_SIGNALED WC_SUCCESS WC_RETRY_EXC_ERR WC_WITH_IMM);
        for (mask, names) in [
            (TO_INIT, "ACCESS_FLAGS PKEY_INDEX PORT"),
            (
                TO_RTR,
                "AV PATH_MTU RQ_PSN MIN_RNR_TIMER MAX_DEST_RD_ATOMIC DEST_QPN",
            ),
            (
                TO_RTS,
                "TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC SQ_PSN",
            ),
        ] {
            let others = names.replace(' ', " | IBV_QP_");
            claims.push((format!("(IBV_QP_STATE | IBV_QP_{others})"), mask as usize));
        }
        for (name, bytes) in [
            ("ibv_device_attr", size_of::<DeviceAttr>()),
            ("ibv_gid_entry", size_of::<GidEntry>()),
            ("ibv_qp_init_attr", size_of::<QpInitAttr>()),
            ("ibv_qp_attr", size_of::<QpAttr>()),
            ("ibv_send_wr", size_of::<SendWr>()),
            ("ibv_wc", size_of::<Wc>()),
        ] {
            claims.push((format!("sizeof(struct {name})"), bytes));
        }
        claims
    }

    #[test]
    fn every_offset_size_and_constant_is_the_headers() {
        if !std::path::Path::new("/usr/include/infiniband/verbs.h").exists() {
            return eprintln!("skipped: <infiniband/verbs.h> is not installed");
        }
        let mut cc = Command::new("cc");
        let cc = cc.args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped());
        let mut cc = cc.spawn().unwrap();
        let mut source = cc.stdin.take().unwrap();
        writeln!(source, "#include <infiniband/verbs.h>").unwrap();
        for (claim, value) in claims() {
            writeln!(source, "_Static_assert({claim} == {value}, \"{claim}\");").unwrap();
        }
        drop(source);
        assert!(cc.wait().unwrap().success());
    }
}
