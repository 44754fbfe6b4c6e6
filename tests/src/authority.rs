//! Certificates, made afresh for each test.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};
use ringweir::Tls;

/// A certificate authority.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    root: String,
    /// What follows a node's own certificate in its chain.
    intermediates: String,
}

/// What a node is given, in PEM.
#[derive(Clone)]
pub struct Credentials {
    /// Its certificate, and any intermediates.
    pub certificate: String,
    /// Its private key.
    pub key: String,
    /// The authority that it trusts.
    pub authority: String,
}

impl Credentials {
    /// Loads them.
    pub fn tls(&self) -> Tls {
        Tls::from_pem(&self.certificate, &self.key, &self.authority).unwrap()
    }

    /// The same certificate, at a node that trusts another authority.
    pub fn trusting(self, other: &Authority) -> Credentials {
        Credentials {
            authority: other.root.clone(),
            ..self
        }
    }
}

fn authority_named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

impl Authority {
    /// A root.
    pub fn new(name: &str) -> Authority {
        let key = KeyPair::generate().unwrap();
        let issuer = CertifiedIssuer::self_signed(authority_named(name), key).unwrap();
        Authority {
            root: issuer.pem(),
            issuer,
            intermediates: String::new(),
        }
    }

    /// An authority under this one.
    pub fn intermediate(&self, name: &str) -> Authority {
        let key = KeyPair::generate().unwrap();
        let issuer = CertifiedIssuer::signed_by(authority_named(name), key, &self.issuer).unwrap();
        Authority {
            root: self.root.clone(),
            intermediates: issuer.pem() + &self.intermediates,
            issuer,
        }
    }

    /// Credentials for `name` and for 127.0.0.1.
    pub fn issue(&self, name: &str) -> Credentials {
        self.issue_with(&[name, "127.0.0.1"], |_| {})
    }

    /// Like [`issue`](Self::issue), but they expired as 2020 began.
    pub fn issue_expired(&self, name: &str) -> Credentials {
        self.issue_with(&[name, "127.0.0.1"], |params| {
            params.not_after = date_time_ymd(2020, 1, 1);
        })
    }

    /// Credentials for just these names, as `amend` leaves them.
    pub fn issue_with(
        &self,
        names: &[&str],
        amend: impl FnOnce(&mut CertificateParams),
    ) -> Credentials {
        let names: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
        let mut params = CertificateParams::new(names).unwrap();
        amend(&mut params);
        let key = KeyPair::generate().unwrap();
        Credentials {
            certificate: params.signed_by(&key, &self.issuer).unwrap().pem() + &self.intermediates,
            key: key.serialize_pem(),
            authority: self.root.clone(),
        }
    }
}
