//! Every order in which two sides can open, write, finish, drop, refuse and close, in both APIs,
//! against the tables of `docs/ends.md`.

mod handles;
mod own_loop;

use ringweir::ErrorKind::{self, Aborted, LinkClosed, Rejected};

use self::Step::*;

const NAME: &str = "orders";
const RECORD: &[u8] = b"buy 100";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    OpenWriter,
    Write,
    Finish,
    DropWriter,
    OpenReader,
    DropReader,
    Refuse,
    SenderCloses,
    ReceiverCloses,
}

type Ending = Result<(), ErrorKind>;

/// An end that was never opened, or was dropped, learns nothing.
#[derive(Debug, PartialEq)]
struct Outcome {
    writer: Option<Ending>,
    /// The records that it read, and what followed them.
    reader: Option<(usize, Ending)>,
    /// What the sender is told of its link.
    close: Ending,
}

/// Two sides in one of the APIs.
trait Sides {
    /// Whether a dropped writer goes on with its records, and a close answers for those.
    const OUTLIVES_WRITER: bool;
    fn connect(&mut self);
    fn take(&mut self, step: Step);
    /// Lets each side hear of all that the other has done.
    fn settle(&mut self);
    /// Waits for the end of the link.
    fn outcome(&mut self) -> Outcome;
    fn channels_left(&self) -> usize;
}

fn interleavings(first: &[Step], second: &[Step]) -> Vec<Vec<Step>> {
    if first.is_empty() || second.is_empty() {
        return vec![[first, second].concat()];
    }
    let mut all = Vec::new();
    for (leads, other) in [(first, second), (second, first)] {
        let rests = interleavings(&leads[1..], other).into_iter();
        all.extend(rests.map(|rest| [&leads[..1], &rest].concat()));
    }
    all
}

/// Each ends with the receiver's close, which answers whatever is still on offer.
fn orders() -> Vec<Vec<Step>> {
    let senders: [&[Step]; 4] = [
        &[],
        &[OpenWriter, Write],
        &[OpenWriter, Write, Finish],
        &[OpenWriter, Write, DropWriter],
    ];
    let receivers: [&[Step]; 4] = [&[], &[OpenReader], &[OpenReader, DropReader], &[Refuse]];
    let mut orders = Vec::new();
    for (sender, receiver) in senders.iter().flat_map(|it| receivers.map(|to| (it, to))) {
        for both in interleavings(sender, receiver) {
            orders.extend(interleavings(&both, &[SenderCloses]));
            orders.extend(interleavings(&both, &[ReceiverCloses]));
        }
    }
    orders.iter_mut().for_each(|it| it.push(ReceiverCloses));
    orders
}

/// The tables, for sides that hear of each step before the next.
fn expected(order: &[Step], outlives_writer: bool) -> Outcome {
    let at = |step| (order.iter().position(|it| *it == step)).unwrap_or(usize::MAX);
    let has = |step| order.contains(&step);
    let close = at(SenderCloses).min(at(ReceiverCloses));
    let offered = at(OpenWriter) < close;
    let paired = offered && at(OpenReader) < at(ReceiverCloses) && at(OpenWriter) < at(DropReader);
    let refused = offered && (at(OpenWriter)..at(ReceiverCloses)).contains(&at(Refuse));
    let written = at(Write) < close && !(refused && at(Refuse) < at(Write));

    let writer = match () {
        () if refused => Err(Rejected),
        () if paired && at(DropReader) < at(Finish).min(close) => Err(Aborted),
        () if paired && at(Finish) < close => Ok(()),
        () => Err(LinkClosed),
    };
    let discarded = !outlives_writer && at(DropWriter) < at(OpenReader).min(close);
    let records = usize::from(paired && written && !discarded);
    let reader = match () {
        () if paired && at(Finish) < close => Ok(()),
        () if paired && at(DropWriter) < close => Err(Aborted),
        () => Err(LinkClosed),
    };
    let untold_loss = outlives_writer && written && !paired && !has(Finish);
    Outcome {
        writer: (has(OpenWriter) && !has(DropWriter)).then_some(writer),
        reader: (has(OpenReader) && !has(DropReader)).then_some((records, reader)),
        close: if untold_loss { writer } else { Ok(()) },
    }
}

fn follow_the_tables<S: Sides>(mut sides: S) {
    let mut wrong = Vec::new();
    for order in orders() {
        sides.connect();
        for &step in &order {
            sides.take(step);
            sides.settle();
        }
        let (seen, due) = (sides.outcome(), expected(&order, S::OUTLIVES_WRITER));
        if seen != due {
            wrong.push(format!("{order:?}\n  gave {seen:?}\n  not  {due:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    sides.settle();
    assert_eq!(sides.channels_left(), 0);
}

/// Steps that cross on the wire may end either way, but every end comes, and none is falsely clean.
fn cross_on_the_wire(mut sides: impl Sides) {
    let mut random = fastrand::Rng::with_seed(1);
    for order in orders() {
        sides.connect();
        for &step in &order {
            sides.take(step);
            if random.u8(..4) == 0 {
                sides.settle();
            }
        }
        let Outcome { writer, reader, .. } = sides.outcome();
        let is_clean = writer == Some(Ok(())) || matches!(reader, Some((_, Ok(()))));
        if is_clean {
            assert!(order.contains(&Finish) && order.contains(&OpenReader));
            assert!(reader.is_none_or(|it| it == (1, Ok(()))), "{order:?}");
        }
    }
    sides.settle();
    assert_eq!(sides.channels_left(), 0);
}
