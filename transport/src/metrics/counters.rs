//! The counters that each core keeps, and their sum over a node.

use super::cells::Count;

macro_rules! counters {
    ($(#[doc = $doc:literal] $name:ident,)*) => {
        /// Aligned so that two cores never write to one cache line.
        #[derive(Debug, Default)]
        #[repr(align(128))]
        pub(crate) struct CoreCells {
            $(pub(crate) $name: Count,)*
        }

        /// Totals over a node's cores since it started.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counters {
            $(#[doc = $doc] pub $name: u64,)*
        }

        impl Counters {
            pub(crate) fn add(&mut self, core: &CoreCells) {
                $(self.$name = self.$name.wrapping_add(core.$name.get());)*
            }

            /// Each counter's field name, description and value.
            #[cfg(feature = "prometheus")]
            pub(crate) fn iter(&self) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
                [$((stringify!($name), $doc.trim(), self.$name),)*].into_iter()
            }
        }
    };
}

counters! {
    /// System calls made by the reactors.
    syscalls,
    /// Times that a core went to sleep.
    sleeps,
    /// Bytes moved by fixed-buffer ring operations.
    fixed_bytes,
    /// Bytes sent by zero-copy operations.
    zero_copy_bytes,
    /// Bytes moved by other ring operations.
    ring_bytes,
    /// Bytes moved by direct system calls.
    direct_bytes,
    /// Payload bytes copied in user space: inline payloads, gathered records and TLS.
    copied_bytes,
    /// Batches sent.
    batches,
    /// Segments handed from core to core within the node.
    handovers,
    /// Credit frames sent.
    credit_frames,
    /// One-sided RDMA writes of credit. Each carries the grants of one or more channels.
    rdma_credit_writes,
    /// RDMA writes and sends of every kind.
    rdma_operations,
    /// Bytes of heads and runs sent over RDMA, which are copied into a ring and out of it.
    rdma_ring_bytes,
    /// Bytes of payloads sent over RDMA, from segment to segment with no copy.
    rdma_payload_bytes,
    /// Times that credit was held back to go with more.
    credits_batched,
    /// Floating segments set aside for a backlog.
    floating_credits,
    /// Floating segments set aside ahead of a backlog.
    bonus_credits,
    /// Recalls of idle credit, to lend it to a busy channel.
    lending_recalls,
    /// Credits that senders gave back.
    credits_returned,
    /// Times that an automatic window grew.
    window_growths,
    /// New segment sizes announced by debloating.
    debloat_announcements,
    /// Part segments sent because the buffer timeout ran out.
    timeout_flushes,
    /// Barriers that a gate aligned.
    barriers_aligned,
    /// Barriers that a gate gave up.
    barriers_cancelled,
    /// Priority events received.
    priority_events,
    /// Channels ended for lagging behind a broadcast.
    lagged_channels,
    /// Records that a broadcast skipped, once for each channel that missed them.
    skipped_records,
    /// Stalls that the watchdog reported.
    stalls,
    /// Links that resumed on a new connection.
    reconnects,
    /// Connections reset because a checksum did not match.
    checksum_failures,
    /// Links that ended with an error.
    failed_links,
    /// Connections dropped before or at their handshake.
    refused_connections,
}
