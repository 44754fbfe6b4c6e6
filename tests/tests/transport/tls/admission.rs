//! Who gets a link, and what each end hears when one is refused.

use std::time::Instant;

use rcgen::{BasicConstraints, ExtendedKeyUsagePurpose, IsCa, date_time_ymd};
use ringweir::{Config, Dial, Error, ErrorKind, Event, Node};
use ringweir_tests::{Authority, Credentials, End, PATIENCE, Pair, Proxy, Seen, on_each_driver};

use super::{assert_says, both_ends, small};

/// Has `near` dial `far` and offer a channel, and gives the error at each. Neither may come from
/// a timeout, and `far` may hear of nothing else.
#[track_caller]
fn refusals(near: Config, far: Config, split: bool) -> (Error, Error) {
    let patient = |config: Config| {
        End::new(
            config
                .connect_timeout(2 * PATIENCE)
                .handshake_timeout(2 * PATIENCE),
        )
    };
    let (mut near, mut far) = (patient(near), patient(far));
    let address = far.core.listen("127.0.0.1:0").unwrap();
    let proxy = Proxy::start(address, 1);
    proxy.split(1..=1);
    let address = if split { proxy.address() } else { address };
    let link = near.core.connect(address).unwrap();
    let orders = near.core.partition([(link, "orders")]).unwrap();
    near.core.send(&orders, b"buy").unwrap();

    let deadline = Instant::now() + PATIENCE;
    loop {
        assert!(Instant::now() < deadline, "{:?}", (near.events, far.events));
        near.poll();
        far.poll();
        let at_near = near.events.iter().find_map(|event| match event {
            Event::Closed { result, .. } => result.clone().err(),
            Event::Connected { .. } => panic!("the dialler got a link"),
            _ => None,
        });
        match (at_near, &far.events[..]) {
            (Some(at_near), [Event::TurnedAway { error, .. }]) => {
                assert_eq!(at_near.kind(), ErrorKind::Incompatible, "{at_near}");
                assert_eq!(far.counters().refused_connections, 1);
                assert!(far.node.metrics().links.is_empty());
                return (at_near, error.clone());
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

    let (at_near, at_far) = refusals(config.clone(), config, false);

    assert_says(at_near, "extendedKeyUsage=serverAuth,clientAuth");
    assert_says(at_far, "extendedKeyUsage=serverAuth,clientAuth");
}

#[test]
fn the_dialler_checks_the_name_that_it_gave_or_else_the_address() {
    let authority = Authority::new("ours");
    let config = small().tls(authority.issue_with(&["far.test"], |_| {}).tls());

    let (at_near, at_far) = refusals(config.clone(), config.clone(), false);
    assert_says(&at_near, "not valid for name \"127.0.0.1\"");
    assert_says(&at_near, "far.test");
    assert_says(at_far, "subjectAltName");

    let (mut near, mut far) = (End::new(config.clone()), End::new(config));
    let dial = Dial::from(far.core.listen("127.0.0.1:0").unwrap());
    let no_name = near.core.connect(dial.clone().server_name("far.test:7000"));
    assert_says(no_name.unwrap_err(), "Give a DNS name or an IP address");
    let there = near.core.connect(dial.server_name("far.test")).unwrap();
    Pair::over(near, far, there);
}

#[test]
fn each_end_knows_the_other_by_name() {
    let authority = Authority::new("ours");
    let near = authority
        .intermediate("branch")
        .issue_with(&["near.test", "*.pool.test", "::1"], |_| {});
    let far = authority.issue("far.test");
    let pair = Pair::between(small().tls(near.tls()), small().tls(far.tls()));

    let far = pair.near.core.peer_identity(pair.there).unwrap();
    assert!(far.is_valid_for("far.test") && !far.is_valid_for("near.test"));
    let near = pair.far.core.peer_identity(pair.back).unwrap();
    for name in ["near.test", "NEAR.Test", "a.pool.test", "::1"] {
        assert!(near.is_valid_for(name), "{name}");
    }
    for name in ["far.test", "a.near.test", "pool.test", "127.0.0.1", "", "*"] {
        assert!(!near.is_valid_for(name), "{name}");
    }

    let plain = Pair::connected(small());
    assert_eq!(plain.far.core.peer_identity(plain.back), None);
}

#[test]
fn the_application_can_turn_a_peer_down_and_tell_it_why() {
    let (near, far) = both_ends(small());
    let mut pair = Pair::between(near, far);

    pair.far.core.abort_link(pair.back, "no entry").unwrap();
    pair.run_until(|pair| !pair.near.events.is_empty());

    let Event::Closed { result, .. } = pair.near.events.remove(0) else {
        panic!("the link did not close")
    };
    assert_says(result.unwrap_err(), "no entry");
}

#[test]
fn a_session_and_its_identity_go_to_the_core_that_was_dialled() {
    on_each_driver(|config| {
        let (near, far) = both_ends(config);
        let node = Node::new(far.unpinned_cores(2)).unwrap();
        let (mut near, mut door, mut far) = (End::new(near), End::of(&node, 0), End::of(&node, 1));
        let proxy = Proxy::start(door.core.listen("127.0.0.1:0").unwrap(), 1);
        let dial = Dial::from(proxy.address()).core(1);
        let there = near.core.connect(dial).unwrap();
        while near.events.is_empty() {
            near.poll();
            door.poll();
            far.poll();
        }
        let mut pair = Pair::over(near, far, there);
        let (partition, mut gate) = pair.channels(&["orders"]);

        proxy.reset_now();
        pair.send(&partition, "buy");
        let mut seen = Vec::new();
        pair.run_until(|pair| {
            door.poll();
            seen = pair.far.read(&mut gate);
            !seen.is_empty()
        });

        assert_eq!(seen, [Seen::record(0, "buy")]);
        assert_eq!(proxy.tally().connections, 2);
        let near = pair.far.core.peer_identity(pair.back).unwrap();
        assert!(near.is_valid_for("near.test"));
    });
}
