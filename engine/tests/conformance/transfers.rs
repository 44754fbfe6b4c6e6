//! Bytes arrive whole and in order, however they are cut up.

use std::io::{ErrorKind, Write};
use std::net::Shutdown;
use std::thread;

use ringweir_engine::{Completion, ReactorOptions, Segment, Slice};
use socket2::SockRef;

use crate::rig::{
    self, LOOPBACKS, Memory, SEGMENT_BYTES, SPIN, Setup, pattern, read_in_background, streams,
};

on_every_setup!(
    a_send_goes_on_through_short_writes,
    a_send_takes_more_slices_than_one_call_does,
    a_send_takes_empty_adjacent_and_foreign_slices,
    a_receive_scatters_in_order_and_returns_every_target,
    a_receive_without_room_is_not_taken_for_the_end,
    the_end_is_seen_behind_a_short_read,
    heap_buffers_are_sent_and_appended_to,
    both_directions_flow_across_registered_buffers,
    more_operations_than_the_ring_holds_all_complete,
);

fn a_send_goes_on_through_short_writes(setup: Setup) {
    for address in LOOPBACKS {
        let mut rig = setup.rig();
        let (local, peer) = streams(address);
        SockRef::from(&local).set_send_buffer_size(100_000).unwrap();
        let socket = rig.reactor.attach(local).unwrap();
        let reader = read_in_background(peer);

        rig.send(socket, &pattern(1_000_000)).unwrap();
        rig.reactor.close(socket, false);

        rig.poll_until_segments_return();
        assert!(reader.join().unwrap() == pattern(1_000_000));
    }
}

fn a_send_takes_more_slices_than_one_call_does(setup: Setup) {
    let mut rig = setup.rig();
    let (socket, peer) = rig.pair();
    let whole = rig.memory.slice(&pattern(SEGMENT_BYTES));
    let slices: Vec<_> = (0..3000).map(|n| whole.slice(n * 5..n * 5 + 3)).collect();
    let expected: Vec<u8> = slices.iter().flat_map(|slice| slice.to_vec()).collect();
    let reader = read_in_background(peer);

    rig.reactor.send(socket, slices);
    rig.sent().unwrap();
    rig.reactor.close(socket, false);

    assert!(reader.join().unwrap() == expected);
}

fn a_send_takes_empty_adjacent_and_foreign_slices(setup: Setup) {
    let mut rig = setup.rig();
    let (socket, peer) = rig.pair();
    let own = rig.memory.slice(b"one two ");
    let foreign = Memory::new(&rig::arena()).slice(&pattern(2000));

    for slices in [
        vec![],
        vec![Slice::default()],
        vec![
            own.slice(4..8),
            own.slice(2..2),
            own.slice(0..2),
            own.slice(2..4),
        ],
        vec![own.slice(0..4), foreign.clone()],
        vec![foreign],
    ] {
        rig.reactor.send(socket, slices);
        rig.sent().unwrap();
    }
    rig.reactor.close(socket, false);

    let expected = [b"two one one ".to_vec(), pattern(2000), pattern(2000)].concat();
    assert_eq!(rig::read_to_end(&peer).unwrap(), expected);
}

fn a_receive_scatters_in_order_and_returns_every_target(setup: Setup) {
    let mut rig = setup.rig();
    let (socket, mut peer) = rig.pair();
    let mut targets = Vec::from([3, 0, 2, 9, 9].map(|spare| {
        let mut target = rig.memory.segment();
        target.extend_from_slice(b">");
        target.limit(spare);
        target
    }));
    targets.insert(0, Segment::default());

    peer.write_all(b"abcdefg").unwrap();
    rig.reactor.receive(socket, targets);
    let (result, targets) = rig.received();

    assert_eq!(result.unwrap(), 7);
    let filled: Vec<_> = targets
        .iter()
        .map(|target| str::from_utf8(target.filled()).unwrap())
        .collect();
    assert_eq!(filled, ["", ">abc", ">", ">de", ">fg", ">"]);
}

fn a_receive_without_room_is_not_taken_for_the_end(setup: Setup) {
    let mut rig = setup.rig();
    let (socket, _far) = rig.pair();

    rig.reactor.receive(socket, vec![Segment::default()]);

    assert_eq!(
        rig.received().0.unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
}

fn the_end_is_seen_behind_a_short_read(setup: Setup) {
    let mut rig = setup.rig();
    let (socket, mut peer) = rig.pair();
    peer.write_all(b"last").unwrap();
    peer.shutdown(Shutdown::Write).unwrap();
    rig.expect_nothing();

    assert_eq!(rig.receive(socket).unwrap(), b"last");
    assert_eq!(rig.receive(socket).unwrap(), b"");
    assert_eq!(rig.receive(socket).unwrap(), b"");
}

fn heap_buffers_are_sent_and_appended_to(setup: Setup) {
    let mut rig = setup.rig();
    let (local, peer) = streams(LOOPBACKS[1]);
    let [local, peer] = [local, peer].map(|stream| rig.reactor.attach(stream).unwrap());

    rig.reactor.send_bytes(local, b"world, and more".to_vec());
    rig.sent().unwrap();
    rig.reactor.receive_bytes(peer, b"hello ".to_vec(), 5);

    let Completion::ReceivedBytes {
        socket,
        result,
        bytes,
    } = rig.next()
    else {
        panic!("not a receive")
    };
    assert_eq!(
        (socket, result.unwrap(), &bytes[..]),
        (peer, 5, &b"hello world"[..])
    );
}

fn both_directions_flow_across_registered_buffers(setup: Setup) {
    let mut rig = setup.rig_with(ReactorOptions {
        buffer_bytes: 3 * SEGMENT_BYTES + 1,
        ..setup.options()
    });
    let (socket, peer) = rig.pair();
    let echo = thread::spawn(move || std::io::copy(&mut &peer, &mut &peer).unwrap());
    let message = pattern(20 * SEGMENT_BYTES);
    let mut segments: Vec<_> = (0..20).map(|_| rig.memory.segment()).collect();
    for (segment, chunk) in segments.iter_mut().zip(message.chunks(SEGMENT_BYTES)) {
        segment.extend_from_slice(chunk);
    }
    // Batches of one to five whole segments fall both within buffers and across them.
    let mut slices = segments.into_iter().map(Segment::freeze);
    let mut batches = [1, 2, 2, 5, 3, 1, 4, 2]
        .into_iter()
        .map(|len| slices.by_ref().take(len).collect());
    let mut echoed = Vec::new();

    rig.reactor.send(socket, batches.next().unwrap());
    rig.reactor.receive(socket, vec![rig.memory.segment()]);
    while echoed.len() < message.len() {
        match rig.next() {
            Completion::Sent { result, .. } => {
                result.unwrap();
                if let Some(batch) = batches.next() {
                    rig.reactor.send(socket, batch);
                }
            }
            Completion::Received {
                result, targets, ..
            } => {
                assert_ne!(result.unwrap(), 0);
                targets
                    .iter()
                    .for_each(|target| echoed.extend_from_slice(target.filled()));
                rig.reactor
                    .receive(socket, vec![rig.memory.segment(), rig.memory.segment()]);
            }
            other => panic!("{other:?}"),
        }
    }

    assert!(echoed == message);
    drop(rig);
    assert_eq!(echo.join().unwrap(), message.len() as u64);
}

fn more_operations_than_the_ring_holds_all_complete(setup: Setup) {
    for wait in [SPIN, Some(rig::TIMEOUT)] {
        let mut rig = setup.rig_with(ReactorOptions {
            ring_entries: 2,
            ..setup.options()
        });
        rig.wait = wait;
        let mut pairs: Vec<_> = (0..100).map(|_| rig.pair()).collect();
        let slice = rig.memory.slice(&pattern(2000));
        for (socket, _) in &pairs {
            rig.reactor.receive_bytes(*socket, Vec::new(), 8);
        }
        rig.expect_nothing();

        for (socket, peer) in &mut pairs {
            peer.write_all(&socket.index().to_be_bytes()).unwrap();
            rig.reactor.send(*socket, vec![slice.clone()]);
        }

        let (mut sends, mut receives) = (0, 0);
        while (sends, receives) != (100, 100) {
            match rig.next() {
                Completion::Sent { result: Ok(()), .. } => sends += 1,
                Completion::ReceivedBytes { socket, bytes, .. } => {
                    assert_eq!(bytes, socket.index().to_be_bytes());
                    receives += 1;
                }
                other => panic!("{other:?}"),
            }
        }
        rig.expect_nothing();
    }
}
