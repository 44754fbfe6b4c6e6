//! The file protocol of docs/command.md, spoken to each command by the library, byte by byte.
//! These bytes are frozen.

use std::fs;
use std::net::SocketAddr;

use ringweir::{ChannelEvent, Config, Event, Gate, LinkId, OutChannel, Partition, UserEvent};
use ringweir_tests::{End, Seen};
use rustix::process::Signal;

use crate::bounds::MEMORY_BOUND;
use crate::fixture::{Fixture, names_in, send};
use crate::process::{Process, wait_until};
use crate::system_calls::Trace;

/// The catalogue's check input for CRC-64/XZ, and its length and CRC, little-endian.
const CONTENT: &[u8] = b"123456789";
const FINGERPRINT: &[u8] = b"\x09\0\0\0\0\0\0\0\xfa\x39\x19\xdf\xbb\xc9\x5d\x99";

fn event(bytes: &[u8]) -> ChannelEvent {
    ChannelEvent::User(UserEvent::new(bytes).unwrap())
}

fn trailer() -> ChannelEvent {
    event(&[b"\x01", FINGERPRINT].concat())
}

fn receipt(kind: u8, name: &str, body: &[u8]) -> Vec<u8> {
    [
        &[kind][..],
        &(name.len() as u16).to_le_bytes(),
        name.as_bytes(),
        body,
    ]
    .concat()
}

/// One end of a link to the command, with a partition and a gate of one channel.
struct ScriptedPeer {
    out: Partition,
    gate: Gate,
    link: LinkId,
    seen: Vec<Seen>,
    end: End,
}

impl ScriptedPeer {
    fn on(mut end: End, link: LinkId, reading: &str) -> Self {
        Self {
            out: end.core.empty_partition().unwrap(),
            gate: end.core.gate([(link, reading)]).unwrap(),
            seen: Vec::new(),
            link,
            end,
        }
    }

    fn sender(to: SocketAddr) -> Self {
        let mut end = End::new(Config::default().register_arena(false));
        let link = end.core.connect(to).unwrap();
        Self::on(end, link, "/receipts")
    }

    /// Starts `ringweir send` with the file `a`, and accepts that.
    fn receiver(fixture: &Fixture) -> (Self, Process) {
        let mut end = End::new(Config::default().register_arena(false));
        fs::write(fixture.input.join("a"), CONTENT).unwrap();
        let sender = send(
            end.core.listen("127.0.0.1:0").unwrap(),
            &[fixture.input.join("a")],
            "",
        );
        wait_until("the sender connects", || {
            end.poll();
            !end.events.is_empty()
        });
        let link = end.take_accepted().unwrap();
        let mut peer = Self::on(end, link, "a");
        peer.open("/receipts");
        peer.write(&receipt(1, "a", b""));
        peer.until(|peer| peer.seen.len() == 3);
        (peer, sender)
    }

    fn open(&mut self, name: &str) -> OutChannel {
        self.out.join(&mut self.end.core, self.link, name).unwrap()
    }

    /// Writes to the newest channel.
    fn write(&mut self, record: &[u8]) {
        let channel = *self.out.channels().last().unwrap();
        self.end.core.send(channel, record).unwrap();
    }

    fn file(&mut self, name: &str, records: &[&[u8]], events: &[ChannelEvent]) {
        let channel = self.open(name);
        records.iter().for_each(|record| self.write(record));
        for event in events {
            self.end.core.emit(channel, *event).unwrap();
        }
        self.end.core.finish(channel).unwrap();
    }

    #[track_caller]
    fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        wait_until("the command has answered", || {
            self.end.poll();
            self.seen.extend(self.end.read(&mut self.gate));
            done(self)
        });
    }

    /// Waits for a receipt, and returns its body.
    #[track_caller]
    fn receipt(&mut self, kind: u8, name: &str) -> Vec<u8> {
        let (start, mut body) = (receipt(kind, name, b""), None);
        self.until(|peer| {
            body = peer.seen.iter().find_map(|seen| match seen {
                Seen::Record(_, record) => record.strip_prefix(&start[..]).map(<[u8]>::to_vec),
                _ => None,
            });
            body.is_some()
        });
        body.unwrap()
    }

    fn until_closed(&mut self) {
        self.until(|peer| {
            peer.end
                .events
                .iter()
                .any(|event| matches!(event, Event::Closed { .. }))
        });
    }
}

#[test]
fn recv_answers_a_file_with_two_receipts_and_passes_over_what_is_optional() {
    let fixture = Fixture::new();
    let mut receiver = fixture.recv("--once");
    let mut peer = ScriptedPeer::sender(receiver.address());

    let events = [
        event(b"\x80later"),
        ChannelEvent::Watermark(1),
        event(&[b"\x01", FINGERPRINT, b"later"].concat()),
    ];
    peer.file("a", &[b"", b"1234", b"", b"56789"], &events);
    peer.receipt(2, "a");

    let receipts = [receipt(1, "a", b""), receipt(2, "a", FINGERPRINT)];
    assert_eq!(peer.seen, receipts.map(|receipt| Seen::record(0, receipt)));
    assert_eq!(fs::read(fixture.output.join("a")).unwrap(), CONTENT);
    peer.end.core.close(peer.link).unwrap();
    peer.until_closed();
    receiver.wait().succeeded();
}

#[test]
fn recv_stores_no_file_with_a_bad_name_or_a_bad_ending() {
    let fixture = Fixture::new();
    let mut receiver = fixture.recv("--force");
    let mut peer = ScriptedPeer::sender(receiver.address());
    let absolute = fixture.root.path().join("escaped");
    let mut refused = |name: &str, records: &[&[u8]], events: &[ChannelEvent], words: &str| {
        peer.file(name, records, events);
        let reason = String::from_utf8(peer.receipt(3, name)).unwrap();
        assert!(reason.contains(words), "{name:?}: {reason}");
    };

    for name in [
        "",
        ".",
        "..",
        "../escaped",
        absolute.to_str().unwrap(),
        "a/",
        "a\0b",
    ] {
        refused(name, &[CONTENT], &[trailer()], "not a plain file name");
    }
    refused(
        ".ringweir-x.part",
        &[CONTENT],
        &[trailer()],
        "temporary files",
    );
    refused(
        "changed",
        &[b"123456780"],
        &[trailer()],
        "checksum does not match",
    );
    refused("bare", &[CONTENT], &[], "without a checksum");
    refused("short", &[CONTENT], &[event(b"\x01\x09")], "cut short");
    refused("newer", &[CONTENT], &[event(b"\x02"), trailer()], "Upgrade");

    fixture.assert_received(&[]);
    assert_eq!(names_in(&fixture.root), ["in", "out"]);
}

#[test]
fn recv_takes_entries_once_it_has_said_so() {
    let fixture = Fixture::new();
    let mut receiver = fixture.recv("--once");
    let mut peer = ScriptedPeer::sender(receiver.address());
    let nothing = event(&[&[1][..], &[0; 16]].concat());

    peer.open("/tree");
    peer.receipt(1, "/tree");
    peer.file("/tree/x", &[b"\x01\xffa/b", CONTENT], &[trailer()]);
    peer.file("/tree/y", &[b"\x02\0a/c"], &[nothing]);

    assert_eq!(peer.receipt(2, "/tree/x"), FINGERPRINT);
    assert_eq!(peer.receipt(2, "/tree/y"), [0; 16]);
    assert_eq!(fs::read(fixture.output.join("a/b")).unwrap(), CONTENT);
    assert!(fixture.output.join("a/c").is_dir());
}

#[test]
fn recv_stores_no_entry_whose_path_is_not_plain() {
    let fixture = Fixture::new();
    let mut receiver = fixture.recv("--force");
    let mut peer = ScriptedPeer::sender(receiver.address());
    let mut names = (0..).map(|number| format!("/tree/{number}"));
    let mut refused = |records: &[&[u8]], words: &str| {
        let name = names.next().unwrap();
        peer.file(&name, records, &[trailer()]);
        let reason = String::from_utf8(peer.receipt(3, &name)).unwrap();
        assert!(reason.contains(words), "{name}: {reason}");
    };
    let absolute = fixture.root.path().join("escaped");
    let absolute = absolute.to_str().unwrap();

    for kind in ["\x01\0", "\x02\0"] {
        for path in [
            "",
            "..",
            "../x",
            "a/../../x",
            absolute,
            "a/",
            "a//b",
            "a/./b",
            "a/b\0",
        ] {
            refused(
                &[format!("{kind}{path}").as_bytes()],
                "not a plain file name",
            );
        }
        refused(
            &[format!("{kind}a/.ringweir-x.part").as_bytes()],
            "temporary",
        );
        refused(
            &[format!("{kind}{}b", "a/".repeat(2000)).as_bytes()],
            "4,000 bytes",
        );
    }
    refused(&[], "no header");
    refused(&[b"\x01"], "cut short");
    refused(&[b"\x03\0a"], "Upgrade");

    fixture.assert_received(&[]);
    assert_eq!(names_in(&fixture.root), ["in", "out"]);
}

#[test]
fn send_offers_no_entry_to_a_receiver_that_fails_the_tree_offer() {
    let fixture = Fixture::new();
    let mut end = End::new(Config::default().register_arena(false));
    let address = end.core.listen("127.0.0.1:0").unwrap();
    let sender = send(address, &[&fixture.input], "--recursive");
    wait_until("the sender connects", || {
        end.poll();
        !end.events.is_empty()
    });
    let link = end.take_accepted().unwrap();
    let mut peer = ScriptedPeer::on(end, link, "/tree/0/in");

    peer.open("/receipts");
    peer.write(&receipt(3, "/tree", b"it is not a plain file name"));
    peer.until_closed();

    sender.wait().failed(1, "too old for --recursive");
    assert!(!peer.seen.iter().any(|it| matches!(it, Seen::Record(..))));
}

#[test]
fn recv_stays_bounded_under_ten_thousand_offers_and_serves_another_sender() {
    let fixture = Fixture::new();
    let mut receiver = fixture.recv("");
    let mut end = End::new(
        Config::default()
            .register_arena(false)
            .segment_bytes(32 << 10)
            .arena_bytes(320 << 20),
    );
    let link = end.core.connect(receiver.address()).unwrap();
    let _offers = end
        .core
        .partition((0..10_000).map(|number| (link, number.to_string())))
        .unwrap();
    wait_until("some offers are taken", || {
        end.poll();
        fixture.received().len() >= 64
    });

    let mut honest = send(
        receiver.address(),
        &fixture.files("honest", 100, 10_000),
        "",
    );
    wait_until("the honest sender is done", || {
        end.poll();
        !honest.is_running()
    });

    honest.wait().succeeded();
    assert!(names_in(receiver.proc("fd")).len() < 128);
    assert!(
        receiver.peak_bytes() < MEMORY_BOUND,
        "{}",
        receiver.peak_bytes()
    );
    receiver
        .stop(Signal::TERM)
        .failed(1, "10000 of 10100 files");
    assert_eq!(fixture.received().len(), 100);
}

#[test]
#[ignore = "waits for 30 s"]
fn send_gives_up_on_a_node_that_offers_no_receipts() {
    let mut end = End::new(Config::default().register_arena(false));
    let mut sender = send(end.core.listen("127.0.0.1:0").unwrap(), &["-"], "");

    wait_until("the sender gives up", || {
        end.poll();
        !sender.is_running()
    });

    sender
        .wait()
        .failed(1, "has not answered as `ringweir recv` does");
}

#[test]
fn recv_takes_one_byte_records_with_no_system_call_for_each() {
    const RECORDS: usize = 50_000;
    let fixture = Fixture::new();
    let Some(trace) = Trace::new() else { return };
    let mut receiver = trace.start(&fixture.recv_command("--once"));
    let mut peer = ScriptedPeer::sender(receiver.address());
    let mut crc = crc64fast::Digest::new();
    crc.write(&vec![b'x'; RECORDS]);
    let (len, crc) = ((RECORDS as u64).to_le_bytes(), crc.sum64().to_le_bytes());

    peer.file(
        "a",
        &vec![&b"x"[..]; RECORDS],
        &[event(&[&[1][..], &len, &crc].concat())],
    );
    peer.receipt(2, "a");
    peer.end.core.close(peer.link).unwrap();
    peer.until_closed();

    receiver.wait().succeeded();
    assert!(fs::read(fixture.output.join("a")).unwrap() == vec![b'x'; RECORDS]);
    assert!(trace.calls(&["total"]) < RECORDS / 5);
}

#[test]
fn send_ends_a_file_with_its_trailer_and_passes_over_unknown_receipts() {
    let fixture = Fixture::new();
    let (mut peer, sender) = ScriptedPeer::receiver(&fixture);
    assert_eq!(
        peer.seen,
        [
            Seen::record(0, CONTENT),
            Seen::Event(0, trailer()),
            Seen::End(0, Ok(()))
        ]
    );

    peer.write(b"\x09later");
    peer.write(&receipt(3, "/later", b"unknown"));
    peer.write(&receipt(2, "a", &[FINGERPRINT, b"later"].concat()));
    peer.until_closed();

    sender.wait().succeeded();
}

#[test]
fn send_fails_unless_the_receipt_confirms_what_it_sent() {
    for (answer, words) in [
        (
            Some(receipt(2, "a", &[0; 16])),
            "does not match what was sent",
        ),
        (
            Some(receipt(3, "a", b"no\x1b[2J\nerror: forged")),
            r"says: no\u{1b}[2J\nerror: forged",
        ),
        (Some(b"\x02\xff\xffa".to_vec()), "malformed receipt"),
        (None, "1 of 1 files did not get through"),
    ] {
        let fixture = Fixture::new();
        let (mut peer, sender) = ScriptedPeer::receiver(&fixture);

        match answer {
            Some(record) => peer.write(&record),
            None => peer.end.core.close(peer.link).unwrap(),
        }
        peer.until_closed();

        sender.wait().failed(1, words);
    }
}
