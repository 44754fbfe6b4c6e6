//! A forked child gets errors from the handles that it inherits, and its parent goes on.

use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ringweir::{ChannelEvent, ErrorKind, Wait};
use ringweir_tests::assert_error;
use ringweir_tests::process::in_child;

use super::*;

/// Runs `child` in a forked process. In this one, returns what `child` would have consumed.
fn fork<T>(inherited: T, child: impl FnOnce(T)) -> T {
    // SAFETY: the child takes no lock that another thread may hold, but the allocator's, which is
    // safe across a fork.
    let forked = unsafe { libc::fork() };
    if forked == 0 {
        // SAFETY: the call takes no pointer. It ends a child that hangs.
        unsafe { libc::alarm(TEST_TIMEOUT.as_secs() as u32) };
        let outcome = catch_unwind(AssertUnwindSafe(|| child(inherited)));
        // SAFETY: this ends the child before it can return into the harness.
        unsafe { libc::_exit(outcome.is_err().into()) }
    }
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(forked, &mut status, 0) }, forked);
    assert_eq!(status, 0, "the child failed");
    inherited
}

#[test]
fn a_child_gets_an_error_from_every_call_and_may_drop_everything() {
    in_child(|| {
        on_each_driver(|config| {
            let linked = Linked::remote(config);
            let (mut writer, mut reader) = linked.channel("orders");
            (0..3).for_each(|number| writer.send_blocking(&record(number, 10)).unwrap());
            let kept = reader.recv_blocking().unwrap();

            let inherited = (linked, writer, reader, kept);
            let (linked, mut writer, mut reader, _) = fork(inherited, |inherited| {
                let (linked, mut writer, mut reader, _kept) = inherited;
                writer.set_priority(true);
                linked.there.abort("from the child");
                for result in [
                    writer.send_blocking(b"x"),
                    writer.send_blocking(&[0; 2 * SEGMENT]),
                    writer.emit_blocking(ChannelEvent::Watermark(1)),
                    writer.finish_blocking(),
                    reader.recv_blocking().map(drop),
                    reader.recv_ref_blocking().map(drop),
                    reader.recv_batch_blocking().map(drop),
                    writer.buffer_blocking().map(drop),
                    linked.there.open_stream_blocking().map(drop),
                    linked.back.accept_stream_blocking().map(drop),
                    linked.there.writer("new").map(drop),
                    linked.there.duplex("new").map(drop),
                    linked.back.next_offer_blocking().map(drop),
                    linked.there.close_blocking(),
                    linked.far.accept_blocking().map(drop),
                    linked.far.listen("127.0.0.1:0").map(drop),
                    linked.near.connect_local(0).map(drop),
                    linked.near.shutdown_blocking(),
                ] {
                    assert_error(&result.unwrap_err(), ErrorKind::Host, &["fork"]);
                }
                assert!(writer.write(b"x").is_err() && reader.read(&mut [0]).is_err());
            });

            writer.send_blocking(&record(3, 10)).unwrap();
            (1..4).for_each(|number| expect(&mut reader, &record(number, 10)));
            writer.finish_blocking().unwrap();
            linked.there.close_blocking().unwrap();
        });
    });
}

#[test]
fn a_child_leaves_an_inherited_inline_core_alone_and_starts_its_own() {
    in_child(|| {
        on_each_driver(|config| {
            let (linked, event_loop) = Linked::inline(config.clone());
            let (linked, _event_loop) = fork((linked, event_loop), |(linked, mut event_loop)| {
                let error = event_loop.poll(Wait::Spin).unwrap_err();
                assert_error(&error, ErrorKind::Host, &["fork"]);
                let (own, _own_loop) = Linked::inline(config);
                drop((linked, event_loop));
                own.round_trip();
            });
            linked.round_trip();
        });
    });
}
