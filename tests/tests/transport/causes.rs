//! What a program can learn of a failure without reading its text.

use std::net::TcpListener;
use std::time::Duration;

use ringweir::{Config, ErrorKind, Event, Node};
use ringweir_tests::process::{forbid_io_uring, in_child};
use ringweir_tests::{End, Pair, Pollable, on_each_driver};

#[test]
fn an_error_has_the_errno_of_the_call_that_failed() {
    on_each_driver(|config| {
        let mut end = End::new(config.connect_timeout(Duration::from_millis(300)));
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let error = end.core.listen(taken.local_addr().unwrap()).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EADDRINUSE));

        // Bound, so that no other test gets the port, but not listening.
        let deaf =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        deaf.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into())
            .unwrap();
        let address = deaf.local_addr().unwrap().as_socket().unwrap();
        let link = end.core.connect(address).unwrap();
        let error = end.wait_for(|end| end.outcome(link)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unreachable);
        assert_eq!(error.raw_os_error(), Some(libc::ECONNREFUSED));

        assert_eq!(end.core.connect_local(9).unwrap_err().raw_os_error(), None);
    });
}

#[test]
fn a_driver_that_is_refused_has_an_errno() {
    in_child(|| {
        forbid_io_uring();
        let error = Node::new(Config::default().strict_driver(true)).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EPERM));
    });
}

#[test]
fn each_end_hears_of_an_interruption_before_it_resumes_and_of_none_at_a_close() {
    on_each_driver(|config| {
        let (mut pair, proxy) = Pair::through_proxy(config, 1);
        pair.settle();
        pair.client.events.clear();
        pair.server.events.clear();

        proxy.reset_now();
        pair.wait_until(|pair| pair.client.events.len() >= 2 && pair.server.events.len() >= 2);
        pair.client.core.close(pair.client_link).unwrap();
        let ends = [pair.client_link, pair.server_link];
        pair.wait_for(|pair| {
            pair.client
                .outcome(ends[0])
                .zip(pair.server.outcome(ends[1]))
                .map(drop)
        });

        for (end, expected) in [&pair.client, &pair.server].into_iter().zip(ends) {
            let [
                Event::Interrupted { link, error, .. },
                Event::Resumed { .. },
                Event::Closed { result: Ok(()), .. },
            ] = &end.events[..]
            else {
                panic!("{:?}", end.events);
            };
            assert_eq!((*link, error.kind()), (expected, ErrorKind::LinkLost));
        }
        let Event::Interrupted { error, .. } = &pair.client.events[0] else {
            unreachable!()
        };
        assert_eq!(error.raw_os_error(), Some(libc::ECONNRESET), "{error}");
    });
}
