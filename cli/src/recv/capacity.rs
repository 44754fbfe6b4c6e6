//! How many senders and open files the node takes at once, whatever its peers offer.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ringweir::Plan;

use crate::failure::Failure;
use crate::node::check_fit;
use crate::transfer::descriptors_for_files;

/// Each open file has a thread, whose memory lies outside the arena.
const MAX_FILES: usize = 512;

pub(super) struct Capacity {
    pub(super) max_senders: usize,
    free_senders: AtomicUsize,
    free_files: AtomicUsize,
}

impl Capacity {
    /// Allots a quarter of the arena to senders' links and receipts, and the rest to files, with
    /// a whole starting window each, so that files that stall take nothing that the others need.
    pub(super) fn new(plan: Plan, once: bool) -> Result<Self, Failure> {
        let (sender, file) = (plan.clone().links(1).partitions(1, 1), plan.gates(1, 1));
        check_fit(&sender.clone().gates(1, 1), "receiving one file", "")?;
        let arena = sender.arena_segments();
        let (per_sender, per_file) = (sender.least_arena_segments(), file.least_arena_segments());
        let senders = ((arena / 4).min(arena - per_file) / per_sender).max(1);
        let files = (arena - senders * per_sender) / per_file;

        let descriptors = descriptors_for_files();
        let max_senders = if once {
            1
        } else {
            (senders as usize).min(descriptors.div_ceil(2))
        };
        Ok(Self {
            max_senders,
            free_senders: max_senders.into(),
            // A file in a subdirectory keeps that open too.
            free_files: (files as usize)
                .min(MAX_FILES)
                .min(descriptors.div_ceil(2))
                .into(),
        })
    }

    pub(super) fn take_sender(&self) -> bool {
        take(&self.free_senders, 0)
    }

    pub(super) fn return_sender(&self) {
        self.free_senders.fetch_add(1, Relaxed);
    }

    /// A sender that has `open` files gets another only while more than that many are free. So
    /// senders come to hold equal shares, and one that stalls leaves room for the next.
    pub(super) fn take_file(&self, open: usize) -> bool {
        take(&self.free_files, open)
    }

    pub(super) fn return_file(&self) {
        self.free_files.fetch_add(1, Relaxed);
    }
}

fn take(free: &AtomicUsize, floor: usize) -> bool {
    free.fetch_update(Relaxed, Relaxed, |free| (free > floor).then(|| free - 1))
        .is_ok()
}
