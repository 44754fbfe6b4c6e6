//! The threads that move packets between two hosts, one for each direction.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use crate::host::Host;
use crate::queue::{Queue, Shape};

/// How long a thread may take to notice that its tunnel was dropped.
const TICK: Duration = Duration::from_millis(50);

/// A path between two hosts. It carries packets until it is dropped.
pub struct Tunnel {
    queues: [Mutex<Queue>; 2],
    /// While this is set, every packet is dropped.
    pub partitioned: AtomicBool,
    /// The packets delivered.
    pub carried: AtomicU64,
    /// The packets dropped at random or at the bottleneck.
    pub lost: AtomicU64,
}

impl Tunnel {
    /// Starts the relay. Its threads inherit this thread's CPUs and priority.
    pub fn between(a: &Host, b: &Host, shape: Shape) -> Arc<Self> {
        let tunnel = Arc::new(Self {
            queues: [1, 2].map(|seed| Mutex::new(Queue::new(shape, seed, Instant::now()))),
            partitioned: false.into(),
            carried: 0.into(),
            lost: 0.into(),
        });
        for (direction, from, to) in [(0, a, b), (1, b, a)] {
            let (from, to) = (from.device.clone(), to.device.clone());
            let tunnel = Arc::downgrade(&tunnel);
            thread::spawn(move || {
                let mut buffer = vec![0; u16::MAX.into()];
                while let Some(tunnel) = tunnel.upgrade() {
                    tunnel.relay(direction, &from, &to, &mut buffer);
                }
            });
        }
        tunnel
    }

    /// Applies `shape` from now on. Random loss starts over, so that runs which each begin with
    /// this call lose the same packets, by number.
    pub fn reshape(&self, shape: Shape) {
        for (seed, queue) in (1..).zip(&self.queues) {
            queue.lock().unwrap().reshape(shape, seed);
        }
    }

    /// Delivers the packets that are due, then takes one more or waits.
    fn relay(&self, direction: usize, mut from: &File, mut to: &File, buffer: &mut [u8]) {
        let mut queue = self.queues[direction].lock().unwrap();
        let now = Instant::now();
        while let Some(packet) = queue.pop(now) {
            to.write_all(&packet).expect("the device takes any packet");
            self.carried.fetch_add(1, Relaxed);
        }
        match from.read(buffer) {
            Ok(_) if self.partitioned.load(Relaxed) => {}
            Ok(len) => {
                let is_lost = !queue.push(&buffer[..len], Instant::now());
                self.lost.fetch_add(is_lost.into(), Relaxed);
            }
            Err(_) => {
                let deadline = queue.next_arrival().unwrap_or(now + TICK);
                drop(queue);
                wait_until_readable(from, deadline);
            }
        }
    }
}

fn wait_until_readable(file: &File, deadline: Instant) {
    let left = deadline.saturating_duration_since(Instant::now());
    let timeout = libc::timespec {
        tv_sec: left.as_secs() as _,
        tv_nsec: left.subsec_nanos() as _,
    };
    let mut interest = libc::pollfd {
        fd: file.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: both structures outlive the call. Waking early, on any error, is harmless.
    unsafe { libc::ppoll(&mut interest, 1, &timeout, ptr::null()) };
}
