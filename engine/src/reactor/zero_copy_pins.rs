//! Keeps the slices of zero-copy sends referenced while the kernel may read them.
//!
//! That is until the peer acknowledges their bytes, long after the send completes.
//! One pin covers one send, however many calls that takes.

use slab::Slab;

use super::completion::SocketId;
use crate::Slice;

#[derive(Clone, Copy)]
pub(super) struct PinId(pub(super) u32);

struct Pin {
    socket: SocketId,
    /// Empty while the send is under way, as the send holds them.
    slices: Vec<Slice>,
    /// One for the send, and one for each call whose notification may yet come.
    references: u32,
}

#[derive(Default)]
pub(super) struct ZeroCopyPins {
    open: Slab<Pin>,
    spare_vectors: Vec<Vec<Slice>>,
}

impl ZeroCopyPins {
    /// Opens a pin with the send's own reference.
    pub(super) fn open(&mut self, socket: SocketId) -> PinId {
        let slices = self.spare_vectors.pop().unwrap_or_default();
        PinId(self.open.insert(Pin {
            socket,
            slices,
            references: 1,
        }) as u32)
    }

    pub(super) fn socket(&self, pin: PinId) -> SocketId {
        self.open[pin.0 as usize].socket
    }

    pub(super) fn retain(&mut self, pin: PinId) {
        self.open[pin.0 as usize].references += 1;
    }

    /// Takes over the slices of a finished send, apart from those that are always copied.
    pub(super) fn keep(&mut self, pin: PinId, slices: &mut Vec<Slice>) {
        let pinned = slices.drain(..).filter(Slice::may_be_pinned);
        self.open[pin.0 as usize].slices.extend(pinned);
    }

    /// Gives up one reference. True if it was the last, and the slices are released.
    pub(super) fn release(&mut self, pin: PinId) -> bool {
        let references = &mut self.open[pin.0 as usize].references;
        *references -= 1;
        if *references > 0 {
            return false;
        }
        let mut slices = self.open.remove(pin.0 as usize).slices;
        slices.clear();
        self.spare_vectors.push(slices);
        true
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}
