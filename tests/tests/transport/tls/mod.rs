//! Mutual TLS: who gets a link, what crosses it, and what a bad file is told.

mod admission;
mod files;
mod foreign;
mod renewal;
mod traffic;

use ringweir::Config;
use ringweir_tests::Authority;

/// `config` for a dialler named `client.test`, and for a listener named `server.test`.
fn both_ends(config: Config) -> (Config, Config) {
    let authority = Authority::new("ours");
    let end = |name| config.clone().tls(authority.issue(name).tls());
    (end("client.test"), end("server.test"))
}

fn small() -> Config {
    Config::default().arena_bytes(4 << 20).huge_pages(false)
}

#[track_caller]
fn assert_says(error: impl ToString, words: &str) {
    let error = error.to_string();
    assert!(error.contains(words), "{error:?} does not say {words:?}");
}
