//! The worker that reads one file straight into the segments that its core lends it.

use std::fs::File;
use std::io::{self, IoSliceMut, Read};
use std::sync::mpsc::Receiver;

use ringweir::{Buffer, OutChannel};

use super::source::Source;
use crate::transfer::Post;
use crate::transfer::protocol::{Digest, Fingerprint};

pub(super) enum Note {
    /// What one loan of buffers came back with.
    Filled(Vec<Buffer>),
    Ended(io::Result<Fingerprint>),
}

pub(super) fn run(
    source: &Source,
    channel: OutChannel,
    loans: Receiver<Vec<Buffer>>,
    post: &Post<(OutChannel, Note)>,
) {
    let read_all = || {
        let mut file = source.open()?;
        let mut digest = Digest::default();
        for mut buffers in loans {
            fill(&mut file, &mut buffers)?;
            if buffers.is_empty() {
                return Ok(digest.fingerprint());
            }
            buffers.iter().for_each(|buffer| digest.add(buffer));
            post.send((channel, Note::Filled(buffers)));
        }
        Err(io::ErrorKind::Interrupted.into())
    };
    post.send((channel, Note::Ended(read_all())));
}

/// Reads once, across all of `buffers`, and drops those that stay empty.
fn fill(file: &mut File, buffers: &mut Vec<Buffer>) -> io::Result<()> {
    let mut spares: Vec<_> = buffers
        .iter_mut()
        .map(|buffer| IoSliceMut::new(buffer.raw_spare()))
        .collect();
    let mut left = loop {
        match file.read_vectored(&mut spares) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            read => break read?,
        }
    };
    buffers.retain_mut(|buffer| {
        let len = left.min(buffer.remaining());
        buffer.advance(len);
        left -= len;
        len > 0
    });
    Ok(())
}
