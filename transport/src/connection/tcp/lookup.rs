//! Looking up the names that links dial. The links of one name share its look-ups.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::TcpLinks;
use super::session::Side;
use crate::connection::carrier::Env;
use crate::connection::mailbox::Mail;
use crate::io::Resolved;
use crate::time::Time;

/// Links that are retrying ask for a name no more often than this.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// A look-up that takes this long no longer keeps out the next.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

struct Lookup {
    since: Time,
    is_pending: bool,
}

/// Each name's latest look-up.
#[derive(Default)]
pub(super) struct Lookups(HashMap<Arc<str>, Lookup>);

impl Lookups {
    /// Returns whether a look-up of `name` should start now, and if so counts it as started.
    fn start(&mut self, name: &Arc<str>, now: Time, is_retry: bool) -> bool {
        self.0.retain(|_, it| now - it.since < LOOKUP_TIMEOUT);
        let will_do = |it: &Lookup| it.is_pending || (is_retry && now - it.since < RETRY_INTERVAL);
        if self.0.get(name).is_some_and(will_do) {
            return false;
        }
        let lookup = Lookup {
            since: now,
            is_pending: true,
        };
        self.0.insert(name.clone(), lookup);
        true
    }
}

impl TcpLinks {
    /// The answer comes as mail, since it is found on another thread.
    pub(super) fn look_up(&mut self, env: &mut Env, name: Arc<str>, is_retry: bool) {
        if self.lookups.start(&name, env.protocol.cx.now, is_retry) {
            let (slots, core) = (self.slots.clone(), env.protocol.cx.index);
            let reply = move |resolved| {
                _ = slots[core].mailbox.post(Box::new(Mail::Resolved(resolved)));
            };
            env.io.resolve(name, Box::new(reply));
        }
    }

    /// A look-up that fails leaves a link its old addresses, since they may well still be right.
    pub(in crate::connection) fn on_resolved(&mut self, now: Time, resolved: Resolved) {
        if let Some(lookup) = self.lookups.0.get_mut(&resolved.name) {
            lookup.is_pending = false;
        }
        for (&link, session) in &mut self.sessions {
            if let Side::Dialler(dialler) = &mut session.side
                && dialler.dial.name.as_ref() == Some(&resolved.name)
            {
                let was_waiting = std::mem::take(&mut dialler.awaits_lookup);
                match &resolved.addresses {
                    Ok(addresses) if *addresses != dialler.dial.addresses => {
                        if dialler.dial.addresses.is_empty() {
                            session.last_error = "no answer".into();
                        }
                        dialler.dial.addresses.clone_from(addresses)
                    }
                    Err(error) if dialler.dial.addresses.is_empty() => {
                        session.last_error = format!("cannot resolve it: {error}").into();
                        continue;
                    }
                    _ if !was_waiting => continue,
                    _ => {}
                }
                dialler.attempts.hasten(now);
                self.timers.set(now, link);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_share_a_pending_lookup_and_retries_share_a_recent_one() {
        let (mut lookups, name) = (Lookups::default(), Arc::from("peer:1"));
        let at = |millis| Time::default() + Duration::from_millis(millis);
        assert!(lookups.start(&name, at(0), false));
        assert!(!lookups.start(&name, at(4999), false));
        assert!(lookups.start(&name, at(5000), true));

        lookups.0.get_mut(&name).unwrap().is_pending = false;
        assert!(!lookups.start(&name, at(5499), true));
        assert!(lookups.start(&name, at(5499), false));
    }
}
