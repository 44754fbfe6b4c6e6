//! Two network namespaces, joined by nothing but a relay that delays and drops their packets.
//!
//! The relay does between two TUN devices what `netem` would, which not every kernel has. The
//! namespaces have no names, so they end with the test however it ends.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::process::Process;

/// How long a relay may take to notice that its test is over.
const TICK: Duration = Duration::from_millis(50);

/// A network namespace with one address.
pub struct Host {
    pub ip: &'static str,
    namespace: File,
    device: Arc<File>,
}

impl Host {
    /// Needs root.
    pub fn new(ip: &'static str) -> Self {
        let build = move || {
            // SAFETY: the call takes no pointer, and changes only this thread's network.
            succeed(unsafe { libc::unshare(libc::CLONE_NEWNET) });
            let device = File::options()
                .read(true)
                .write(true)
                .open("/dev/net/tun")
                .unwrap();
            // SAFETY: all zeroes are a valid request, for which the kernel picks the name `tun0`.
            let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
            request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as _;
            // SAFETY: the descriptor is open, and the request outlives the call.
            succeed(unsafe { libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &raw mut request) });
            for arguments in [&format!("address add {ip}/30 dev tun0"), "link set tun0 up"] {
                assert!(
                    Command::new("ip")
                        .args(arguments.split(' '))
                        .status()
                        .unwrap()
                        .success()
                );
            }
            Self {
                ip,
                namespace: File::open("/proc/thread-self/ns/net").unwrap(),
                device: Arc::new(device),
            }
        };
        thread::spawn(build).join().unwrap()
    }

    pub fn start(&self, command: Command) -> Process {
        let inside = || {
            let network = Some(LinkNameSpaceType::Network);
            move_into_link_name_space(self.namespace.as_fd(), network).unwrap();
            Process::start(command)
        };
        thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }
}

#[track_caller]
fn succeed(status: libc::c_int) {
    assert_eq!(status, 0, "{}", io::Error::last_os_error());
}

/// The relay runs for as long as its test holds this.
pub struct Tunnel {
    delay: Duration,
    loss: f64,
    pub partitioned: AtomicBool,
    pub carried: AtomicU64,
    pub lost: AtomicU64,
}

impl Tunnel {
    /// Each way, every packet takes `delay`, and a share of `loss` never comes.
    pub fn between(a: &Host, b: &Host, delay: Duration, loss: f64) -> Arc<Self> {
        let tunnel = Arc::new(Self {
            delay,
            loss,
            partitioned: false.into(),
            carried: 0.into(),
            lost: 0.into(),
        });
        for (seed, from, to) in [(1, a, b), (2, b, a)] {
            let (tunnel, from, to) = (
                Arc::downgrade(&tunnel),
                from.device.clone(),
                to.device.clone(),
            );
            thread::spawn(move || {
                let (mut flying, mut random) = (VecDeque::new(), fastrand::Rng::with_seed(seed));
                while let Some(tunnel) = tunnel.upgrade() {
                    tunnel.relay(&from, &to, &mut flying, &mut random);
                }
            });
        }
        tunnel
    }

    /// Delivers the packets that are due, and takes in at most one more.
    fn relay(
        &self,
        mut from: &File,
        mut to: &File,
        flying: &mut VecDeque<(Instant, Vec<u8>)>,
        random: &mut fastrand::Rng,
    ) {
        let now = Instant::now();
        while let Some((_, packet)) = flying.pop_front_if(|(due, _)| *due <= now) {
            to.write_all(&packet).unwrap();
            self.carried.fetch_add(1, Relaxed);
        }
        let timeout = flying.front().map_or(TICK, |(due, _)| *due - now);
        if poll(
            &mut [PollFd::new(&from, PollFlags::IN)],
            Some(&timeout.try_into().unwrap()),
        ) != Ok(1)
        {
            return;
        }
        let mut packet = vec![0; 2048];
        let len = from.read(&mut packet).unwrap();
        packet.truncate(len);
        if random.f64() < self.loss {
            self.lost.fetch_add(1, Relaxed);
        } else if !self.partitioned.load(Relaxed) {
            flying.push_back((Instant::now() + self.delay, packet));
        }
    }
}
