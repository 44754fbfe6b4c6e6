//! Why a session ended, and whether to try again.
//!
//! A failure is final only if damage on the way cannot explain it. Certificates, and the alerts
//! about them, travel encrypted, so a flipped bit shows as a record that does not decrypt and never
//! as a bad certificate. The hellos travel in the clear, so no complaint about them is final.

use std::io;
use std::time::{Duration, UNIX_EPOCH};

use rustls::pki_types::UnixTime;
use rustls::{AlertDescription, CertificateError, Error, InvalidMessage};

pub(super) struct Failure {
    is_refusal: bool,
    /// In these words "its" is the peer's.
    cause: String,
}

impl Failure {
    /// The cause may quote a certificate, which is the peer's text.
    fn refusal(cause: &str) -> Failure {
        Failure {
            is_refusal: true,
            cause: cause.replace(char::is_control, " "),
        }
    }

    fn passing(cause: impl Into<String>) -> Failure {
        Failure {
            is_refusal: false,
            cause: cause.into(),
        }
    }

    pub(super) fn of_socket(error: &io::Error) -> Failure {
        Failure::passing(error.to_string())
    }

    pub(super) fn cut_short() -> Failure {
        Failure::passing("the peer closed the connection during the TLS handshake")
    }

    pub(super) fn plain_peer() -> Failure {
        Failure::refusal(
            "it does not use TLS, and this node does. Use TLS at both ends, or at neither",
        )
    }

    pub(super) fn long_handshake(limit_bytes: usize) -> Failure {
        Failure::passing(format!(
            "the peer's TLS handshake is over the limit of {limit_bytes} bytes"
        ))
    }

    pub(super) fn of_tls(error: &Error) -> Failure {
        match error {
            Error::NoCertificatesPresented => Failure::refusal(
                "it showed no certificate. Give it one from an authority that this node trusts",
            ),
            Error::InvalidCertificate(fault) => Failure::refusal(&their_certificate(fault)),
            Error::AlertReceived(alert) if let Some(cause) = our_certificate(*alert) => {
                Failure::refusal(cause)
            }
            Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
                Failure::passing("the peer sent something that is not TLS")
            }
            Error::DecryptError => Failure::passing("a TLS record was damaged"),
            error => Failure::passing(format!("TLS failed: {error}")),
        }
    }

    pub(super) fn is_refusal(&self) -> bool {
        self.is_refusal
    }

    pub(super) fn to_error(&self) -> io::Error {
        let kind = if self.is_refusal {
            io::ErrorKind::PermissionDenied
        } else {
            io::ErrorKind::Other
        };
        io::Error::new(kind, self.cause.as_str())
    }
}

fn their_certificate(fault: &CertificateError) -> String {
    let date = |time: &UnixTime| {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs()))
    };
    match fault {
        CertificateError::ExpiredContext { not_after, .. } => format!(
            "its certificate expired at {}. Renew it, or check this host's clock",
            date(not_after)
        ),
        CertificateError::NotValidYetContext { not_before, .. } => format!(
            "its certificate is not valid until {}. Check this host's clock",
            date(not_before)
        ),
        // A bad signature is what another authority of the same name looks like.
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            "its certificate is not from an authority that this node trusts. Give it one that is, \
             with any intermediate certificates after it, or trust its authority here"
                .to_owned()
        }
        CertificateError::NotValidForNameContext { .. } => {
            format!("{fault}. Dial it by a name that it has, or add this one to its subjectAltName")
        }
        CertificateError::InvalidPurposeContext { .. } => {
            format!("its {fault}. Issue it with extendedKeyUsage=serverAuth,clientAuth")
        }
        CertificateError::Other(fault) => format!(
            "its certificate cannot be used ({fault}). It needs one of X.509 version 3, with \
             basicConstraints=CA:FALSE, that an authority issued"
        ),
        fault => format!("its certificate cannot be used ({fault}). Issue it again"),
    }
}

/// What the peer's alert says of this node's certificate, if that is what it is about.
fn our_certificate(alert: AlertDescription) -> Option<&'static str> {
    Some(match alert {
        AlertDescription::CertificateExpired => {
            "it says that this node's certificate has expired, or is not valid yet. Renew it, or \
             check the peer's clock"
        }
        AlertDescription::UnknownCA | AlertDescription::DecryptError => {
            "it does not trust the authority of this node's certificate. Use one from an authority \
             that it trusts, with any intermediate certificates after it"
        }
        AlertDescription::BadCertificate => {
            "it refused this node's certificate. If it dialled, check that the name it dialled is \
             in the certificate's subjectAltName"
        }
        AlertDescription::UnsupportedCertificate => {
            "it says that this node's certificate is for another use. Issue it with \
             extendedKeyUsage=serverAuth,clientAuth"
        }
        AlertDescription::CertificateUnknown
        | AlertDescription::CertificateRevoked
        | AlertDescription::CertificateRequired
        | AlertDescription::AccessDenied => {
            "it refused this node's certificate. The peer's own error says why"
        }
        _ => return None,
    })
}
