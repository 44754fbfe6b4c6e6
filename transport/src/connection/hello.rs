//! The handshake's rules: what this end says, what two hellos agree on, and the error for each way
//! in which they disagree.

use std::fmt::Display;
use std::net::SocketAddr;

use crate::config::Settings;
use crate::protocol::Negotiated;
use crate::wire::hello::{
    ANY_CORE, CHECKSUMS, Hello, RDMA, RESUMPTION, RUNS, SKIPS, Status, Token, VERSION,
};
use crate::wire::label::Label;
use crate::{CoreIndex, Error, ErrorKind};

/// One core's side of every handshake.
pub(super) struct Handshake {
    /// The fields that all of this core's hellos share.
    ours: Hello,
}

impl Handshake {
    pub(super) fn new(settings: &Settings, node: Token, core: CoreIndex, head: usize) -> Handshake {
        let flag = |feature, is_on| if is_on { feature } else { 0 };
        let ours = Hello {
            oldest_version: VERSION,
            newest_version: VERSION,
            status: Status::New,
            core: core.0 as u16,
            required_features: 0,
            optional_features: SKIPS
                | flag(CHECKSUMS, settings.checksums)
                | flag(RESUMPTION, settings.resume_timeout.is_some())
                | flag(RUNS, settings.inline_bytes > 0),
            segment_bytes: settings.segment_bytes as u32,
            head_bytes: head as u32,
            node,
            token: Token::default(),
            epoch: 0,
            position: 0,
            label: Label::NONE,
        };
        Handshake { ours }
    }

    pub(super) fn hello(&self, status: Status, token: Token, epoch: u64) -> Hello {
        Hello {
            status,
            token,
            epoch,
            ..self.ours
        }
    }

    pub(super) fn answer(&self, status: Status, request: &Hello) -> Hello {
        self.hello(status, request.token, request.epoch)
    }

    /// A link resumes only if both ends offer to.
    pub(super) fn resumes(&self, theirs: &Hello) -> bool {
        self.ours.optional_features & theirs.optional_features & RESUMPTION != 0
    }

    pub(super) fn agrees_on_runs(&self, theirs: &Hello) -> bool {
        self.ours.optional_features & theirs.optional_features & RUNS != 0
    }

    /// Checksums are on if either end asks for them.
    pub(super) fn negotiate(&self, theirs: &Hello, peer: SocketAddr) -> Negotiated {
        Negotiated {
            address: Some(peer),
            peer_position: theirs.position,
            peer_head_bytes: theirs.head_bytes as usize,
            checksums: (self.ours.optional_features | theirs.optional_features) & CHECKSUMS != 0,
            runs: self.agrees_on_runs(theirs),
            label: label_of(theirs),
            skips: theirs.optional_features & SKIPS != 0,
        }
    }

    /// The acceptor's check. It fails with the status to answer, and any error for the user.
    pub(super) fn check_request(
        &self,
        theirs: &Hello,
        peer: impl Display,
    ) -> Result<(), (Status, Option<Error>)> {
        match self.mismatch(theirs, peer) {
            Some((status, error)) => Err((status, Some(error))),
            // An unknown request is answered, so that a later version hears that this one lacks it.
            None if !is_request(theirs) => Err((Status::FeatureMismatch, None)),
            None => Ok(()),
        }
    }

    /// The dialler's check. `sent` is the token and epoch of its request, and `known_node` is the
    /// node that welcomed the link before. A restart is reported first, since it explains the rest.
    pub(super) fn check_answer(
        &self,
        theirs: &Hello,
        peer: impl Display,
        sent: (Token, u64),
        known_node: Option<Token>,
    ) -> Result<(), Error> {
        if known_node.is_some_and(|node| node != theirs.node) {
            let what = "has restarted, and what was in flight is lost. Make a new link";
            let message = format!("{peer} {what}");
            Err(Error::new(ErrorKind::PeerRestarted, message))
        } else if let Some((_, error)) = self.mismatch(theirs, &peer) {
            Err(error)
        } else if theirs.status != Status::Welcome {
            Err(refusal(theirs, peer))
        } else if (theirs.token, theirs.epoch) != sent {
            Err(Error::protocol("it welcomed another link"))
        } else {
            Ok(())
        }
    }

    /// Why this end cannot work with the sender of `theirs`. Both ends run this, so both can name
    /// the cause.
    fn mismatch(&self, theirs: &Hello, peer: impl Display) -> Option<(Status, Error)> {
        let (oldest, newest) = (theirs.oldest_version, theirs.newest_version);
        let (status, what) = if !(oldest..=newest).contains(&VERSION) {
            let what = format!(
                "speaks wire versions {oldest} to {newest}, and this node {VERSION}. \
                 Upgrade the older one"
            );
            (Status::VersionMismatch, what)
        } else if theirs.required_features == RDMA {
            let what = "uses RDMA, and this end TCP. Use rdma:// at both ends, or at neither";
            (Status::FeatureMismatch, what.to_owned())
        } else if theirs.required_features != 0 {
            let features = theirs.required_features;
            let what = format!("needs features that this node lacks ({features:#x}). Upgrade it");
            (Status::FeatureMismatch, what)
        } else if theirs.segment_bytes != self.ours.segment_bytes {
            let what = format!(
                "has segments of {} bytes, and this node of {}. \
                 Set taskmanager.memory.segment-size alike at both ends",
                theirs.segment_bytes, self.ours.segment_bytes
            );
            (Status::SegmentSizeMismatch, what)
        } else {
            return None;
        };
        Some((status, incompatible(format!("{peer} {what}"))))
    }
}

pub(super) fn is_request(hello: &Hello) -> bool {
    matches!(hello.status, Status::New | Status::Resume)
}

/// Only a dialler labels a link, and only a new one.
pub(super) fn label_of(hello: &Hello) -> Label {
    match hello.status {
        Status::New => hello.label,
        _ => Label::NONE,
    }
}

/// The hello's `core` field for a dialler's choice.
pub(super) fn wanted_core(core: Option<CoreIndex>) -> Result<u16, Error> {
    let Some(core) = core else {
        return Ok(ANY_CORE);
    };
    let field = u16::try_from(core.0).ok().filter(|it| *it != ANY_CORE);
    field.ok_or_else(|| {
        Error::usage(format!(
            "no node has a core {core}. Cores are numbered from 0"
        ))
    })
}

/// What an acceptor's refusal means to the dialler.
fn refusal(theirs: &Hello, peer: impl Display) -> Error {
    let what = match theirs.status {
        Status::UnknownLink => {
            let message = format!("{peer} has given up the link. Make a new one");
            return Error::new(ErrorKind::LinkLost, message);
        }
        Status::NoSuchCore => &format!(
            "has {} cores, numbered from 0. Dial one of those",
            theirs.core
        ),
        Status::TooManyLinks => "has all the links that its ringweir.limits.links allows",
        Status::ArenaFull => {
            "has no segments left for a link. Raise its taskmanager.memory.network.min"
        }
        status => &format!("refused the link ({status:?})"),
    };
    Error::new(ErrorKind::Rejected, format!("{peer} {what}"))
}

fn incompatible(message: String) -> Error {
    Error::new(ErrorKind::Incompatible, message)
}

pub(super) fn speaks_tls(peer: impl Display) -> Error {
    incompatible(format!(
        "{peer} speaks TLS, and this node does not. Use TLS at both ends, or at neither"
    ))
}

pub(super) fn is_foreign(peer: impl Display) -> Error {
    incompatible(format!(
        "{peer} is not a Ringweir node: it answers in another protocol. Check the address"
    ))
}

/// For an error that `is_refusal`. One from RDMA brings its own words, and any other is from TLS.
pub(super) fn refused_below(peer: impl Display, cause: &std::io::Error) -> Error {
    crate::io::inner_error(cause)
        .unwrap_or_else(|| incompatible(format!("the TLS handshake with {peer} failed: {cause}")))
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};

    use super::*;
    use crate::Config;

    const PEER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7000);
    const SENT: (Token, u64) = ([7; 16], 3);

    fn end(node: u8, change: impl FnOnce(&mut Settings)) -> Handshake {
        let mut settings = Config::default().resolve().unwrap();
        change(&mut settings);
        Handshake::new(&settings, [node; 16], CoreIndex(0), 4096)
    }

    fn plain(node: u8) -> Handshake {
        end(node, |_| {})
    }

    fn says(end: &Handshake, status: Status) -> Hello {
        end.hello(status, SENT.0, SENT.1)
    }

    fn dialler_finds(answer: &Hello, known_node: Option<Token>) -> Error {
        let checked = plain(1).check_answer(answer, PEER, SENT, known_node);
        checked.unwrap_err()
    }

    #[test]
    fn like_ends_agree_on_a_first_and_on_a_resumed_handshake() {
        let (dialler, acceptor) = (plain(1), plain(2));
        for (status, known_node) in [(Status::New, None), (Status::Resume, Some([2; 16]))] {
            let request = says(&dialler, status);
            assert!(acceptor.check_request(&request, PEER).is_ok());
            let answer = acceptor.answer(Status::Welcome, &request);
            let checked = dialler.check_answer(&answer, PEER, SENT, known_node);
            assert!(checked.is_ok());
        }
    }

    #[test]
    fn checksums_need_one_end_and_resumption_needs_both() {
        let with = |is_on: bool| {
            end(1, |settings| {
                settings.checksums = is_on;
                settings.resume_timeout = settings.resume_timeout.filter(|_| is_on);
            })
        };
        for (ours, theirs) in [(false, false), (false, true), (true, false), (true, true)] {
            let hello = says(&with(theirs), Status::New);
            assert_eq!(with(ours).negotiate(&hello, PEER).checksums, ours || theirs);
            assert_eq!(with(ours).resumes(&hello), ours && theirs);
        }
    }

    #[test]
    fn both_ends_name_a_mismatch_and_its_remedy() {
        type Change = fn(&mut Hello);
        let cases: [(Change, _, _); 3] = [
            (
                |hello| (hello.oldest_version, hello.newest_version) = (2, 3),
                Status::VersionMismatch,
                "versions 2 to 3",
            ),
            (
                |hello| hello.required_features = 0x10,
                Status::FeatureMismatch,
                "(0x10)",
            ),
            (
                |hello| hello.segment_bytes *= 2,
                Status::SegmentSizeMismatch,
                "taskmanager.memory.segment-size",
            ),
        ];
        for (change, expected, words) in cases {
            let mut hello = says(&plain(2), Status::New);
            change(&mut hello);
            let (status, error) = plain(1).check_request(&hello, PEER).unwrap_err();
            assert_eq!(status, expected);
            hello.status = status;
            for error in [error.unwrap(), dialler_finds(&hello, None)] {
                assert_eq!(error.kind(), ErrorKind::Incompatible);
                assert!(error.to_string().contains(words), "{error}");
            }
        }
    }

    #[test]
    fn a_later_version_with_unknown_options_is_let_in_but_not_its_unknown_request() {
        let mut hello = says(&plain(2), Status::New);
        (hello.newest_version, hello.optional_features) = (9, u32::MAX);
        assert!(plain(1).check_request(&hello, PEER).is_ok());

        hello.status = Status::Other;
        let refused = plain(1).check_request(&hello, PEER);
        assert!(matches!(refused, Err((Status::FeatureMismatch, None))));
    }

    #[test]
    fn another_node_at_the_address_is_a_restart_whatever_it_answers() {
        let other = end(3, |settings| settings.segment_bytes *= 2);
        for status in [Status::Welcome, Status::UnknownLink] {
            let error = dialler_finds(&says(&other, status), Some([2; 16]));
            assert_eq!(error.kind(), ErrorKind::PeerRestarted);
        }
    }

    #[test]
    fn each_refusal_has_its_kind() {
        for (status, kind) in [
            (Status::UnknownLink, ErrorKind::LinkLost),
            (Status::NoSuchCore, ErrorKind::Rejected),
            (Status::TooManyLinks, ErrorKind::Rejected),
            (Status::ArenaFull, ErrorKind::Rejected),
            (Status::Other, ErrorKind::Rejected),
        ] {
            assert_eq!(dialler_finds(&says(&plain(2), status), None).kind(), kind);
        }
    }

    #[test]
    fn a_welcome_must_echo_the_token_and_the_epoch() {
        for (token, epoch) in [([8; 16], SENT.1), (SENT.0, SENT.1 - 1)] {
            let answer = plain(2).hello(Status::Welcome, token, epoch);
            assert_eq!(dialler_finds(&answer, None).kind(), ErrorKind::Protocol);
        }
    }

    #[test]
    fn no_core_can_be_mistaken_for_any_core() {
        assert_eq!(wanted_core(None).unwrap(), ANY_CORE);
        assert_eq!(wanted_core(Some(CoreIndex(3))).unwrap(), 3);
        assert!(wanted_core(Some(CoreIndex(ANY_CORE.into()))).is_err());
        assert!(wanted_core(Some(CoreIndex(1 << 16))).is_err());
    }
}
