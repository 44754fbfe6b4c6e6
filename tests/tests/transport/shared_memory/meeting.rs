//! The socket's path, who gets in there, and who the peer is.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::time::Duration;
use std::{fs, process};

use ringweir::handles::Cores;
use ringweir::{CarrierKind, Dial, ErrorKind, Item, Node};
use ringweir_tests::process::{in_child, skip};
use ringweir_tests::{End, Pair, Pollable, assert_error, ipc_address};

use super::{in_heap, link, refusal, small};

#[test]
fn both_ends_know_the_carrier_the_path_and_the_other_process() {
    let (mut near, mut far, address) = (End::new(small()), End::new(small()), ipc_address());
    let (there, back) = link(&mut near, &mut far, &address);

    for (end, link) in [(&near, there), (&far, back)] {
        let peer = end.core.peer_process(link).unwrap();
        // SAFETY: the calls take no argument.
        let user = unsafe { (libc::geteuid(), libc::getegid()) };
        assert_eq!(
            (peer.pid, (peer.uid, peer.gid)),
            (Some(process::id()), user)
        );
        assert_eq!(end.core.link_carrier(link), Some(CarrierKind::Ipc));
        assert_eq!(end.core.peer_address(link), None);
        let figures = &end.node.metrics().links[0];
        assert_eq!(figures.carrier, CarrierKind::Ipc);
        assert_eq!(figures.path.as_deref(), address.strip_prefix("ipc://"));
    }

    let cores = Cores::start(small()).unwrap();
    let link = cores
        .connect_blocking(cores.listen_on(&ipc_address()).unwrap())
        .unwrap();
    assert_eq!(link.carrier(), CarrierKind::Ipc);
    assert_eq!(link.peer_process().unwrap().pid, Some(process::id()));
}

#[test]
fn a_stale_socket_is_replaced_and_nothing_else_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let address = format!("ipc://{}", path.display());
    let (mut near, mut far) = (End::new(small()), End::new(small()));
    fs::write(&path, "precious").unwrap();
    assert_error(
        &far.core.listen_on(&address).unwrap_err(),
        ErrorKind::Host,
        &["no socket"],
    );
    assert_eq!(fs::read(&path).unwrap(), b"precious");
    fs::remove_file(&path).unwrap();
    drop(UnixListener::bind(&path).unwrap());

    // A child that another test is starting may have the stale socket open for a moment.
    far.wait_until(|far| far.core.listen_on(&address).is_ok());

    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_error(
        &near.core.listen_on(&address).unwrap_err(),
        ErrorKind::Host,
        &["listens there"],
    );
    let link = near.core.connect(Dial::parse(&address).unwrap()).unwrap();
    drop(Pair::over(near, far, link));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_path_that_no_socket_can_have_is_refused_at_once() {
    let mut end = End::new(small());
    for path in [String::new(), "x".repeat(108), "a\0b".into()] {
        let address = format!("ipc://{path}");
        let dialled = end.core.connect(Dial::parse(&address).unwrap());
        assert_error(&dialled.unwrap_err(), ErrorKind::Usage, &["1 to 107 bytes"]);
        assert_error(
            &end.core.listen_on(&address).unwrap_err(),
            ErrorKind::Host,
            &["1 to 107 bytes"],
        );
    }
}

#[test]
fn a_dialler_waits_for_its_listener_until_the_connect_timeout() {
    let (mut near, mut far, address) = (End::new(small()), End::new(small()), ipc_address());
    let mut hasty = End::new(small().connect_timeout(Duration::from_millis(30)));
    let link = near.core.connect(Dial::parse(&address).unwrap()).unwrap();
    let partition = near.core.partition([(link, "a")]).unwrap();
    near.core.send(&partition, &[7; 5000]).unwrap();

    let error = refusal(&mut hasty, &mut near, &address);
    assert_error(
        &error,
        ErrorKind::Unreachable,
        &[&address, "connect-timeout"],
    );

    far.core.listen_on(&address).unwrap();
    let mut pair = Pair::over(near, far, link);
    let mut gate = pair.gate(&["a"]);
    pair.settle();
    assert_eq!(pair.server.records(&mut gate), [[7; 5000]]);
}

#[test]
fn a_link_goes_to_the_core_that_it_asks_for_and_a_mismatch_is_named_at_both_ends() {
    let (node, address) = (Node::new(small().unpinned_cores(2)).unwrap(), ipc_address());
    let (mut first, mut second, mut near) =
        (End::of(&node, 0), End::of(&node, 1), End::new(small()));
    first.core.listen_on(&address).unwrap();

    let link = near
        .core
        .connect(Dial::parse(&address).unwrap().core(1))
        .unwrap();
    near.wait_until(|near| {
        first.poll();
        second.poll();
        near.core.peer_process(link).is_some()
    });
    assert!(second.take_accepted().is_some() && first.take_accepted().is_none());

    drop((near, second));
    let error = refusal(
        &mut End::new(small().segment_bytes(4096)),
        &mut first,
        &address,
    );
    for error in [error, first.first_turned_away().unwrap()] {
        assert_error(&error, ErrorKind::Incompatible, &["segment-size"]);
    }
}

fn as_user<T>(uid: u32, act: impl FnOnce() -> T) -> T {
    // SAFETY: the calls take no pointer.
    assert_eq!(unsafe { libc::seteuid(uid) }, 0);
    let result = act();
    // SAFETY: as above.
    assert_eq!(unsafe { libc::seteuid(0) }, 0);
    result
}

#[test]
fn another_user_gets_in_only_if_the_listener_says_so_and_is_not_shown_the_diallers_heap() {
    // SAFETY: the call takes no argument.
    if unsafe { libc::geteuid() } != 0 {
        return skip("only root can act as two users");
    }
    in_child(|| {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let file = |name| format!("ipc://{}/{name}", folder.path().display());
        let dial = |far: &mut End, address: &str| {
            let mut near = End::new(small());
            far.core.listen_on(address).unwrap();
            let link = as_user(4321, || {
                near.core.connect(Dial::parse(address).unwrap()).unwrap()
            });
            (near, link)
        };
        for (config, address) in [
            (small(), ipc_address()),
            (small(), file("own")),
            (small().ipc_allowed_users([1234]), file("other")),
        ] {
            let mut far = End::new(config);
            let (mut near, link) = dial(&mut far, &address);
            let _partition = near.core.partition([(link, "a")]).unwrap();
            near.wait_until(|near| {
                far.poll();
                near.outcome(link).is_some()
            });
            let error = near.outcome(link).unwrap().unwrap_err();
            assert_error(&error, ErrorKind::Rejected, &["ringweir.ipc.allowed-users"]);
            assert!(far.take_accepted().is_none());
        }

        for users in ["1234,4321", "any"] {
            let mut far = End::new(small().set("ringweir.ipc.allowed-users", users).unwrap());
            let (near, link) = dial(&mut far, &file("open"));
            let mut pair = Pair::over(near, far, link);
            assert_eq!(
                pair.server.core.peer_process(pair.server_link).unwrap().uid,
                4321
            );
            let (partition, mut gate) = pair.channels(&["a"]);
            pair.send(&partition, [7; 5000]);
            pair.settle();
            let Some(Item::Record(record)) = gate.read(&mut pair.server.core).unwrap() else {
                panic!("the record is missing")
            };
            assert_eq!((&*record, in_heap(&record)), (&[7; 5000][..], None));
        }
    });
}

#[test]
fn a_dialler_that_gave_up_before_its_turn_makes_no_link() {
    let (mut far, address) = (End::new(small()), ipc_address());
    let address = far.core.listen_on(&address).unwrap();
    let mut near = End::new(small());
    near.core.connect(address).unwrap();
    drop(near);

    far.wait_until(|far| far.counters().refused_connections == 1);

    assert!(far.events.is_empty(), "{:?}", far.events);
}

#[test]
fn a_pipe_in_place_of_the_folder_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    assert!(
        process::Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );

    let address = format!("ipc://{}/socket", pipe.display());
    let error = End::new(small()).core.listen_on(&address).unwrap_err();

    assert_error(&error, ErrorKind::Host, &["Not a directory"]);
}

/// Runs `act` while the process can open only `spare` more descriptors.
fn with_descriptors(spare: usize, act: impl FnOnce()) {
    let limit = libc::rlimit {
        rlim_cur: 256,
        rlim_max: 256,
    };
    // SAFETY: the pointer is to a live value of the right type.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
    let mut all = Vec::from_iter(std::iter::from_fn(|| fs::File::open("/dev/null").ok()));
    all.truncate(all.len() - spare);
    act();
}

#[test]
fn an_end_with_no_room_for_its_peers_descriptors_says_so_and_is_not_dialled_again() {
    in_child(|| {
        let (mut near, mut far) = (End::new(small()), End::new(small()));
        let address = far.core.listen_on(&ipc_address()).unwrap();

        let link = near.core.connect(address.clone()).unwrap();
        with_descriptors(1, || far.wait_until(|far| !far.events.is_empty()));
        let error = near.wait_for(|near| near.outcome(link)).unwrap_err();
        assert_error(&error, ErrorKind::Rejected, &["ulimit -n"]);

        let link = near.core.connect(address).unwrap();
        far.wait_for(|far| far.take_accepted());
        with_descriptors(0, || near.wait_until(|near| near.outcome(link).is_some()));
        let error = near.outcome(link).unwrap().unwrap_err();
        assert_error(&error, ErrorKind::Host, &["ulimit -n"]);
    });
}
