//! Records that a writer took and that never left. Someone must hear of each such loss: the writer's
//! user if it calls again, and otherwise whoever closes the link.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::AcqRel;

use crate::Error;

const COUNTED: u8 = 1;
const WAIVED: u8 = 2;

/// One channel's loss. The core counts it, and the writer waives it, in either order.
#[derive(Default)]
pub(super) struct Loss(AtomicU8);

impl Loss {
    /// Returns whether it was waived already. Call it under the lock of the link's [`Losses`].
    pub(super) fn count(&self) -> bool {
        self.0.fetch_or(COUNTED, AcqRel) == WAIVED
    }

    /// Returns whether it must be taken off the link's count.
    pub(super) fn waive(&self) -> bool {
        self.0.fetch_or(WAIVED, AcqRel) == COUNTED
    }
}

/// One link's channels that broke with records unsent, and whose writers have not returned the error.
#[derive(Default)]
pub(super) struct Losses {
    untold: usize,
    /// The first cause since none was untold. Its channel stands for them all.
    cause: Option<Error>,
}

impl Losses {
    pub(super) fn add(&mut self, cause: &Error) {
        self.untold += 1;
        self.cause.get_or_insert_with(|| cause.clone());
    }

    pub(super) fn on_told(&mut self) {
        self.untold -= 1;
        if self.untold == 0 {
            self.cause = None;
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        self.cause.as_ref().map_or(Ok(()), |cause| {
            let message =
                format!("the link closed, but records that a writer had taken never left: {cause}");
            Err(Error::new(cause.kind(), message))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waived_loss_is_taken_off_once_or_never_counted() {
        let [first, second] = [Loss::default(), Loss::default()];
        assert_eq!(
            [first.count(), first.waive(), first.waive()],
            [false, true, false]
        );
        assert_eq!(
            [second.waive(), second.count(), second.waive()],
            [false, true, false]
        );
    }
}
