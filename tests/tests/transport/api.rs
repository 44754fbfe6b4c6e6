//! Promises of the API that its listing cannot show.

use std::io;
use std::num::NonZeroU32;
use std::time::Duration;

use ringweir::handles::{Cores, Duplex, Link, Reader, Writer};
use ringweir::{
    ChannelEvent, Config, Cpu, Error, ErrorKind, Event, Item, Node, Plan, Refused, Wait,
};

/// The check is that it compiles: a runtime that moves tasks between threads needs this.
#[expect(dead_code, clippy::manual_async_fn)]
fn every_future_is_send(
    (cores, link): (Cores, Link),
    (mut writer, mut reader, mut duplex): (Writer, Reader, Duplex),
) -> impl Future<Output = Result<(), Error>> + Send {
    async move {
        cores.accept().await?;
        cores.connect(cores.listen("127.0.0.1:0")?).await?;
        cores.shutdown().await?;
        link.next_offer().await?;
        link.open_stream().await.map(drop)?;
        link.accept_stream().await?;
        writer.buffer().await.map(drop)?;
        if let Some(ringweir::handles::Message::Record(batch)) = reader.recv_batch().await? {
            writer.forward(&batch).await?;
        }
        link.close().await?;
        link.closed().await?;
        writer.send(b"").await?;
        writer.send_with(0, |_| Ok(())).await?;
        writer.emit(ChannelEvent::Barrier(1)).await?;
        writer.finish().await?;
        reader.recv().await?;
        reader.recv_ref().await?;
        duplex.finish().await
    }
}

#[test]
fn only_a_transient_refusal_would_block() {
    let kind = |refused: Refused| io::Error::from(refused).kind();
    assert_eq!(kind(Refused::Full), io::ErrorKind::WouldBlock);
    assert_eq!(kind(Refused::Ended), io::ErrorKind::ConnectionAborted);
    assert_eq!(kind(Refused::WrongCore), io::ErrorKind::InvalidInput);
}

#[test]
fn extreme_settings_are_errors() {
    for config in [
        Config::default().unpinned_cores(0),
        Config::default().unpinned_cores(usize::MAX),
        Config::default().cores([]),
        Config::default().arena_bytes(0),
        Config::default().arena_fraction(f64::NAN),
        Config::default().segment_bytes(0),
    ] {
        assert!(Plan::new(&config).is_err());
        assert_eq!(Node::new(config).unwrap_err().kind(), ErrorKind::Config);
    }
    for config in [
        Config::default().arena_bytes(u64::MAX),
        Config::default().cores([Cpu(usize::MAX)]),
    ] {
        assert!(Node::new(config).and_then(|node| node.core(0)).is_err());
    }
}

#[test]
fn extreme_arguments_are_errors_or_mean_never() -> Result<(), Error> {
    let node = Node::new(Config::default())?;
    assert!(node.core(usize::MAX).is_err());
    let mut core = node.core(0)?;
    assert!(core.connect_local(usize::MAX).is_err());

    let mut partition = core.empty_partition()?;
    partition.set_key_groups(NonZeroU32::MAX);
    partition.set_lag_limit(&mut core, Some(Duration::MAX))?;
    for route in [
        partition.round_robin(),
        partition.least_backlog(),
        partition.by_key(i32::MIN),
        partition.broadcast(),
    ] {
        assert_eq!(core.send(route, b"nobody"), Err(Refused::Ended));
    }

    let link = core.connect_local(0)?;
    let channel = partition.join(&mut core, link, "ticks")?;
    for route in [channel.into(), partition.broadcast()] {
        core.send(route, b"tick")?;
        let refused = core.claim(route, usize::MAX).unwrap_err();
        assert!(matches!(refused, Refused::TooLarge { .. }));
    }
    let refused = core.begin_record(channel, u64::MAX).unwrap_err();
    assert!(matches!(refused, Refused::TooLarge { .. }));

    let mut gate = core.empty_gate()?;
    let bytes = loop {
        core.poll_timeout(Wait::Adaptive, Duration::MAX)?;
        while let Some(event) = core.next_event() {
            if let Event::Offered { link, name, .. } = event {
                gate.join(&mut core, link, name)?;
            }
        }
        if let Some(Item::Record(record)) = gate.read(&mut core)? {
            break record.as_bytes();
        }
    };
    assert_eq!(bytes, b"tick");
    Ok(())
}
