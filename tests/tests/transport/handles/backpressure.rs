//! A reader that stalls stops its own writer, in bounded memory, and nobody else.

use ringweir::ChannelEvent;
use ringweir_tests::fixed_window;

use super::*;

#[test]
fn a_stalled_reader_stops_only_its_own_channel_and_loses_nothing() {
    on_each_link(fixed_window, |linked| {
        let (mut stalled, mut late) = linked.channel("stalled");
        let mut sent = fill(&linked.near, &mut stalled, 1000);

        let (mut healthy, mut prompt) = linked.channel("healthy");
        for number in 0..300 {
            healthy.send_blocking(&mixed(number)).unwrap();
            expect(&mut prompt, &mixed(number));
            sent += usize::from(stalled.try_send(&record(sent, 1000)).is_ok());
        }

        assert!(sent * 1000 < 24 * SEGMENT, "it took {sent} records");
        (0..sent).for_each(|number| expect(&mut late, &record(number, 1000)));
        stalled.send_blocking(b"again").unwrap();
        expect(&mut late, b"again");
    });
}

#[test]
fn unread_events_and_large_records_are_bounded_too() {
    let linked = Linked::remote(fixed_window(small()));
    let (mut events, mut event_reader) = linked.channel("events");
    let (mut large, mut large_reader) = linked.channel("large");
    let (mut clock, mut ticks) = linked.channel("clock");
    let (mut emitted, mut sent) = (0, 0);
    for _ in 0..500 {
        while events.try_emit(ChannelEvent::Watermark(emitted)).is_ok() {
            emitted += 1;
        }
        sent += usize::from(large.try_send(&record(sent, 100_000)).is_ok());
        clock.send_blocking(b"tick").unwrap();
        expect(&mut ticks, b"tick");
    }

    assert!(
        emitted < 256 && sent < 8,
        "{emitted} events, {sent} records"
    );
    for time in 0..emitted {
        let watermark = Message::Event(ChannelEvent::Watermark(time));
        assert_eq!(event_reader.recv_blocking().unwrap(), Some(watermark));
    }
    (0..sent).for_each(|number| expect(&mut large_reader, &record(number, 100_000)));
}

#[test]
fn kept_bytes_hold_credit_until_they_are_dropped() {
    let linked = Linked::remote(fixed_window(small()));
    let (mut writer, mut reader) = linked.channel("kept");
    let sent = fill(&linked.near, &mut writer, SEGMENT);
    let kept: Vec<_> = (0..10).map(|_| reader.recv_blocking().unwrap()).collect();
    assert!(matches!(reader.try_recv(), Err(TryError::WouldBlock)));

    thread::spawn(move || drop(kept));
    in_time(move || (10..sent).for_each(|number| expect(&mut reader, &record(number, SEGMENT))));
}

#[test]
fn an_idle_writer_gives_back_the_segments_that_it_was_lent() {
    let linked = Linked::remote(small());
    let (mut writer, mut reader) = linked.channel("burst");
    let sent = fill(&linked.near, &mut writer, 1000);
    (0..sent).for_each(|number| expect(&mut reader, &record(number, 1000)));

    eventually(|| linked.near.node().metrics().channels[0].buffers_in_use <= 1);
    in_time(move || {
        for number in 0..100 {
            writer.send_blocking(&mixed(number)).unwrap();
            expect(&mut reader, &mixed(number));
        }
    });
}

#[test]
fn thousands_of_channels_that_are_ready_at_once_are_all_served() {
    in_time(|| {
        let config = small().segment_bytes(4096).exclusive(1);
        let linked = Linked::remote(config.arena_bytes(32 << 20));
        let mut channels: Vec<_> = (0..4200)
            .map(|number| linked.channel(&number.to_string()))
            .collect();

        // The core's thread is kept in a waker while the writers notify it.
        let (mut sink, mut source) = (linked.back.writer("x"), linked.there.reader("x"));
        let (entered, has_entered) = mpsc::channel();
        let (release, released) = mpsc::channel::<()>();
        let released = std::sync::Mutex::new(released);
        wake_with(source.as_mut().unwrap(), move || {
            entered.send(()).unwrap();
            _ = released.lock().unwrap().recv();
        });
        sink.as_mut().unwrap().send_blocking(b"wake").unwrap();
        has_entered.recv().unwrap();
        for (number, (writer, _)) in channels.iter_mut().enumerate() {
            writer.try_send(&record(number, 8)).unwrap();
        }
        drop(release);

        for (number, (_, reader)) in channels.iter_mut().enumerate() {
            expect(reader, &record(number, 8));
        }
    });
}

#[test]
fn a_writer_with_priority_goes_ahead_of_what_was_written_before() {
    on_each_driver(|config| {
        for priority in [true, false] {
            let (linked, _event_loop) = Linked::inline(config.clone());
            let (mut bulk, mut bulk_reader) = linked.channel("bulk");
            let (mut urgent, mut urgent_reader) = linked.channel("urgent");
            urgent.set_priority(priority);
            linked.round_trip();
            let (arrived, arrivals) = mpsc::channel();
            for (reader, name) in [(&mut bulk_reader, "bulk"), (&mut urgent_reader, "urgent")] {
                let arrived = arrived.clone();
                wake_with(reader, move || arrived.send(name).unwrap());
            }

            bulk.send_blocking(&[0; 20_000]).unwrap();
            urgent.send_blocking(&[1; 20_000]).unwrap();
            linked.round_trip();

            let first = if priority { "urgent" } else { "bulk" };
            assert_eq!(arrivals.try_recv(), Ok(first));
        }
    });
}
