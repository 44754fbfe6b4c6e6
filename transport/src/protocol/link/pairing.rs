//! The frames that open and close a channel, and the limits on them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::directory::{Closed, Theirs};
use super::quota::entry_bytes;
use super::{ChannelEnd, Links};
use crate::store::Key;
use crate::wire::frame::{Ending, Frame, Grant};
use crate::{Direction, Error, ErrorKind};

/// What came of the peer's declaration.
pub(crate) enum Declared {
    Paired(Key),
    /// It waits for the user, who is to be told.
    Offered,
    Declined,
}

/// In all of these, a `Direction` is that of this side's end.
impl Links {
    pub(crate) fn check_names<'a>(
        &self,
        end: Direction,
        names: impl Iterator<Item = Result<(Key, &'a str), Error>>,
    ) -> Result<(), Error> {
        let limits = &self.settings.limits;
        let mut seen = HashSet::new();
        let mut added: HashMap<Key, usize> = HashMap::new();
        for name in names {
            let (key, name) = name?;
            let link = &self[key];
            let directory = link.directory(end);
            if name.len() > limits.name_bytes {
                let what = format_args!("a channel's name has {} bytes", name.len());
                return Err(Error::limit(what, limits.name_bytes, "name-length"));
            }
            if directory.is_in_use(name) || !seen.insert((key, name)) {
                return Err(Error::usage(format!(
                    "channel {name:?} is already declared on this link. Pick another name"
                )));
            }
            if link.closing.said_bye && !(end == Direction::In && directory.is_offered(name)) {
                let message = format!("cannot declare {name:?}: the link is closing");
                return Err(Error::new(ErrorKind::LinkClosed, message));
            }
            let count = added.entry(key).or_insert(link.open_channels);
            *count += 1;
            let limit = limits.channels_per_link;
            if *count > limit {
                let what = format_args!("the link would have {count} channels");
                return Err(Error::limit(what, limit, "channels-per-link"));
            }
        }
        Ok(())
    }

    /// Whether the peer has declared `name` and waits for this side's `end` of it.
    pub(crate) fn is_offered(&self, link: Key, end: Direction, name: &str) -> bool {
        self.get(link)
            .is_some_and(|link| link.directory(end).is_offered(name))
    }

    pub(crate) fn open_channels(&self, link: Key) -> usize {
        self.get(link).map_or(0, |link| link.open_channels)
    }

    pub(crate) fn new_end(
        &mut self,
        link: Key,
        direction: Direction,
        name: Arc<str>,
    ) -> ChannelEnd {
        let end = ChannelEnd::new(link, direction, name);
        let link = &mut self[link];
        link.open_channels += 1;
        link.directory_mut(direction).hold_name(end.cells.clone());
        end
    }

    /// Sends the end's declaration. Returns the peer's end if that was waiting.
    pub(crate) fn declare(
        &mut self,
        end: &mut ChannelEnd,
        key: Key,
        grant: Grant,
    ) -> Option<Theirs> {
        let directory = self[end.link].directory_mut(end.direction);
        let (id, theirs) = directory.declare(end.name(), key);
        (end.id, end.declared) = (id, true);
        let frame = Frame::Declare {
            end: end.direction,
            channel: id,
            name: end.name().clone(),
            grant,
        };
        self.send_control(end.link, frame);
        theirs
    }

    pub(crate) fn on_declare(
        &mut self,
        key: Key,
        end: Direction,
        id: u32,
        name: &Arc<str>,
        grant: Grant,
    ) -> Result<Declared, Error> {
        let limits = self.settings.limits;
        if name.len() > limits.name_bytes {
            let what = format_args!("the peer declared a name of {} bytes", name.len());
            return Err(Error::limit(what, limits.name_bytes, "name-length"));
        }
        let directory = self[key].directory_mut(end);
        if let Some(mine) = directory.on_declare(name, id, grant, limits.channels_per_link)? {
            return Ok(Declared::Paired(mine));
        }
        if self.decline_if_closing(key, end, name) {
            return Ok(Declared::Declined);
        }
        let (link, limit) = (&mut self[key], limits.undeclared_channels);
        if link.undeclared() > limit {
            let what = "the peer declared one more channel that this end has not";
            return Err(Error::limit(what, limit, "undeclared-channels"));
        }
        link.quota.offers += entry_bytes(name);
        Ok(Declared::Offered)
    }

    /// The user has taken the event of an offer.
    pub(crate) fn on_offer_taken(&mut self, key: Key, name: &str) {
        if let Some(link) = self.get_mut(key) {
            link.quota.offers -= entry_bytes(name);
        }
    }

    /// Returns the end that the peer refuses.
    pub(crate) fn on_decline(
        &mut self,
        key: Key,
        end: Direction,
        name: &str,
    ) -> Result<Key, Error> {
        self[key].directory_mut(end).on_decline(name)
    }

    /// Returns the end whose partner has closed, if the closed one had a partner.
    pub(crate) fn on_close(
        &mut self,
        key: Key,
        end: Direction,
        id: u32,
        ending: Ending,
    ) -> Result<Option<Key>, Error> {
        match self[key].directory_mut(end).on_close(id, ending)? {
            Closed::Paired(mine) => return Ok(Some(mine)),
            // A receiver that left is declined, so that it does not pair with the next sender. A
            // sender that broke stays on offer, so that its receiver learns of the loss.
            Closed::Unpaired(name) if end == Direction::Out => {
                let is_closed = |theirs: &Theirs| matches!(theirs, Theirs::Closed(_));
                while self.decline_if(key, end, &name, Ending::Aborted, is_closed) {}
            }
            _ => {}
        }
        Ok(None)
    }

    /// Refuses the peer's oldest declaration of `name`. Returns whether there was one.
    pub(crate) fn decline(&mut self, key: Key, end: Direction, name: &str, ending: Ending) -> bool {
        self.decline_if(key, end, name, ending, |_| true)
    }

    fn decline_if(
        &mut self,
        key: Key,
        end: Direction,
        name: &str,
        ending: Ending,
        wanted: fn(&Theirs) -> bool,
    ) -> bool {
        let found = self[key].directory_mut(end).decline(name, wanted);
        if found {
            let name = name.into();
            self.send_control(key, Frame::Decline { end, name, ending });
        }
        found
    }

    /// Refuses each declaration of `name` that a closing link will not take. Returns whether there
    /// was one. A name that is in use is left until it is released, since its holder may be a
    /// receiver that has taken the offer and waits for its segments.
    fn decline_if_closing(&mut self, key: Key, end: Direction, name: &str) -> bool {
        let (link, mut any) = (&self[key], false);
        let is_closing = link.closing.by_user || (link.closing.said_bye && end == Direction::Out);
        if is_closing && !link.directory(end).is_in_use(name) {
            while self.decline(key, end, name, Ending::LinkClosed) {
                any = true;
            }
        }
        any
    }

    /// The link has begun to close.
    pub(crate) fn decline_all(&mut self, key: Key, end: Direction) {
        for name in self[key].directory(end).unpaired_names() {
            self.decline_if_closing(key, end, &name);
        }
    }

    /// Lets the user declare the name again.
    pub(crate) fn release_name(&mut self, end: &mut ChannelEnd) {
        if std::mem::take(&mut end.holds_name)
            && let Some(link) = self.get_mut(end.link)
        {
            link.directory_mut(end.direction).release_name(end.name());
            self.decline_if_closing(end.link, end.direction, end.name());
        }
    }

    /// Returns this end's `Close`, unless it has been sent or the peer never heard of the end.
    pub(crate) fn closing_frame(&mut self, end: &mut ChannelEnd, ending: Ending) -> Option<Frame> {
        self.release_name(end);
        if std::mem::replace(&mut end.close_sent, true) {
            return None;
        }
        if !end.declared {
            end.close_received = true;
            return None;
        }
        let directory = self[end.link].directory_mut(end.direction);
        directory.release_id(end.id);
        Some(Frame::Close {
            end: end.direction,
            channel: end.id,
            ending,
        })
    }

    /// Sends this end's `Close` ahead of anything queued, and retires the end if the peer's is in.
    pub(crate) fn close_end(&mut self, end: &mut ChannelEnd, ending: Ending) {
        let frame = self.closing_frame(end, ending);
        if end.is_closed() && !std::mem::replace(&mut end.retired, true) {
            if let Some(link) = self.get_mut(end.link) {
                link.open_channels -= 1;
            }
            self.wake(end.link);
        }
        if let Some(frame) = frame {
            self.send_control(end.link, frame);
        }
    }
}
