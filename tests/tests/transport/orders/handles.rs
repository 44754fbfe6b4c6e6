//! The two sides as handles, on a core that runs on the test's thread so that it can be settled.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::FutureExt;
use ringweir::handles::{Cores, EventLoop, Link, Reader, Writer};
use ringweir::{Config, Error, Wait};
use ringweir_tests::{TEST_TIMEOUT, on_each_driver};

use super::*;

struct Handles {
    cores: Cores,
    event_loop: EventLoop,
    address: SocketAddr,
    /// The sender's and the receiver's.
    links: Vec<Link>,
    writer: Option<Result<Writer, Error>>,
    reader: Option<Result<Reader, Error>>,
}

impl Handles {
    fn new(config: Config) -> Handles {
        let (cores, event_loop) = Cores::start_inline(config).unwrap();
        Handles {
            address: cores.listen("127.0.0.1:0").unwrap(),
            cores,
            event_loop,
            links: Vec::new(),
            writer: None,
            reader: None,
        }
    }
}

fn wait<T>(
    event_loop: &mut EventLoop,
    future: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let (mut future, deadline) = (pin!(future), Instant::now() + TEST_TIMEOUT);
    loop {
        if let Some(result) = future.as_mut().now_or_never() {
            return result;
        }
        assert!(Instant::now() < deadline, "it hangs");
        event_loop.poll(Wait::Spin).unwrap();
    }
}

fn kind(result: Result<(), Error>) -> Ending {
    result.map_err(|error| error.kind())
}

impl Sides for Handles {
    const OUTLIVES_WRITER: bool = true;

    fn connect(&mut self) {
        let out = wait(&mut self.event_loop, self.cores.connect(self.address)).unwrap();
        self.links = vec![
            out,
            wait(&mut self.event_loop, self.cores.accept()).unwrap(),
        ];
    }

    fn take(&mut self, step: Step) {
        let (out, back) = (&self.links[0], &self.links[1]);
        match (step, &mut self.writer) {
            (OpenWriter, _) => self.writer = Some(out.writer(NAME)),
            (Write, Some(Ok(writer))) => _ = wait(&mut self.event_loop, writer.send(RECORD)),
            (Finish, Some(Ok(writer))) => _ = writer.finish().now_or_never(),
            (Write | Finish, _) => {}
            (DropWriter, _) => self.writer = None,
            (OpenReader, _) => self.reader = Some(back.reader(NAME)),
            (DropReader, _) => self.reader = None,
            (Refuse, _) => {
                if let Some(Ok(Some(offer))) = back.next_offer().now_or_never() {
                    back.refuse(offer);
                }
            }
            (SenderCloses, _) => _ = out.close().now_or_never(),
            (ReceiverCloses, _) => _ = back.close().now_or_never(),
        }
    }

    fn settle(&mut self) {
        let (deadline, mut before, mut quiet_rounds) = (Instant::now() + TEST_TIMEOUT, 0, 0);
        while quiet_rounds < 3 {
            assert!(Instant::now() < deadline, "the link never fell quiet");
            let moment = Duration::from_nanos(1);
            self.event_loop.poll_timeout(Wait::Sleep, moment).unwrap();
            let links = self.cores.node().metrics().links;
            let sent: u64 = links.iter().map(|link| link.bytes_sent).sum();
            let quiet = sent == before && sent == links.iter().map(|it| it.bytes_received).sum();
            (before, quiet_rounds) = (sent, if quiet { quiet_rounds + 1 } else { 0 });
        }
    }

    fn outcome(&mut self) -> Outcome {
        let close = wait(&mut self.event_loop, self.links[0].close());
        wait(&mut self.event_loop, self.links[1].closed()).unwrap();
        let writer = self.writer.take();
        let reader = self.reader.take().map(|opened| {
            let mut records = 0;
            let end = wait(&mut self.event_loop, async {
                let mut reader = opened?;
                while reader.recv().await?.is_some() {
                    records += 1;
                }
                Ok(())
            });
            (records, kind(end))
        });
        Outcome {
            writer: writer
                .map(|opened| kind(wait(&mut self.event_loop, async { opened?.finish().await }))),
            reader,
            close: kind(close),
        }
    }

    fn channels_left(&self) -> usize {
        self.cores.node().metrics().channels.len()
    }
}

#[test]
fn each_order_ends_as_the_tables_say() {
    on_each_driver(|config| follow_the_tables(Handles::new(config)));
}

#[test]
fn no_order_hangs_or_hides_a_loss_when_steps_cross() {
    on_each_driver(|config| cross_on_the_wire(Handles::new(config)));
}
