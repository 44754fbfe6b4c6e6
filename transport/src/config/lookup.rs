//! Finds a key of the table by the name that a user wrote.

use super::table::{ALIASES, KEYS, Key};

impl Key {
    /// By its name or an alias, in any letter case.
    pub(super) fn find(name: &str) -> Option<&'static Key> {
        let name = name.trim();
        let alias = ALIASES
            .iter()
            .find(|(alias, _)| alias.eq_ignore_ascii_case(name));
        let name = alias.map_or(name, |&(_, name)| name);
        KEYS.iter().find(|key| key.name.eq_ignore_ascii_case(name))
    }

    /// The key that was most likely meant. One that ends with `name` wins, since users leave
    /// prefixes out.
    pub(super) fn nearest(name: &str) -> &'static Key {
        let name = name.trim().to_ascii_lowercase();
        let distance = |key: &&Key| {
            (
                !key.name.ends_with(&name),
                strsim::osa_distance(key.name, &name),
            )
        };
        KEYS.iter()
            .min_by_key(distance)
            .expect("the table is not empty")
    }
}
