//! The worker that reads one file straight into the segments that its core hands it.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::sync::mpsc::Receiver;

use ringweir::{Buffer, OutChannel};

use super::snapshot::Snapshot;
use super::source::Source;
use crate::transfer::protocol::{Digest, Fingerprint};
use crate::transfer::{Blocking, Reporter};

pub(super) enum Report {
    /// The buffers that one read filled.
    Filled(Vec<Buffer>),
    Ended(Result<Fingerprint, String>),
}

pub(super) fn run(
    source: &Source,
    channel: OutChannel,
    reads: Receiver<Vec<Buffer>>,
    reporter: &Reporter<(OutChannel, Report)>,
) {
    let read_all = || {
        let unreadable = |error| format!("cannot read it: {error}");
        let file = source.open().map_err(unreadable)?;
        let snapshot = Snapshot::take(&file, source.path()).map_err(unreadable)?;
        let mut digest = Digest::default();
        for mut buffers in reads {
            fill(&file, &mut buffers).map_err(unreadable)?;
            if let Some(snapshot) = &snapshot {
                snapshot.check(&file)?;
            }
            if buffers.is_empty() {
                return Ok(digest.fingerprint());
            }
            buffers.iter().for_each(|buffer| digest.add(buffer));
            reporter.send((channel, Report::Filled(buffers)));
        }
        Err(unreadable(io::ErrorKind::Interrupted.into()))
    };
    reporter.send((channel, Report::Ended(read_all())));
}

/// Reads once, across all of `buffers`, and drops those that stay empty.
fn fill(file: &File, buffers: &mut Vec<Buffer>) -> io::Result<()> {
    let mut spares: Vec<_> = buffers
        .iter_mut()
        .map(|buffer| IoSliceMut::new(buffer.raw_spare()))
        .collect();
    let mut left = Blocking(file).read_vectored(&mut spares)?;
    buffers.retain_mut(|buffer| {
        let len = left.min(buffer.remaining());
        buffer.advance(len);
        left -= len;
        len > 0
    });
    Ok(())
}
