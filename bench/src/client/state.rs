//! The state that every way of producing works on.

use crate::endpoint::Endpoint;
use crate::host::{self, Nanos};
use crate::meter::Meter;
use crate::payload::Producer;
use crate::trial::{Trial, Window};

pub struct Client<'a, E> {
    pub trial: &'a Trial,
    pub window: Window,
    pub endpoint: E,
    pub producer: Producer,
    pub meter: Meter,
}

impl<E: Endpoint> Client<'_, E> {
    /// Reads the clock, and the meter if that is due. Records are counted where they arrive.
    #[inline]
    pub fn tick(&mut self) -> Nanos {
        let now = host::now();
        self.meter.tick(now, &mut self.endpoint, || 0);
        now
    }
}
