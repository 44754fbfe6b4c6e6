//! The small `Copy` handles that name a core's links, channels, partitions and gates.

use std::fmt;

use crate::store::{Key, Member};

/// A core's place among its node's cores, from 0. Not a [`Cpu`](crate::Cpu).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CoreIndex(pub usize);

impl From<usize> for CoreIndex {
    fn from(index: usize) -> CoreIndex {
        CoreIndex(index)
    }
}

impl fmt::Display for CoreIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name {
            pub(crate) key: Key,
            pub(crate) core: u32,
        }

        impl Member for $name {
            fn key(self) -> Key {
                self.key
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({})", stringify!($name), self.key.stamp)
            }
        }
    };
}

handle! {
    /// A link: a connection between two cores that outlives a TCP reset.
    LinkId
}
handle! {
    /// A dial from [`Core::keep_connected`](crate::Core::keep_connected). It outlives its links.
    DialId
}
handle! {
    /// The sending end of a channel.
    OutChannel
}
handle! {
    /// The receiving end of a channel.
    InChannel
}
handle! {
    /// Names a [`Partition`](crate::Partition) in an [`Event`](crate::Event).
    PartitionId
}
handle! {
    /// Names a [`Gate`](crate::Gate) in an [`Event`](crate::Event).
    GateId
}

impl LinkId {
    /// The number by which metrics and logs know this link. No other link in the process has it.
    pub fn number(self) -> u64 {
        self.key.stamp.into()
    }
}
