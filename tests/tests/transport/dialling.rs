//! Finding the peer: by name, and again after the path has swallowed a dial.

use std::net::TcpListener;
use std::time::Duration;

use ringweir::{Dial, ErrorKind};
use ringweir_tests::{End, Pair, Seen, on_each_driver};

#[test]
fn a_link_reaches_a_host_by_its_name() {
    on_each_driver(|config| {
        for dial in [Dial::parse, Dial::resolve] {
            let (mut client, mut server) = (End::new(config.clone()), End::new(config.clone()));
            let address = server.core.listen("127.0.0.1:0").unwrap();
            let dial = dial(&format!("localhost:{}", address.port())).unwrap();

            let link = client.core.connect(dial).unwrap();

            let pair = Pair::over(client, server, link);
            assert_eq!(pair.client.core.peer_address(link), Some(address));
        }
    });
}

#[test]
fn text_that_is_not_host_and_port_is_refused_at_once() {
    for text in ["", "localhost", ":7000", "localhost:", "localhost:70000"] {
        for dial in [Dial::parse, Dial::resolve] {
            let error = dial(text).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unreachable);
            assert!(error.to_string().contains("host:port"), "{error}");
        }
    }
}

#[test]
fn a_link_resumes_though_its_first_dial_is_never_answered() {
    const HOUR: Duration = Duration::from_secs(3600);
    on_each_driver(|config| {
        let config = config.handshake_timeout(HOUR).resume_timeout(HOUR);
        let (mut pair, proxy) = Pair::through_proxy(config, 1);
        let (partition, mut gate) = pair.channels(&["orders"]);
        let black_hole = TcpListener::bind("127.0.0.1:0").unwrap();
        proxy.redirect(black_hole.local_addr().unwrap()).reset_now();
        pair.send(&partition, "through");
        pair.run_until(|_| proxy.stats().connections > 1);

        proxy.redirect(pair.server.core.listen("127.0.0.1:0").unwrap());

        pair.run_until(|pair| pair.client.counters().reconnects == 1);
        let mut seen = Vec::new();
        pair.run_until(|pair| {
            seen.extend(pair.server.read(&mut gate));
            !seen.is_empty()
        });
        assert_eq!(seen, [Seen::record(0, "through")]);
    });
}
