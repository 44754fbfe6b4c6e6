//! What a core knows of a channel by its handle.

use super::Core;
use crate::{InChannel, LinkId, OutChannel};

impl OutChannel {
    /// Its name. `None` if it is another core's, and soon after it is over: for that,
    /// [`Event::Finished`](crate::Event::Finished) has the name and the link.
    pub fn name(self, core: &Core) -> Option<&str> {
        Some(core.protocol.send.channels.get(self.key)?.end.name())
    }

    /// Its link, for as long as it has a [`name`](Self::name).
    pub fn link(self, core: &Core) -> Option<LinkId> {
        let channel = core.protocol.send.channels.get(self.key)?;
        Some(core.protocol.cx.link_id(channel.end.link))
    }
}

impl InChannel {
    /// Its name. `None` if it is another core's, and soon after it has left its gate: for that,
    /// [`Item::End`](crate::Item::End) has the name and the link.
    pub fn name(self, core: &Core) -> Option<&str> {
        Some(core.protocol.recv.channels.get(self.key)?.end.name())
    }

    /// Its link, for as long as it has a [`name`](Self::name).
    pub fn link(self, core: &Core) -> Option<LinkId> {
        let channel = core.protocol.recv.channels.get(self.key)?;
        Some(core.protocol.cx.link_id(channel.end.link))
    }
}
