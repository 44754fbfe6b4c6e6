//! Records that a writer took and that never left. Someone must hear of each such loss: the writer's
//! user if it calls again, and otherwise whoever closes the link.

use crate::Error;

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
