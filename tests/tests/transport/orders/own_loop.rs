//! The two sides, each with a core of its own.

use std::net::SocketAddr;

use ringweir::{Error, Event, Gate, OutChannel, Partition};
use ringweir_tests::{End, Pair, Seen, fixed_window, on_each_link};

use super::*;

struct OwnLoop {
    pair: Pair,
    address: Option<SocketAddr>,
    writer: Option<Result<(Partition, OutChannel), Error>>,
    reader: Option<Result<Gate, Error>>,
}

impl OwnLoop {
    fn new(mut pair: Pair) -> OwnLoop {
        let is_remote = pair.client.core.peer_core(pair.client_link).is_none();
        OwnLoop {
            address: is_remote.then(|| pair.server.core.listen("127.0.0.1:0").unwrap()),
            pair,
            writer: None,
            reader: None,
        }
    }
}

fn closed(end: &End) -> Option<Ending> {
    end.events.iter().find_map(|event| match event {
        Event::Closed { result, .. } => Some(result.clone().map_err(|error| error.kind())),
        _ => None,
    })
}

impl Sides for OwnLoop {
    const OUTLIVES_WRITER: bool = false;

    fn connect(&mut self) {
        let pair = &mut self.pair;
        pair.client.events.clear();
        pair.server.events.clear();
        let link = match self.address {
            Some(address) => pair.client.core.connect(address),
            None => pair.client.core.connect_local(1),
        };
        pair.client_link = link.unwrap();
        pair.run_until(|pair| !pair.client.events.is_empty() && !pair.server.events.is_empty());
        pair.server_link = pair.server.take_accepted().unwrap();
    }

    fn take(&mut self, step: Step) {
        let (out, back) = (self.pair.client_link, self.pair.server_link);
        let (sender, receiver) = (&mut self.pair.client.core, &mut self.pair.server.core);
        match (step, &self.writer) {
            (OpenWriter, _) => {
                let partition = sender.partition([(out, NAME)]);
                self.writer = Some(partition.map(|partition| {
                    let channel = partition.channels()[0];
                    (partition, channel)
                }));
            }
            (Write, Some(Ok((_, channel)))) => _ = sender.send(*channel, RECORD),
            (Finish, Some(Ok((_, channel)))) => sender.finish(*channel).unwrap(),
            (Write | Finish, _) => {}
            (DropWriter, _) => self.writer = None,
            (OpenReader, _) => self.reader = Some(receiver.gate([(back, NAME)])),
            (DropReader, _) => self.reader = None,
            (Refuse, _) => receiver.refuse_offer(back, NAME).unwrap(),
            (SenderCloses, _) => sender.close(out).unwrap(),
            (ReceiverCloses, _) => receiver.close(back).unwrap(),
        }
    }

    fn settle(&mut self) {
        self.pair.settle();
    }

    fn outcome(&mut self) -> Outcome {
        let pair = &mut self.pair;
        pair.run_until(|pair| closed(&pair.client).and(closed(&pair.server)).is_some());
        let writer = self.writer.take().map(|opened| {
            let (_, channel) = opened.map_err(|error| error.kind())?;
            pair.client.finished(channel).unwrap()
        });
        let reader = self.reader.take().map(|opened| match opened {
            Err(error) => (0, Err(error.kind())),
            Ok(mut gate) => match &pair.server.read(&mut gate)[..] {
                [records @ .., Seen::End(_, end)] => (records.len(), *end),
                seen => panic!("no end: {seen:?}"),
            },
        });
        Outcome {
            writer,
            reader,
            close: closed(&pair.client).unwrap(),
        }
    }

    fn channels_left(&self) -> usize {
        let count = |end: &End| end.node.metrics().channels.len();
        count(&self.pair.client) + count(&self.pair.server)
    }
}

#[test]
fn each_order_ends_as_the_tables_say() {
    on_each_link(fixed_window, |pair| follow_the_tables(OwnLoop::new(pair)));
}

#[test]
fn no_order_hangs_or_hides_a_loss_when_steps_cross() {
    on_each_link(fixed_window, |pair| cross_on_the_wire(OwnLoop::new(pair)));
}
