//! Runs the fan-out as a publisher and three subscribers, each in its own process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

/// Only a test that has failed waits this long.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Killed when dropped.
struct Process {
    child: Child,
    lines: Receiver<String>,
}

impl Process {
    fn start(args: &[&str]) -> Process {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fan-out"));
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = piped.args(args).spawn().unwrap();
        let (output, (sender, lines)) = (child.stdout.take().unwrap(), mpsc::channel());
        let mut output = BufReader::new(output).lines().map_while(Result::ok);
        thread::spawn(move || output.try_for_each(|line| sender.send(line)));
        Process { child, lines }
    }

    /// Waits for a line that begins with `start`, and returns its rest.
    #[track_caller]
    fn says(&self, start: &str) -> String {
        loop {
            let line = self.lines.recv_timeout(TIMEOUT).expect(start);
            if let Some(rest) = line.strip_prefix(start) {
                return rest.to_owned();
            }
        }
    }

    /// The numbers in its last line, which begins with `start`.
    #[track_caller]
    fn ends_with(mut self, start: &str) -> Vec<u64> {
        let line = self.says(start);
        assert!(self.child.wait().unwrap().success());
        let words = line.split([' ', ',']);
        words.filter_map(|word| word.parse().ok()).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn feed_survives_a_slow_subscriber_and_restarts(listen: &str) {
    let publisher = Process::start(&["publish", listen]);
    let address = publisher.says("publishing on ");
    let quick = Process::start(&["subscribe", &address]);
    let slow = Process::start(&["subscribe", &address, "1ms"]);
    quick.says("joined");
    slow.says("joined");

    // The subscribers come back by themselves to a publisher that is killed and started again.
    drop(publisher);
    let mut publisher = Process::start(&["publish", &address]);
    for subscriber in [&quick, &slow] {
        subscriber.says("lost the feed");
        subscriber.says("joined");
    }

    let restarting = Process::start(&["subscribe", &address]);
    let before: u64 = restarting.says("joined at tick ").parse().unwrap();
    drop(restarting);
    slow.says("missed");
    let restarted = Process::start(&["subscribe", &address]);
    let after: u64 = restarted.says("joined at tick ").parse().unwrap();
    assert!(after > before);

    drop(publisher.child.stdin.take());
    let published = publisher.ends_with("published")[0];
    let [quick, slow, restarted] = [quick, slow, restarted].map(|it| it.ends_with("read"));
    assert_eq!([quick[2], slow[2], restarted[2]], [published; 3]);
    assert!(slow[1] > 0, "the slow one missed nothing");
}

#[test]
fn a_feed_over_tcp_survives_a_slow_subscriber_and_restarts() {
    feed_survives_a_slow_subscriber_and_restarts("127.0.0.1:0");
}

#[test]
fn a_feed_over_shared_memory_survives_a_slow_subscriber_and_restarts() {
    let address = format!("ipc://@ringweir-fan-out-{}", std::process::id());
    feed_survives_a_slow_subscriber_and_restarts(&address);
}
