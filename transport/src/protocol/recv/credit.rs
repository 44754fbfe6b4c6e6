//! A receiver's credit, and the segments that back it.
//!
//! Credit is never more than the free segments that are reserved for the channel, so whatever the
//! sender may send has a place.

use crate::Error;

#[derive(Debug, Default)]
pub(super) struct RecvCredit {
    /// Cumulative, as on the wire.
    granted: u64,
    used: u64,
    returned: u64,
    /// Free segments: the outstanding credit, and any not yet announced.
    reserved: u32,
    /// Segments with data that the reader has not let go of.
    in_use: u32,
}

impl RecvCredit {
    /// Credit that the sender has, or that is on its way there or back as data.
    pub(super) fn outstanding(&self) -> u32 {
        (self.granted - self.used - self.returned) as u32
    }

    pub(super) fn reserved(&self) -> u32 {
        self.reserved
    }

    pub(super) fn in_use(&self) -> u32 {
        self.in_use
    }

    pub(super) fn held(&self) -> u32 {
        self.reserved + self.in_use
    }

    /// Reserved segments that back no credit.
    pub(super) fn unannounced(&self) -> u32 {
        self.reserved - self.outstanding()
    }

    pub(super) fn reserve(&mut self) {
        self.reserved += 1;
    }

    pub(super) fn release(&mut self, segments: u32) {
        assert!(segments <= self.unannounced(), "credit must stay backed");
        self.reserved -= segments;
    }

    /// Turns all that is reserved into credit. Returns the count for the wire.
    pub(super) fn grant(&mut self) -> u64 {
        self.granted += u64::from(self.unannounced());
        self.granted
    }

    /// The sender opens a segment. Returns false if it has no credit.
    pub(super) fn spend(&mut self) -> bool {
        let has_credit = self.outstanding() > 0;
        if has_credit {
            self.used += 1;
            self.reserved -= 1;
            self.in_use += 1;
        }
        has_credit
    }

    pub(super) fn on_segment_freed(&mut self) {
        self.in_use -= 1;
        self.reserved += 1;
    }

    /// Takes the sender's count of returned credit. Returns by how much it rose.
    pub(super) fn on_return(&mut self, returned: u64) -> Result<u64, Error> {
        if !(self.returned..=self.granted - self.used).contains(&returned) {
            return Err(Error::protocol(
                "it returned credit that it did not have, or the counter went back",
            ));
        }
        Ok(returned - std::mem::replace(&mut self.returned, returned))
    }

    /// The sender has closed, and will use no more credit.
    pub(super) fn on_sender_closed(&mut self) {
        self.returned = self.granted - self.used;
    }

    #[cfg(any(test, fuzzing, debug_assertions))]
    pub(super) fn is_backed(&self) -> bool {
        self.used + self.returned <= self.granted && self.outstanding() <= self.reserved
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::Rng;

    #[test]
    fn a_sender_can_spend_or_return_only_what_it_was_granted() {
        let mut credit = RecvCredit::default();
        (0..3).for_each(|_| credit.reserve());
        assert!(!credit.spend());
        assert_eq!(credit.grant(), 3);
        assert!(credit.spend());

        assert!(credit.on_return(3).is_err());
        assert_eq!(credit.on_return(2).unwrap(), 2);
        assert!(credit.on_return(1).is_err());
        assert!(!credit.spend());
    }

    #[test]
    fn credit_stays_backed_in_any_order_of_steps() {
        let (mut rng, mut credit) = (Rng::new(3), RecvCredit::default());
        for _ in 0..10_000 {
            match rng.below(6) {
                0 => credit.reserve(),
                1 => drop(credit.grant()),
                2 => drop(credit.spend()),
                3 if credit.in_use() > 0 => credit.on_segment_freed(),
                4 => drop(credit.on_return(credit.returned + rng.below(3) as u64)),
                _ => credit.release(credit.unannounced().min(1)),
            }
            assert!(credit.is_backed(), "{credit:?}");
        }
        assert!(credit.used > 100 && credit.returned > 100);
    }
}
