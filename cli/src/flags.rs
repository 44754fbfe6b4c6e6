//! The flags that subcommands share, and the configuration that they add up to.

use std::io::{self, Write};
use std::path::PathBuf;

use ringweir::{Config, ConfigError};

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Flags {
    /// A YAML file with Flink's keys, flat or nested
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Set one key, over the file; may be repeated
    #[arg(short = 'D', value_name = "KEY=VALUE", value_parser = key_and_value)]
    definitions: Vec<(String, String)>,

    /// Which driver moves the bytes
    #[arg(long, value_parser = ["auto", "uring", "epoll"], ignore_case = true)]
    driver: Option<String>,

    /// Run one pinned core on each of these CPUs, such as 0,2-3 [default: one core, unpinned]
    #[arg(long, value_name = "LIST")]
    cores: Option<String>,

    /// Print the result as one JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

impl Flags {
    /// The file, then each `-D`, then the named flags. The file's warnings go to standard error.
    pub(crate) fn config(&self) -> Result<Config, ConfigError> {
        self.config_over(Config::default())
    }

    /// The same, over a subcommand's own defaults.
    pub(crate) fn config_over(&self, defaults: Config) -> Result<Config, ConfigError> {
        let mut config = match &self.config {
            Some(path) => defaults.with_yaml_file(path)?,
            None => defaults,
        };
        for warning in config.warnings() {
            // A warning that cannot be shown is no reason to stop.
            let _ = writeln!(io::stderr(), "warning: {warning}");
        }
        for (key, value) in &self.definitions {
            config = config.set(key, value)?;
        }
        for (key, value) in [
            ("ringweir.driver", &self.driver),
            ("ringweir.cores", &self.cores),
        ] {
            if let Some(value) = value {
                config = config.set(key, value)?;
            }
        }
        config.validate()?;
        Ok(config)
    }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text
        .split_once('=')
        .ok_or("write KEY=VALUE, such as taskmanager.memory.network.min=256mb")?;
    Ok((key.to_owned(), value.to_owned()))
}
