//! A real node with a mock for its peer.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use ringweir::{Config, Error, Gate, LinkId, Partition};

use crate::mock::{Frame, Grant, Hello, Mock};
use crate::{End, Pollable};

/// A link between a node and a mock.
pub struct MockPair {
    /// The node.
    pub end: End,
    /// Its peer.
    pub mock: Mock,
    /// The link, as the node knows it.
    pub link: LinkId,
    /// Where the acceptor listens.
    pub address: SocketAddr,
}

impl Pollable for MockPair {
    fn turn(&mut self) {
        self.end.turn();
        self.mock.turn();
    }

    fn describe(&self) -> String {
        format!("{}\n{}", self.end.describe(), self.mock.describe())
    }
}

impl MockPair {
    /// The mock dials the node.
    pub fn new(config: Config) -> MockPair {
        MockPair::with(config, Hello::default())
    }

    /// The mock dials the node with `hello`.
    pub fn with(config: Config, hello: Hello) -> MockPair {
        MockPair::at(End::new(config), "127.0.0.1:0", hello)
    }

    /// `end` listens on `address`, and the mock dials it with `hello`.
    pub fn at(mut end: End, address: impl ToSocketAddrs, hello: Hello) -> MockPair {
        let address = end.core.listen(address).unwrap();
        let (mock, link) = end.accept_mock(address, hello);
        MockPair {
            end,
            mock,
            link,
            address,
        }
    }

    /// The node dials a mock at `listener`, which has received its hello and has not answered.
    pub fn dialled(config: Config, listener: &TcpListener, ours: Hello) -> MockPair {
        let (mut end, address) = (End::new(config), listener.local_addr().unwrap());
        let link = end.core.connect(address).unwrap();
        let mock = end.connect_to_mock(listener, ours);
        MockPair {
            end,
            mock,
            link,
            address,
        }
    }

    /// Has a new mock make a new link to the same node.
    pub fn start_over(&mut self) {
        let token = Hello::default().token;
        let hello = Hello {
            token,
            status: Hello::NEW,
            position: 0,
            ..self.mock.ours.clone()
        };
        (self.mock, self.link) = self.end.accept_mock(self.address, hello);
    }

    /// Dials again to resume, and returns the node's position.
    pub fn resume(&mut self) -> u64 {
        self.mock = self
            .end
            .mock_handshake(self.address, self.mock.resumption());
        assert_eq!(self.mock.status(), Some(Hello::WELCOME));
        self.mock.theirs.as_ref().unwrap().position
    }

    /// Waits for a frame that is `wanted`, and takes it.
    #[track_caller]
    pub fn expect_frame(&mut self, mut wanted: impl FnMut(&Frame) -> bool) -> Frame {
        self.wait_for(|pair| pair.mock.take(&mut wanted))
    }

    /// Waits until the node has acted on all that the mock has sent, and the link is still up.
    #[track_caller]
    pub fn sync(&mut self) {
        let stamp = fastrand::u64(..);
        self.mock.send([Frame::Ping(stamp)]);
        self.wait_until(|pair| {
            assert!(!pair.mock.is_closed, "{}", pair.describe());
            pair.mock
                .take(|frame| *frame == Frame::Pong(stamp))
                .is_some()
        });
    }

    /// Opens a channel from the mock's sender 0 to the node. Returns the first grant too.
    pub fn inbound(&mut self, name: &str) -> (Gate, Grant) {
        let gate = self.end.core.gate([(self.link, name)]).unwrap();
        self.mock.send([Frame::DeclareSender(0, name.into())]);
        let grant = self.wait_for(|pair| {
            pair.mock.received.iter().find_map(|frame| match frame {
                Frame::DeclareReceiver(_, declared, grant) if declared == name => Some(*grant),
                _ => None,
            })
        });
        (gate, grant)
    }

    /// Opens a channel from the node to the mock's receiver 0.
    pub fn outbound(&mut self, name: &str, grant: Grant) -> Partition {
        let partition = self.end.core.partition([(self.link, name)]).unwrap();
        self.mock
            .send([Frame::DeclareReceiver(0, name.into(), grant)]);
        self.sync();
        partition
    }

    /// Waits for the link to end, which must be with an error.
    #[track_caller]
    pub fn link_error(&mut self) -> Error {
        self.wait_for(|pair| pair.end.outcome(pair.link))
            .unwrap_err()
    }

    /// Like [`link_error`](Self::link_error), and the mock must be told the same.
    #[track_caller]
    pub fn reported_error(&mut self) -> Error {
        let error = self.link_error();
        let told = self.expect_frame(|frame| matches!(frame, Frame::Fail(_)));
        assert_eq!(told, Frame::Fail(error.to_string()));
        error
    }
}

impl End {
    /// Has a mock say `hello` at `address`, and waits until it is answered or dropped.
    #[track_caller]
    pub fn mock_handshake(&mut self, address: SocketAddr, hello: Hello) -> Mock {
        let mut mock = Mock::dial(address, hello);
        (self, &mut mock).wait_until(|(_, mock)| mock.theirs.is_some() || mock.is_closed);
        mock
    }

    /// Has a mock make a new link to this core.
    #[track_caller]
    pub fn accept_mock(&mut self, address: SocketAddr, hello: Hello) -> (Mock, LinkId) {
        let mock = self.mock_handshake(address, hello);
        assert_eq!(mock.status(), Some(Hello::WELCOME), "{}", self.describe());
        (mock, self.take_accepted().unwrap())
    }

    /// Waits until this core has dialled `listener`, and a mock there has its hello.
    #[track_caller]
    pub fn connect_to_mock(&mut self, listener: &TcpListener, ours: Hello) -> Mock {
        listener.set_nonblocking(true).unwrap();
        let mut mock = Mock::on(self.wait_for(|_| listener.accept().ok()).0, ours);
        (self, &mut mock).wait_until(|(_, mock)| mock.theirs.is_some());
        mock
    }
}
