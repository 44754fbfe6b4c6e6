//! Whether a channel gets one more segment.
//!
//! A channel holds its exclusive segments, then those that its automatic window has earned, then
//! *contested* ones: a part of the floating segments that the gate's channels compete for.

/// What a channel has and wants, in segments.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub(super) held: u32,
    pub(super) reserved: u32,
    pub(super) backlog: u32,
    pub(super) exclusive: u32,
    /// The most that it may hold without competing, and in all.
    pub(super) uncontested: u32,
    pub(super) limit: u32,
    /// It may have credit before it asks.
    pub(super) takes_bonus: bool,
    /// The gate's contested segments: those that are left, and all.
    pub(super) floating_left: u32,
    pub(super) floating: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Planned {
    /// The sender's backlog needs it. Otherwise it is a bonus, to be given only if it is spare.
    pub(super) needed: bool,
    pub(super) contested: bool,
}

/// A bonus leaves half of the contested segments for the channels that need them.
pub(super) fn plan_grant(it: Demand) -> Option<Planned> {
    let needed = it.backlog > 0 && it.reserved < it.backlog.saturating_add(it.exclusive);
    let contested = it.held >= it.uncontested;
    let bonus = it.takes_bonus && (!contested || it.floating_left > it.floating / 2);
    (it.held < it.limit && (needed || bonus)).then_some(Planned { needed, contested })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_is_needed_a_bonus_or_not_given() {
        // held and reserved, backlog, takes a bonus, floating left -> needed, contested
        let table = [
            (2, 0, false, 8, None),
            (2, 1, false, 8, Some((true, false))),
            (3, 1, false, 8, None),
            (3, 0, true, 0, Some((false, false))),
            (4, 9, false, 0, Some((true, true))),
            (4, 0, true, 5, Some((false, true))),
            (4, 0, true, 4, None),
            (10, 99, true, 8, None),
        ];
        for row @ (held, backlog, takes_bonus, floating_left, expected) in table {
            let planned = plan_grant(Demand {
                held,
                reserved: held,
                backlog,
                exclusive: 2,
                uncontested: 4,
                limit: 10,
                takes_bonus,
                floating_left,
                floating: 8,
            });
            assert_eq!(
                planned.map(|it| (it.needed, it.contested)),
                expected,
                "{row:?}"
            );
        }
    }
}
