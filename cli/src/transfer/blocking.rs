//! Reads and writes that wait, even on a pipe that the parent process has left non-blocking. Its
//! mode is not changed, since that process shares it.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

pub(crate) struct Blocking<'a>(pub(crate) &'a File);

impl Blocking<'_> {
    fn retry(
        &self,
        until: PollFlags,
        mut call: impl FnMut(&File) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match call(self.0) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    retry_on_intr(|| poll(&mut [PollFd::new(self.0, until)], None))?;
                }
                result => return result,
            }
        }
    }

    pub(crate) fn read_vectored(&self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.retry(PollFlags::IN, |mut file| file.read_vectored(buffers))
    }
}

impl Write for Blocking<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.retry(PollFlags::OUT, |mut file| file.write_vectored(slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
