//! One sender: the files that it has offered, and the receipts that it is owed.

use std::collections::VecDeque;
use std::sync::Arc;

use ringweir::{Core, Error, LinkId, Partition, PeerProcess};

use crate::transfer::protocol::{RECEIPTS, Receipt, Status};

pub(super) struct Peer {
    /// How messages name it.
    pub(super) address: Arc<str>,
    /// Offers that wait their turn. The transport limits them, and they cost no segment.
    pub(super) offers: VecDeque<Arc<str>>,
    pub(super) open_files: usize,
    pub(super) has_had_file: bool,
    /// `None` once the link is over.
    receipts: Option<Partition>,
    unsent: VecDeque<Vec<u8>>,
}

impl Peer {
    /// The address or the process at the far end of a live link.
    pub(super) fn address_of(core: &Core, link: LinkId) -> Option<Arc<str>> {
        let name = match core.peer_process(link) {
            Some(PeerProcess { pid: Some(pid), .. }) => format!("process {pid}"),
            Some(process) => format!("a process of user {}", process.uid),
            None => core.peer_address(link)?.to_string(),
        };
        Some(name.into())
    }

    pub(super) fn open(core: &mut Core, link: LinkId, address: Arc<str>) -> Result<Self, Error> {
        Ok(Self {
            address,
            offers: VecDeque::new(),
            open_files: 0,
            has_had_file: false,
            receipts: Some(core.partition([(link, RECEIPTS)])?),
            unsent: VecDeque::new(),
        })
    }

    pub(super) fn is_linked(&self) -> bool {
        self.receipts.is_some()
    }

    /// A sender that does not read its receipts gets no more files, so that they cannot pile up.
    pub(super) fn can_open_file(&self) -> bool {
        !self.offers.is_empty() && self.unsent.is_empty()
    }

    pub(super) fn on_closed(&mut self) {
        self.receipts = None;
        self.offers.clear();
    }

    /// Returns whether anything was written.
    pub(super) fn send_receipt(&mut self, core: &mut Core, name: &str, status: Status) -> bool {
        let name = name.to_owned();
        self.unsent.push_back(Receipt { name, status }.encode());
        self.send_receipts(core)
    }

    /// Returns whether anything was written.
    pub(super) fn send_receipts(&mut self, core: &mut Core) -> bool {
        let before = self.unsent.len();
        while let Some((receipts, record)) = self.receipts.as_ref().zip(self.unsent.front())
            && !core
                .send(receipts, record)
                .is_err_and(|refused| refused.is_transient())
        {
            self.unsent.pop_front();
        }
        self.unsent.len() < before
    }
}
