//! What the fuzz targets run: any bytes against the wire's decoders, and a lying peer against a
//! real core.

mod batch;
mod peer;
mod process;
mod script;
#[cfg(test)]
mod tests;
mod user;

use std::time::Duration;

use self::peer::Peer;
use self::process::Process;
use self::script::Script;
use self::user::User;
use super::{CoreId, World};
use crate::Config;
use crate::wire::frame::Frame;
use crate::wire::head::{PREFIX_BYTES, Prefix};
use crate::wire::hello::{ANY_CORE, Greeting, Hello, RESUMPTION, RUNS, Status, VERSION};
use crate::wire::label::Label;

const SEGMENT_BYTES: usize = 4096;
const SEGMENTS: usize = 48;
/// More turns than this, with nothing new from the peer or the user, are a core that spins.
const MAX_TURNS: usize = 20_000;
/// All that a core may queue for a peer, with these limits: a full log, a full control queue, and
/// a little for each segment.
const MAX_QUEUED: usize = 16_384;

/// A peer that does as its script says.
trait Liar {
    /// Takes in what the core has sent.
    fn poll(&mut self);
    fn act(&mut self, script: &mut Script<'_>);
}

fn honest_hello() -> Hello {
    Hello {
        oldest_version: VERSION,
        newest_version: VERSION,
        status: Status::New,
        core: ANY_CORE,
        required_features: 0,
        optional_features: RESUMPTION | RUNS,
        segment_bytes: SEGMENT_BYTES as u32,
        head_bytes: SEGMENT_BYTES as u32,
        node: [1; 16],
        token: [1; 16],
        epoch: 0,
        position: 0,
        label: Label::NONE,
    }
}

/// Decodes `bytes` as a hello, a head and frames. What decodes must survive being encoded.
pub fn decode(bytes: &[u8]) {
    if let Greeting::Hello(hello) = Hello::decode(bytes) {
        assert_eq!(Hello::decode(&hello.encode()), Greeting::Hello(hello));
    }
    if let Some(prefix) = bytes.first_chunk::<PREFIX_BYTES>() {
        let unchecked = Prefix::read(prefix, false).expect("nothing is checked");
        assert_eq!(Prefix::read(prefix, true).unwrap_or(unchecked), unchecked);
        let _ = unchecked.verify(bytes);
    }
    let (mut rest, mut encoded) = (bytes, Vec::new());
    while let Ok(frame) = Frame::decode(&mut rest) {
        encoded.clear();
        frame.encode(&mut encoded);
        assert!(encoded.len() <= frame.max_bytes(), "{frame:?}");
        let mut again = &encoded[..];
        assert_eq!(Frame::decode(&mut again), Ok(frame));
        assert!(again.is_empty());
    }
}

/// Reads `bytes` as a script for a peer and for the user of the core that it is linked to.
///
/// Whatever it says, the core must not panic, spin, miscount or hoard, its other link must still
/// work, and every segment must come home.
pub fn converse(bytes: &[u8]) {
    play(bytes, Peer::new);
}

/// Like [`converse`], with a peer over shared memory.
pub fn share_memory(bytes: &[u8]) {
    play(bytes, |world, core, _| Process::new(world, core));
}

fn play<L: Liar>(bytes: &[u8], liar: fn(&mut World, CoreId, &mut Script<'_>) -> L) {
    let mut script = Script(bytes);
    let mut world = World::new(0);
    let config = config(&mut script);
    let core = world.node(&config);
    let mut user = User::new(&mut world, core);
    let mut peer = liar(&mut world, core, &mut script);
    let mut span = Duration::from_millis(1);
    loop {
        run(&mut world, core, &mut peer, &mut user, span);
        if script.is_over() {
            break;
        }
        span = Duration::from_micros(50);
        match script.below(16) {
            0..9 => peer.act(&mut script),
            9..15 => user.act(world.core(core), &mut script),
            _ => span = Duration::from_millis(1 << script.below(13)),
        }
    }
    drop(peer);
    user.leave(&mut world, core);
    world.run_until(|world| {
        world.check_invariants(core);
        user::abort_new_links(world, core);
        world.is_empty()
    });
}

fn config(script: &mut Script<'_>) -> Config {
    let choices = script.byte();
    let bit = |place: u8| choices >> place & 1 == 1;
    Config::default()
        .segment_bytes(SEGMENT_BYTES)
        .arena_bytes((SEGMENTS * SEGMENT_BYTES) as u64)
        .huge_pages(false)
        .exclusive([2, 1, 0, 2][usize::from(choices & 3)])
        .floating(bit(2).then_some(1))
        .checksums(bit(3))
        .debloat(bit(4))
        .buffer_timeout(Duration::from_millis(bit(5).into()))
        .max_channels_per_link(16)
        .max_undeclared_channels(8)
        .max_links(5)
        .max_pending_handshakes(2)
        .max_events(4)
        .max_record_bytes(4 * SEGMENT_BYTES as u64)
}

fn run(world: &mut World, core: CoreId, peer: &mut impl Liar, user: &mut User, span: Duration) {
    let end = world.now() + span;
    for _ in 0..MAX_TURNS {
        peer.poll();
        let ran = world.step(end).is_some();
        user.take_events(world, core);
        world.check_invariants(core);
        assert!(
            !world.any_core(|protocol| crate::protocol::inspect::queued(protocol) > MAX_QUEUED)
        );
        if !ran {
            return peer.poll();
        }
    }
    panic!("the core never rests");
}
