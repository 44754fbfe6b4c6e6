//! A pair of channels as a stream of bytes.

use std::io::{self, Read, Write};

use ringweir::ChannelEvent;

use super::*;

#[test]
fn a_split_duplex_echoes_a_stream_whatever_the_sizes_of_reads_and_writes() {
    on_each_link(std::convert::identity, |linked| {
        let (mut reader, mut writer) = linked.there.duplex("echo").unwrap().split();
        let (mut from, mut to) = linked.back.duplex("echo").unwrap().split();
        let echo = thread::spawn(move || {
            io::copy(&mut from, &mut to).unwrap();
            to.finish_blocking()
        });
        let sender = thread::spawn(move || {
            (0..1000).for_each(|number| writer.write_all(&mixed(number)).unwrap());
            writer.finish_blocking()
        });

        let mut echoed = Vec::new();
        reader.read_to_end(&mut echoed).unwrap();
        assert!(echoed == (0..1000).map(mixed).collect::<Vec<_>>().concat());
        sender.join().unwrap().unwrap();
        echo.join().unwrap().unwrap();
    });
}

/// timely's sending thread is unparked while it writes, and parks afterwards.
#[test]
fn a_call_that_blocks_does_not_use_up_the_callers_unpark() {
    fn keeps_unpark<T>(call: impl FnOnce() -> T) -> T {
        thread::current().unpark();
        let value = call();
        thread::park();
        value
    }
    in_time(|| {
        let linked = Linked::remote(small());
        keeps_unpark(|| Cores::start(small()).unwrap());
        let mut writer = keeps_unpark(|| linked.there.writer("bytes").unwrap());
        let mut reader = linked.back.reader("bytes").unwrap();
        let sender = thread::spawn(move || {
            thread::sleep(Duration::from_millis(50));
            writer.write_all(b"late").unwrap();
            writer.finish_blocking()
        });

        keeps_unpark(|| reader.read_exact(&mut [0; 4]).unwrap());
        sender.join().unwrap().unwrap();
    });
}

#[test]
fn only_a_clean_end_reads_as_the_end_of_the_file() {
    let linked = Linked::remote(small());
    let (mut writer, mut reader) = linked.channel("bytes");
    writer.send_blocking(b"").unwrap();
    writer.emit_blocking(ChannelEvent::Watermark(1)).unwrap();
    writer.send_blocking(b"abc").unwrap();

    let mut start = [0; 2];
    assert_eq!(reader.read(&mut start).unwrap(), 2);
    assert_eq!(&start, b"ab");
    expect(&mut reader, b"c");
    drop(writer);
    let end = reader.read(&mut start).unwrap_err();
    assert_eq!(end.kind(), io::ErrorKind::ConnectionAborted);
}

#[test]
fn tokio_copies_through_a_duplex_and_its_shutdown_is_a_clean_end() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, split};

    on_each_link(std::convert::identity, |linked| {
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        runtime.unwrap().block_on(async {
            let (mut reader, mut writer) = split(linked.there.duplex("echo").unwrap());
            let (mut from, mut to) = split(linked.back.duplex("echo").unwrap());
            let echo = tokio::spawn(async move {
                copy(&mut from, &mut to).await?;
                to.shutdown().await
            });
            let sender = tokio::spawn(async move {
                writer.write_all(&record(0, 3 << 20)).await?;
                writer.shutdown().await
            });

            let mut echoed = Vec::new();
            reader.read_to_end(&mut echoed).await.unwrap();
            assert!(echoed == record(0, 3 << 20));
            sender.await.unwrap().unwrap();
            echo.await.unwrap().unwrap();
        });
    });
}
