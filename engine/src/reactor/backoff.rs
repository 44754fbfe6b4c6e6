//! How long a socket goes without zero-copy sends after one was of no use.
//!
//! The kernel copies after all for reasons that last, such as a veth pair, and for reasons that
//! pass, such as a packet capture. So zero copy is tried again, ever more seldom.

const FIRST_PAUSE_SENDS: u32 = 16;
const LONGEST_PAUSE_SENDS: u32 = 4096;

#[derive(Clone, Copy)]
pub(super) enum Backoff {
    /// The socket cannot gain from zero copy.
    Never,
    /// `left` of the `sends` in the latest pause are still to be copied.
    Pause { left: u32, sends: u32 },
}

impl Backoff {
    pub(super) const NONE: Backoff = Backoff::Pause { left: 0, sends: 0 };

    /// Whether a send that suits zero copy may use it. If not, it counts towards the pause.
    pub(super) fn admits(&mut self) -> bool {
        match self {
            Backoff::Never => false,
            Backoff::Pause { left: 0, .. } => true,
            Backoff::Pause { left, .. } => {
                *left -= 1;
                false
            }
        }
    }

    /// Reports that come during a pause are of sends from before it, and change nothing.
    pub(super) fn on_report(&mut self, was_useful: bool) {
        if let Backoff::Pause { left: 0, sends } = *self {
            let sends = match was_useful {
                true => 0,
                false => (2 * sends).clamp(FIRST_PAUSE_SENDS, LONGEST_PAUSE_SENDS),
            };
            *self = Backoff::Pause { left: sends, sends };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pause_after(backoff: &mut Backoff, reports: &[bool]) -> usize {
        reports.iter().for_each(|&report| backoff.on_report(report));
        std::iter::from_fn(|| (!backoff.admits()).then_some(())).count()
    }

    #[test]
    fn the_pause_doubles_up_to_a_limit_and_a_success_ends_that() {
        let mut backoff = Backoff::NONE;
        let pauses = [(); 10].map(|()| pause_after(&mut backoff, &[false, false, true]));
        assert_eq!(pauses, [16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 4096]);

        assert_eq!(pause_after(&mut backoff, &[true]), 0);
        assert_eq!(pause_after(&mut backoff, &[false]), 16);
    }
}
