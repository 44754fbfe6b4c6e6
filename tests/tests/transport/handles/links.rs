//! Making links, and taking or refusing what a peer offers on them.

use std::net::TcpListener;

use ringweir::{CoreIndex, Dial, Direction, ErrorKind};
use ringweir_tests::Authority;

use super::*;

#[test]
fn handles_cross_threads() {
    fn crosses<T: Send + Sync + Unpin + 'static>() {}
    crosses::<(Cores, Link, Writer, Reader, ringweir::handles::Duplex)>();
}

#[test]
fn offers_can_be_taken_or_refused_in_both_directions() {
    on_each_link(std::convert::identity, |linked| {
        let Linked { there, back, .. } = &linked;
        let _known = linked.channel("opened by name");
        let mut wanted = there.writer("wanted").unwrap();
        let mut unwanted = there.writer("unwanted").unwrap();
        let mut served = there.reader("served").unwrap();
        let mut denied = there.reader("denied").unwrap();
        let offers = [(); 4].map(|()| back.next_offer_blocking().unwrap().unwrap());
        let expected = [
            ("wanted", Direction::In),
            ("unwanted", Direction::In),
            ("served", Direction::Out),
            ("denied", Direction::Out),
        ];
        assert_eq!(
            offers.each_ref().map(|o| (o.name(), o.direction())),
            expected
        );

        let [first, second, third, fourth] = offers;
        let mut reader = back.reader(first.name()).unwrap();
        let mut writer = back.writer(third.name()).unwrap();
        back.refuse(second);
        back.refuse(fourth);
        wanted.send_blocking(b"in").unwrap();
        writer.send_blocking(b"out").unwrap();

        expect(&mut reader, b"in");
        expect(&mut served, b"out");
        for end in [unwanted.finish_blocking(), drain(&mut denied).1] {
            assert_eq!(end.unwrap_err().kind(), ErrorKind::Rejected);
        }
        there.close_blocking().unwrap();
        back.closed_blocking().unwrap();
        assert_eq!(back.next_offer_blocking().unwrap(), None);
    });
}

#[test]
fn a_link_knows_its_peer() {
    let authority = Authority::new("root");
    let config = |name| small().tls(authority.issue(name).tls());
    let far = Cores::start(config("far").unpinned_cores(2)).unwrap();
    let near = Cores::start(config("near")).unwrap();
    let address = far.listen("127.0.0.1:0").unwrap();
    let there = near.connect_blocking(Dial::from(address).core(1)).unwrap();
    let back = far.accept_blocking().unwrap();
    let names = |link: &Link, name: &[u8]| {
        let certificate = link.peer_identity().unwrap().certificate();
        certificate.windows(name.len()).any(|part| part == name)
    };

    assert_eq!(there.peer_address(), Some(address));
    assert!(names(&there, b"far") && names(&back, b"near"));
    let metrics = &far.node().metrics().links[0];
    assert_eq!(
        (metrics.number, metrics.core),
        (back.id().number(), CoreIndex(1))
    );
    let local = far.on(1).unwrap().connect_local(0).unwrap();
    let other_end = far.accept_blocking().unwrap();
    assert_eq!(local.peer_address(), None);
    assert_eq!(local.peer_core(), Some(CoreIndex(0)));
    assert_eq!(other_end.peer_core(), Some(CoreIndex(1)));
}

#[test]
fn an_abort_gives_the_peer_its_reason() {
    on_each_link(std::convert::identity, |linked| {
        let (mut writer, _reader) = linked.channel("a");
        linked.back.abort("not on the list");

        let ends = [
            linked.there.closed_blocking(),
            writer.send_blocking(b"late"),
            linked.there.reader("b").map(drop),
        ];
        for end in ends {
            assert!(end.unwrap_err().to_string().contains("not on the list"));
        }
    });
}

#[test]
fn a_link_closes_with_the_last_of_its_handles() {
    on_each_link(std::convert::identity, |linked| {
        let (mut writer, mut reader) = linked.channel("a");
        drop(linked.there);
        writer.send_blocking(b"still open").unwrap();
        expect(&mut reader, b"still open");

        drop(writer);
        linked.back.closed_blocking().unwrap();
    });
}

#[test]
fn mistakes_get_errors() {
    let linked = Linked::remote(small());
    let _first = linked.there.writer("twice").unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let impatient = Cores::start(small().connect_timeout(Duration::from_millis(20))).unwrap();

    let kinds = [
        linked.there.writer("twice").map(drop),
        linked.there.reader(&"n".repeat(300)).map(drop),
        linked.near.on(1).map(drop),
        linked.near.connect_local(1).map(drop),
        linked.near.listen(address).map(drop),
        impatient.connect_blocking(address).map(drop),
    ];
    use ErrorKind::*;
    assert_eq!(
        kinds.map(|result| result.unwrap_err().kind()),
        [Usage, Limit, Usage, Usage, Host, Unreachable]
    );
}
