//! A core that runs on the caller's own thread.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ringweir::{ErrorKind, Wait};

use super::*;

#[test]
fn blocking_calls_run_the_core_against_a_peer_on_its_own_threads() {
    on_each_driver(|config| {
        in_time(move || {
            let far = Cores::start(config.clone()).unwrap();
            let (near, _event_loop) = Cores::start_inline(config).unwrap();
            let address = far.listen_on(&ringweir_tests::listen_address()).unwrap();
            let link = near.connect_blocking(address).unwrap();
            let echo = thread::spawn(move || {
                let (mut from, mut to) = far.accept_blocking()?.duplex("echo")?.split();
                while let Some(Message::Record(record)) = from.recv_blocking()? {
                    to.send_blocking(&record)?;
                }
                to.finish_blocking()
            });

            let (mut reader, mut writer) = link.duplex("echo").unwrap().split();
            for number in 0..200 {
                writer.send_blocking(&mixed(number)).unwrap();
                expect(&mut reader, &mixed(number));
            }
            writer.finish_blocking().unwrap();
            assert_eq!(reader.recv_blocking().unwrap(), None);
            near.shutdown_blocking().unwrap();
            echo.join().unwrap().unwrap();
        });
    });
}

#[test]
fn a_record_moves_only_when_the_loop_is_polled_and_other_threads_wake_it() {
    on_each_driver(|config| {
        in_time(move || {
            let (linked, mut event_loop) = Linked::inline(config);
            let (mut writer, mut reader) = linked.channel("a");
            writer.send_blocking(b"own").unwrap();
            assert!(matches!(reader.try_recv(), Err(TryError::WouldBlock)));
            while reader.try_recv().is_err() {
                event_loop.poll(Wait::Sleep).unwrap();
            }

            let there = linked.there.clone();
            let other = thread::spawn(move || {
                there.writer("opened elsewhere").map(drop)?;
                (0..300).try_for_each(|number| writer.send_blocking(&mixed(number)))
            });
            (0..300).for_each(|number| expect(&mut reader, &mixed(number)));
            other.join().unwrap().unwrap();
        });
    });
}

#[test]
fn a_wait_on_another_cores_handle_is_woken_and_the_last_drop_closes_both_ends() {
    in_time(|| {
        let (cores, mut event_loop) = Cores::start_inline(small().unpinned_cores(2)).unwrap();
        let (link, peer) = (cores.connect_local(1), cores.accept_blocking().unwrap());
        let (mut writer, mut reader) = (link.unwrap().writer("a").unwrap(), peer.reader("a"));
        writer.send_blocking(b"across").unwrap();
        expect(reader.as_mut().unwrap(), b"across");

        let node = cores.node().clone();
        drop((cores, peer, writer, reader));
        assert_eq!(node.metrics().counters.failed_links, 0);
        let stopped = event_loop.poll(Wait::Sleep).unwrap_err();
        assert_eq!(stopped.kind(), ErrorKind::Aborted);
    });
}

#[test]
fn dropping_the_loop_delivers_what_was_sent_and_frees_the_thread_for_another() {
    in_time(|| {
        let (linked, event_loop) = Linked::inline(small());
        let (mut writer, mut reader) = linked.channel("a");
        let second = Cores::start_inline(small()).unwrap_err();
        assert_eq!(second.kind(), ErrorKind::Usage);
        writer.send_blocking(b"last").unwrap();
        drop(event_loop);

        let (count, end) = drain(&mut reader);
        assert_eq!((count, end.unwrap_err().kind()), (1, ErrorKind::LinkClosed));
        let (next, _event_loop) = Linked::inline(small());
        assert!(linked.there.writer("late").is_err());
        drop((linked, writer, reader));
        next.round_trip();
    });
}

#[test]
fn a_panic_in_a_waker_reaches_the_caller_and_then_every_handle() {
    in_time(|| {
        let (linked, mut event_loop) = Linked::inline(small());
        let (mut writer, mut reader) = linked.channel("trap");
        wake_with(&mut reader, || resume_unwind(Box::new("on purpose")));
        writer.send_blocking(b"now").unwrap();
        while catch_unwind(AssertUnwindSafe(|| event_loop.poll(Wait::Sleep).unwrap())).is_ok() {}

        for end in [
            event_loop.poll(Wait::Spin),
            writer.finish_blocking(),
            drain(&mut reader).1,
            linked.there.reader("late").map(drop),
        ] {
            assert!(end.unwrap_err().to_string().contains("panicked"));
        }
    });
}
