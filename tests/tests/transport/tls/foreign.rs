//! Clients that are not Ringweir nodes, and so can do what a node never would.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ringweir::{Event, Wait};
use ringweir_tests::{Authority, Credentials, End, PATIENCE, on_each_driver};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{assert_says, both_ends, small};

const NEW: u16 = 0;
const RESUME: u16 = 1;
const WELCOME: u16 = 2;
const UNKNOWN_LINK: u16 = 9;

type Client = StreamOwned<ClientConnection, TcpStream>;

fn socket(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn client(address: SocketAddr, credentials: &Credentials, shows_certificate: bool) -> Client {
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

/// Sends a hello, always with the same token, and gives the status of the answer.
fn greet(client: &mut Client, status: u16, epoch: u64) -> io::Result<u16> {
    let mut hello = b"RINGWEIR".to_vec();
    hello.extend([1, 1, status, u16::MAX].map(u16::to_le_bytes).concat());
    hello.extend([0, 2, 32 << 10, 32 << 10].map(u32::to_le_bytes).concat());
    hello.extend([7; 32]);
    hello.extend(epoch.to_le_bytes());
    hello.resize(124, 0);
    hello.extend(crc32c::crc32c(&hello).to_le_bytes());
    client.write_all(&hello)?;
    client.read_exact(&mut hello)?;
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
        let credentials = Authority::new("ours").issue("far.test");
        let mut far = End::new(config.tls(credentials.tls()));
        let address = far.core.listen("127.0.0.1:0").unwrap();

        let answer = serve(&mut far, || {
            greet(&mut client(address, &credentials, false), NEW, 1)
        });

        assert_says(answer.unwrap_err(), "CertificateRequired");
        let [Event::TurnedAway { error, .. }] = &far.events[..] else {
            panic!("the listener heard {:?}", far.events)
        };
        assert_says(error, "it showed no certificate");
    });
}

#[test]
fn a_stolen_token_is_of_no_use_to_another_valid_identity() {
    on_each_driver(|config| {
        let authority = Authority::new("ours");
        let (owner, other) = (authority.issue("owner.test"), authority.issue("other.test"));
        let mut far = End::new(config.tls(authority.issue("far.test").tls()));
        let address = far.core.listen("127.0.0.1:0").unwrap();
        let dial = |far: &mut End, credentials, status, epoch| {
            let mut client = client(address, credentials, true);
            let answer = serve(far, || greet(&mut client, status, epoch).unwrap());
            (answer, client)
        };
        let (answer, _connection) = dial(&mut far, &owner, NEW, 1);
        assert_eq!(answer, WELCOME);
        let link = far.take_accepted().unwrap();

        assert_eq!(dial(&mut far, &other, RESUME, 9).0, UNKNOWN_LINK);
        assert_eq!(dial(&mut far, &other, NEW, 9).0, UNKNOWN_LINK);

        assert!(far.events.is_empty(), "{:?}", far.events);
        assert_eq!(dial(&mut far, &owner, RESUME, 2).0, WELCOME);
        assert!(matches!(far.events[..], [Event::Resumed { .. }]));
        let peer = far.core.peer_identity(link).unwrap();
        assert!(peer.is_valid_for("owner.test"));
    });
}

#[test]
fn a_handshake_that_is_over_the_limit_is_dropped_at_once() {
    let (_, far) = both_ends(small().handshake_timeout(2 * PATIENCE));
    let mut far = End::new(far);
    let address = far.core.listen("127.0.0.1:0").unwrap();
    // Two full records of a client's hello that claims 60 KiB.
    let mut record = vec![0x16, 3, 1, 0x40, 0, 1, 0, 0xf0, 0];
    record.resize(5 + (16 << 10), 0);

    let answer = serve(&mut far, || {
        let mut socket = socket(address);
        socket.write_all(&record.repeat(2))?;
        socket.read(&mut [0])
    });

    match answer {
        Ok(len) => assert_eq!(len, 0),
        Err(error) => assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "it was kept"),
    }
    assert_eq!(far.counters().refused_connections, 1);
}
