//! One batch of bytes on their way to or from a socket.

pub struct Buffer {
    bytes: Box<[u8]>,
    batch: usize,
    start: usize,
    end: usize,
}

impl Buffer {
    /// Has room for a batch and one more message, so that any message fits.
    pub fn new(batch: usize, largest_message: usize) -> Self {
        Self {
            bytes: vec![0; batch + largest_message].into(),
            batch,
            start: 0,
            end: 0,
        }
    }

    #[inline]
    pub fn held(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.end == 0
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.start += len;
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
        }
    }

    /// Room for a message to be written in place, unless the batch is complete.
    #[inline(always)]
    pub fn append(&mut self, len: usize) -> Option<&mut [u8]> {
        let at = self.end;
        (at < self.batch).then(|| {
            self.end += len;
            &mut self.bytes[at..at + len]
        })
    }

    /// Room to read into. The start of a message moves to the front only when room runs short.
    pub fn room(&mut self) -> &mut [u8] {
        if self.start > 0 && self.bytes.len() - self.end <= self.batch / 2 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        &mut self.bytes[self.end..]
    }

    pub fn filled(&mut self, len: usize) {
        self.end += len;
    }
}
