//! A relay sends received records on with no copy, and passes backpressure upstream.

use ringweir::{Config, Gate, Item, OwnedRecord, Partition};
use ringweir_tests::{
    End, Pair, Seen, fixed_window, listen_address, on_each_driver, on_each_link, settle,
};

/// A source, a relay and a sink, each a node.
struct Chain {
    source: End,
    relay: End,
    sink: End,
    feed: Partition,
    inbox: Gate,
    outbox: Partition,
    tap: Gate,
    /// What the relay has read and could not forward yet.
    waiting: Option<OwnedRecord>,
}

impl Chain {
    fn new(config: Config) -> Chain {
        let mut upstream = Pair::connected(config.clone());
        let (feed, inbox) = upstream.channels(&["up"]);
        let (mut relay, mut sink) = (upstream.server, End::new(config));
        let address = sink.core.listen_on(&listen_address()).unwrap();
        let client_link = relay.core.connect(address).unwrap();
        let mut downstream = Pair::over(relay, sink, client_link);
        let (outbox, tap) = downstream.channels(&["down"]);
        Chain {
            source: upstream.client,
            relay: downstream.client,
            sink: downstream.server,
            feed,
            inbox,
            outbox,
            tap,
            waiting: None,
        }
    }

    /// Lets the relay forward what it can, and returns how many records that was.
    fn relay(&mut self) -> usize {
        settle(&mut [&mut self.source, &mut self.relay, &mut self.sink]);
        let (core, mut forwarded) = (&mut self.relay.core, 0);
        loop {
            if let Some(record) = &self.waiting {
                if core.forward(&self.outbox, record).is_err() {
                    return forwarded;
                }
                (self.waiting, forwarded) = (None, forwarded + 1);
            }
            match self.inbox.read(core).unwrap() {
                Some(Item::Record(record)) => self.waiting = Some(record.retain()),
                _ => return forwarded,
            }
        }
    }
}

#[test]
fn a_sink_that_stops_holds_up_the_source_and_then_gets_everything() {
    on_each_driver(|config| {
        for (len, per_segment) in [(32768, 1), (8000, 4)] {
            let mut chain = Chain::new(fixed_window(config.clone()));
            let mut sent = 0;
            loop {
                let (forwarded, before) = (chain.relay(), sent);
                let core = &mut chain.source.core;
                while core.send(&chain.feed, &vec![sent; len]).is_ok() {
                    sent += 1;
                }
                if forwarded == 0 && sent == before {
                    break;
                }
            }
            // Ten segments each. The relay queues no more than its gate has credit for.
            assert_eq!(sent, 30 * per_segment);

            let mut received = Vec::new();
            while received.len() < sent.into() {
                received.extend(chain.sink.records(&mut chain.tap));
                chain.relay();
            }
            assert!(
                received
                    .into_iter()
                    .eq((0..sent).map(|byte| vec![byte; len]))
            );
            // Another process cannot read the relay's arena, so there each record is copied once.
            let copied = match listen_address().starts_with("ipc") {
                true => usize::from(sent) * len,
                false => 0,
            };
            assert_eq!(chain.relay.counters().copied_bytes, copied as u64);
        }
    });
}

#[test]
fn a_forwarded_slice_keeps_its_place_among_records_that_are_written() {
    on_each_link(fixed_window, |mut pair| {
        let (requests, mut inbox) = pair.channels(&["there"]);
        let echoes = [(pair.server_link, "a"), (pair.server_link, "b")];
        let echoes = pair.server.core.partition(echoes).unwrap();
        let mut gate = pair.client.core.gate([(pair.client_link, "a")]).unwrap();
        pair.send(&requests, "header:body");
        pair.settle();
        let Some(Item::Record(record)) = inbox.read(&mut pair.server.core).unwrap() else {
            panic!("no record")
        };
        let (core, a, whole) = (&mut pair.server.core, echoes.channels()[0], record.retain());

        core.send(a, b"one").unwrap();
        core.forward(a, &whole.slice(7..)).unwrap();
        core.send(a, b"two").unwrap();
        core.forward(echoes.broadcast(), &whole.slice(..6)).unwrap();
        core.forward(a, &whole.slice(..0)).unwrap();
        pair.settle();

        let expected = ["one", "body", "two", "header", ""].map(|text| Seen::record(0, text));
        assert_eq!(pair.client.read(&mut gate), expected);
    });
}
