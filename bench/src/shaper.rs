//! A shaped path between the client and a server on the same host.

use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result};
use ringweir_tunnel::{Bottleneck, Host, Shape, Tunnel};

use crate::host;
use crate::trial::{FIRST_RTT_TIME, Path};

/// Jumbo frames, so that the relay carries 1 Gb/s on less than one CPU.
const MTU: u16 = 9000;
/// The bottleneck queues one round trip's worth, or this much if that is more: TCP sends in bursts.
const MIN_QUEUE: Duration = Duration::from_millis(2);
/// The settings of both namespaces. The socket buffers may grow to fill 1 Gb/s at 100 ms, and no
/// trial starts from what TCP learned in the one before.
const SYSCTLS: [(&str, &str); 3] = [
    ("tcp_wmem", "4096 16384 33554432"),
    ("tcp_rmem", "4096 131072 67108864"),
    ("tcp_no_metrics_save", "1"),
];

pub struct Shaper {
    pub client: Host,
    pub server: Host,
    tunnel: Arc<Tunnel>,
}

impl Shaper {
    /// Call it before this thread is pinned, so that the relay may use any CPU.
    pub fn start(path: Path) -> Result<Self> {
        let [client, server] = ["192.0.2.1", "192.0.2.2"].map(|ip| {
            new_host(ip).context("cannot shape a path: that needs root, /dev/net/tun and iproute2")
        });
        let (client, server) = (client?, server?);
        let start_relay = || {
            // The relay must preempt the two ends, or its wait for a CPU would count as delay.
            if let Err(error) = host::use_real_time_priority() {
                eprintln!("note: the path's delay will jitter: no real-time priority: {error}");
            }
            Tunnel::between(&client, &server, shape(path, path.rtt))
        };
        let tunnel = client.run(start_relay)?;
        Ok(Self {
            client,
            server,
            tunnel,
        })
    }

    /// Runs `trial` while the path is as `path` says.
    pub fn during<T>(&self, path: Path, trial: impl FnOnce() -> T) -> T {
        let first_rtt = path.first_rtt.unwrap_or(path.rtt);
        self.tunnel.reshape(shape(path, first_rtt));
        thread::scope(|scope| {
            if path.first_rtt.is_some() {
                scope.spawn(|| {
                    thread::sleep(FIRST_RTT_TIME);
                    self.tunnel.reshape(shape(path, path.rtt));
                });
            }
            trial()
        })
    }
}

fn new_host(ip: &'static str) -> io::Result<Host> {
    let host = Host::new(ip, MTU)?;
    for (name, value) in SYSCTLS {
        host.run(|| fs::write(format!("/proc/sys/net/ipv4/{name}"), value))??;
    }
    Ok(host)
}

fn shape(path: Path, rtt: Duration) -> Shape {
    Shape {
        delay: rtt / 2,
        loss: path.loss,
        bottleneck: Some(Bottleneck {
            bits_per_second: path.bits_per_second,
            max_wait: rtt.max(MIN_QUEUE),
        }),
    }
}
