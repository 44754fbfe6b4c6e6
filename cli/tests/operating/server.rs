//! The HTTP server, among clients that are slow or silent.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use ringweir::{ErrorKind, Node};
use ringweir_tests::Pair;
use socket2::{Domain, Socket, Type};

use crate::fixture;

#[test]
fn silent_clients_neither_keep_a_scraper_out_nor_pile_up() {
    let node = Node::new(fixture::config()).unwrap();
    let server = node.serve_metrics("127.0.0.1:0").unwrap();
    let mut silent =
        Vec::from_iter((0..100).map(|_| TcpStream::connect(server.local_address()).unwrap()));
    silent[99].write_all(b"GET /met").unwrap();

    assert!(fixture::get(server.local_address(), "/metrics", "*/*").ends_with("\n# EOF\n"));

    let is_open = |socket: &&TcpStream| {
        socket.set_nonblocking(true).unwrap();
        socket.peek(&mut [0]).is_err()
    };
    fixture::eventually(|| match silent.iter().filter(is_open).count() {
        31 => Ok(()),
        open => Err(format!("{open} are open")),
    });
    let mut slow = silent.pop().unwrap();
    slow.set_nonblocking(false).unwrap();
    slow.write_all(b"rics HTTP/1.1\r\n\r\n").unwrap();
    assert!(
        std::io::read_to_string(slow)
            .unwrap()
            .ends_with("\n# EOF\n")
    );
}

#[test]
fn a_client_that_stops_reading_holds_nobody_up_and_gets_the_whole_page_later() {
    let config = fixture::config().segment_bytes(4096).max_name_bytes(1024);
    let mut pair = Pair::connected(config);
    // Escaped, these make a page of over 4 MB, which no socket takes at once.
    let names = Vec::from_iter((0..256).map(|number| format!("{number:\"<1024}")));
    let _channels = pair.channels(&Vec::from_iter(names.iter().map(String::as_str)));
    let server = pair.server.node.serve_metrics("127.0.0.1:0").unwrap();
    let mut slow = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    slow.set_recv_buffer_size(64 << 10).unwrap();
    slow.connect(&server.local_address().into()).unwrap();
    slow.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    slow.read_exact(&mut [0]).unwrap();
    slow.write_all(b"more that the server has no use for")
        .unwrap();

    let page = fixture::get(server.local_address(), "/metrics", "*/*");

    assert!(page.len() > 4_000_000 && page.ends_with("\n# EOF\n"));
    assert!(
        std::io::read_to_string(slow)
            .unwrap()
            .ends_with("\n# EOF\n")
    );
}

#[test]
fn the_port_is_taken_until_the_server_is_dropped() {
    let node = Node::new(fixture::config()).unwrap();
    let server = node.serve_metrics("127.0.0.1:0").unwrap();
    let address = server.local_address();
    let _silent = TcpStream::connect(address).unwrap();

    let error = node.serve_metrics(address).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Host);
    assert!(error.to_string().contains("in use"), "{error}");

    drop(server);
    // Another test's child may hold the socket between its fork and its exec.
    fixture::eventually(|| TcpListener::bind(address).map_err(|error| error.to_string()));
}
