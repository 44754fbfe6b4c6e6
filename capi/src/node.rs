//! Nodes, and their metrics.

use std::ffi::c_char;

use ringweir::Node;

use crate::config;
use crate::handle::{Kind, Named, SharedTable, ringweir_config, ringweir_node};
use crate::pointer::{malloc_text, output};
use crate::status::{guard, ringweir_status};

pub(crate) static NODES: SharedTable<Node> = SharedTable::new();

impl Named for Node {
    const KIND: Kind = Kind::Node;
}

/// Maps an arena, faults it in, and finds the best driver that the host allows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_node_new(
    config: ringweir_config,
    node: *mut ringweir_node,
) -> ringweir_status {
    guard(|| {
        // SAFETY: the caller's pointer.
        let node = unsafe { output(node, "node") }?;
        node.write(NODES.insert(Node::new(config::copy_of(config)?)?)?);
        Ok(())
    })
}

/// How many cores the node has, by the key "ringweir.cores".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_node_core_count(
    node: ringweir_node,
    count: *mut usize,
) -> ringweir_status {
    guard(|| {
        // SAFETY: the caller's pointer.
        unsafe { output(count, "count") }?.write(NODES.get(node)?.core_count());
        Ok(())
    })
}

/// The node's figures now, as OpenMetrics text for Prometheus. Taking them never stops a core.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_node_metrics(
    node: ringweir_node,
    text: *mut *mut c_char,
) -> ringweir_status {
    guard(|| {
        // SAFETY: the caller's pointer.
        let text = unsafe { output(text, "text") }?;
        text.write(malloc_text(NODES.get(node)?.metrics().to_openmetrics())?);
        Ok(())
    })
}

/// Frees the handle. The arena stays until the node's last core and retained record are gone.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_node_free(node: ringweir_node) -> ringweir_status {
    guard(|| NODES.remove(node))
}
