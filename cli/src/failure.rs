//! How a subcommand ends badly: a message on standard error, and an exit status.

use std::io::{self, Write};
use std::process::ExitCode;

use ringweir::ConfigError;

#[derive(Debug)]
pub(crate) enum Failure {
    /// The work was tried, and failed.
    Failed(String),
    /// The usage or the configuration is bad, so nothing was tried.
    Usage(String),
}

impl Failure {
    pub(crate) fn report(self) -> ExitCode {
        let (message, status) = match self {
            Self::Failed(message) => (message, 1),
            Self::Usage(message) => (message, 2),
        };
        // If standard error is closed, the status is all that can be said.
        let _ = writeln!(io::stderr(), "error: {message}");
        ExitCode::from(status)
    }

    /// For a result that could not be written to standard output.
    pub(crate) fn of_output(error: io::Error) -> Self {
        Self::Failed(format!("cannot write to standard output: {error}"))
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<ringweir::Error> for Failure {
    fn from(error: ringweir::Error) -> Self {
        match error.kind() {
            ringweir::ErrorKind::Config => Self::Usage(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}
