//! Links that come back, listeners that stop, labels and meshes, in both APIs.

mod kept_up;
mod listeners;
mod mesh;

use std::net::TcpListener;

use ringweir::handles::{Link, Message};
use ringweir::{Config, Dial};
use ringweir_tests::{ipc_address, on_each_driver};

/// Runs `test` on each driver, with three free TCP addresses and then with three paths.
fn on_each_carrier(test: impl Fn(Config, &[String; 3])) {
    // While this holds the port at one address, the kernel gives it to no other test.
    let reserved = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = reserved.local_addr().unwrap().port();
    let tcp = [2, 3, 4].map(|host| format!("127.0.0.{host}:{port}"));
    for addresses in [tcp, [(); 3].map(|()| ipc_address())] {
        println!("at {addresses:?}");
        on_each_driver(|config| test(config, &addresses));
    }
}

fn dial(address: &str) -> Dial {
    Dial::parse(address).unwrap()
}

#[track_caller]
fn assert_carries(from: &Link, to: &Link, name: &str) {
    let (mut writer, mut reader) = (from.writer(name).unwrap(), to.reader(name).unwrap());
    writer.send_blocking(b"through").unwrap();
    let expected = Message::Record("through".into());
    assert_eq!(reader.recv_blocking().unwrap(), Some(expected));
    writer.finish_blocking().unwrap();
}
