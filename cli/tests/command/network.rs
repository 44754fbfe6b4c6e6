//! Files get through networks that reset, corrupt, delay, drop and fall silent.

use std::io::Write;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, fs, thread};

use ringweir_tests::{Proxy, Way};
use ringweir_tunnel::{Host, Shape, Tunnel};

use crate::fixture::{Fixture, MIB, send, send_command};
use crate::process::{Process, is_root, skip, wait_until};

const SHAPE: Shape = Shape {
    delay: Duration::from_millis(20),
    loss: 0.01,
    bottleneck: None,
};

fn number_from(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

/// `RINGWEIR_PROXY_MIB=1024` is the full size, and `RINGWEIR_SEED` picks other offsets.
#[test]
fn a_hundred_files_get_through_a_hundred_resets_and_flipped_bits() {
    let bytes = number_from("RINGWEIR_PROXY_MIB", 64) << 20;
    let fixture = Fixture::new();
    let files = fixture.files("file", 100, bytes.div_ceil(100) as usize);
    let mut receiver = fixture.recv("--once");
    let proxy = Proxy::start(receiver.address(), number_from("RINGWEIR_SEED", 1));
    proxy
        .split(1..=100_000)
        .reset_randomly(100, 0..=bytes / 60)
        .flip_randomly(50, 0..=bytes / 35);

    let sent = send(proxy.address(), &files, "").wait().succeeded().json();
    receiver.wait().succeeded();

    fixture.assert_received(&files);
    println!("{sent}\n{:?}", proxy.stats());
    assert_eq!(proxy.faults_to_come(), 0);
    assert!(sent["reconnects"].as_u64().unwrap() >= 50);
}

#[test]
fn without_link_checksums_the_whole_file_checksum_catches_a_flipped_bit() {
    let fixture = Fixture::new();
    let files = [fixture.file("a", 2 * MIB)];
    let config = fixture.root.path().join("config.yaml");
    fs::write(&config, "ringweir.link.checksums: off").unwrap();
    // With segments this large, the first is the whole file, and no head lies at the offset.
    let flags = format!(
        "--config {} -D taskmanager.memory.segment-size=2mb",
        config.display()
    );
    let mut receiver = fixture.recv(&format!("--once {flags}"));
    let proxy = Proxy::start(receiver.address(), 1);
    proxy.flip_after(Way::Up, MIB as u64);

    let sent = send(proxy.address(), &files, &flags).wait();

    for exit in [sent, receiver.wait()] {
        exit.failed(1, "its checksum does not match");
    }
    fixture.assert_received(&[]);
}

fn two_hosts() -> Option<(Host, Host)> {
    if !is_root() {
        skip("making network namespaces needs root");
        return None;
    }
    let host = |ip| Host::new(ip, 1500).unwrap();
    Some((host("192.0.2.1"), host("192.0.2.2")))
}

fn start_on(host: &Host, command: Command) -> Process {
    host.run(|| Process::start(command)).unwrap()
}

#[test]
fn files_cross_a_link_with_delay_and_loss() {
    let Some((client, server)) = two_hosts() else {
        return;
    };
    let (fixture, tunnel) = (Fixture::new(), Tunnel::between(&client, &server, SHAPE));
    let files = fixture.files(
        "file",
        16,
        (number_from("RINGWEIR_TUNNEL_MIB", 2) << 20) as usize / 16,
    );
    let mut receiver = start_on(
        &server,
        fixture.recv_on(&format!("{}:0", server.ip), "--once"),
    );

    let sent = start_on(&client, send_command(receiver.address(), &files, ""))
        .wait()
        .succeeded();

    fixture.assert_received(&files);
    println!(
        "{}{:?} packets, {:?} lost",
        sent.stdout, tunnel.carried, tunnel.lost
    );
    assert!(tunnel.lost.load(Relaxed) > 0);
    let warning = "warning: there is no TLS: whoever reaches 192.0.2.2:";
    assert!(receiver.wait().succeeded().stderr.contains(warning));
}

#[test]
fn a_transfer_outlives_a_partition_shorter_than_the_deadline() {
    let Some((client, server)) = two_hosts() else {
        return;
    };
    let (fixture, tunnel) = (Fixture::new(), Tunnel::between(&client, &server, SHAPE));
    let files = fixture.files("file", 8, MIB / 8);
    let mut receiver = start_on(
        &server,
        fixture.recv_on(&format!("{}:0", server.ip), "--once"),
    );
    let mut sender = start_on(
        &client,
        send_command(
            receiver.address(),
            &[&files[..], &["-".into()]].concat(),
            "",
        ),
    );
    wait_until("the files are under way", || {
        tunnel.carried.load(Relaxed) > 200
    });

    // By default a connection is given up after 5 s of silence, and the link 10 s after that.
    tunnel.partitioned.store(true, Relaxed);
    sender.stdin().write_all(b"written in the dark").unwrap();
    thread::sleep(Duration::from_secs(7));
    tunnel.partitioned.store(false, Relaxed);

    let sent = sender.wait().succeeded();
    receiver.wait().succeeded();
    println!("{}", sent.stdout);
    assert!(sent.json()["reconnects"].as_u64().unwrap() >= 1);
    assert_eq!(
        fs::read(fixture.output.join("stdin")).unwrap(),
        b"written in the dark"
    );
    fs::remove_file(fixture.output.join("stdin")).unwrap();
    fixture.assert_received(&files);
}
