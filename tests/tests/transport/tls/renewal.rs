//! Certificate files are renewed under a running node. The command's tests have the bad renewals,
//! whose report is a line of its log.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::{Duration, Instant};

use rcgen::DnType;
use ringweir::{Config, ErrorKind, Event, PeerIdentity, Tls};
use ringweir_tests::{
    Authority, Credentials, End, Pair, Pollable, Proxy, TEST_TIMEOUT, Traffic, assert_error,
    on_each_driver,
};
use tempfile::TempDir;

use super::small;

/// A node's files, laid out as Kubernetes mounts a secret: behind a link that is swapped.
struct Files(TempDir);

impl Files {
    fn new(credentials: &Credentials) -> Files {
        let files = Files(tempfile::tempdir().unwrap());
        files.swap(credentials);
        files
    }

    fn swap(&self, credentials: &Credentials) {
        let version = tempfile::tempdir_in(&self.0).unwrap().keep();
        write(&version, credentials);
        symlink(version, self.0.path().join("next")).unwrap();
        fs::rename(self.0.path().join("next"), self.0.path().join("live")).unwrap();
    }

    fn overwrite(&self, credentials: &Credentials) {
        write(&self.0.path().join("live"), credentials);
    }

    fn config(&self, config: &Config) -> Config {
        let path = |name| self.0.path().join("live").join(name);
        let tls = Tls::from_files(path("node.pem"), path("node.key"), path("ca.pem"));
        config.clone().tls(tls.unwrap())
    }
}

fn write(directory: &Path, credentials: &Credentials) {
    fs::write(directory.join("node.pem"), &credentials.certificate).unwrap();
    fs::write(directory.join("node.key"), &credentials.key).unwrap();
    fs::write(directory.join("ca.pem"), &credentials.authority).unwrap();
}

/// The client's identity and the server's, as each other sees them on the pair's link.
fn identities(pair: &Pair) -> [PeerIdentity; 2] {
    let client = pair.server.core.peer_identity(pair.server_link);
    let server = pair.client.core.peer_identity(pair.client_link);
    [client, server].map(|identity| identity.unwrap().clone())
}

/// Makes new links until one's identities are `wanted`. The pair keeps the link that it had.
fn dial_until(pair: &mut Pair, proxy: &Proxy, wanted: impl Fn([PeerIdentity; 2]) -> bool) {
    let (links, start) = ((pair.client_link, pair.server_link), Instant::now());
    loop {
        pair.relink(proxy.address());
        let is_wanted = wanted(identities(pair));
        pair.client.core.close(pair.client_link).unwrap();
        pair.wait_for(|pair| pair.server.outcome(pair.server_link))
            .unwrap();
        if is_wanted {
            break;
        }
        assert!(start.elapsed() < TEST_TIMEOUT, "the files were not read");
        pair.wait_out(Duration::from_millis(100));
    }
    (pair.client_link, pair.server_link) = links;
}

fn linked(client: Config, server: Config) -> (Pair, Proxy) {
    let (mut client, mut server) = (End::new(client), End::new(server));
    let proxy = Proxy::start(server.core.listen("127.0.0.1:0").unwrap(), 1);
    let link = client.core.connect(proxy.address()).unwrap();
    (Pair::over(client, server, link), proxy)
}

#[test]
fn new_handshakes_use_renewed_files_and_a_link_goes_on_and_resumes() {
    on_each_driver(|config| {
        let authority = Authority::new("ours");
        let client = Files::new(&authority.issue("client.test"));
        let server = Files::new(&authority.issue("server.test"));
        let (mut pair, proxy) = linked(client.config(&config), server.config(&config));
        let old = identities(&pair);

        client.overwrite(&authority.issue_with(&["127.0.0.1", "client.test"], |_| {}));
        server.swap(&authority.intermediate("branch").issue("server.test"));

        dial_until(&mut pair, &proxy, |new| {
            new[0] != old[0] && new[1] != old[1]
        });
        Traffic::mixed(1, 50).exchange(&mut pair);
        assert_eq!(pair.client.counters().reconnects, 0);
        proxy.reset_now();
        Traffic::mixed(2, 50).exchange(&mut pair);
        assert_eq!(pair.client.counters().reconnects, 1);
        assert_eq!(identities(&pair), old);
    });
}

#[test]
fn a_link_does_not_resume_with_a_certificate_for_other_names() {
    let authority = Authority::new("ours");
    let same_names = ["node.test", "127.0.0.1"];
    let others = [
        authority.issue("other.test"),
        authority.issue_with(&["node.test", "127.0.0.1", "127.0.0.2"], |_| {}),
        authority.issue_with(&same_names, |params| {
            params.distinguished_name.push(DnType::CommonName, "other");
        }),
    ];
    // Each case waits for its files to be read, so they run side by side.
    std::thread::scope(|scope| {
        for (other, end) in others.iter().flat_map(|other| [(other, 0), (other, 1)]) {
            let files = [(); 2].map(|()| Files::new(&authority.issue("node.test")));
            scope.spawn(move || {
                let (mut pair, proxy) =
                    linked(files[0].config(&small()), files[1].config(&small()));
                let old = identities(&pair);
                files[end].swap(other);
                dial_until(&mut pair, &proxy, |new| new[end] != old[end]);

                proxy.reset_now();

                let outcome = pair.wait_for(|pair| pair.client.outcome(pair.client_link));
                let (kind, words) = [
                    (ErrorKind::LinkLost, ""),
                    (ErrorKind::Protocol, "another certificate"),
                ][end];
                assert_error(&outcome.unwrap_err(), kind, &[words]);
            });
        }
    });
}

#[test]
fn a_renewed_authority_decides_who_gets_in() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let files = Files::new(&old.issue("server.test"));
    let client = small().tls(old.issue("client.test").tls());
    let (mut pair, proxy) = linked(client, files.config(&small()));

    files.swap(&old.issue("server.test").trusting(&new));

    while pair.server.first_turned_away().is_none() {
        let link = pair.client.core.connect(proxy.address()).unwrap();
        let is_answered = |event: &Event| match event {
            Event::Connected { link: its, .. } | Event::Closed { link: its, .. } => *its == link,
            _ => false,
        };
        pair.wait_until(|pair| pair.client.events.iter().any(is_answered));
        pair.client.core.abort_link(link, "only a probe").unwrap();
        pair.wait_out(Duration::from_millis(100));
        assert!(pair.client.events.len() < 1000, "the files were not read");
    }
    Traffic::mixed(1, 50).exchange(&mut pair);
    let newcomer = small().tls(new.issue("client.test").trusting(&old).tls());
    pair.client = End::new(newcomer);
    pair.relink(proxy.address());
    assert!(identities(&pair)[0].is_valid_for("client.test"));
}

#[test]
fn a_node_starts_with_what_the_files_hold_by_then() {
    let authority = Authority::new("ours");
    let files = Files::new(&authority.issue_expired("node.test"));
    let config = files.config(&small());

    files.swap(&authority.issue("renewed.test"));

    assert!(identities(&Pair::connected(config))[1].is_valid_for("renewed.test"));
}
