//! What was written to a channel and has yet to be read: the judge of order and of exactly-once.

use std::collections::VecDeque;
use std::sync::LazyLock;

use crate::ChannelEvent;
use crate::sim::Rng;

const NOISE_BYTES: usize = 1 << 18;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut rng = Rng::new(0);
    (0..NOISE_BYTES).map(|_| rng.next() as u8).collect()
});

/// A record's bytes, as a stretch of one fixed noise.
#[derive(Clone, Copy, Debug)]
pub(super) struct Text {
    start: usize,
    pub(super) len: usize,
}

impl Text {
    pub(super) fn draw(rng: &mut Rng, len: usize) -> Text {
        let start = rng.below(NOISE_BYTES - len);
        Text { start, len }
    }

    pub(super) fn bytes(self) -> &'static [u8] {
        &NOISE[self.start..][..self.len]
    }

    pub(super) fn after(self, bytes: usize) -> Text {
        Text {
            start: self.start + bytes,
            len: self.len - bytes,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Written {
    Record(Text),
    Event(ChannelEvent),
    PriorityEvent(ChannelEvent),
    Barrier(u64),
}

#[derive(Debug)]
struct Urgent {
    event: ChannelEvent,
    records_before: u64,
    barriers_before: u64,
}

#[derive(Debug, Default)]
pub(super) struct Model {
    ordered: VecDeque<Written>,
    /// For each of those, whether a gap may stand for it.
    may_skip: VecDeque<bool>,
    urgent: VecDeque<Urgent>,
    has_skippable: bool,
    records_written: u64,
    records_read: u64,
    barriers_written: u64,
    barriers_passed: u64,
    last_barrier_passed: u64,
}

impl Model {
    pub(super) fn write(&mut self, written: Written) {
        match written {
            Written::PriorityEvent(event) => {
                return self.urgent.push_back(Urgent {
                    event,
                    records_before: self.records_written,
                    barriers_before: self.barriers_written,
                });
            }
            Written::Record(_) => self.records_written += 1,
            Written::Barrier(_) => self.barriers_written += 1,
            Written::Event(_) => {}
        }
        self.ordered.push_back(written);
        self.may_skip.push_back(false);
    }

    pub(super) fn allow_skip_of_last(&mut self) {
        let is_barrier = matches!(self.ordered.back(), Some(Written::Barrier(_)));
        *self.may_skip.back_mut().unwrap() = !is_barrier;
        self.has_skippable = true;
    }

    /// Checks that a gap stands for exactly the items that are due.
    fn read_gap(&mut self, records: u64, events: u64) {
        self.may_skip
            .drain(..self.may_skip.len() - self.ordered.len());
        let count = (records + events) as usize;
        assert!(count > 0, "a gap is empty");
        assert!(
            self.may_skip.drain(..count).all(|it| it),
            "too much was skipped"
        );
        let missed = self.ordered.drain(..count);
        let missed = missed.filter(|it| matches!(it, Written::Record(_)));
        assert_eq!(missed.count() as u64, records, "a gap miscounts");
        self.records_read += records;
    }

    pub(super) fn is_untouched(&self) -> bool {
        self.records_read == 0
    }

    /// How many records and events are unread.
    pub(super) fn unread(&self) -> usize {
        self.ordered.len() + self.urgent.len()
            - (self.barriers_written - self.barriers_passed) as usize
    }

    /// The barriers that the reader may have reached, as no record or event lies before them.
    pub(super) fn barriers_in_reach(&self) -> impl Iterator<Item = u64> {
        self.ordered.iter().map_while(|written| match written {
            Written::Barrier(number) => Some(*number),
            _ => None,
        })
    }

    pub(super) fn highest_barrier_in_reach(&self) -> u64 {
        let last = self.barriers_in_reach().last();
        last.unwrap_or(self.last_barrier_passed)
    }

    /// `over` is the highest barrier that no longer blocks anything.
    fn pass_barrier(&mut self, over: u64) {
        let Some(Written::Barrier(number)) = self.ordered.pop_front() else {
            panic!("a priority event overtook an aligned barrier");
        };
        assert!(number <= over, "an item passed a barrier that blocks it");
        self.barriers_passed += 1;
        self.last_barrier_passed = number;
    }

    pub(super) fn pass_barriers(&mut self, over: u64) {
        while self.barriers_in_reach().next().is_some() {
            self.pass_barrier(over);
        }
    }

    /// Checks a record, or a piece of one, and gives its text.
    pub(super) fn read_bytes(&mut self, bytes: &[u8], is_last: bool, over: u64) -> Text {
        self.pass_barriers(over);
        let due = self.ordered.pop_front();
        let Some(Written::Record(text)) = due else {
            panic!("a record came where {due:?} was due");
        };
        assert!(
            text.bytes().starts_with(bytes) && is_last == (bytes.len() == text.len),
            "{} bytes came that are not those of {text:?}",
            bytes.len()
        );
        if is_last {
            self.records_read += 1;
        } else {
            let rest = text.after(bytes.len());
            self.ordered.push_front(Written::Record(rest));
        }
        Text {
            len: bytes.len(),
            ..text
        }
    }

    pub(super) fn read_event(&mut self, event: ChannelEvent, passed: Option<u64>, over: u64) {
        let Some(passed) = passed else {
            self.pass_barriers(over);
            if let ChannelEvent::Skipped { records, events } = event {
                return self.read_gap(records, events);
            }
            let due = self.ordered.pop_front();
            return assert!(
                matches!(due, Some(Written::Event(due)) if due == event),
                "{event:?} came where {due:?} was due"
            );
        };
        let due = self.urgent.pop_front().expect("a priority event is due");
        assert_eq!(event, due.event, "priority events keep their order");
        while self.barriers_passed < due.barriers_before {
            self.pass_barrier(over);
        }
        // It does not count the records in a gap that it has overtaken.
        let unread = due.records_before.checked_sub(self.records_read);
        assert!(
            Some(passed) == unread || (self.has_skippable && Some(passed) < unread),
            "a priority event says how many records it passed, and none passes it"
        );
    }
}
