//! A publisher, which waits for no subscriber.

use std::io::Read;
use std::thread;

use ringweir::handles::{Cores, Message, Publisher, Reader};
use ringweir::{ChannelEvent, Error, ErrorKind};
use ringweir_tests::assert_error;

use super::{Linked, SEGMENT, drain, eventually, expect, in_time, on_each_link, record, small};

fn subscribe(linked: &Linked, publisher: &Publisher, name: &str) -> Reader {
    publisher.subscribers().add(&linked.there, name).unwrap();
    linked.back.reader(name).unwrap()
}

fn tick(number: usize) -> Vec<u8> {
    record(number, [8, 900, 9000, SEGMENT][number % 4])
}

/// Reads to the end, and checks each record's place. Returns how many were read and missed.
fn account(reader: &mut Reader) -> Result<(usize, usize), Error> {
    let (mut read, mut missed) = (0, 0);
    while let Some(message) = reader.recv_ref_blocking()? {
        match message {
            Message::Record(record) => {
                assert!(record == tick(read + missed), "a record is out of place");
                read += 1;
            }
            Message::Event(ChannelEvent::Skipped { records, .. }) => missed += records as usize,
            Message::Event(event) => panic!("{event:?}"),
        }
    }
    Ok((read, missed))
}

#[test]
fn a_stopped_subscriber_holds_up_nobody_and_is_told_what_it_missed() {
    on_each_link(
        |config| config,
        |linked| {
            let mut publisher = linked.near.publisher().unwrap();
            let mut quick = subscribe(&linked, &publisher, "quick");
            let mut stopped = subscribe(&linked, &publisher, "stopped");

            for number in 0..600 {
                publisher.send_blocking(&tick(number)).unwrap();
                expect(&mut quick, &tick(number));
            }
            let late = thread::spawn(move || account(&mut stopped).unwrap());
            publisher.finish_blocking().unwrap();

            let (read, missed) = late.join().unwrap();
            assert!(read + missed == 600 && missed > 0, "{read} and {missed}");
            assert_eq!(quick.recv_blocking().unwrap(), None);
        },
    );
}

#[test]
fn at_full_speed_every_record_is_read_or_counted() {
    on_each_link(
        |config| config,
        |linked| {
            let mut publisher = linked.near.publisher().unwrap();
            let readers = ["a", "b"].map(|name| {
                let mut reader = subscribe(&linked, &publisher, name);
                thread::spawn(move || account(&mut reader).unwrap())
            });

            (0..2000).for_each(|number| publisher.send_blocking(&tick(number)).unwrap());
            publisher.finish_blocking().unwrap();

            for (read, missed) in readers.map(|it| it.join().unwrap()) {
                assert_eq!(read + missed, 2000);
            }
        },
    );
}

#[test]
fn subscribers_come_and_go_and_get_what_is_sent_meanwhile() {
    on_each_link(
        |config| config,
        |linked| {
            let mut publisher = linked.near.publisher().unwrap();
            (0..100).for_each(|number| publisher.send_blocking(&tick(number)).unwrap());
            publisher.emit_blocking(ChannelEvent::Watermark(1)).unwrap();
            let first = subscribe(&linked, &publisher, "first");
            let mut second = subscribe(&linked, &publisher, "second");
            assert_eq!(publisher.subscribers().count(), 2);

            drop(first);
            eventually(|| publisher.subscribers().count() == 1);
            publisher.emit_blocking(ChannelEvent::Watermark(2)).unwrap();
            publisher.send_blocking(b"last").unwrap();
            let subscribers = publisher.subscribers().clone();
            drop(publisher);

            let watermark = Message::Event(ChannelEvent::Watermark(2));
            assert_eq!(second.recv_blocking().unwrap(), Some(watermark));
            let (records, end) = drain(&mut second);
            assert_eq!((records, end.unwrap_err().kind()), (1, ErrorKind::Aborted));
            let error = subscribers.add(&linked.there, "third").unwrap_err();
            assert_error(&error, ErrorKind::Usage, &["finished or dropped"]);
        },
    );
}

#[test]
fn a_publisher_goes_on_with_only_its_promised_segment() {
    in_time(|| {
        // One segment for the writers' partition, and one for the publisher.
        let cores = Cores::start(small().arena_bytes(2 * SEGMENT as u64)).unwrap();
        let mut publisher = cores.publisher().unwrap();

        (0..200).for_each(|number| publisher.send_blocking(&tick(number)).unwrap());

        publisher.finish_blocking().unwrap();
    });
}

#[test]
fn a_gap_is_an_error_in_a_stream_of_bytes() {
    in_time(|| {
        let linked = Linked::remote(small());
        let mut publisher = linked.near.publisher().unwrap();
        let mut reader = subscribe(&linked, &publisher, "bytes");
        (0..600).for_each(|number| publisher.send_blocking(&tick(number)).unwrap());

        for _ in 0..2 {
            let error = reader.read_to_end(&mut Vec::new()).unwrap_err();
            assert!(error.to_string().contains("skipped"), "{error}");
        }
    });
}

#[test]
fn each_mistake_and_a_stopped_core_are_errors() {
    in_time(|| {
        let linked = Linked::local(small());
        let mut publisher = linked.near.publisher().unwrap();

        let error = publisher.send_blocking(&[0; SEGMENT + 1]).unwrap_err();
        assert_error(&error, ErrorKind::Usage, &["32769", "segment-size"]);
        let error = publisher.subscribers().add(&linked.back, "x").unwrap_err();
        assert_error(&error, ErrorKind::Usage, &["cores.on(1)"]);

        let mut reader = subscribe(&linked, &publisher, "x");
        publisher.send_blocking(b"before").unwrap();
        linked.near.shutdown_blocking().unwrap();
        let (records, end) = drain(&mut reader);
        assert_eq!((records, end.is_err()), (1, true));
        eventually(|| publisher.send_blocking(b"after").is_err());
    });
}
