//! A clean end of a channel and a broken one never look alike.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Instant;

use ringweir::{ErrorKind, Refused};
use ringweir_tests::{SEGMENT, Seen, TEST_TIMEOUT, assert_error, fixed_window, on_each_link};

const ABORTED: Result<(), ErrorKind> = Err(ErrorKind::Aborted);

#[test]
fn a_finished_channel_delivers_all_that_was_queued_even_if_its_partition_is_dropped() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        let channel = partition.channels()[0];
        let sent = pair.fill(channel, SEGMENT);

        partition.finish(&mut pair.client.core).unwrap();
        drop(partition);
        pair.settle();
        assert_eq!(pair.client.core.send(channel, b"late"), Err(Refused::Ended));
        assert_eq!(pair.client.finished(channel), None);

        assert_eq!(pair.drain(&mut gate)[sent..], [Seen::End(0, Ok(()))]);
        assert_eq!(pair.client.finished(channel), Some(Ok(())));
    });
}

#[test]
fn a_writer_that_panics_breaks_its_channel() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        pair.send(&partition, "arrived");
        pair.settle();

        let panicked = catch_unwind(AssertUnwindSafe(move || {
            let _writer = partition;
            resume_unwind(Box::new(()))
        }));

        assert!(panicked.is_err());
        let expected = [Seen::record(0, "arrived"), Seen::End(0, ABORTED)];
        assert_eq!(pair.drain(&mut gate), expected);
    });
}

#[test]
fn a_sender_that_breaks_before_its_receiver_comes_is_still_heard_of() {
    on_each_link(fixed_window, |mut pair| {
        drop(pair.partition(&["orders"]));
        pair.settle();

        let mut gate = pair.gate(&["orders"]);

        assert_eq!(pair.drain(&mut gate), [Seen::End(0, ABORTED)]);
    });
}

#[test]
fn a_channel_that_leaves_its_partition_unfinished_breaks() {
    on_each_link(fixed_window, |mut pair| {
        let (mut partition, mut gate) = pair.channels(&["stays", "leaves"]);
        let leaves = partition.channels()[1];

        partition.leave(&mut pair.client.core, leaves).unwrap();

        assert_eq!(pair.drain(&mut gate), [Seen::End(1, ABORTED)]);
        assert_eq!(pair.client.finished(leaves), Some(ABORTED));
    });
}

#[test]
fn a_reader_that_leaves_breaks_the_channel_and_wakes_its_refused_writer() {
    for whole_gate in [false, true] {
        on_each_link(fixed_window, |mut pair| {
            let (partition, mut gate) = pair.channels(&["orders"]);
            let (channel, receiving) = (partition.channels()[0], gate.channels()[0]);
            pair.fill(channel, &[0; 10_000]);
            gate.read(&mut pair.server.core).unwrap();
            pair.client.events.clear();

            if whole_gate {
                drop(gate);
            } else {
                gate.leave(&mut pair.server.core, receiving).unwrap();
                assert_eq!(pair.server.read(&mut gate), []);
            }
            pair.settle();

            assert_eq!(pair.client.finished(channel), Some(ABORTED));
            assert!(pair.client.saw_writable(channel));
            assert_eq!(pair.client.core.send(channel, b"x"), Err(Refused::Ended));
            assert_eq!(pair.server.node.metrics().segments_in_use, 0);
        });
    }
}

#[test]
fn a_finish_that_the_reader_never_took_is_not_reported_as_clean() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, gate) = pair.channels(&["orders"]);
        pair.fill(&partition, SEGMENT);
        partition.finish(&mut pair.client.core).unwrap();

        drop(gate);
        pair.settle();

        assert_eq!(pair.client.finished(partition.channels()[0]), Some(ABORTED));
    });
}

#[test]
fn closing_the_link_delivers_an_unfinished_channel_and_then_an_error() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        let sent = pair.fill(&partition, SEGMENT);

        pair.client.core.close(pair.client_link).unwrap();

        let end = Seen::End(0, Err(ErrorKind::LinkClosed));
        assert_eq!(pair.drain(&mut gate)[sent..], [end]);
    });
}

#[test]
fn closing_the_link_in_the_middle_of_a_large_record_delivers_the_records_before_it() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        pair.send(&partition, "whole");
        let core = &mut pair.client.core;
        let mut large = core.begin_record(partition.channels()[0], 50_000).unwrap();
        large.write(core, b"part").unwrap();

        core.close(pair.client_link).unwrap();

        let expected = [
            Seen::record(0, "whole"),
            Seen::End(0, Err(ErrorKind::LinkClosed)),
        ];
        assert_eq!(pair.drain(&mut gate), expected);
    });
}

#[test]
fn a_core_that_is_dropped_breaks_its_channels_behind_what_had_arrived() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        pair.send(&partition, "arrived");
        pair.settle();
        let mut server = pair.server;

        drop(pair.client);
        let deadline = Instant::now() + TEST_TIMEOUT;
        while !server.node.metrics().links.is_empty() {
            assert!(Instant::now() < deadline, "the link lives on");
            server.poll();
        }

        let seen = server.read(&mut gate);
        let lost = Seen::End(0, Err(ErrorKind::LinkLost));
        assert_eq!(seen, [Seen::record(0, "arrived"), lost]);
        let error = server.outcome(pair.server_link).unwrap().unwrap_err();
        assert_error(&error, ErrorKind::LinkLost, &["has exited"]);
    });
}

#[test]
fn a_close_right_after_a_drop_delivers_what_the_partition_had_queued() {
    on_each_link(fixed_window, |mut pair| {
        let (partition, mut gate) = pair.channels(&["orders"]);
        let sent = pair.fill(&partition, SEGMENT);

        drop(partition);
        pair.client.core.close(pair.client_link).unwrap();

        assert_eq!(pair.drain(&mut gate)[sent..], [Seen::End(0, ABORTED)]);
        pair.client.outcome(pair.client_link).unwrap().unwrap();
    });
}

#[test]
fn the_answer_to_a_reader_that_left_fails_whether_or_not_the_news_is_in() {
    on_each_link(fixed_window, |mut pair| {
        let (mut replies, link) = (pair.partition(&[]), pair.client_link);
        let [known, crossing, mut waits] =
            ["known", "crossing", "waits"].map(|it| pair.gate(&[it]));
        pair.settle();
        drop(known);
        pair.settle();
        drop(crossing);

        let mut answer = |name| replies.join_requested(&mut pair.client.core, link, name);
        assert_error(&answer("known").unwrap_err(), ErrorKind::Aborted, &["left"]);
        let (late, in_time) = (answer("crossing").unwrap(), answer("waits").unwrap());
        pair.send(in_time, "reply");

        assert_eq!(pair.drain(&mut waits), [Seen::record(0, "reply")]);
        assert_eq!(pair.client.finished(late), Some(ABORTED));
    });
}

#[test]
fn a_broadcast_to_nobody_says_that_the_partition_has_no_channel() {
    on_each_link(fixed_window, |mut pair| {
        let nobody = pair.partition(&[]);
        let refused = pair.client.core.send(nobody.broadcast(), b"x").unwrap_err();
        assert!(refused.to_string().contains("partition has none"));
    });
}
