//! Who gets a link, and what each end hears when one is refused.

use std::time::Instant;

use rcgen::{BasicConstraints, ExtendedKeyUsagePurpose, IsCa, date_time_ymd};
use ringweir::{Config, Dial, Error, ErrorKind, Event, Node};
use ringweir_tests::{
    Authority, Credentials, End, Pair, Proxy, Seen, TEST_TIMEOUT, on_each_driver,
};

use super::{assert_says, both_ends, small};

/// Has `client` dial `server` and offer a channel. Returns the error at each. Neither may come from
/// a timeout, and `server` may hear of nothing else.
#[track_caller]
fn refusals(client: Config, server: Config, split: bool) -> (Error, Error) {
    let patient = |config: Config| {
        End::new(
            config
                .connect_timeout(2 * TEST_TIMEOUT)
                .handshake_timeout(2 * TEST_TIMEOUT),
        )
    };
    let (mut client, mut server) = (patient(client), patient(server));
    let address = server.core.listen("127.0.0.1:0").unwrap();
    let proxy = Proxy::start(address, 1);
    proxy.split(1..=1);
    let address = if split { proxy.address() } else { address };
    let link = client.core.connect(address).unwrap();
    let orders = client.core.partition([(link, "orders")]).unwrap();
    client.core.send(&orders, b"buy").unwrap();

    let deadline = Instant::now() + TEST_TIMEOUT;
    loop {
        assert!(
            Instant::now() < deadline,
            "{:?}",
            (client.events, server.events)
        );
        client.poll();
        server.poll();
        let at_client = client.events.iter().find_map(|event| match event {
            Event::Closed { result, .. } => result.clone().err(),
            Event::Connected { .. } => panic!("the dialler got a link"),
            _ => None,
        });
        match (at_client, &server.events[..]) {
            (Some(at_client), [Event::TurnedAway { error, .. }]) => {
                assert_eq!(at_client.kind(), ErrorKind::Incompatible, "{at_client}");
                assert_eq!(server.counters().refused_connections, 1);
                assert!(server.node.metrics().links.is_empty());
                return (at_client, error.clone());
            }
            (_, [] | [Event::TurnedAway { .. }]) => {}
            (_, events) => panic!("the listener heard {events:?}"),
        }
    }
}

/// The node with `bad` credentials is refused, whether it dials or listens.
#[track_caller]
fn assert_refused(bad: &Credentials, good: &Credentials, bad_hears: &str, good_hears: &str) {
    on_each_driver(|config| {
        let with = |credentials: &Credentials| config.clone().tls(credentials.tls());

        let (at_bad, at_good) = refusals(with(bad), with(good), false);
        assert_says(at_bad, bad_hears);
        assert_says(at_good, good_hears);

        let (at_good, at_bad) = refusals(with(good), with(bad), false);
        assert_says(at_bad, bad_hears);
        assert_says(at_good, good_hears);
    });
}

#[test]
fn a_plain_peer_and_a_tls_peer_are_both_told_so_whichever_dials() {
    on_each_driver(|plain| {
        let (secure, _) = both_ends(plain.clone());
        for split in [false, true] {
            let (at_plain, at_secure) = refusals(plain.clone(), secure.clone(), split);
            assert_says(at_plain, "speaks TLS, and this node does not");
            assert_says(at_secure, "does not use TLS, and this node does");

            let (at_secure, at_plain) = refusals(secure.clone(), plain.clone(), split);
            assert_says(at_plain, "speaks TLS, and this node does not");
            assert_says(at_secure, "does not use TLS, and this node does");
        }
    });
}

#[test]
fn an_expired_certificate_gets_no_link() {
    let authority = Authority::new("ours");
    assert_refused(
        &authority.issue_expired("old.test"),
        &authority.issue("good.test"),
        "this node's certificate has expired",
        "its certificate expired at 2020-01-01T00:00:00Z",
    );
}

#[test]
fn a_certificate_from_the_future_gets_no_link() {
    let authority = Authority::new("ours");
    assert_refused(
        &authority.issue_with(&["127.0.0.1"], |params| {
            params.not_before = date_time_ymd(3000, 1, 1);
        }),
        &authority.issue("good.test"),
        "is not valid yet",
        "not valid until 3000-01-01",
    );
}

#[test]
fn a_certificate_from_another_authority_gets_no_link_even_if_that_has_the_same_name() {
    let ours = Authority::new("ours");
    for name in ["theirs", "ours"] {
        assert_refused(
            &Authority::new(name).issue("good.test").trusting(&ours),
            &ours.issue("good.test"),
            "does not trust the authority of this node's certificate",
            "not from an authority that this node trusts",
        );
    }
}

#[test]
fn an_authoritys_certificate_cannot_stand_for_a_node() {
    let authority = Authority::new("ours");
    assert_refused(
        &authority.issue_with(&["127.0.0.1"], |params| {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        }),
        &authority.issue("good.test"),
        "it refused this node's certificate",
        "(CaUsedAsEndEntity). It needs one",
    );
}

#[test]
fn a_certificate_that_is_only_for_servers_cannot_dial() {
    let authority = Authority::new("ours");
    let server_only = authority.issue_with(&["127.0.0.1"], |params| {
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    });
    let config = small().tls(server_only.tls());

    let (at_client, at_server) = refusals(config.clone(), config, false);

    assert_says(at_client, "extendedKeyUsage=serverAuth,clientAuth");
    assert_says(at_server, "extendedKeyUsage=serverAuth,clientAuth");
}

#[test]
fn the_dialler_checks_the_name_that_it_gave_or_else_the_address() {
    let authority = Authority::new("ours");
    let config = small().tls(authority.issue_with(&["server.test"], |_| {}).tls());

    let (at_client, at_server) = refusals(config.clone(), config.clone(), false);
    assert_says(&at_client, "not valid for name \"127.0.0.1\"");
    assert_says(&at_client, "server.test");
    assert_says(at_server, "subjectAltName");

    let (mut client, mut server) = (End::new(config.clone()), End::new(config));
    let dial = Dial::from(server.core.listen("127.0.0.1:0").unwrap());
    let no_name = client
        .core
        .connect(dial.clone().server_name("server.test:7000"));
    assert_says(no_name.unwrap_err(), "Give a DNS name or an IP address");
    let client_link = client
        .core
        .connect(dial.server_name("server.test"))
        .unwrap();
    Pair::over(client, server, client_link);
}

#[test]
fn each_end_knows_the_other_by_name() {
    let authority = Authority::new("ours");
    let client = authority
        .intermediate("branch")
        .issue_with(&["client.test", "*.pool.test", "::1"], |_| {});
    let server = authority.issue("server.test");
    let pair = Pair::between(small().tls(client.tls()), small().tls(server.tls()));

    let server = pair.client.core.peer_identity(pair.client_link).unwrap();
    assert!(server.is_valid_for("server.test") && !server.is_valid_for("client.test"));
    let client = pair.server.core.peer_identity(pair.server_link).unwrap();
    for name in ["client.test", "CLIENT.Test", "a.pool.test", "::1"] {
        assert!(client.is_valid_for(name), "{name}");
    }
    for name in [
        "server.test",
        "a.client.test",
        "pool.test",
        "127.0.0.1",
        "",
        "*",
    ] {
        assert!(!client.is_valid_for(name), "{name}");
    }

    let plain = Pair::connected(small());
    assert_eq!(plain.server.core.peer_identity(plain.server_link), None);
}

#[test]
fn the_application_can_turn_a_peer_down_and_tell_it_why() {
    let (client, server) = both_ends(small());
    let mut pair = Pair::between(client, server);

    pair.server
        .core
        .abort_link(pair.server_link, "no entry")
        .unwrap();
    pair.run_until(|pair| !pair.client.events.is_empty());

    let Event::Closed { result, .. } = pair.client.events.remove(0) else {
        panic!("the link did not close")
    };
    assert_says(result.unwrap_err(), "no entry");
}

#[test]
fn a_session_and_its_identity_go_to_the_core_that_was_dialled() {
    on_each_driver(|config| {
        let (client, server) = both_ends(config);
        let node = Node::new(server.unpinned_cores(2)).unwrap();
        let (mut client, mut door, mut server) =
            (End::new(client), End::of(&node, 0), End::of(&node, 1));
        let proxy = Proxy::start(door.core.listen("127.0.0.1:0").unwrap(), 1);
        let dial = Dial::from(proxy.address()).core(1);
        let client_link = client.core.connect(dial).unwrap();
        while client.events.is_empty() {
            client.poll();
            door.poll();
            server.poll();
        }
        let mut pair = Pair::over(client, server, client_link);
        let (partition, mut gate) = pair.channels(&["orders"]);

        proxy.reset_now();
        pair.send(&partition, "buy");
        let mut seen = Vec::new();
        pair.run_until(|pair| {
            door.poll();
            seen = pair.server.read(&mut gate);
            !seen.is_empty()
        });

        assert_eq!(seen, [Seen::record(0, "buy")]);
        assert_eq!(proxy.stats().connections, 2);
        let client = pair.server.core.peer_identity(pair.server_link).unwrap();
        assert!(client.is_valid_for("client.test"));
    });
}
