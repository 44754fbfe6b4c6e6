//! Several cores of one node, their handles and their sockets.

use std::net::{Ipv6Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use ringweir::{ChannelEvent, CoreIndex, Dial, ErrorKind, Event, Item, Node, Refused, Wait};
use ringweir_tests::{
    End, Pair, Seen, TEST_TIMEOUT, fixed_window, listen_address, on_each_driver, on_each_link,
    settle,
};

#[test]
fn a_handle_from_another_core_is_an_error() {
    on_each_link(fixed_window, |mut pair| {
        let (mut partition, mut gate) = pair.channels(&["orders"]);
        let (out, input) = (partition.channels()[0], gate.channels()[0]);
        // Each core has handles of its own in the same places, and an open segment to read or write.
        let twin = pair
            .server
            .core
            .partition([(pair.server_link, "twin")])
            .unwrap();
        let _twin = pair.client.core.gate([(pair.client_link, "twin")]).unwrap();
        pair.send(out, "one");
        pair.send(out, "two");
        pair.settle();
        gate.read(&mut pair.server.core).unwrap();
        pair.server.core.send(&twin, b"hot").unwrap();
        let (client, server) = (&mut pair.client.core, &mut pair.server.core);

        let refusals = [
            server.send(out, b"x").err(),
            server.send(partition.broadcast(), b"x").err(),
            server.buffer(out).err(),
            server.forward(out, &Default::default()).err(),
            server.begin_record(out, 1).err(),
            server.emit(out, ChannelEvent::Watermark(0)).err(),
            server.emit_priority(out, ChannelEvent::Watermark(0)).err(),
            partition.barrier(server, 1).err(),
        ];
        let errors = [
            server.finish(out).err(),
            server.set_priority(out, true).err(),
            server.close(pair.client_link).err(),
            server.abort_link(pair.client_link, "no").err(),
            server.refuse_offer(pair.client_link, "x").err(),
            server.partition([(pair.client_link, "x")]).err(),
            server.gate([(pair.client_link, "x")]).err(),
            partition.join(server, pair.server_link, "x").err(),
            partition.leave(server, out).err(),
            partition.set_lag_limit(server, None).err(),
            partition.cancel_barrier(server, 1).err(),
            gate.read(client).err(),
            gate.join(client, pair.client_link, "x").err(),
            gate.pause(client, input).err(),
            gate.leave(client, input).err(),
            gate.resume_barrier(client).err(),
            gate.cancel_barrier(client, 1).err(),
        ];

        assert_eq!(refusals, [Some(Refused::WrongCore); 8]);
        for error in errors {
            assert!(error.unwrap().to_string().contains("another core"));
        }
        assert_eq!(pair.drain(&mut gate), [Seen::record(0, "two")]);
    });
}

#[test]
fn a_core_has_one_holder_at_a_time_and_its_handles_die_with_it() {
    on_each_driver(|config| {
        let node = Node::new(config).unwrap();
        let mut core = node.core(0).unwrap();
        let link = core.connect_local(0).unwrap();
        let partition = core.partition([(link, "orders")]).unwrap();
        assert_eq!(node.core(0).unwrap_err().kind(), ErrorKind::Usage);
        assert!(
            node.core(1)
                .unwrap_err()
                .to_string()
                .contains("ringweir.cores")
        );
        assert_eq!(core.connect_local(1).unwrap_err().kind(), ErrorKind::Usage);

        drop(core);

        let mut core = node.core(0).unwrap();
        assert_eq!(core.send(&partition, b"x"), Err(Refused::WrongCore));
    });
}

#[test]
fn one_port_serves_the_core_that_each_link_asks_for() {
    on_each_driver(|config| {
        let server = Node::new(config.clone().unpinned_cores(3)).unwrap();
        let mut cores = [0, 1, 2].map(|index| End::of(&server, index));
        let address = cores[0].core.listen_on(&listen_address()).unwrap();
        let mut client = End::new(config);
        let links = [
            Dial::from(address.clone()),
            Dial::from(address.clone()).core(1),
            Dial::from(address).core(2),
        ]
        .map(|dial| (client.core.connect(dial).unwrap(), "orders"));
        let partition = client.core.partition(links).unwrap();
        (0..3).for_each(|index| client.core.send(&partition, &[index]).unwrap());

        let mut gates = [None, None, None];
        let mut received = [Vec::new(), Vec::new(), Vec::new()];
        let deadline = Instant::now() + TEST_TIMEOUT;
        while received.iter().any(Vec::is_empty) {
            assert!(Instant::now() < deadline, "only {received:?} came");
            client.poll();
            for (index, end) in cores.iter_mut().enumerate() {
                end.poll();
                if let Some(link) = end.take_accepted() {
                    gates[index] = Some(end.core.gate([(link, "orders")]).unwrap());
                }
                received[index].extend(gates[index].iter_mut().flat_map(|gate| end.records(gate)));
            }
        }

        assert_eq!(received, [[[0]], [[1]], [[2]]]);
    });
}

#[test]
fn a_core_can_link_to_itself() {
    on_each_driver(|config| {
        let mut end = End::new(config);
        let client_link = end.core.connect_local(0).unwrap();
        end.poll();
        let server_link = end.take_accepted().unwrap();
        let partition = end.core.partition([(client_link, "orders")]).unwrap();
        let mut gate = end.core.gate([(server_link, "orders")]).unwrap();

        end.core.send(&partition, b"to myself").unwrap();
        settle(&mut [&mut end]);

        assert_eq!(end.records(&mut gate), [b"to myself"]);
        assert_eq!(end.core.peer_core(client_link), Some(CoreIndex(0)));
        assert_eq!(end.core.peer_address(client_link), None);
    });
}

#[test]
fn sleeping_cores_on_their_own_threads_exchange_records_with_no_copy() {
    const RECORDS: u32 = 20_000;
    let record = |number: u32| {
        number
            .to_le_bytes()
            .repeat([1, 300, 20][number as usize % 3])
    };
    on_each_driver(|config| {
        let node = Node::new(config.segment_bytes(4096).unpinned_cores(2)).unwrap();
        let produce = || {
            let mut core = node.core(0).unwrap();
            let link = core.connect_local(1).unwrap();
            let partition = core.partition([(link, "orders")]).unwrap();
            for number in 0..RECORDS {
                while core.send(&partition, &record(number)).is_err() {
                    core.poll(Wait::Sleep).unwrap();
                    while core.next_event().is_some() {}
                }
            }
            partition.finish(&mut core).unwrap();
            loop {
                match core.next_event() {
                    Some(Event::Finished { result, .. }) => return result.unwrap(),
                    Some(_) => {}
                    None => core.poll(Wait::Sleep).unwrap(),
                }
            }
        };
        let consume = || {
            let mut core = node.core(1).unwrap();
            let (mut gate, mut next) = (core.empty_gate().unwrap(), 0);
            loop {
                core.poll(Wait::Sleep).unwrap();
                while let Some(event) = core.next_event() {
                    if let Event::Offered { link, name, .. } = event {
                        gate.join(&mut core, link, name).unwrap();
                    }
                }
                while let Some(item) = gate.read(&mut core).unwrap() {
                    let Item::Record(received) = item else {
                        assert_eq!((Seen::from(item), next), (Seen::End(0, Ok(())), RECORDS));
                        return core.flush().unwrap();
                    };
                    assert!(received[..] == record(next));
                    next += 1;
                }
            }
        };

        thread::scope(|scope| drop((scope.spawn(produce), scope.spawn(consume))));

        let counters = node.metrics().counters;
        assert_eq!((counters.copied_bytes, counters.direct_bytes), (0, 0));
        assert!(counters.handovers > 1000);
    });
}

#[test]
fn a_link_runs_over_ipv6() {
    if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_err() {
        return eprintln!("skipped: this host has no IPv6 loopback");
    }
    on_each_driver(|config| {
        let (mut client, mut server) = (End::new(config.clone()), End::new(config));
        let address = server.core.listen("[::1]:0").unwrap();
        let dial = Dial::resolve(&address.to_string()).unwrap();
        let client_link = client.core.connect(dial).unwrap();
        let mut pair = Pair::over(client, server, client_link);
        let (partition, mut gate) = pair.channels(&["orders"]);

        pair.send(&partition, "six");

        assert_eq!(pair.drain(&mut gate), [Seen::record(0, "six")]);
        assert_eq!(pair.client.core.peer_address(client_link), Some(address));
        assert!(matches!(
            pair.server.core.peer_address(pair.server_link),
            Some(SocketAddr::V6(_))
        ));
    });
}

#[test]
fn both_sockets_of_a_link_get_no_delay_the_congestion_control_and_the_users_options() {
    on_each_driver(|config| {
        let sockets = Arc::new(Mutex::new(Vec::new()));
        let seen = sockets.clone();
        let config = config.congestion("reno").on_socket(move |socket| {
            let socket = socket2::Socket::from(socket.try_clone_to_owned()?);
            socket.set_keepalive(true)?;
            seen.lock().unwrap().push(socket);
            Ok(())
        });

        let _pair = Pair::over_tcp(config);

        let mut sockets = sockets.lock().unwrap();
        sockets.retain(|socket| socket.peer_addr().is_ok());
        assert_eq!(sockets.len(), 2);
        for socket in &*sockets {
            assert!(socket.tcp_nodelay().unwrap() && socket.keepalive().unwrap());
            assert!(socket.tcp_congestion().unwrap().starts_with(b"reno"));
        }
    });
}

#[test]
fn a_socket_holds_few_unsent_bytes_once_its_link_has_a_priority_channel() {
    on_each_driver(|config| {
        let socket = Arc::new(Mutex::new(None));
        let seen = socket.clone();
        let client = config.clone().priority_batch_bytes(100_000);
        let client = client.on_socket(move |socket| {
            *seen.lock().unwrap() = Some(socket2::Socket::from(socket.try_clone_to_owned()?));
            Ok(())
        });
        let mut pair = Pair::at("127.0.0.1:0", client, config);
        let (partition, mut gate) = pair.channels(&["orders"]);
        let socket = socket.lock().unwrap().take().unwrap();

        for (priority, limit) in [(false, 0), (true, 100_000)] {
            let channel = partition.channels()[0];
            pair.client.core.set_priority(channel, priority).unwrap();
            pair.send(&partition, "buy");

            assert_eq!(pair.drain(&mut gate), [Seen::record(0, "buy")]);
            assert_eq!(socket.tcp_notsent_lowat().unwrap(), limit);
        }
    });
}
