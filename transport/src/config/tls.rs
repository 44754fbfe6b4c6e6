//! A node's certificate, key and authority: read from PEM, and checked before any link needs them.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{CertificateError, CipherSuite, ClientConfig, RootCertStore, ServerConfig};

use super::{Config, ConfigError};

/// The largest certificate chain, in DER. It bounds what a handshake can make a node hold.
pub(crate) const MAX_CHAIN_BYTES: usize = 16 << 10;

/// The largest PEM file: many times the size of a bundle of all the public authorities.
const MAX_FILE_BYTES: u64 = 4 << 20;

const CHAIN: &str = "the TLS certificate";
const KEY: &str = "the TLS key";
const AUTHORITY: &str = "the TLS authority";

/// What a node needs for mutual TLS: who it is, and whom it trusts. See [`Config::tls`].
///
/// ```no_run
/// use ringweir::{Config, Node, Tls};
///
/// let tls = Tls::from_files("node.pem", "node.key", "ca.pem")?;
/// let node = Node::new(Config::default().tls(tls))?;
/// # Ok::<(), ringweir::Error>(())
/// ```
#[derive(Clone)]
pub struct Tls {
    pub(crate) client: Arc<ClientConfig>,
    pub(crate) server: Arc<ServerConfig>,
    pub(crate) sources: TlsSources,
}

/// The PEM text of the certificate, the key and the authority, and where each came from.
#[derive(Clone, PartialEq)]
pub(crate) struct TlsSources(Arc<[Pem; 3]>);

impl Config {
    /// Puts every link that goes over TCP, dialled or accepted, under mutual TLS 1.3. The node then
    /// makes no plain link.
    ///
    /// Every byte is copied on its way in or out, and counts in
    /// [`copied_bytes`](crate::metrics::Counters::copied_bytes).
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }
}

impl Tls {
    /// Reads three PEM files. One file may serve as more than one of them.
    ///
    /// - `certificate`: this node's, followed by any intermediate certificates.
    /// - `key`: its private key, with no passphrase.
    /// - `authority`: one or more certificates. A peer's must be issued under one of them.
    ///
    /// A node reads them again every second, on a thread of its own. Within two seconds of a
    /// change, new connections use the new files, and links go on. Files that cannot be used
    /// change nothing, and are logged as a warning. A pipe is read only now.
    ///
    /// # Errors
    /// Names the file that cannot be read or does not hold what it should, or the two that do not
    /// belong together. Dates and names are the peer's to check, in each handshake.
    pub fn from_files(
        certificate: impl AsRef<Path>,
        key: impl AsRef<Path>,
        authority: impl AsRef<Path>,
    ) -> Result<Tls, ConfigError> {
        TlsSources(Arc::new([
            Pem::open(CHAIN, certificate.as_ref())?,
            Pem::open(KEY, key.as_ref())?,
            Pem::open(AUTHORITY, authority.as_ref())?,
        ]))
        .load()
    }

    /// Like [`from_files`](Self::from_files), from what the files would hold. These never change.
    ///
    /// # Errors
    /// Names the one that does not hold what it should, or the two that do not belong together.
    pub fn from_pem(
        certificate: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
        authority: impl AsRef<[u8]>,
    ) -> Result<Tls, ConfigError> {
        TlsSources(Arc::new([
            Pem::new(CHAIN.to_owned(), certificate.as_ref()),
            Pem::new(KEY.to_owned(), key.as_ref()),
            Pem::new(AUTHORITY.to_owned(), authority.as_ref()),
        ]))
        .load()
    }
}

impl TlsSources {
    pub(crate) fn has_files(&self) -> bool {
        self.0.iter().any(|pem| pem.path.is_some())
    }

    /// Returns what the same files hold now.
    pub(crate) fn reread(&self) -> Result<TlsSources, ConfigError> {
        let [chain, key, authority] = self.0.each_ref().map(Pem::reread);
        Ok(TlsSources(Arc::new([chain?, key?, authority?])))
    }

    pub(crate) fn load(self) -> Result<Tls, ConfigError> {
        let [chain, key, authority] = &*self.0;
        let provider = Arc::new(provider());
        let own = Arc::new(SingleCertAndKey::from(certified_key(
            chain, key, &provider,
        )?));
        let roots = Arc::new(authority.roots()?);
        // A node has one certificate to show, so a list of authorities would not help it choose.
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
            .clear_root_hint_subjects()
            .build()
            .map_err(|error| authority.refuse(error))?;

        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])
            .expect("ring has TLS 1.3")
            .with_root_certificates(roots)
            .with_client_cert_resolver(own.clone());
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])
            .expect("ring has TLS 1.3")
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(own);
        // Every connection checks the certificates afresh, and cores share no cache and no lock.
        client.resumption = Resumption::disabled();
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        Ok(Tls {
            client: Arc::new(client),
            server: Arc::new(server),
            sources: self,
        })
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

/// Prefers AES-128, which has fewer rounds than AES-256 and is as strong as the key exchange.
fn provider() -> CryptoProvider {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, as docs/tls.md says"
    )]
    let mut provider = ring::default_provider();
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider
}

fn certified_key(
    chain: &Pem,
    key: &Pem,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, ConfigError> {
    let certificates = chain.chain()?;
    let signer = provider
        .key_provider
        .load_private_key(key.private_key()?)
        .map_err(|_| {
            key.refuse(
                "the key is damaged, or of a kind that is not supported. Use ECDSA on P-256 or \
                 P-384, Ed25519, or RSA of 2048 to 4096 bits",
            )
        })?;
    let certified = CertifiedKey::new(certificates, signer);
    certified.keys_match().map_err(|_| {
        key.refuse(format_args!(
            "it does not match {}. Give the key that the certificate was issued for, and put the \
             node's own certificate before any other",
            chain.origin
        ))
    })?;
    Ok(certified)
}

/// PEM text, and what to call it in an error. No error quotes the text, which may hold a key.
#[derive(Clone, PartialEq)]
struct Pem {
    origin: String,
    text: String,
    /// Set for a regular file, which can be read again. Absolute, in case the process changes
    /// its directory.
    path: Option<PathBuf>,
}

impl Pem {
    /// Puts each section at the start of a line, since the parser silently skips any other: one
    /// behind a byte-order mark, in indented text, or after a file with no last newline.
    fn new(origin: String, bytes: &[u8]) -> Pem {
        let text = String::from_utf8_lossy(bytes).replace("-----BEGIN", "\n-----BEGIN");
        let text = text.lines().flat_map(|line| [line.trim(), "\n"]).collect();
        Pem {
            origin,
            text,
            path: None,
        }
    }

    fn open(role: &str, path: &Path) -> Result<Pem, ConfigError> {
        let pem = Pem::read(format!("{role} {path:?}"), File::open(path))?;
        let path = path::absolute(path).ok().filter(|path| path.is_file());
        Ok(Pem { path, ..pem })
    }

    fn reread(&self) -> Result<Pem, ConfigError> {
        let Some(path) = &self.path else {
            return Ok(self.clone());
        };
        // Only a regular file is opened: a pipe would block, or give up another reader's bytes.
        let file = fs::metadata(path).and_then(|found| match found.is_file() {
            true => File::open(path),
            false => Err(io::Error::other("it is no longer a regular file")),
        });
        let pem = Pem::read(self.origin.clone(), file)?;
        Ok(Pem {
            path: self.path.clone(),
            ..pem
        })
    }

    fn read(origin: String, file: io::Result<File>) -> Result<Pem, ConfigError> {
        let mut bytes = Vec::new();
        match file.and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)) {
            Ok(len) if (len as u64) < MAX_FILE_BYTES => Ok(Pem::new(origin, &bytes)),
            Ok(_) => Err(ConfigError::unusable(
                &origin,
                "it is 4 MiB or more, which is too much for a PEM file. Check the path",
            )),
            Err(error) => Err(ConfigError::unusable(
                &origin,
                format_args!("{error}. Check the path, and that this user may read the file"),
            )),
        }
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
        match CertificateDer::pem_slice_iter(self.text.as_bytes()).collect::<Result<Vec<_>, _>>() {
            Ok(certificates) if certificates.is_empty() => Err(self.lacks("CERTIFICATE")),
            Ok(certificates) => Ok(certificates),
            Err(_) => Err(self.is_damaged()),
        }
    }

    fn chain(&self) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
        let chain = self.certificates()?;
        let bytes: usize = chain.iter().map(|certificate| certificate.len()).sum();
        if bytes > MAX_CHAIN_BYTES {
            return Err(self.refuse(format_args!(
                "its certificates take {bytes} bytes, and the limit is {MAX_CHAIN_BYTES}. Keep only \
                 the node's own and its intermediates"
            )));
        }
        ParsedCertificate::try_from(&chain[0]).map_err(|error| {
            self.refuse(format_args!(
                "its first certificate is not sound X.509 version 3 ({}). Issue it again, with a \
                 subjectAltName",
                fault(&error)
            ))
        })?;
        Ok(chain)
    }

    fn roots(&self) -> Result<RootCertStore, ConfigError> {
        let mut roots = RootCertStore::empty();
        for (number, certificate) in (1..).zip(self.certificates()?) {
            roots.add(certificate).map_err(|error| {
                self.refuse(format_args!(
                    "its certificate number {number} is not sound X.509 ({}). Remove it, or copy \
                     it again",
                    fault(&error)
                ))
            })?;
        }
        Ok(roots)
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, ConfigError> {
        PrivateKeyDer::from_pem_slice(self.text.as_bytes()).map_err(|error| match error {
            _ if self.text.contains("ENCRYPTED") => self.refuse(
                "it has a passphrase. Write a copy without one: openssl pkey -in OLD -out NEW",
            ),
            pem::Error::NoItemsFound => self.lacks("PRIVATE KEY"),
            _ => self.is_damaged(),
        })
    }

    fn lacks(&self, label: &str) -> ConfigError {
        let what = if self.text.trim().is_empty() {
            "it is empty"
        } else {
            "it holds something else, or is in DER or UTF-16"
        };
        self.refuse(format_args!(
            "{what}. Give PEM text with a line -----BEGIN {label}-----"
        ))
    }

    fn is_damaged(&self) -> ConfigError {
        self.refuse("its PEM text is damaged or cut short. Copy it again, from BEGIN to END")
    }

    fn refuse(&self, reason: impl fmt::Display) -> ConfigError {
        ConfigError::unusable(&self.origin, reason)
    }
}

/// The cause without rustls's wording, which would call the certificate the peer's.
fn fault(error: &rustls::Error) -> &dyn fmt::Display {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::Other(fault)) => fault,
        rustls::Error::InvalidCertificate(fault) => fault,
        error => error,
    }
}
