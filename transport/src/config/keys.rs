//! A key, how one is looked up, and the macro that makes a row of the table into a field, a
//! default, a builder method and a key.

use super::table::{ALIASES, KEYS, Values};

/// One setting, with its type erased.
pub(super) struct Key {
    pub(super) name: &'static str,
    /// Stores the value that the text spells. False, with nothing stored, if it is not allowed.
    pub(super) read: fn(&mut Values, &str) -> bool,
    pub(super) is_valid: fn(&Values) -> bool,
    pub(super) show: fn(&Values) -> String,
    pub(super) allowed: fn() -> String,
}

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

    /// The key that was most likely meant. A name without its prefix is taken for just that.
    pub(super) fn nearest(name: &str) -> &'static Key {
        let name = name.trim().to_ascii_lowercase();
        let remoteness = |key: &&Key| {
            (
                !key.name.ends_with(&name),
                strsim::osa_distance(key.name, &name),
            )
        };
        KEYS.iter()
            .min_by_key(remoteness)
            .expect("the table is not empty")
    }
}

/// A builder method takes its field's type, unless the row says what it `takes`.
macro_rules! first_type {
    ($first:ty $(, $second:ty)?) => {
        $first
    };
}

macro_rules! table {
    ($(
        $(#[$doc:meta])*
        $vis:vis $field:ident: $type:ty = $default:expr, $(takes $argument:ty,)?
        key $name:expr, $form:expr;
    )*) => {
        /// What the user asked for, not yet checked.
        #[derive(Clone, Debug)]
        pub(super) struct Values {
            $(pub(super) $field: $type,)*
        }

        impl Default for Values {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl Config {$(
            $(#[$doc])*
            #[doc = concat!("\nKey: `", $name, "`. Default: `", stringify!($default), "`.")]
            $vis fn $field(mut self, value: first_type!($($argument,)? $type)) -> Self {
                self.values.$field = value.into();
                self
            }
        )*}

        pub(super) static KEYS: &[Key] = &[$(Key {
            name: $name,
            read: |values, text| {
                let value = Form::<$type>::parse(&$form, text).filter(|value| $form.admits(value));
                value.map(|value| values.$field = value).is_some()
            },
            is_valid: |values| $form.admits(&values.$field),
            show: |values| $form.show(&values.$field),
            allowed: || Form::<$type>::allowed(&$form),
        },)*];
    };
}

pub(super) use {first_type, table};
