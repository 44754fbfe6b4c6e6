//! The macro that makes each row of the table into a field, a default, a builder method and a key.

/// One setting, with its type erased.
pub(super) struct Entry<Values> {
    pub(super) name: &'static str,
    /// Stores the value that the text spells. False, with nothing stored, if it is not allowed.
    pub(super) read: fn(&mut Values, &str) -> bool,
    pub(super) is_valid: fn(&Values) -> bool,
    pub(super) show: fn(&Values) -> String,
    pub(super) allowed: fn() -> String,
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

        pub(super) type Key = super::keys::Entry<Values>;

        pub(super) static KEYS: &[Key] = &[$(Key {
            name: $name,
            read: |values, text| {
                let value = Form::<$type>::parse(&$form, text).filter(|value| $form.allows(value));
                value.map(|value| values.$field = value).is_some()
            },
            is_valid: |values| $form.allows(&values.$field),
            show: |values| $form.show(&values.$field),
            allowed: || Form::<$type>::allowed(&$form),
        },)*];
    };
}

pub(super) use {first_type, table};
