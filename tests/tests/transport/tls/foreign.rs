//! Clients that are not Ringweir nodes, and so can do what a node never would.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ringweir::{Event, Wait};
use ringweir_tests::{Authority, Credentials, End, TEST_TIMEOUT, on_each_driver};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{assert_says, both_ends, small};

const NEW: u16 = 0;
const RESUME: u16 = 1;
const WELCOME: u16 = 2;
const UNKNOWN_LINK: u16 = 9;

type ForeignClient = StreamOwned<ClientConnection, TcpStream>;

fn socket(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    socket
}

fn connect(
    address: SocketAddr,
    credentials: &Credentials,
    shows_certificate: bool,
) -> ForeignClient {
    let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate(&credentials.authority)).unwrap();
    #[allow(deprecated, reason = "the provider that the transport has")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots);
    let config = if shows_certificate {
        let key = PrivateKeyDer::from_pem_slice(credentials.key.as_bytes()).unwrap();
        let chain = vec![certificate(&credentials.certificate)];
        config.with_client_auth_cert(chain, key).unwrap()
    } else {
        config.with_no_client_auth()
    };
    let tls = ClientConnection::new(Arc::new(config), address.ip().into()).unwrap();
    StreamOwned::new(tls, socket(address))
}

/// Sends a hello, always with the same token, and returns the status of the answer.
fn greet(foreign: &mut ForeignClient, status: u16, epoch: u64) -> io::Result<u16> {
    let mut hello = b"RINGWEIR".to_vec();
    hello.extend([1, 1, status, u16::MAX].map(u16::to_le_bytes).concat());
    hello.extend([0, 2, 32 << 10, 32 << 10].map(u32::to_le_bytes).concat());
    hello.extend([7; 32]);
    hello.extend(epoch.to_le_bytes());
    hello.resize(124, 0);
    hello.extend(crc32c::crc32c(&hello).to_le_bytes());
    foreign.write_all(&hello)?;
    foreign.read_exact(&mut hello)?;
    Ok(u16::from_le_bytes([hello[12], hello[13]]))
}

/// Polls `end` while `visit` runs on another thread.
fn serve<T: Send>(end: &mut End, visit: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let visitor = scope.spawn(visit);
        while !visitor.is_finished() {
            let moment = Duration::from_millis(1);
            end.core.poll_timeout(Wait::Sleep, moment).unwrap();
            end.keep_events();
        }
        end.poll();
        visitor.join().unwrap()
    })
}

#[test]
fn a_client_with_no_certificate_gets_no_link() {
    on_each_driver(|config| {
        let credentials = Authority::new("ours").issue("server.test");
        let mut server = End::new(config.tls(credentials.tls()));
        let address = server.core.listen("127.0.0.1:0").unwrap();

        let answer = serve(&mut server, || {
            greet(&mut connect(address, &credentials, false), NEW, 1)
        });

        assert_says(answer.unwrap_err(), "CertificateRequired");
        let [Event::TurnedAway { error, .. }] = &server.events[..] else {
            panic!("the listener heard {:?}", server.events)
        };
        assert_says(error, "it showed no certificate");
    });
}

#[test]
fn a_stolen_token_is_of_no_use_to_another_valid_identity() {
    on_each_driver(|config| {
        let authority = Authority::new("ours");
        let (owner, other) = (authority.issue("owner.test"), authority.issue("other.test"));
        let mut server = End::new(config.tls(authority.issue("server.test").tls()));
        let address = server.core.listen("127.0.0.1:0").unwrap();
        let dial = |server: &mut End, credentials, status, epoch| {
            let mut foreign = connect(address, credentials, true);
            let answer = serve(server, || greet(&mut foreign, status, epoch).unwrap());
            (answer, foreign)
        };
        let (answer, _connection) = dial(&mut server, &owner, NEW, 1);
        assert_eq!(answer, WELCOME);
        let link = server.take_accepted().unwrap();

        assert_eq!(dial(&mut server, &other, RESUME, 9).0, UNKNOWN_LINK);
        assert_eq!(dial(&mut server, &other, NEW, 9).0, UNKNOWN_LINK);

        assert!(server.events.is_empty(), "{:?}", server.events);
        assert_eq!(dial(&mut server, &owner, RESUME, 2).0, WELCOME);
        assert!(matches!(
            server.events[..],
            [Event::Interrupted { .. }, Event::Resumed { .. }]
        ));
        let peer = server.core.peer_identity(link).unwrap();
        assert!(peer.is_valid_for("owner.test"));
    });
}

#[test]
fn a_handshake_that_is_over_the_limit_is_dropped_at_once() {
    let (_, server) = both_ends(small().handshake_timeout(2 * TEST_TIMEOUT));
    let mut server = End::new(server);
    let address = server.core.listen("127.0.0.1:0").unwrap();
    // Two full records of a client's hello that claims 60 KiB.
    let mut record = vec![0x16, 3, 1, 0x40, 0, 1, 0, 0xf0, 0];
    record.resize(5 + (16 << 10), 0);

    let answer = serve(&mut server, || {
        let mut socket = socket(address);
        socket.write_all(&record.repeat(2))?;
        socket.read(&mut [0])
    });

    match answer {
        Ok(len) => assert_eq!(len, 0),
        Err(error) => assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "it was kept"),
    }
    assert_eq!(server.counters().refused_connections, 1);
}
