//! Many calls at once, each on a stream of its own.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

use super::*;

/// Echoes each stream once it has ended. A cancelled call fails somewhere on the way.
async fn serve(link: Link) {
    let mut calls = JoinSet::new();
    while let Some(mut stream) = link.accept_stream().await.unwrap() {
        calls.spawn(async move {
            let mut request = Vec::new();
            stream.read_to_end(&mut request).await?;
            stream.write_all(&request).await
        });
    }
    calls.join_all().await;
}

/// Every tenth call is cancelled, at each of five stages in turn. Returns whether it was answered.
async fn call(link: &Link, number: usize) -> bool {
    let cancels_at = |stage: usize| number % 50 == 10 * stage;
    if cancels_at(0) {
        link.open_stream().now_or_never();
        return false;
    }
    let mut stream = link.open_stream().await.unwrap();
    let request = record(
        number,
        if number.is_multiple_of(71) {
            100_000
        } else {
            100
        },
    );
    if cancels_at(1) {
        return false;
    }
    stream.write_all(&request).await.unwrap();
    if cancels_at(2) {
        return false;
    }
    stream.finish().await.unwrap();
    if cancels_at(3) {
        return false;
    }
    let mut reply = vec![stream.read_u8().await.unwrap()];
    if cancels_at(4) {
        return false;
    }
    stream.read_to_end(&mut reply).await.unwrap();
    assert!(reply == request, "call {number} got another's reply");
    true
}

/// Makes `calls` calls in all, `at_once` at a time, over `links` in turn.
fn call_and_leave_nothing(linked: &Linked, links: &[&Link], calls: usize, at_once: usize) {
    let left = |cores: &Cores| {
        let metrics = cores.node().metrics();
        (
            metrics.channels.len(),
            metrics.segments_in_use,
            metrics.segments_promised,
        )
    };
    let before = [&linked.near, &linked.far].map(left);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).build().unwrap();
    let servers = [&linked.there, &linked.back].map(|link| runtime.spawn(serve(link.clone())));
    let next = Arc::new(AtomicUsize::new(0));
    let caller = |place: usize| {
        let (link, next) = (links[place % links.len()].clone(), next.clone());
        runtime.spawn(async move {
            let mut answered = 0;
            while let Some(number) = Some(next.fetch_add(1, Relaxed)).filter(|it| *it < calls) {
                answered += usize::from(call(&link, number).await);
            }
            answered
        })
    };
    let callers: Vec<_> = (0..at_once).map(caller).collect();
    let answered = callers.into_iter().map(|it| runtime.block_on(it).unwrap());

    assert_eq!(answered.sum::<usize>(), calls - calls / 10);
    eventually(|| [&linked.near, &linked.far].map(left) == before);
    linked.there.close_blocking().unwrap();
    servers
        .into_iter()
        .for_each(|it| runtime.block_on(it).unwrap());
}

#[test]
fn ten_thousand_calls_with_a_tenth_cancelled_all_end_and_leave_nothing() {
    for driver in [ringweir::DriverChoice::Auto, ringweir::DriverChoice::Epoll] {
        in_time(move || {
            let linked = Linked::remote(Config::default().driver(driver));
            call_and_leave_nothing(&linked, &[&linked.there], 10_000, 2000);
        });
    }
}

#[test]
fn two_sides_that_call_each_other_in_a_small_arena_do_not_deadlock() {
    let tight = |config: Config| config.arena_bytes(24 * SEGMENT as u64);
    on_each_link(tight, |linked| {
        call_and_leave_nothing(&linked, &[&linked.there, &linked.back], 200, 100);
    });
}
