//! Slices on loan to the kernel for zero-copy sends.
//!
//! The kernel reads them until the peer acknowledges their bytes, long after the send completes.
//! One loan covers one send, however many calls that takes.

use slab::Slab;

use super::SocketId;
use crate::Slice;

#[derive(Clone, Copy)]
pub(super) struct LoanId(pub(super) u32);

struct Loan {
    socket: SocketId,
    /// Empty while the send is under way, as the send holds them.
    slices: Vec<Slice>,
    /// One for the send, and one for each call whose notification may yet come.
    claims: u32,
}

#[derive(Default)]
pub(super) struct Loans {
    open: Slab<Loan>,
    spare_vectors: Vec<Vec<Slice>>,
}

impl Loans {
    /// Opens a loan with the send's own claim.
    pub(super) fn open(&mut self, socket: SocketId) -> LoanId {
        let slices = self.spare_vectors.pop().unwrap_or_default();
        LoanId(self.open.insert(Loan {
            socket,
            slices,
            claims: 1,
        }) as u32)
    }

    pub(super) fn socket(&self, loan: LoanId) -> SocketId {
        self.open[loan.0 as usize].socket
    }

    pub(super) fn claim(&mut self, loan: LoanId) {
        self.open[loan.0 as usize].claims += 1;
    }

    pub(super) fn keep(&mut self, loan: LoanId, slices: &mut Vec<Slice>) {
        self.open[loan.0 as usize].slices.append(slices);
    }

    /// Gives up one claim. True if it was the last, and the slices are released.
    pub(super) fn release(&mut self, loan: LoanId) -> bool {
        let claims = &mut self.open[loan.0 as usize].claims;
        *claims -= 1;
        if *claims > 0 {
            return false;
        }
        let mut slices = self.open.remove(loan.0 as usize).slices;
        slices.clear();
        self.spare_vectors.push(slices);
        true
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}
