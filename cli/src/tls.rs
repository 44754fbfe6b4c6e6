//! The `--tls-*` flags, which come all three or not at all.

use std::path::PathBuf;

use ringweir::{ConfigError, Tls};

#[derive(clap::Args)]
#[command(next_help_heading = "Mutual TLS (all three, at both ends)")]
pub(crate) struct TlsFlags {
    /// This end's certificate in PEM, followed by any intermediates
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_ca"])]
    tls_cert: Option<PathBuf>,

    /// Its private key in PEM, with no passphrase
    #[arg(long, value_name = "FILE", requires_all = ["tls_cert", "tls_ca"])]
    tls_key: Option<PathBuf>,

    /// The authority in PEM; any peer with a certificate from it is let in
    #[arg(long, value_name = "FILE", requires_all = ["tls_cert", "tls_key"])]
    tls_ca: Option<PathBuf>,
}

impl TlsFlags {
    pub(crate) fn load(&self) -> Result<Option<Tls>, ConfigError> {
        match (&self.tls_cert, &self.tls_key, &self.tls_ca) {
            (Some(cert), Some(key), Some(ca)) => Tls::from_files(cert, key, ca).map(Some),
            (None, None, None) => Ok(None),
            _ => unreachable!("each of the flags requires the others"),
        }
    }
}
