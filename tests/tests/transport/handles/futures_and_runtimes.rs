//! The `async` methods on two executors, dropped at every await, and pressed for lost wake-ups.

use bytes::Bytes;
use futures::executor::block_on;
use futures::future::join;
use futures::{FutureExt, SinkExt, StreamExt, stream};
use ringweir::{ChannelEvent, ErrorKind};
use ringweir_tests::fixed_window;

use super::*;

/// `RINGWEIR_RALLIES` makes the search for lost wake-ups longer.
fn rallies() -> usize {
    std::env::var("RINGWEIR_RALLIES").map_or(400, |count| count.parse().unwrap())
}

/// Makes the future, polls it once and drops it, over and over, until one is ready at once.
macro_rules! impatiently {
    ($future:expr) => {
        loop {
            match $future.now_or_never() {
                Some(output) => break output,
                None => thread::sleep(Duration::from_micros(20)),
            }
        }
    };
}

#[test]
fn tokio_tasks_share_a_link() {
    on_each_driver(|config| {
        let server = async |far: Cores| {
            let link = far.accept().await.unwrap();
            let mut readers = Vec::new();
            while let Some(offer) = link.next_offer().await.unwrap() {
                let mut reader = link.reader(offer.name()).unwrap();
                readers.push(tokio::spawn(async move {
                    for number in 0..500 {
                        let expected = Message::Record(mixed(number).into());
                        assert!(reader.recv().await.unwrap() == Some(expected));
                    }
                    assert_eq!(reader.recv().await.unwrap(), None);
                }));
            }
            assert_eq!(readers.len(), 8);
            for reader in readers {
                reader.await.unwrap();
            }
        };
        let client = async |mut writer: Writer| {
            for number in 0..500 {
                writer.send(&mixed(number)).await?;
            }
            writer.finish().await
        };
        let both = async move {
            let near = Cores::start(config.clone()).unwrap();
            let far = Cores::start(config).unwrap();
            let address = far.listen("127.0.0.1:0").unwrap();
            let server = tokio::spawn(server(far));
            let link = near.connect(address).await.unwrap();
            let writers = (0..8).map(|name| link.writer(&name.to_string()).unwrap());
            for writer in writers.map(client).map(tokio::spawn).collect::<Vec<_>>() {
                writer.await.unwrap().unwrap();
            }
            near.shutdown().await.unwrap();
            server.await.unwrap();
        };
        in_time(|| tokio::runtime::Runtime::new().unwrap().block_on(both));
    });
}

#[test]
fn a_stream_forwards_into_the_sink_and_out_again_on_one_thread() {
    on_each_link(fixed_window, |linked| {
        let (writer, reader) = linked.channel("piped");
        let records = stream::iter(0..2000).map(|number| Ok(Bytes::from(mixed(number))));
        let check = reader.fold(0, async |number, message| {
            assert!(message.unwrap() == Message::Record(mixed(number).into()));
            number + 1
        });

        let (sent, received) = block_on(join(records.forward(writer), check));
        assert!(matches!((sent, received), (Ok(()), 2000)));
    });
}

#[test]
fn a_record_that_the_sink_holds_keeps_its_place_and_is_not_lost_by_finish() {
    on_each_link(fixed_window, |linked| {
        for finishes in [false, true] {
            let (mut writer, mut reader) = linked.channel(&finishes.to_string());
            let mut sent = fill(&linked.near, &mut writer, 1000);
            let feed = |writer: &mut Writer, number| {
                writer.feed(record(number, 1000).into()).now_or_never()
            };
            while feed(&mut writer, sent).is_some() {
                sent += 1;
            }
            let sender = thread::spawn(move || {
                if !finishes {
                    writer.send_blocking(b"after")?;
                }
                writer.finish_blocking()
            });

            (0..sent).for_each(|number| expect(&mut reader, &record(number, 1000)));
            let (rest, end) = drain(&mut reader);
            assert_eq!(rest, usize::from(!finishes));
            end.and(sender.join().unwrap()).unwrap();
        }
    });
}

#[test]
fn an_empty_record_that_the_sink_holds_is_not_lost_by_finish() {
    on_each_link(fixed_window, |linked| {
        let (mut writer, mut reader) = linked.channel("full");
        let sent = fill(&linked.near, &mut writer, SEGMENT);
        let feed = || writer.feed(bytes::Bytes::new()).now_or_never();
        let empty = std::iter::from_fn(feed).count();
        assert!(writer.finish().now_or_never().is_none());
        linked.round_trip();

        let (read, end) = drain(&mut reader);

        assert_eq!(read, sent + empty);
        end.and(writer.finish_blocking()).unwrap();
    });
}

#[test]
fn a_broken_stream_gives_its_error_before_it_ends() {
    let linked = Linked::remote(small());
    let (_, reader) = linked.channel("broken");

    let items: Vec<_> = block_on(reader.collect());
    assert!(matches!(&items[..], [Err(error)] if error.kind() == ErrorKind::Aborted));
}

#[test]
fn futures_that_are_dropped_at_every_await_lose_and_repeat_nothing() {
    on_each_driver(|config| {
        in_time(move || {
            let near = Cores::start(fixed_window(config.clone())).unwrap();
            let far = Cores::start(fixed_window(config)).unwrap();
            let address = far.listen("127.0.0.1:0").unwrap();
            let sender = thread::spawn(move || {
                let link = near.connect_blocking(address).unwrap();
                let mut writer = link.writer("hasty").unwrap();
                for number in 0..1000 {
                    impatiently!(writer.send(&mixed(number))).unwrap();
                    impatiently!(writer.emit(ChannelEvent::Watermark(1))).unwrap();
                    impatiently!(writer.send_with(8, |_| Ok(()))).unwrap();
                }
                impatiently!(writer.finish()).unwrap();
                impatiently!(link.close()).unwrap();
                impatiently!(near.shutdown()).unwrap();
            });

            let link = impatiently!(far.accept()).unwrap();
            let offer = impatiently!(link.next_offer()).unwrap().unwrap();
            let mut reader = link.reader(offer.name()).unwrap();
            for number in 0..1000 {
                let record = impatiently!(reader.recv()).unwrap();
                assert!(record == Some(Message::Record(mixed(number).into())));
                let event = impatiently!(reader.next()).unwrap().unwrap();
                assert_eq!(event, Message::Event(ChannelEvent::Watermark(1)));
                let empty = impatiently!(
                    reader
                        .recv_ref()
                        .map(|m| m.unwrap().unwrap() == Message::Record(&[][..]))
                );
                assert!(empty);
            }
            assert_eq!(impatiently!(reader.recv()).unwrap(), None);
            sender.join().unwrap();
        });
    });
}

#[test]
fn a_connect_that_is_dropped_leaves_no_link() {
    let cores = Cores::start(small().connect_timeout(2 * TEST_TIMEOUT)).unwrap();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut connect = Box::pin(cores.connect(silent.local_addr().unwrap()));
    assert!(connect.as_mut().now_or_never().is_none());
    assert_eq!(cores.node().metrics().links.len(), 1);

    drop(connect);
    eventually(|| cores.node().metrics().links.is_empty());
}

/// With one record in flight, and then with room for one segment, a single lost wake-up stops all.
#[test]
fn no_wake_up_is_lost() {
    let tune = |config: Config| {
        let tight = config.exclusive(1).floating(0).max_per_channel(1);
        tight.spin(Duration::ZERO).segment_bytes(4096)
    };
    on_each_link(tune, |linked| {
        let (mut ping, mut pinged) = linked.channel("ping");
        let mut pong = linked.back.writer("pong").unwrap();
        let mut ponged = linked.there.reader("pong").unwrap();
        let echo = thread::spawn(move || {
            block_on(async {
                while let Some(Message::Record(record)) = pinged.recv_ref().await? {
                    pong.send(record).await?;
                }
                pong.finish().await
            })
        });
        let mut random = fastrand::Rng::with_seed(1);
        for number in 0..rallies() {
            let ball = record(number, random.usize(..2000));
            (0..random.u32(..500)).for_each(|_| std::hint::spin_loop());
            ping.send_blocking(&ball).unwrap();
            expect(&mut ponged, &ball);
        }
        let flood = thread::spawn(move || {
            (0..rallies()).try_for_each(|_| ping.send_blocking(&[0; 1500]))?;
            ping.finish_blocking()
        });

        let (count, end) = drain(&mut ponged);
        assert_eq!(count, rallies());
        end.and(flood.join().unwrap()).unwrap();
        echo.join().unwrap().unwrap();
    });
}

#[test]
fn a_waker_that_asks_its_own_core_for_something_gets_an_error() {
    in_time(|| {
        let linked = Linked::remote(small());
        let (mut writer, mut reader) = linked.channel("inline");
        let (link, (tell, told)) = (linked.back.clone(), mpsc::channel());
        wake_with(&mut reader, move || {
            _ = tell.send(link.writer("a").map(drop))
        });
        writer.send_blocking(b"now").unwrap();

        assert_eq!(told.recv().unwrap().unwrap_err().kind(), ErrorKind::Usage);
    });
}
