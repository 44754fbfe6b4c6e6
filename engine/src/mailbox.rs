//! A bounded queue into one core, which wakes it.

use crossbeam_queue::ArrayQueue;

use crate::Waker;

/// Carries mail from any thread to one core. Share it in an `Arc`.
#[derive(Debug)]
pub struct Mailbox<T> {
    queue: ArrayQueue<T>,
    waker: Waker,
}

impl<T> Mailbox<T> {
    /// Makes a mailbox for the core that `waker` wakes.
    ///
    /// # Panics
    /// If `capacity` is 0.
    pub fn new(capacity: usize, waker: Waker) -> Self {
        let queue = ArrayQueue::new(capacity);
        Self { queue, waker }
    }

    /// Posts `mail` and wakes the core, or hands it back if the mailbox is full.
    pub fn post(&self, mail: T) -> Result<(), T> {
        self.queue.push(mail)?;
        self.waker.wake();
        Ok(())
    }

    /// The oldest mail.
    pub fn take(&self) -> Option<T> {
        self.queue.pop()
    }

    /// Whether no mail waits.
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// How much more mail fits, until another thread posts.
    pub fn room(&self) -> usize {
        self.queue.capacity() - self.queue.len()
    }

    /// The waker of the core that reads this mailbox.
    pub fn waker(&self) -> &Waker {
        &self.waker
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn mail_wakes_the_core_and_keeps_its_order_and_a_full_box_hands_it_back() {
        let mailbox = Mailbox::new(2, Waker::new().unwrap());
        assert_eq!((mailbox.post('a'), mailbox.room()), (Ok(()), 1));
        assert!(mailbox.waker().take());

        assert_eq!((mailbox.post('b'), mailbox.post('c')), (Ok(()), Err('c')));

        assert_eq!((mailbox.take(), mailbox.take()), (Some('a'), Some('b')));
        assert!(mailbox.is_empty());
    }
}
