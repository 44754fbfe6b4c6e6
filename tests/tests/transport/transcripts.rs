//! Conversations in version 1 of the wire, replayed against a real node. Every later version must
//! pass them with the files as they are.
//!
//! A `>` line is bytes that go to the node exactly as recorded. A `<` line is a hello or a frame that
//! the node must send, apart from the values that are its own choice. A transcript that is not yet
//! in `FIXTURES` is recorded when `RINGWEIR_RECORD` is set.

use std::collections::VecDeque;
use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Duration;

use ringweir::{ChannelEvent, Config, ErrorKind, Gate, Item, StallCause, UserEvent};
use ringweir_tests::mock::{Batch, Data, Frame, Grant, Hello, Signal};
use ringweir_tests::{End, MockPair, Pollable, Seen, assert_error, on_each_driver};

const SEGMENT_BYTES: usize = 4096;

/// One file, as it is replayed or recorded.
struct Transcript {
    path: PathBuf,
    /// What is still to be replayed. There is none while recording.
    lines: Option<VecDeque<String>>,
    recorded: String,
}

/// Built in, since the tests also run in a guest that has no source files.
const FIXTURES: [(&str, &str); 3] = [
    (
        "accepting",
        include_str!("../../fixtures/wire-1/accepting.txt"),
    ),
    (
        "dialling-with-checksums",
        include_str!("../../fixtures/wire-1/dialling-with-checksums.txt"),
    ),
    (
        "resumption",
        include_str!("../../fixtures/wire-1/resumption.txt"),
    ),
];

impl Transcript {
    fn open(name: &str) -> Transcript {
        let path = PathBuf::from(format!(
            "{}/fixtures/wire-1/{name}.txt",
            env!("CARGO_MANIFEST_DIR")
        ));
        let fixture = FIXTURES.iter().find(|(known, _)| *known == name);
        let records = fixture.is_none() && std::env::var_os("RINGWEIR_RECORD").is_some();
        let lines = (!records).then(|| {
            let (_, text) = fixture.expect("the transcript is among the fixtures");
            text.lines()
                .filter(|line| !line.starts_with('#'))
                .map(str::to_owned)
                .collect()
        });
        Transcript {
            path,
            lines,
            recorded: String::new(),
        }
    }

    /// The bytes of the next line. While recording, those are `live`.
    fn line(&mut self, way: char, note: &str, live: Vec<u8>) -> Vec<u8> {
        let Some(lines) = &mut self.lines else {
            let hex: String = live.iter().map(|byte| format!("{byte:02x}")).collect();
            self.recorded += &format!("# {note}\n{way} {hex}\n");
            return live;
        };
        let line = lines.pop_front().expect("the transcript goes on");
        let hex = line
            .strip_prefix(way)
            .expect("the other side speaks")
            .trim();
        (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect()
    }

    fn our_hello(&mut self, note: &str, hello: Hello) -> Hello {
        Hello::decode(&self.line('>', note, hello.encode()))
    }

    #[track_caller]
    fn their_hello(&mut self, note: &str, pair: &MockPair) {
        let live = pair.mock.theirs.clone().unwrap();
        let recorded = Hello::decode(&self.line('<', note, live.encode()));
        let fixed = |hello: &Hello| {
            let features = hello.optional & (Hello::CHECKSUMS | Hello::RESUMPTION);
            (
                hello.versions[0],
                hello.status,
                hello.core,
                hello.required,
                features,
                hello.segment_bytes,
                hello.position,
            )
        };
        assert_eq!(fixed(&live), fixed(&recorded));
    }

    /// Sends a batch. Its acknowledgement is 0, since how many frames a node sends is its own affair.
    fn say(&mut self, pair: &mut MockPair, frames: impl IntoIterator<Item = Frame>) {
        self.say_part(pair, frames, 0);
    }

    fn say_part(
        &mut self,
        pair: &mut MockPair,
        frames: impl IntoIterator<Item = Frame>,
        missing: usize,
    ) {
        let frames: Vec<_> = frames.into_iter().collect();
        let mut note = frames.iter().map(name_of).collect::<Vec<_>>().join(", ");
        if missing > 0 {
            note += &format!(", cut {missing} bytes short");
        }
        let mut bytes = Batch {
            ack: pair.mock.ours.position,
            frames,
        }
        .encode(pair.mock.has_checksums());
        bytes.truncate(bytes.len() - missing);
        pair.mock.write(&self.line('>', &note, bytes));
    }

    /// Waits for the node's next frame of each of these kinds.
    #[track_caller]
    fn expect_frame(&mut self, pair: &mut MockPair, names: &[&str]) {
        for name in names {
            let mut live = pair.expect_frame(|frame| name_of(frame) == *name);
            // A payload is kept with its frame, wherever it travelled.
            if let Frame::Data(data) = &mut live {
                data.inline = true;
            }
            let mut bytes = Vec::new();
            live.encode(&mut bytes);
            let recorded = Frame::decode(&mut &self.line('<', name, bytes)[..]);
            assert_eq!(without_choices(live), without_choices(recorded));
        }
    }

    fn finish(self) {
        match self.lines {
            Some(lines) => assert!(lines.is_empty(), "{} lines were not replayed", lines.len()),
            None => fs::write(self.path, self.recorded).unwrap(),
        }
    }
}

fn name_of(frame: &Frame) -> String {
    format!("{frame:?}").split('(').next().unwrap().to_owned()
}

/// Blanks what the wire leaves to a node's policy.
fn without_choices(frame: Frame) -> Frame {
    match frame {
        Frame::Data(data) => Frame::Data(Data {
            backlog: 0,
            seals: false,
            ..data
        }),
        Frame::Credit(id, _) => Frame::Credit(id, Grant::default()),
        Frame::DeclareReceiver(id, name, _) => Frame::DeclareReceiver(id, name, Grant::default()),
        Frame::Backlog(id, _) => Frame::Backlog(id, 0),
        Frame::Recall(id, _) => Frame::Recall(id, 0),
        Frame::Ping(_) => Frame::Ping(0),
        Frame::Fail(_) => Frame::Fail(String::new()),
        frame => frame,
    }
}

fn hello(checksums: bool) -> Hello {
    Hello {
        optional: Hello::RESUMPTION | u32::from(checksums),
        segment_bytes: SEGMENT_BYTES as u32,
        head_limit: SEGMENT_BYTES as u32,
        token: u128::from_le_bytes(*b"a recorded token"),
        ..Hello::default()
    }
}

fn tuned(config: Config) -> Config {
    config
        .segment_bytes(SEGMENT_BYTES)
        .exclusive(4)
        .floating(4)
        .max_per_channel(8)
        .watchdog(Duration::from_millis(10))
}

/// The recorded peer dials.
fn accepting(transcript: &mut Transcript, config: Config, checksums: bool) -> MockPair {
    let mut pair = MockPair::with(
        tuned(config),
        transcript.our_hello("hello: new", hello(checksums)),
    );
    pair.mock.auto_reply = false;
    transcript.their_hello("hello: welcome", &pair);
    pair
}

/// The node dials. Only the token and the epoch in the recorded welcome are replaced, by the node's.
fn dialling(transcript: &mut Transcript, config: Config, checksums: bool) -> MockPair {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut pair = MockPair::dialled(tuned(config), &listener, hello(checksums));
    pair.mock.auto_reply = false;
    transcript.their_hello("hello: new", &pair);
    let welcome = Hello {
        status: Hello::WELCOME,
        core: 0,
        ..hello(checksums)
    };
    pair.mock.ours = transcript.our_hello("hello: welcome", welcome);
    pair.mock.answer(pair.mock.ours.status);
    pair
}

#[track_caller]
fn assert_reads(pair: &mut MockPair, gate: &mut Gate, expected: &[Seen]) {
    let mut seen = Vec::new();
    pair.wait_until(|pair| {
        seen.extend(pair.end.read(gate));
        seen.len() >= expected.len()
    });
    assert_eq!(seen, expected);
}

fn user_event() -> ChannelEvent {
    ChannelEvent::User(UserEvent::new(b"mine").unwrap())
}

/// All that a sender says, to the node, and all that a receiver answers.
fn node_receives(transcript: &mut Transcript, pair: &mut MockPair) {
    let mut gate = pair.end.core.gate([(pair.link, "in")]).unwrap();
    transcript.expect_frame(pair, &["DeclareReceiver"]);
    transcript.say(
        pair,
        [
            Frame::DeclareSender(0, "in".into()),
            Frame::PriorityEvent(0, Signal::Barrier(1), 2),
        ],
    );
    transcript.say(
        pair,
        [
            Data::packed(0, &[b"one", b""]).into(),
            Data::new(0, Data::BARE, b"two").inlined().into(),
            Frame::Seal(0),
            Frame::Event(0, Signal::Watermark(-2)),
            Data::new(0, Data::WHOLE, b"three").into(),
            Data::new(0, Data::CHUNK, b"fo").inlined().into(),
            Data::new(0, Data::LAST_CHUNK, b"ur").into(),
            Frame::Event(0, Signal::User(b"mine".to_vec())),
        ],
    );
    let [one, empty, two, three] = ["one", "", "two", "three"].map(|text| Seen::record(0, text));
    let expected = [
        Seen::Priority(0, ChannelEvent::Barrier(1), 2),
        one,
        empty,
        two,
        Seen::Event(0, ChannelEvent::Watermark(-2)),
        three,
        Seen::Chunk(0, b"fo".to_vec(), false),
        Seen::Chunk(0, b"ur".to_vec(), true),
        Seen::Event(0, user_event()),
    ];
    assert_reads(pair, &mut gate, &expected);
    transcript.expect_frame(pair, &["Credit"]);

    transcript.say(pair, [Frame::Return(0, 1), Frame::Barrier(0, 7)]);
    assert_reads(pair, &mut gate, &[Seen::Aligned(7)]);
    gate.resume_barrier(&mut pair.end.core).unwrap();
    transcript.expect_frame(pair, &["Unblock"]);
    transcript.say(pair, [Frame::CancelBarrier(0, 8), Frame::Barrier(0, 8)]);
    pair.wait_until(|pair| {
        assert_eq!(pair.end.read(&mut gate), []);
        pair.mock.received.contains(&Frame::Unblock(0))
    });
    transcript.expect_frame(pair, &["Unblock"]);

    // It uses up its whole window while nobody reads.
    transcript.say(pair, [Frame::Backlog(0, 20)]);
    let (used, returned) = (4, 1);
    pair.expect_frame(
        |frame| matches!(frame, Frame::Credit(_, grant) if grant.segments == used + returned + 8),
    );
    let more = Data {
        backlog: 12,
        ..Data::new(0, Data::WHOLE, b"x").inlined()
    };
    transcript.say(pair, vec![more.into(); 8]);
    transcript.expect_frame(pair, &["Stall"]);
    assert_reads(pair, &mut gate, &vec![Seen::record(0, "x"); 8]);
    pair.expect_frame(
        |frame| matches!(frame, Frame::Credit(_, grant) if grant.segments == used + returned + 16),
    );

    // Its backlog goes away, and another channel has one.
    transcript.say(
        pair,
        [
            Frame::Backlog(0, 0),
            Frame::DeclareSender(1, "rival".into()),
        ],
    );
    gate.join(&mut pair.end.core, pair.link, "rival").unwrap();
    transcript.expect_frame(pair, &["DeclareReceiver"]);
    transcript.say(pair, [Frame::Backlog(1, 20)]);
    transcript.expect_frame(pair, &["Recall"]);

    transcript.say(
        pair,
        [
            Frame::Return(0, 5),
            Frame::CloseSender(0, 0),
            Frame::CloseSender(1, 3),
        ],
    );
    assert_reads(
        pair,
        &mut gate,
        &[Seen::End(0, Ok(())), Seen::End(1, Err(ErrorKind::Lagged))],
    );
    transcript.expect_frame(pair, &["CloseReceiver", "CloseReceiver"]);
}

/// All that a sender says, from the node.
fn node_sends(transcript: &mut Transcript, pair: &mut MockPair) {
    let partition = pair.end.core.partition([(pair.link, "out")]).unwrap();
    let out = partition.channels()[0];
    transcript.expect_frame(pair, &["DeclareSender"]);
    pair.end.core.send(out, b"one").unwrap();
    transcript.say(
        pair,
        [Frame::DeclareReceiver(0, "out".into(), Grant::of(0))],
    );
    transcript.expect_frame(pair, &["Backlog"]);
    transcript.say(pair, [Frame::Stall(0, 2)]);
    pair.wait_until(|pair| {
        pair.end
            .stalls()
            .contains(&("out", StallCause::SegmentsHeld))
    });
    transcript.say(
        pair,
        [Frame::Credit(
            0,
            Grant {
                exclusive: 9,
                ..Grant::of(9)
            },
        )],
    );
    transcript.expect_frame(pair, &["Data"]);

    let mut buffer = pair.end.core.buffer(out).unwrap();
    std::io::Write::write_all(&mut buffer, b"two").unwrap();
    pair.end.core.send_buffer(out, buffer).unwrap();
    transcript.expect_frame(pair, &["Seal", "Data"]);
    let large: Vec<_> = (0..SEGMENT_BYTES + 1).map(|at| at as u8).collect();
    let mut record = pair.end.core.begin_record(out, large.len() as u64).unwrap();
    assert_eq!(record.write(&mut pair.end.core, &large), Ok(large.len()));
    transcript.expect_frame(pair, &["Data", "Data"]);
    let forwarded = retained(&mut pair.end, b"three");
    pair.end.core.forward(out, &forwarded).unwrap();
    transcript.expect_frame(pair, &["Data"]);

    for event in [ChannelEvent::Watermark(-2), user_event()] {
        pair.end.core.emit(out, event).unwrap();
    }
    pair.end
        .core
        .emit_priority(out, ChannelEvent::Barrier(1))
        .unwrap();
    transcript.expect_frame(pair, &["Event", "Event", "PriorityEvent"]);
    transcript.say(pair, [Frame::Recall(0, 2)]);
    transcript.expect_frame(pair, &["Return"]);
    partition.barrier(&mut pair.end.core, 7).unwrap();
    transcript.expect_frame(pair, &["Barrier"]);
    partition.cancel_barrier(&mut pair.end.core, 7).unwrap();
    partition.finish(&mut pair.end.core).unwrap();
    transcript.expect_frame(pair, &["CancelBarrier"]);
    transcript.say(pair, [Frame::Unblock(0)]);
    transcript.expect_frame(pair, &["CloseSender"]);
    transcript.say(pair, [Frame::CloseReceiver(0, 0)]);
    assert_eq!(pair.wait_for(|pair| pair.end.finished(out)), Ok(()));
}

/// A record that the core has received from itself.
fn retained(end: &mut End, bytes: &[u8]) -> ringweir::OwnedRecord {
    let client_link = end.core.connect_local(0).unwrap();
    let server_link = end.wait_for(End::take_accepted);
    let partition = end.core.partition([(client_link, "local")]).unwrap();
    let mut gate = end.core.gate([(server_link, "local")]).unwrap();
    end.core.send(&partition, bytes).unwrap();
    end.wait_for(|end| match gate.read(&mut end.core).unwrap()? {
        Item::Record(record) => Some(record.retain()),
        other => panic!("{other:?}"),
    })
}

fn each_side_declines(transcript: &mut Transcript, pair: &mut MockPair) {
    let link = pair.link;
    let asked = [
        Frame::DeclareSender(0, "offered".into()),
        Frame::DeclareReceiver(0, "requested".into(), Grant::of(1)),
    ];
    transcript.say(pair, asked.into_iter().chain([Frame::Ping(77)]));
    transcript.expect_frame(pair, &["Pong", "Ping"]);
    pair.end.core.refuse_offer(link, "offered").unwrap();
    pair.end.core.refuse_request(link, "requested").unwrap();
    transcript.expect_frame(pair, &["DeclineAsReceiver", "DeclineAsSender"]);
    transcript.say(
        pair,
        [
            Frame::Pong(0),
            Frame::CloseSender(0, 1),
            Frame::CloseReceiver(0, 1),
        ],
    );

    let partition = pair.end.core.partition([(link, "unwanted")]).unwrap();
    let mut gate = pair.end.core.gate([(link, "missing")]).unwrap();
    transcript.expect_frame(pair, &["DeclareSender", "DeclareReceiver"]);
    transcript.say(
        pair,
        [
            Frame::DeclineAsReceiver("unwanted".into(), 2),
            Frame::DeclineAsSender("missing".into(), 2),
        ],
    );
    transcript.expect_frame(pair, &["CloseSender", "CloseReceiver"]);
    assert_eq!(
        pair.end.finished(partition.channels()[0]),
        Some(Err(ErrorKind::Rejected))
    );
    assert_reads(pair, &mut gate, &[Seen::End(0, Err(ErrorKind::Rejected))]);
}

fn replay(name: &str, conversation: impl Fn(&mut Transcript, Config)) {
    on_each_driver(|config| {
        let mut transcript = Transcript::open(name);
        conversation(&mut transcript, config);
        transcript.finish();
    });
}

#[test]
fn every_frame_without_checksums_to_a_node_that_accepts() {
    replay("accepting", |transcript, config| {
        let pair = &mut accepting(transcript, config, false);
        each_side_declines(transcript, pair);
        node_receives(transcript, pair);
        node_sends(transcript, pair);

        transcript.say(pair, [Frame::Bye]);
        transcript.expect_frame(pair, &["Bye"]);
        pair.mock.auto_reply = true;
        pair.mock.send([]);
        pair.wait_for(|pair| pair.end.outcome(pair.link)).unwrap();
    });
}

#[test]
fn every_frame_with_checksums_to_a_node_that_dials() {
    replay("dialling-with-checksums", |transcript, config| {
        let pair = &mut dialling(transcript, config, true);
        each_side_declines(transcript, pair);
        node_receives(transcript, pair);
        node_sends(transcript, pair);

        transcript.say(pair, [Frame::Fail("the end of the tape".into())]);
        transcript.expect_frame(pair, &["Fail"]);
        assert_error(
            &pair.link_error(),
            ErrorKind::Rejected,
            &["the end of the tape"],
        );
    });
}

#[test]
fn a_resumption_in_the_middle_of_a_payload() {
    replay("resumption", |transcript, config| {
        let pair = &mut accepting(transcript, config, true);
        let partition = pair.end.core.partition([(pair.link, "out")]).unwrap();
        let mut gate = pair.end.core.gate([(pair.link, "in")]).unwrap();
        pair.end.core.send(&partition, b"said twice").unwrap();
        transcript.expect_frame(pair, &["DeclareSender", "DeclareReceiver"]);
        transcript.say(
            pair,
            [
                Frame::DeclareSender(0, "in".into()),
                Frame::DeclareReceiver(0, "out".into(), Grant::of(1)),
            ],
        );
        transcript.expect_frame(pair, &["Data"]);
        let repeated = [
            Data::packed(0, &[b"cut short"]).into(),
            Frame::Event(0, Signal::Watermark(1)),
        ];
        let whole = Data::packed(0, &[b"whole"]).into();
        transcript.say_part(pair, [whole].into_iter().chain(repeated.clone()), 3);
        assert_reads(pair, &mut gate, &[Seen::record(0, "whole")]);

        let resume = transcript.our_hello(
            "hello: resume",
            Hello {
                position: 2,
                ..pair.mock.resumption()
            },
        );
        pair.mock = pair.end.mock_handshake(pair.address, resume);
        transcript.their_hello("hello: welcome", pair);
        pair.mock.auto_reply = false;
        transcript.expect_frame(pair, &["Data"]);
        transcript.say(pair, repeated);

        let watermark = Seen::Event(0, ChannelEvent::Watermark(1));
        assert_reads(pair, &mut gate, &[Seen::record(0, "cut short"), watermark]);
    });
}

#[test]
fn the_transcripts_have_every_frame_in_both_directions() {
    let mut tags = [[false; 23]; 2];
    for (name, checksums) in [("accepting", false), ("dialling-with-checksums", true)] {
        let mut transcript = Transcript::open(name);
        transcript.lines.as_mut().unwrap().drain(..2);
        while let Some(way) = transcript
            .lines
            .as_ref()
            .unwrap()
            .front()
            .and_then(|line| line.chars().next())
        {
            let bytes = transcript.line(way, "", Vec::new());
            let frames = match way {
                '>' => Batch::decode(&bytes, checksums, u32::MAX).unwrap().0.frames,
                _ => vec![Frame::decode(&mut &bytes[..])],
            };
            for frame in frames {
                tags[usize::from(way == '>')][usize::from(frame.tag())] = true;
            }
        }
    }
    assert_eq!(
        tags.map(|seen| seen[1..].iter().position(|seen| !seen)),
        [None; 2]
    );
}
