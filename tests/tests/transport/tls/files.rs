//! PEM as people really save it, and the mistakes that they really make.

use std::fs;

use ringweir::Tls;
use ringweir_tests::{Authority, Credentials, Pair};

use super::{assert_says, small};

#[test]
fn pem_from_any_editor_gives_the_same_chain_key_and_authorities() {
    let edits: [fn(&str) -> String; 6] = [
        |pem| pem.replace('\n', "\r\n"),
        |pem| pem.replace("-----BEGIN", "\u{feff}-----BEGIN"),
        |pem| pem.replace("-----\n-----", "----------").trim().to_owned(),
        |pem| format!("  {}", pem.replace('\n', " \n  ")),
        |pem| format!("subject=CN = Zoë\n\n{pem}\nthe end"),
        |pem| pem.replace('\n', "\n\n"),
    ];
    // A link needs the second certificate of the chain, and the second of the authorities.
    let node = Authority::new("ours")
        .intermediate("branch")
        .issue("a.test");
    let authorities = Authority::new("other").issue("b.test").authority + &node.authority;

    for edit in edits {
        let tls = Tls::from_pem(edit(&node.certificate), edit(&node.key), edit(&authorities));
        Pair::connected(small().tls(tls.unwrap()));
    }
}

#[test]
fn one_file_can_hold_both_the_key_and_the_certificate() {
    let node = Authority::new("ours").issue("a.test");
    let both = node.key + &node.certificate;

    Pair::connected(small().tls(Tls::from_pem(&both, &both, node.authority).unwrap()));
}

#[test]
fn a_bad_file_is_named_with_the_remedy() {
    let authority = Authority::new("ours");
    let Credentials {
        certificate,
        key,
        authority: root,
    } = authority.issue("a.test");
    let other_key = authority.issue("b.test").key;
    let not_der = |label| format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n");
    let utf16 = certificate
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let cases: [(&str, Vec<u8>, &str); 15] = [
        ("node.pem", vec![], "it is empty"),
        ("node.key", b"\r\n".into(), "it is empty"),
        ("ca.pem", vec![], "it is empty"),
        (
            "node.pem",
            key.clone().into(),
            "-----BEGIN CERTIFICATE-----",
        ),
        (
            "node.key",
            root.clone().into(),
            "-----BEGIN PRIVATE KEY-----",
        ),
        ("node.pem", utf16, "UTF-16"),
        ("node.pem", certificate[..200].into(), "cut short"),
        ("node.key", key[..100].into(), "cut short"),
        (
            "node.key",
            other_key.into(),
            "does not match the TLS certificate",
        ),
        (
            "node.pem",
            (root.clone() + &certificate).into(),
            "own certificate before",
        ),
        (
            "node.key",
            not_der("ENCRYPTED PRIVATE KEY").into(),
            "passphrase",
        ),
        ("node.key", not_der("PRIVATE KEY").into(), "ECDSA"),
        ("node.pem", not_der("CERTIFICATE").into(), "X.509 version 3"),
        (
            "ca.pem",
            (root.clone() + &not_der("CERTIFICATE")).into(),
            "number 2",
        ),
        (
            "node.pem",
            certificate.repeat(60).into(),
            "the limit is 16384",
        ),
    ];
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    let load = || Tls::from_files(path("node.pem"), path("node.key"), path("ca.pem"));
    assert_says(load().unwrap_err(), "node.pem\": No such file");

    for (name, content, remedy) in cases {
        fs::write(path("node.pem"), &certificate).unwrap();
        fs::write(path("node.key"), &key).unwrap();
        fs::write(path("ca.pem"), &root).unwrap();
        load().unwrap();
        fs::write(path(name), content).unwrap();

        let error = load().unwrap_err().to_string();

        assert_says(&error, name);
        assert_says(&error, remedy);
        assert!(!error.contains(&key[30..60]), "{error} quotes the key");
    }
    let endless = Tls::from_files("/dev/zero", path("node.key"), path("ca.pem"));
    assert_says(endless.unwrap_err(), "too much for a PEM file");
}
