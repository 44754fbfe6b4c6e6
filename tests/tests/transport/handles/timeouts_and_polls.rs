//! Blocking calls that give up, and the forms for hand-written futures.

use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::task::Poll;

use ringweir::handles::block_on_timeout;
use ringweir::{ChannelEvent, ErrorKind};
use ringweir_tests::{assert_error, fixed_window};

use super::*;

const SHORT: Duration = Duration::from_millis(20);

#[track_caller]
fn assert_times_out<T>(call: impl FnOnce() -> Result<T, Error>) {
    let start = Instant::now();
    assert_error(&call().err().unwrap(), ErrorKind::TimedOut, &["20ms"]);
    assert!(start.elapsed() >= SHORT);
}

fn time_out_and_go_on(linked: &Linked) {
    assert_times_out(|| block_on_timeout(SHORT, linked.far.accept()));
    assert_times_out(|| block_on_timeout(SHORT, linked.back.next_offer()));
    let (mut writer, mut reader) = linked.channel("a");
    writer.set_timeout(Some(SHORT));
    reader.set_timeout(Some(SHORT));
    assert_times_out(|| reader.recv_blocking());
    assert_times_out(|| reader.recv_ref_blocking().map(drop));
    assert_times_out(|| reader.recv_batch_blocking());

    // More than both ends can hold, so that the finish cannot end.
    let mut sent = 0;
    while sent < 12 {
        sent += usize::from(writer.send_blocking(&record(sent, SEGMENT)).is_ok());
    }
    while writer.send_blocking(&record(sent, SEGMENT)).is_ok() {
        sent += 1;
    }
    assert_times_out(|| writer.finish_blocking());

    writer.set_timeout(None);
    reader.set_timeout(Some(Duration::MAX));
    (0..sent).for_each(|number| expect(&mut reader, &record(number, SEGMENT)));
    assert_eq!(reader.recv_blocking().unwrap(), None);
    writer.finish_blocking().unwrap();
}

#[test]
fn a_call_that_times_out_loses_nothing_and_can_be_made_again() {
    on_each_link(fixed_window, |linked| time_out_and_go_on(&linked));
    on_each_driver(|config| {
        in_time(move || time_out_and_go_on(&Linked::inline(fixed_window(config)).0))
    });
}

#[test]
fn a_duplex_times_out_as_a_socket_does_and_a_zero_timeout_still_runs_an_inline_core() {
    on_each_driver(|config| {
        in_time(move || {
            let (linked, _event_loop) = Linked::inline(fixed_window(config));
            let [mut near, mut far] =
                [&linked.there, &linked.back].map(|it| it.duplex("a").unwrap());
            near.set_timeout(Some(Duration::ZERO));
            assert_eq!(
                near.read(&mut [0]).unwrap_err().kind(),
                io::ErrorKind::TimedOut
            );
            far.write_all(b"x").unwrap();
            while near.read(&mut [0]).is_err() {}

            let full = near.write_all(&vec![0; 1 << 20]).unwrap_err();
            assert_eq!(full.kind(), io::ErrorKind::TimedOut);
        });
    });
}

/// Polls until `poll` is ready. Once it is pending, another thread runs `cause`.
fn woken_by<T>(
    cause: impl FnOnce() + Send,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<Result<T, Error>>,
) -> T {
    let mut cause = Some(cause);
    let value = thread::scope(|scope| {
        futures::executor::block_on(poll_fn(|context| {
            let polled = poll(context);
            if polled.is_pending() {
                cause.take().map(|cause| scope.spawn(cause));
            }
            polled
        }))
    });
    assert!(cause.is_none(), "it never had to wait");
    value.unwrap()
}

#[test]
fn each_poll_form_is_woken() {
    on_each_link(fixed_window, |linked| {
        let Linked {
            far, there, back, ..
        } = &linked;
        woken_by(|| drop(far.connect_local(0)), |cx| far.poll_accept(cx));
        let open = || drop(there.open_stream_blocking());
        assert!(woken_by(open, |cx| back.poll_accept_stream(cx)).is_some());
        let mut writer = None;
        let offer = woken_by(
            || writer = there.writer("a").ok(),
            |cx| back.poll_next_offer(cx),
        );
        let (mut writer, mut reader) =
            (writer.unwrap(), back.reader(offer.unwrap().name()).unwrap());

        let event = ChannelEvent::Watermark(1);
        let emit =
            || futures::executor::block_on(poll_fn(|cx| writer.poll_emit(cx, event))).unwrap();
        assert_eq!(
            woken_by(emit, |cx| reader.poll_recv(cx)),
            Some(Message::Event(event))
        );

        // The writer is polled until it has to wait, and only then is anything read.
        let (mut sent, mut end) = (0, None);
        woken_by(
            || end = Some(drain(&mut reader)),
            |cx| {
                while sent < 100 {
                    std::task::ready!(match sent % 2 {
                        0 => writer.poll_send(cx, &[0; SEGMENT]),
                        _ => writer.poll_send_with(cx, SEGMENT, |slot| slot.write_all(b"x")),
                    })?;
                    sent += 1;
                }
                writer.poll_finish(cx)
            },
        );
        assert!(matches!(end, Some((100, Ok(())))));
    });
}
