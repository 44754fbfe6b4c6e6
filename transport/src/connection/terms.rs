//! What this end says in its hello, and the words for each way in which two hellos disagree.

use std::net::SocketAddr;

use super::Connections;
use crate::wire::hello::{CHECKSUMS, Hello, RESUMPTION, Status, Token, VERSION};
use crate::{Error, ErrorKind};

impl Connections {
    pub(super) fn features(&self) -> u32 {
        let settings = &self.protocol.settings;
        (if settings.checksums { CHECKSUMS } else { 0 })
            | if settings.resume_timeout.is_some() {
                RESUMPTION
            } else {
                0
            }
    }

    pub(super) fn hello(&self, status: Status, token: Token, epoch: u64) -> Hello {
        Hello {
            oldest_version: VERSION,
            newest_version: VERSION,
            status,
            core: self.protocol.index.0 as u16,
            required_features: 0,
            optional_features: self.features(),
            segment_bytes: self.protocol.settings.segment_bytes as u32,
            head_bytes: self.protocol.head_limit() as u32,
            node: self.node.id,
            token,
            epoch,
            position: 0,
        }
    }

    /// Why this end cannot work with the sender of `theirs`. Both ends come to the same finding.
    pub(super) fn mismatch(&self, theirs: &Hello, peer: SocketAddr) -> Option<(Status, Error)> {
        let segment_bytes = self.protocol.settings.segment_bytes;
        let (status, message) = if !(theirs.oldest_version..=theirs.newest_version)
            .contains(&VERSION)
        {
            let versions = format!("{} to {}", theirs.oldest_version, theirs.newest_version);
            let message = format!(
                "{peer} speaks wire versions {versions}, and this node {VERSION}. Upgrade the older one"
            );
            (Status::VersionMismatch, message)
        } else if theirs.required_features != 0 {
            let features = theirs.required_features;
            (
                Status::FeatureMismatch,
                format!("{peer} needs features that this node lacks ({features:#x}). Upgrade it"),
            )
        } else if theirs.segment_bytes as usize != segment_bytes {
            let sizes = format!(
                "{peer} has segments of {} bytes, and this node of {segment_bytes}",
                theirs.segment_bytes
            );
            (
                Status::SegmentSizeMismatch,
                format!("{sizes}. Set taskmanager.memory.segment-size alike at both ends"),
            )
        } else {
            return None;
        };
        Some((status, Error::new(ErrorKind::Incompatible, message)))
    }
}

/// What an acceptor's refusal means to the dialler. `known_node` is who answered before.
pub(super) fn refusal(theirs: &Hello, peer: SocketAddr, known_node: Option<Token>) -> Error {
    let (kind, what) = match theirs.status {
        _ if known_node.is_some_and(|node| node != theirs.node) => (
            ErrorKind::PeerRestarted,
            "has restarted, and what was in flight is lost. Make a new link".to_owned(),
        ),
        Status::UnknownLink => (
            ErrorKind::LinkLost,
            "has given up the link. Make a new one".to_owned(),
        ),
        Status::NoSuchCore => (
            ErrorKind::Rejected,
            format!(
                "has {} cores, numbered from 0. Dial one of those",
                theirs.core
            ),
        ),
        Status::TooManyLinks => (
            ErrorKind::Rejected,
            "has all the links that its ringweir.limits.links allows".to_owned(),
        ),
        Status::ArenaFull => (
            ErrorKind::Rejected,
            "has no segments left for a link. Raise its taskmanager.memory.network.min".to_owned(),
        ),
        status => (
            ErrorKind::Rejected,
            format!("refused the link ({status:?})"),
        ),
    };
    Error::new(kind, format!("{peer} {what}"))
}

pub(super) fn speaks_tls(peer: SocketAddr) -> Error {
    Error::new(
        ErrorKind::Incompatible,
        format!("{peer} speaks TLS, and this node does not. Use TLS at both ends, or at neither"),
    )
}

pub(super) fn failed_tls(peer: SocketAddr, cause: &std::io::Error) -> Error {
    Error::new(
        ErrorKind::Incompatible,
        format!("the TLS handshake with {peer} failed: {cause}"),
    )
}
