//! What is said about a bad configuration. The user's own text is always quoted and escaped.

use std::fmt;

/// A configuration that cannot be used. It names the key, the value and what is allowed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct ConfigError(Cause);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Cause {
    #[error("{} cannot be {value:?}: it must be {allowed}", key.escape_debug())]
    Invalid {
        key: String,
        value: String,
        allowed: String,
    },
    #[error("unknown key {key:?}: the nearest is {nearest}")]
    UnknownKey {
        key: String,
        value: String,
        nearest: &'static str,
    },
    #[cfg(feature = "yaml")]
    #[error("cannot read {origin}: {reason}")]
    Unreadable { origin: String, reason: String },
    #[cfg(feature = "tls")]
    #[error("cannot use {origin}: {reason}")]
    Unusable { origin: String, reason: String },
}

impl ConfigError {
    /// `allowed` completes the words "it must be".
    pub(crate) fn invalid(key: &str, value: impl fmt::Display, allowed: impl Into<String>) -> Self {
        Self(Cause::Invalid {
            key: key.to_owned(),
            value: value.to_string(),
            allowed: allowed.into(),
        })
    }

    pub(super) fn unknown_key(key: &str, value: &str, nearest: &'static str) -> Self {
        Self(Cause::UnknownKey {
            key: key.to_owned(),
            value: value.to_owned(),
            nearest,
        })
    }

    #[cfg(feature = "yaml")]
    pub(super) fn unreadable(origin: &str, reason: impl fmt::Display) -> Self {
        let reason = reason.to_string().replace(char::is_control, " ");
        Self(Cause::Unreadable {
            origin: origin.to_owned(),
            reason,
        })
    }

    #[cfg(feature = "tls")]
    pub(super) fn unusable(origin: &str, reason: impl fmt::Display) -> Self {
        Self(Cause::Unusable {
            origin: origin.to_owned(),
            reason: reason.to_string(),
        })
    }

    /// The key at fault. `None` if a whole file could not be read.
    pub fn key(&self) -> Option<&str> {
        self.entry().map(|(key, _)| key)
    }

    /// The value that the key was given.
    pub fn value(&self) -> Option<&str> {
        self.entry().map(|(_, value)| value)
    }

    /// What the key allows, in words. `None` if the fault is not in a value.
    pub fn allowed(&self) -> Option<&str> {
        match &self.0 {
            Cause::Invalid { allowed, .. } => Some(allowed),
            _ => None,
        }
    }

    fn entry(&self) -> Option<(&str, &str)> {
        match &self.0 {
            Cause::Invalid { key, value, .. } | Cause::UnknownKey { key, value, .. } => {
                Some((key, value))
            }
            #[cfg(feature = "yaml")]
            Cause::Unreadable { .. } => None,
            #[cfg(feature = "tls")]
            Cause::Unusable { .. } => None,
        }
    }
}

/// An entry of a file that had no effect, though it seems meant for Ringweir.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigWarning {
    pub(super) key: String,
    pub(super) reason: String,
}

impl ConfigWarning {
    /// The key, as the file spells it.
    pub fn key(&self) -> &str {
        &self.key
    }
}

impl fmt::Display for ConfigWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.key, self.reason)
    }
}
