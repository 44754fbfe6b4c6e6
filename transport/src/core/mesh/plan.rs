//! Who is in a mesh, and how its links are labelled.

use std::collections::HashSet;
use std::fmt::Display;
use std::time::Duration;

use crate::{Address, Dial, Error};

/// What a mesh needs that may block to find out, and so is found on the caller's thread.
pub(crate) struct MeshPlan {
    /// Each node's address as the user wrote it, safe to print.
    pub(super) names: Vec<String>,
    pub(super) index: usize,
    /// What this node's own address stands for.
    pub(super) own: Vec<Address>,
    /// To the nodes before this one.
    pub(super) dials: Vec<Dial>,
    pub(super) timeout: Duration,
}

impl MeshPlan {
    pub(crate) fn new(
        addresses: &[impl Display],
        index: usize,
        timeout: Duration,
    ) -> Result<MeshPlan, Error> {
        let names = Vec::from_iter(addresses.iter().map(ToString::to_string));
        let count = names.len();
        if index >= count {
            return Err(Error::usage(format!(
                "a mesh of {count} addresses has no node {index}. Nodes are numbered from 0"
            )));
        }
        let mut seen = HashSet::new();
        if let Some(name) = names.iter().find(|name| !seen.insert(*name)) {
            return Err(Error::usage(format!(
                "the mesh has the address {name:?} twice. Give each node its own"
            )));
        }
        let dial = |(to, name): (usize, &String)| {
            Dial::parse(name)?.label(&format!("mesh {index} to {to} of {count}"))
        };
        let mut dials = (names.iter().enumerate().map(dial)).collect::<Result<Vec<_>, _>>()?;
        dials.truncate(index);
        Ok(MeshPlan {
            own: Address::resolve(&names[index])?,
            names: Vec::from_iter(names.iter().map(|name| name.escape_debug().to_string())),
            index,
            dials,
            timeout,
        })
    }

    /// The node that gave its link this label, or how its list differs from this one. `None` if the
    /// label is not a mesh's.
    pub(super) fn dialler(&self, label: &str) -> Option<Result<usize, String>> {
        let (from, rest) = label.strip_prefix("mesh ")?.split_once(" to ")?;
        let (to, count) = rest.split_once(" of ")?;
        let [from, to, count] = [from, to, count].map(|number| number.parse::<usize>().ok());
        let (from, to, count) = (from?, to?, count?);
        let (index, own_count) = (self.index, self.names.len());
        let agrees = (to, count) == (index, own_count) && (to + 1..count).contains(&from);
        Some(agrees.then_some(from).ok_or_else(|| {
            format!(
                "node {from} dialled node {to} of {count}, and reached node {index} of {own_count}"
            )
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESSES: [&str; 3] = ["127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"];

    #[test]
    fn only_a_later_node_of_the_same_list_is_let_in() {
        let plan = MeshPlan::new(&ADDRESSES, 1, Duration::ZERO).unwrap();
        assert_eq!(plan.dialler("mesh 2 to 1 of 3"), Some(Ok(2)));
        for other in ["2 to 0 of 3", "2 to 1 of 4", "1 to 1 of 3", "3 to 1 of 3"] {
            assert!(plan.dialler(&format!("mesh {other}")).unwrap().is_err());
        }
        for foreign in ["orders", "mesh", "mesh a to 1 of 3"] {
            assert_eq!(plan.dialler(foreign), None);
        }
    }
}
