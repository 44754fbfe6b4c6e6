//! What a node takes of its process: allocations, descriptors and resident memory.
//!
//! This is a binary of its own, since it replaces the allocator and measures the whole process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ringweir::handles::{Cores, EventLoop, Message, Reader, Writer};
use ringweir::{ChannelEvent, Config, Core, Gate, Item, Partition, Wait};
use ringweir_tests::process::size_from;
use ringweir_tests::{Pair, TEST_TIMEOUT, on_each_driver, on_each_link};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
    static PEAK_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size().cast_signed());
        PEAK_BYTES.set(PEAK_BYTES.get().max(LIVE_BYTES.get()));
        // SAFETY: the contract is the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + size.cast_signed() - layout.size().cast_signed());
        PEAK_BYTES.set(PEAK_BYTES.get().max(LIVE_BYTES.get()));
        // SAFETY: the contract is the caller's.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size().cast_signed());
        // SAFETY: the contract is the caller's.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn alone() -> MutexGuard<'static, ()> {
    static PROCESS: Mutex<()> = Mutex::new(());
    PROCESS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn small_segments(config: Config) -> Config {
    config.segment_bytes(4096).arena_bytes(2 << 20)
}

/// Unlike `End::poll`, this keeps no event, and so allocates nothing.
fn poll(core: &mut Core) {
    core.poll(Wait::Spin).unwrap();
    while core.next_event().is_some() {}
}

/// Writes in every way until `items` have come, and forwards some of them back.
fn stream(pair: &mut Pair, ways: &mut [(Partition, Gate); 2], items: usize) {
    let [(partition, gate), (echo, echoes)] = ways;
    let (client, server) = (&mut pair.client.core, &mut pair.server.core);
    let (mut received, deadline) = (0, Instant::now() + TEST_TIMEOUT);
    while received < items {
        assert!(Instant::now() < deadline, "stuck");
        // A refusal is part of the steady state.
        for (key, len) in [8, 64, 64, 1000, 3000, 4096].into_iter().enumerate() {
            let routes = [
                partition.round_robin(),
                partition.least_backlog(),
                partition.by_key(key as i32),
                partition.broadcast(),
            ];
            for route in routes {
                let _ = client.send(route, &[1; 4096][..len]);
            }
        }
        let _ = client.emit(partition.broadcast(), ChannelEvent::Watermark(0));
        if let Ok(mut buffer) = client.buffer(&*partition) {
            buffer.write_all(&[2; 4096]).unwrap();
            let _ = client.send_buffer(&*partition, buffer);
        }
        poll(client);
        poll(server);
        while let Some(item) = gate.read(server).unwrap() {
            received += 1;
            if let Item::Record(record) = item
                && record.len() == 1000
            {
                let _ = server.forward(&*echo, &record.retain());
            }
        }
        while echoes.read(client).unwrap().is_some() {}
    }
}

#[test]
fn the_steady_state_allocates_nothing_for_a_record_or_a_segment() {
    let _alone = alone();
    on_each_link(small_segments, |mut pair| {
        let echo = pair
            .server
            .core
            .partition([(pair.server_link, "echo")])
            .unwrap();
        let echoes = pair.client.core.gate([(pair.client_link, "echo")]).unwrap();
        let mut ways = [pair.channels(&["a", "b", "c"]), (echo, echoes)];

        // One stretch in a few must allocate nothing: a queue may still double at a new peak.
        // Anything that is allocated for each record, segment, batch or poll would spoil them all.
        let mut counts = [u64::MAX; 8];
        for count in &mut counts {
            let before = ALLOCATIONS.get();
            stream(&mut pair, &mut ways, 10_000);
            *count = ALLOCATIONS.get() - before;
            if *count == 0 {
                break;
            }
        }

        assert!(
            counts.contains(&0),
            "allocations in each stretch: {counts:?}"
        );
        // Over shared memory, each block and each loan's number gets a header at its first use.
        let warm_up = match pair.client.core.link_carrier(pair.client_link) {
            Some(ringweir::CarrierKind::Ipc) => 2000,
            _ => 200,
        };
        assert!(counts[0] < warm_up, "{counts:?}");
        assert!(pair.client.channel(ringweir::Direction::In, "echo").records > 100);
    });
}

/// Set `RINGWEIR_ROUNDS` to 10000 for the long run.
#[test]
fn rounds_of_open_fill_cancel_leave_segments_descriptors_and_memory_as_they_were() {
    let _alone = alone();
    let rounds = std::env::var("RINGWEIR_ROUNDS").map_or(1000, |text| text.parse().unwrap());
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let resident_pages = || -> usize {
        let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
        pages.split(' ').nth(1).unwrap().parse().unwrap()
    };
    on_each_driver(|config| {
        let mut pair = Pair::connected(small_segments(config));
        let mut run = |rounds: usize| {
            for round in 0..rounds {
                let name = round.to_string();
                let (partition, gate) = pair.channels(&[&name]);
                for _ in 0..round % 4 + 1 {
                    while pair.client.core.send(&partition, &[0; 3000]).is_ok() {}
                    poll(&mut pair.client.core);
                    poll(&mut pair.server.core);
                }
                let mut ends = (Some(partition), Some(gate));
                match round % 3 {
                    0 => ends.0 = None,
                    1 => ends.1 = None,
                    _ => ends = (None, None),
                }
                poll(&mut pair.client.core);
                poll(&mut pair.server.core);
                drop(ends);
            }
            let is_home = |pair: &mut Pair| {
                [&mut pair.client, &mut pair.server].into_iter().all(|end| {
                    end.events.clear();
                    let metrics = end.node.metrics();
                    // The link keeps two or three segments for its heads.
                    metrics.segments - metrics.segments_free <= 3
                        && metrics.segments_promised == 2
                        && metrics.channels.is_empty()
                        && metrics.pools.is_empty()
                })
            };
            pair.run_until(is_home);
            (descriptors(), LIVE_BYTES.get(), resident_pages())
        };

        let (before, after) = (run(100), run(rounds));

        assert_eq!(after.0, before.0);
        assert!(
            after.1 - before.1 < 32 << 10,
            "heap: {before:?}, then {after:?}"
        );
        assert!(
            after.2 < before.2 + 256,
            "resident: {before:?}, then {after:?}"
        );
    });
}

/// Channels on a core that runs on this thread, so that its allocations are counted too.
fn handles(config: Config, count: usize) -> (Vec<(Writer, Reader)>, EventLoop) {
    let (cores, event_loop) = Cores::start_inline(config).unwrap();
    let address = cores.listen("127.0.0.1:0").unwrap();
    let there = cores.connect_blocking(address).unwrap();
    let back = cores.accept_blocking().unwrap();
    let open = |name: String| (there.writer(&name).unwrap(), back.reader(&name).unwrap());
    (
        (0..count).map(|n| open(n.to_string())).collect(),
        event_loop,
    )
}

/// Fills each channel and reads it empty, `rounds` times.
fn burst(channels: &mut [(Writer, Reader)], event_loop: &mut EventLoop, rounds: usize) {
    for _ in 0..rounds {
        for (writer, reader) in &mut *channels {
            let mut sent = 0;
            for _ in 0..6 {
                while writer.try_send(&[0; 1000]).is_ok() {
                    sent += 1;
                }
                event_loop.poll(Wait::Spin).unwrap();
            }
            (0..sent).for_each(|_| assert!(reader.recv_ref_blocking().unwrap().is_some()));
        }
    }
}

#[test]
fn busy_handles_allocate_nothing() {
    let _alone = alone();
    on_each_driver(|config| {
        let (mut channels, mut event_loop) = handles(small_segments(config), 3);
        // As above, one stretch in a few must allocate nothing.
        let is_clean = (0..20).any(|_| {
            let before = ALLOCATIONS.get();
            burst(&mut channels, &mut event_loop, 10);
            ALLOCATIONS.get() == before
        });
        assert!(is_clean);
    });
}

#[test]
fn handles_that_were_busy_give_their_queues_back() {
    let _alone = alone();
    let config = Config::default().segment_bytes(4096).arena_bytes(16 << 20);
    let (mut channels, mut event_loop) = handles(config, 200);
    burst(&mut channels[..20], &mut event_loop, 2);
    let idle = LIVE_BYTES.get();
    burst(&mut channels, &mut event_loop, 1);

    // Queues of full size would keep about 10 kB for each channel.
    let deadline = Instant::now() + TEST_TIMEOUT;
    while LIVE_BYTES.get() - idle > 200 * 2000 {
        assert!(Instant::now() < deadline, "{} B", LIVE_BYTES.get() - idle);
        let nap = Duration::from_millis(100);
        event_loop.poll_timeout(Wait::Sleep, nap).unwrap();
    }
}

#[test]
fn a_large_record_takes_about_its_own_size_of_heap_at_both_ends_together() {
    let _alone = alone();
    let (mut channels, _event_loop) = handles(Config::default().arena_bytes(4 << 20), 1);
    let (writer, reader) = &mut channels[0];
    let mib = size_from("RINGWEIR_RECORD_MIB").unwrap_or(65) as isize;
    let record = vec![7; (mib as usize) << 20];
    let before = LIVE_BYTES.get();
    PEAK_BYTES.set(before);

    writer.send_blocking(&record).unwrap();
    let received = reader.recv_blocking().unwrap();

    let (peak, kept) = (PEAK_BYTES.get() - before, LIVE_BYTES.get() - before);
    println!("a record of {mib} MiB: at most {} MiB of heap", peak >> 20);
    assert!(matches!(received, Some(Message::Record(bytes)) if bytes == record));
    assert!(
        peak < (mib + mib / 16 + 2) << 20 && kept < (mib + 1) << 20,
        "{peak} B, then {kept} B"
    );
}
