//! Reads a Flink-style YAML file: flat or nested, and mostly about other things.

use std::collections::HashMap;
use std::error::Error;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, UserMessageFormatter};

use super::table::{KEYS, Key};
use super::{Config, ConfigError, ConfigWarning};

/// An unknown key that starts with one of these was meant for the network stack.
const NETWORK_PREFIXES: &[&str] = &[
    "ringweir",
    "execution.buffer-timeout",
    "taskmanager.memory.segment",
    "taskmanager.memory.flink",
    "taskmanager.memory.network",
    "taskmanager.network.memory",
    "taskmanager.network.credit-model",
];

/// An unknown key within this edit distance of a known one is taken for a typo.
const MAX_TYPOS: usize = 2;

const SYNTAX: &str = "YAML with lines like `key: value`, and plain spaces (not tabs or no-break ones) as indents and after colons";

impl Config {
    /// Reads YAML with Flink's keys, flat or nested, over the defaults.
    ///
    /// Keys about other things are ignored. An unknown one that seems meant for Ringweir is
    /// noted in [`Config::warnings`].
    ///
    /// ```
    /// let config = ringweir::Config::from_yaml("
    /// jobmanager.rpc.port: 6123
    /// taskmanager:
    ///   memory.network.min: 256mb
    /// ")?;
    /// assert!(config.warnings().is_empty());
    /// # Ok::<(), ringweir::ConfigError>(())
    /// ```
    ///
    /// # Errors
    /// If the text is not a YAML mapping, or a key does not allow its value.
    pub fn from_yaml(text: &str) -> Result<Self, ConfigError> {
        Self::default().read(text.as_bytes(), "the configuration")
    }

    /// Reads a file as [`Config::from_yaml`] reads text.
    ///
    /// # Errors
    /// As `from_yaml`, or if the file cannot be read.
    pub fn from_yaml_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::default().with_yaml_file(path)
    }

    /// Reads a file over these settings, for a program that has defaults of its own.
    ///
    /// # Errors
    /// As [`Config::from_yaml_file`].
    pub fn with_yaml_file(self, path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let origin = format!("{:?}", path.as_ref());
        let file = File::open(path).map_err(|error| ConfigError::unreadable(&origin, error))?;
        self.read(file, &origin)
    }

    fn read(self, yaml: impl Read, origin: &str) -> Result<Self, ConfigError> {
        let options = serde_saphyr::options! {
            // Scripts append to Flink's files, and count on the last line winning.
            duplicate_keys: DuplicateKeyPolicy::PassThrough,
            strict_booleans: true,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            with_snippet: false,
        };
        let root = serde_saphyr::from_reader_with_options(yaml, options)
            .map_err(|error| ConfigError::unreadable(origin, explain(&error)))?;
        let mut entries = Vec::new();
        match root {
            Node::Empty => {}
            Node::Map(children) => flatten("", children, &mut entries),
            Node::Text(_) => {
                return Err(ConfigError::unreadable(
                    origin,
                    format!("it must be {SYNTAX}"),
                ));
            }
        }
        self.with_entries(entries)
    }

    fn with_entries(self, mut entries: Vec<(String, Option<String>)>) -> Result<Self, ConfigError> {
        // As in Flink, a key's current name overrides an older one, wherever it stands.
        entries.sort_by_cached_key(|(name, _)| {
            KEYS.iter().any(|key| key.name.eq_ignore_ascii_case(name))
        });

        let mut config = self;
        let mut earlier = HashMap::new();
        for (name, text) in entries {
            match (Key::find(&name), text) {
                (Some(key), Some(text)) => {
                    config = config.set(&name, &text)?;
                    let value = (key.show)(&config.values);
                    if let Some(old) = earlier
                        .insert(key.name, value.clone())
                        .filter(|old| *old != value)
                    {
                        config.warn(name, format!("is set twice: {value} overrides {old}"));
                    }
                }
                (Some(_), None) => config.warn(name, "has no value, and is ignored".to_owned()),
                // YAML takes `key:value` under a heading for text, not for a mistake.
                (None, Some(text)) if is_section(&name) && !text.is_empty() => {
                    config.warn(
                        name,
                        format!("holds {text:?}, which is ignored: it must hold {SYNTAX}"),
                    );
                }
                (None, Some(_)) if is_meant_for_us(&name) => {
                    let nearest = Key::nearest(&name).name;
                    config.warn(
                        name,
                        format!("is unknown, and ignored: the nearest key is {nearest}"),
                    );
                }
                (None, _) => {}
            }
        }
        Ok(config)
    }

    fn warn(&mut self, key: String, reason: String) {
        self.warnings.push(ConfigWarning { key, reason });
    }
}

fn explain(error: &serde_saphyr::Error) -> String {
    match error.source() {
        Some(cause) => format!("{error}: {cause}"),
        None => format!(
            "{}. It must be {SYNTAX}",
            error.render_with_formatter(&UserMessageFormatter)
        ),
    }
}

fn is_section(name: &str) -> bool {
    let prefix = format!("{}.", name.to_ascii_lowercase());
    KEYS.iter().any(|key| key.name.starts_with(&prefix))
}

fn is_meant_for_us(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_near = |key: &Key| {
        // A known key under a stray parent is most likely a line indented too far.
        name.ends_with(key.name)
            || (name.len().abs_diff(key.name.len()) <= MAX_TYPOS
                && strsim::osa_distance(key.name, &name) <= MAX_TYPOS)
    };
    // A line indented with no-break spaces has lost its parents, so it may be anyone's.
    name.starts_with(char::is_whitespace)
        || NETWORK_PREFIXES
            .iter()
            .any(|concern| name.starts_with(concern))
        || KEYS.iter().any(is_near)
}

/// Joins nested keys with dots.
fn flatten(prefix: &str, children: Vec<(Node, Node)>, entries: &mut Vec<(String, Option<String>)>) {
    for (key, value) in children {
        let name = format!("{prefix}{}", key.into_text());
        match value {
            Node::Empty => entries.push((name, None)),
            Node::Text(text) => entries.push((name, Some(text))),
            Node::Map(children) => flatten(&format!("{name}."), children, entries),
        }
    }
}

/// Any YAML. Scalars and lists become the text that `-D` would give for them.
enum Node {
    Empty,
    Text(String),
    Map(Vec<(Node, Node)>),
}

impl Node {
    fn into_text(self) -> String {
        match self {
            Self::Empty => "null".to_owned(),
            Self::Text(text) => text,
            Self::Map(_) => "{...}".to_owned(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_as_text {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Text(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value, a list or a mapping")
    }

    visit_as_text!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Empty)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element::<Node>()? {
            items.push(item.into_text());
        }
        Ok(Node::Text(items.join(",")))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut children = Vec::new();
        while let Some(child) = map.next_entry()? {
            children.push(child);
        }
        Ok(Node::Map(children))
    }
}
