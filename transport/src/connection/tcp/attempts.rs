//! When a dialler opens a connection, and to which address.
//!
//! Attempts run side by side, so that one that gets no answer holds up nothing: a new link goes on
//! to the next address, and a link that lost its connection keeps trying the one that it had.
//!
//! Hellos that are out together share an epoch. The acceptor then welcomes only the first that
//! reaches it, so a late one can never displace the connection that won.

use std::net::SocketAddr;
use std::time::Duration;

use ringweir_engine::SocketId;

use crate::time::Time;
use crate::wire::hello::Token;

const FIRST_BACKOFF: Duration = Duration::from_millis(2);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);
/// How long one address has to itself before the next is tried too.
const NEXT_ADDRESS_DELAY: Duration = Duration::from_millis(250);
/// How long a new link's hello is the only one. It is longer, since a name's addresses may be
/// different nodes, and each that gets a hello makes a link.
const NEXT_HELLO_DELAY: Duration = Duration::from_secs(1);
const MAX_ATTEMPTS: usize = 4;

struct Attempt {
    socket: SocketId,
    address: SocketAddr,
    until: Time,
    hello_at: Option<Time>,
}

/// What an attempt that has connected does.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Epoch {
    /// Its hello has the epoch of those that are out.
    Same,
    /// Its hello has the next epoch, and these attempts must be closed.
    Next(Vec<SocketId>),
    /// It is closed, since another address has a hello that is still young.
    Wait,
}

#[derive(Default)]
pub(super) struct Attempts {
    /// Oldest first.
    open: Vec<Attempt>,
    /// When to open the next. `None` while the link has a connection.
    due: Option<Time>,
    /// The address of the link's last connection.
    last_address: Option<SocketAddr>,
    turn: usize,
    failures: u32,
    /// The acceptor dropped a hello, so it may have seen this epoch, and its welcome be lost.
    epoch_is_spent: bool,
}

impl Attempts {
    pub(super) fn is_due(&self, now: Time) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    /// Sets the next attempt for when the present ones have had their time alone, and returns that.
    pub(super) fn pace(&mut self, now: Time) -> Time {
        let delay = match self.last_address {
            Some(_) => LONGEST_BACKOFF,
            None => NEXT_ADDRESS_DELAY,
        };
        *self.due.insert(now + delay)
    }

    /// Brings the next attempt forward to `now`, unless the link has a connection.
    pub(super) fn hasten(&mut self, now: Time) {
        self.due = self.due.map(|_| now);
    }

    /// Sets the next attempt after a failure, and returns its time. The first retry is at once, and
    /// later waits double. The token takes up to half off each, so that links that broke together
    /// do not dial together.
    pub(super) fn back_off(&mut self, now: Time, token: &Token) -> Time {
        let wait = self.failures.checked_sub(1).map(|doublings| {
            let full = (FIRST_BACKOFF * (1 << doublings.min(16))).min(LONGEST_BACKOFF);
            full - full * u32::from(token[doublings as usize % token.len()]) / 512
        });
        self.failures += 1;
        *self.due.insert(now + wait.unwrap_or_default())
    }

    pub(super) fn reset_backoff(&mut self) {
        self.failures = 0;
    }

    /// Addresses take turns, and each has one attempt at a time. A link's last address is the
    /// exception: it has every other turn, however many attempts it has.
    pub(super) fn next_address(&mut self, addresses: &[SocketAddr]) -> Option<SocketAddr> {
        let turn = self.turn;
        self.turn += 1;
        let start = match self.last_address {
            Some(last) if turn.is_multiple_of(2) => return Some(last),
            Some(_) => turn / 2,
            None => turn,
        };
        let is_free = |address: &SocketAddr| {
            Some(*address) != self.last_address && self.open.iter().all(|it| it.address != *address)
        };
        let mut in_turn = (0..addresses.len()).map(|it| addresses[(start + it) % addresses.len()]);
        in_turn.find(is_free).or(self.last_address)
    }

    /// Returns an attempt to close, if there are now too many. That is never the oldest, so that a
    /// slow peer still has the whole handshake timeout.
    pub(super) fn add(
        &mut self,
        socket: SocketId,
        address: SocketAddr,
        until: Time,
    ) -> Option<SocketId> {
        self.open.push(Attempt {
            socket,
            address,
            until,
            hello_at: None,
        });
        (self.open.len() > MAX_ATTEMPTS).then(|| self.open.remove(1).socket)
    }

    fn place(&self, socket: SocketId) -> usize {
        let place = self.open.iter().position(|it| it.socket == socket);
        place.expect("an attempt is listed until its socket is closed")
    }

    pub(super) fn address(&self, socket: SocketId) -> SocketAddr {
        self.open[self.place(socket)].address
    }

    pub(super) fn overdue(&self, now: Time) -> Option<SocketId> {
        let oldest = self.open.first().filter(|it| it.until <= now);
        oldest.map(|it| it.socket)
    }

    pub(super) fn on_connected(&mut self, socket: SocketId, now: Time) -> Epoch {
        let epoch = match self.open.iter().filter_map(|it| it.hello_at).max() {
            Some(latest) if self.last_address.is_none() && now - latest < NEXT_HELLO_DELAY => {
                self.open.remove(self.place(socket));
                return Epoch::Wait;
            }
            Some(_) if !self.epoch_is_spent => Epoch::Same,
            _ => {
                self.epoch_is_spent = false;
                let stale = self.open.extract_if(.., |it| it.hello_at.is_some());
                Epoch::Next(stale.map(|it| it.socket).collect())
            }
        };
        let place = self.place(socket);
        self.open[place].hello_at = Some(now);
        epoch
    }

    pub(super) fn on_failed(&mut self, socket: SocketId) {
        let failed = self.open.remove(self.place(socket));
        self.epoch_is_spent |=
            failed.hello_at.is_some() && Some(failed.address) == self.last_address;
    }

    /// `socket` has become the link's connection. Close the [`drain`](Self::drain)ed rest.
    pub(super) fn on_welcome(&mut self, socket: SocketId) {
        self.last_address = Some(self.open.remove(self.place(socket)).address);
        (self.due, self.turn) = (None, 0);
    }

    pub(super) fn drain(&mut self) -> Vec<SocketId> {
        self.open.drain(..).map(|it| it.socket).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time(0);

    fn socket(number: u32) -> SocketId {
        SocketId::new(number, 0)
    }

    fn addresses() -> [SocketAddr; 3] {
        [1, 2, 3].map(|port| ([127, 0, 0, 1], port).into())
    }

    /// Opens the next attempt, and returns its port.
    fn open(attempts: &mut Attempts, number: u32) -> Option<u16> {
        let address = attempts.next_address(&addresses())?;
        attempts.add(socket(number), address, Time(u64::MAX));
        Some(address.port())
    }

    /// A link that was connected at port 1.
    fn resuming() -> Attempts {
        let mut attempts = Attempts::default();
        open(&mut attempts, 99);
        attempts.on_welcome(socket(99));
        attempts
    }

    #[test]
    fn a_new_link_tries_each_address_once_at_a_time() {
        let mut attempts = Attempts::default();
        let ports = [0, 1, 2, 3].map(|number| open(&mut attempts, number));
        assert_eq!(ports, [Some(1), Some(2), Some(3), None]);

        attempts.on_failed(socket(2));
        assert_eq!(open(&mut attempts, 4), Some(3));
    }

    #[test]
    fn a_link_that_resumes_gives_its_last_address_every_other_turn() {
        let mut attempts = resuming();
        let ports = [0, 1, 2, 3].map(|number| open(&mut attempts, number).unwrap());
        assert_eq!(ports, [1, 2, 1, 3]);
    }

    #[test]
    fn the_oldest_attempt_is_never_pushed_out() {
        let mut attempts = resuming();
        for number in 0..20 {
            attempts.add(socket(number), addresses()[0], NOW);
        }
        assert_eq!(attempts.drain(), [0, 17, 18, 19].map(socket));
    }

    #[test]
    fn hellos_share_an_epoch_until_the_acceptor_drops_one() {
        let mut attempts = resuming();
        for number in 0..3 {
            attempts.add(socket(number), addresses()[0], NOW);
        }
        assert_eq!(attempts.on_connected(socket(0), NOW), Epoch::Next(vec![]));
        assert_eq!(attempts.on_connected(socket(1), NOW), Epoch::Same);

        attempts.on_failed(socket(1));

        let next = Epoch::Next(vec![socket(0)]);
        assert_eq!(attempts.on_connected(socket(2), NOW), next);
    }

    #[test]
    fn a_new_link_greets_a_second_address_only_after_a_second() {
        let mut attempts = Attempts::default();
        (0..3).for_each(|number| _ = open(&mut attempts, number));
        attempts.on_connected(socket(0), NOW);

        let (early, late) = (NOW + NEXT_ADDRESS_DELAY, NOW + NEXT_HELLO_DELAY);
        assert_eq!(attempts.on_connected(socket(1), early), Epoch::Wait);
        assert_eq!(attempts.on_connected(socket(2), late), Epoch::Same);
    }

    #[test]
    fn the_backoff_starts_at_nothing_and_doubles_up_to_its_limit() {
        let mut attempts = Attempts::default();
        let waits: [_; 11] = std::array::from_fn(|_| attempts.back_off(NOW, &[0; 16]) - NOW);
        let millis = waits.map(|wait| wait.as_millis());
        assert_eq!(millis, [0, 2, 4, 8, 16, 32, 64, 128, 256, 500, 500]);
    }
}
