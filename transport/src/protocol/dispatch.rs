//! Hands each frame without a payload to the part of the protocol that it concerns.

use super::signal::{ORDERED, PRIORITY};
use super::{Arrival, Protocol};
use crate::store::Key;
use crate::wire::frame::Frame;
use crate::{Direction, Error, ErrorKind};

fn opposite(end: Direction) -> Direction {
    if end == Direction::Out {
        Direction::In
    } else {
        Direction::Out
    }
}

impl Protocol {
    pub(super) fn dispatch(&mut self, link: Key, frame: Frame) -> Result<(), Error> {
        if matches!(
            frame,
            Frame::Seal { .. } | Frame::Close { .. } | Frame::Decline { .. } | Frame::Bye
        ) {
            self.acknowledge_promptly(link);
        }
        let [senders, receivers] = &self.links[link].directories;
        match frame {
            Frame::Credit { channel, grant } => self.on_credit(senders.partner(channel)?, grant)?,
            Frame::Recall { channel, segments } => {
                self.on_recall(senders.partner(channel)?, segments)
            }
            Frame::Unblock { channel } => self.on_unblock(senders.partner(channel)?)?,
            Frame::Stall { channel, cause } => self.on_stall(senders.partner(channel)?, cause),
            Frame::Backlog { channel, backlog } => {
                self.on_backlog(receivers.partner(channel)?, backlog)?
            }
            Frame::Return { channel, returned } => {
                self.on_return(receivers.partner(channel)?, returned)?
            }
            Frame::Event { channel, event } => {
                self.on_event(receivers.partner(channel)?, ORDERED, Arrival::Event(event))?;
            }
            Frame::PriorityEvent {
                channel,
                event,
                records_before,
            } => {
                let arrival = Arrival::PriorityEvent {
                    event,
                    records_before,
                };
                self.on_event(receivers.partner(channel)?, PRIORITY, arrival)?;
            }
            Frame::Barrier { channel, barrier } => {
                self.on_barrier(receivers.partner(channel)?, barrier)?
            }
            Frame::CancelBarrier { channel, barrier } => {
                self.on_cancel_barrier(receivers.partner(channel)?, barrier)
            }
            Frame::Declare {
                end,
                channel,
                name,
                grant,
            } => self.on_declare(link, opposite(end), channel, name, grant)?,
            Frame::Ping { stamp } => self.on_ping(link, stamp)?,
            Frame::Pong { stamp } => self.on_pong(link, stamp),
            Frame::Fail { text } => {
                let text: String = text
                    .chars()
                    .map(|c| if c.is_control() { '\u{fffd}' } else { c })
                    .collect();
                let peer = self.links[link].peer;
                return Err(Error::new(
                    ErrorKind::Rejected,
                    format!("{peer} ended the link, and says: {text}"),
                ));
            }
            Frame::Seal { channel } => self.on_seal(receivers.partner(channel)?),
            Frame::Close {
                end,
                channel,
                ending,
            } => self.on_close(link, opposite(end), channel, ending)?,
            Frame::Decline { end, name, ending } => {
                self.on_decline(link, opposite(end), &name, ending)?
            }
            Frame::Bye => self.on_bye(link),
            Frame::Unknown { .. } => {}
            Frame::Data(_) => unreachable!("the intake takes data frames"),
        }
        Ok(())
    }
}
