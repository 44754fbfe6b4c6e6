//! A `Duplex` ends as a socket does.

use std::convert::Infallible;
use std::io::{self, Read, Write};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response, client, server, service};
use hyper_util::rt::TokioIo;
use ringweir::ErrorKind;
use ringweir::handles::Duplex;
use ringweir_tests::fixed_window;

use super::*;

fn read_all(duplex: &mut Duplex) -> (Vec<u8>, Result<(), io::ErrorKind>) {
    let mut bytes = Vec::new();
    let end = duplex.read_to_end(&mut bytes);
    (bytes, end.map(drop).map_err(|error| error.kind()))
}

#[test]
fn all_that_was_written_before_a_drop_arrives_and_then_the_end_of_the_file() {
    on_each_link(std::convert::identity, |linked| {
        for len in [0, 5, SEGMENT, 1 << 20] {
            let mut near = linked.there.duplex("socket").unwrap();
            let mut far = linked.back.duplex("socket").unwrap();
            let reader = thread::spawn(move || read_all(&mut far));
            near.write_all(&record(0, len)).unwrap();
            near.flush().unwrap();
            drop(near);

            assert!(reader.join().unwrap() == (record(0, len), Ok(())));
        }
    });
}

#[test]
fn a_panic_or_a_dropped_half_is_no_end_of_the_file() {
    on_each_link(std::convert::identity, |linked| {
        for panics in [true, false] {
            let mut near = linked.there.duplex("socket").unwrap();
            let mut far = linked.back.duplex("socket").unwrap();
            let writer = thread::spawn(move || {
                near.write_all(b"half a").unwrap();
                if panics {
                    resume_unwind(Box::new(()));
                }
                drop(near.split());
            });

            assert_eq!(writer.join().is_err(), panics);
            let broken = Err(io::ErrorKind::ConnectionAborted);
            assert_eq!(read_all(&mut far), (b"half a".to_vec(), broken));
        }
    });
}

#[test]
fn a_duplex_whose_peer_left_reads_its_bytes_and_cannot_finish() {
    on_each_link(std::convert::identity, |linked| {
        for takes_offer in [false, true] {
            let name = takes_offer.to_string();
            let mut near = linked.there.duplex(&name).unwrap();
            near.write_all(b"never mind").unwrap();
            if takes_offer {
                let offer = linked.back.next_offer_blocking().unwrap().unwrap();
                assert_eq!(offer.name(), name);
            }
            drop(near);
            linked.round_trip();

            let mut far = linked.back.duplex(&name).unwrap();
            assert_eq!(read_all(&mut far), (b"never mind".to_vec(), Ok(())));
            assert!(far.write_all(b"late").is_err());
            far.flush().unwrap();
            let end = far.finish_blocking().unwrap_err();
            assert_eq!(end.kind(), ErrorKind::Aborted);
        }
    });
}

#[test]
fn the_answer_to_a_duplex_that_was_given_up_never_reaches_its_retry() {
    on_each_link(std::convert::identity, |linked| {
        for _ in 0..2 {
            drop(linked.there.duplex("call").unwrap());
        }
        let mut retry = linked.there.duplex("call").unwrap();
        retry.write_all(b"?").unwrap();
        linked.round_trip();

        for _ in 0..2 {
            let mut given_up = linked.back.duplex("call").unwrap();
            assert_eq!(read_all(&mut given_up), (vec![], Ok(())));
            assert!(given_up.write_all(b"stale").is_err());
        }
        let mut answer = linked.back.duplex("call").unwrap();
        answer.read_exact(&mut [0]).unwrap();
        answer.write_all(b"fresh").unwrap();
        drop(answer);
        assert_eq!(read_all(&mut retry), (b"fresh".to_vec(), Ok(())));
    });
}

async fn echo(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    let body = request.into_body().collect().await.unwrap().to_bytes();
    Ok(Response::new(Full::new(body)))
}

/// The client ends its connection in one of three ways, by `number`.
async fn exchange(near: Duplex, far: Duplex, number: usize) {
    let serve = server::conn::http1::Builder::new();
    let server = tokio::spawn(serve.serve_connection(TokioIo::new(far), service::service_fn(echo)));
    let handshake = client::conn::http1::handshake(TokioIo::new(near));
    let (mut sender, connection) = handshake.await.unwrap();
    let client = tokio::spawn(connection);
    for (is_last, len) in [(false, 10), (true, number * 9000)] {
        let mut request = Request::post("/echo");
        if is_last && number.is_multiple_of(3) {
            request = request.header("connection", "close");
        }
        let request = request.body(Full::new(Bytes::from(record(number, len))));
        sender.ready().await.unwrap();
        let response = sender.send_request(request.unwrap()).await.unwrap();
        let body = response.into_body().collect().await.unwrap().to_bytes();
        assert!(body == record(number, len));
    }
    if number % 3 == 1 {
        client.abort();
    } else {
        drop(sender);
        client.await.unwrap().unwrap();
    }
    server.await.unwrap().unwrap();
}

#[test]
fn hyper_serves_http_with_no_error_however_the_client_hangs_up() {
    on_each_link(std::convert::identity, |linked| {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime.worker_threads(2).build().unwrap().block_on(async {
            for number in 0..30 {
                let name = format!("http {number}");
                let near = linked.there.duplex(&name).unwrap();
                exchange(near, linked.back.duplex(&name).unwrap(), number).await;
            }
        });
    });
}

/// A duplex that has written until its peer, which does not read, has stopped it.
fn full(cores: &Cores, link: &Link, name: &str) -> Duplex {
    let (reader, mut writer) = (link.reader(name).unwrap(), link.writer(name).unwrap());
    fill(cores, &mut writer, SEGMENT);
    Duplex::new(reader, writer)
}

#[test]
fn an_abort_frees_what_a_peer_does_not_read_even_after_a_finish() {
    on_each_link(fixed_window, |linked| {
        let mut unread = Vec::new();
        for (name, finishes) in [("open", false), ("finishing", true)] {
            unread.push(linked.back.duplex(name).unwrap());
            let mut near = full(&linked.near, &linked.there, name);
            if finishes {
                near.set_timeout(Some(Duration::from_millis(100)));
                assert_eq!(
                    near.finish_blocking().unwrap_err().kind(),
                    ErrorKind::TimedOut
                );
            }
            near.abort();
        }

        linked.there.close_blocking().unwrap();
        for far in &mut unread {
            assert_eq!(read_all(far).1, Err(io::ErrorKind::ConnectionAborted));
        }
    });
}

#[test]
fn a_reply_that_its_caller_did_not_wait_for_does_not_fail_the_close() {
    on_each_link(fixed_window, |linked| {
        let call = linked.there.duplex("call").unwrap();
        let reply = full(&linked.far, &linked.back, "call");
        drop(call);
        linked.round_trip();

        drop(reply);

        linked.back.close_blocking().unwrap();
    });
}

#[test]
fn a_flush_fails_if_this_side_broke_the_link() {
    on_each_link(std::convert::identity, |linked| {
        let mut near = linked.there.duplex("socket").unwrap();
        linked.there.abort("enough");
        linked.there.closed_blocking().unwrap_err();

        near.flush().unwrap_err();
    });
}
