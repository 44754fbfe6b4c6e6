//! The bytes of a message, written and checked in the same way on every backend.
//!
//! A message is its number on its channel, a time stamp (0 for none), and a run of words that
//! counts up from a seed made of those two and the channel. The run's sum has a closed form.

use anyhow::{Result, bail};

use crate::endpoint::{Endpoint, Offer};
use crate::host::Nanos;
use crate::trial::Trial;

/// How many messages a channel has carried, and their size.
#[derive(Clone, Copy)]
struct Progress {
    count: u64,
    size: usize,
}

fn at_start(trial: &Trial) -> Vec<Progress> {
    (0..trial.channels)
        .map(|channel| Progress {
            count: 0,
            size: trial.size_on(channel),
        })
        .collect()
}

pub struct Producer {
    channels: Vec<Progress>,
    payload: bool,
}

impl Producer {
    pub fn new(trial: &Trial) -> Self {
        Self {
            channels: at_start(trial),
            payload: trial.payload,
        }
    }

    /// Offers the channel's next message. `stamp` is called with its number.
    #[inline(always)]
    pub fn offer(
        &mut self,
        endpoint: &mut impl Endpoint,
        channel: usize,
        stamp: impl FnOnce(u64) -> Nanos,
    ) -> Result<Offer> {
        let payload = self.payload;
        let progress = &mut self.channels[channel];
        endpoint.send(channel, progress.size, |message| {
            let number = progress.count;
            write(message, channel, number, stamp(number), payload);
            progress.count += 1;
        })
    }

    pub fn counts(&self) -> Vec<u64> {
        self.channels
            .iter()
            .map(|progress| progress.count)
            .collect()
    }
}

pub struct Consumer {
    channels: Vec<Progress>,
    payload: bool,
    fault: Option<String>,
}

impl Consumer {
    pub fn new(trial: &Trial) -> Self {
        Self {
            channels: at_start(trial),
            payload: trial.payload,
            fault: None,
        }
    }

    /// Checks what has arrived, and calls `each` with every message's channel and stamp.
    #[inline]
    pub fn receive(
        &mut self,
        endpoint: &mut impl Endpoint,
        mut each: impl FnMut(usize, Nanos),
    ) -> Result<()> {
        endpoint.receive(|channel, message| match self.check(channel, message) {
            Ok(stamp) => each(channel, stamp),
            Err(fault) => self.set_fault(channel, fault),
        })?;
        match self.fault.take() {
            Some(fault) => bail!(fault),
            None => Ok(()),
        }
    }

    pub fn counts(&self) -> impl Iterator<Item = u64> {
        self.channels.iter().map(|progress| progress.count)
    }

    #[inline(always)]
    fn check(&mut self, channel: usize, message: &[u8]) -> Result<Nanos, &'static str> {
        let progress = self.channels.get_mut(channel).ok_or("was never sent")?;
        if message.len() != progress.size {
            return Err("has the wrong size");
        }
        let (words, tail) = message.as_chunks::<8>();
        let (number, stamp) = (u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1]));
        if number != progress.count {
            return Err("is out of order");
        }
        if self.payload {
            let (run, seed) = (&words[2..], seed(channel, number, stamp));
            let len = run.len() as u64;
            let expected = seed
                .wrapping_mul(len)
                .wrapping_add(len * len.saturating_sub(1) / 2);
            let sum = run.iter().fold(0, |sum: u64, word| {
                sum.wrapping_add(u64::from_le_bytes(*word))
            });
            if sum != expected || tail.iter().any(|&byte| byte != seed as u8) {
                return Err("has the wrong sum");
            }
        }
        progress.count += 1;
        Ok(stamp)
    }

    #[cold]
    fn set_fault(&mut self, channel: usize, fault: &str) {
        let number = self
            .channels
            .get(channel)
            .map_or(0, |progress| progress.count);
        self.fault
            .get_or_insert_with(|| format!("message {number} of channel {channel} {fault}"));
    }
}

#[inline(always)]
fn write(message: &mut [u8], channel: usize, number: u64, stamp: Nanos, payload: bool) {
    let (words, tail) = message.as_chunks_mut::<8>();
    words[0] = number.to_le_bytes();
    words[1] = stamp.to_le_bytes();
    if payload {
        let seed = seed(channel, number, stamp);
        let mut value = seed;
        for word in &mut words[2..] {
            *word = value.to_le_bytes();
            value = value.wrapping_add(1);
        }
        if !tail.is_empty() {
            tail.fill(seed as u8);
        }
    }
}

#[inline(always)]
fn seed(channel: usize, number: u64, stamp: Nanos) -> u64 {
    (number ^ stamp ^ (channel as u64) << 48).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 67;

    fn consumer() -> Consumer {
        Consumer {
            channels: vec![
                Progress {
                    count: 0,
                    size: SIZE
                };
                2
            ],
            payload: true,
            fault: None,
        }
    }

    fn message(channel: usize, number: u64) -> [u8; SIZE] {
        let mut message = [0; SIZE];
        write(&mut message, channel, number, 42, true);
        message
    }

    #[test]
    fn a_change_to_any_byte_is_caught() {
        assert_eq!(consumer().check(0, &message(0, 0)), Ok(42));
        for at in 0..SIZE {
            let mut changed = message(0, 0);
            changed[at] ^= 0x10;
            assert!(consumer().check(0, &changed).is_err(), "byte {at}");
        }
    }

    #[test]
    fn a_lost_repeated_cut_or_misrouted_message_is_caught() {
        let mut consumer = consumer();
        assert_eq!(consumer.check(0, &message(0, 1)), Err("is out of order"));
        assert_eq!(consumer.check(0, &message(0, 0)), Ok(42));
        assert_eq!(consumer.check(0, &message(0, 0)), Err("is out of order"));
        assert_eq!(
            consumer.check(0, &message(0, 1)[..64]),
            Err("has the wrong size")
        );
        assert_eq!(consumer.check(1, &message(0, 0)), Err("has the wrong sum"));
        assert_eq!(consumer.check(2, &message(2, 0)), Err("was never sent"));
    }
}
