//! Credit that the carrier writes into the sender's memory, in place of a frame.
//!
//! Such a grant has no number, and is neither acknowledged nor replayed. Its counters are
//! cumulative, so after a resumption each channel simply writes its present ones.

use super::Protocol;
use crate::store::Key;
use crate::wire::frame::Grant;

/// What a grant adds to its link's bytes: the slot that it is written in.
const SLOT_BYTES: usize = 64;

impl Protocol {
    /// The grants that go behind the link's last batch, for the carrier to take. They wait for the
    /// frames that were logged with them, since one may be their channel's declaration.
    pub(crate) fn grants_to_write(&mut self, key: Key) -> Option<&mut Vec<(u32, Grant)>> {
        let link = self.cx.links.get_mut(key)?;
        let grants = &mut link.grants.unwritten;
        (!grants.is_empty() && link.log.unsent() == 0).then(|| {
            link.cells
                .bytes_sent
                .add((grants.len() * SLOT_BYTES) as u64);
            grants
        })
    }

    #[cfg(any(test, fuzzing, feature = "rdma"))]
    pub(crate) fn on_written_grant(
        &mut self,
        key: Key,
        id: u32,
        grant: Grant,
    ) -> Result<(), crate::Error> {
        let Some(link) = self.cx.links.get_mut(key) else {
            return Ok(());
        };
        link.heartbeat.on_heard(self.cx.now, SLOT_BYTES);
        link.cells.bytes_received.add(SLOT_BYTES as u64);
        let channel = link.partner(crate::Direction::Out, id)?;
        self.send.channels[channel].on_credit(&mut self.cx, channel, grant)
    }

    /// Whatever was written on the last connection may have been lost.
    pub(super) fn write_grants_again(&mut self, key: Key) {
        self.cx.links[key].grants.unwritten.clear();
        let receivers = self.cx.links[key].receiving.to_vec();
        for channel in receivers {
            self.recv.channels[channel].queue_grant(&mut self.cx, channel, true);
        }
    }
}
