//! Runs the `rpc` example's server and clients as separate processes.

use std::io::{BufRead, BufReader};
use std::process::{self, Child, Command, Stdio};

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn a_server_answers_each_of_its_clients_calls_over_tcp_and_shared_memory() {
    let shared_memory = format!("ipc://@ringweir-rpc-example-{}", process::id());
    for (address, clients) in [("127.0.0.1:0", 2), (&*shared_memory, 1)] {
        let mut serve = Command::new(env!("CARGO_BIN_EXE_rpc"));
        let serve = serve.args(["serve", address]).stdout(Stdio::piped());
        let mut server = Server(serve.spawn().unwrap());
        let mut printed = BufReader::new(server.0.stdout.take().unwrap()).lines();
        let bound = printed.next().unwrap().unwrap().replace("serving on ", "");

        let start = |_| {
            let mut call = Command::new("timeout");
            call.args(["120", env!("CARGO_BIN_EXE_rpc"), "call", &bound]);
            call.stdout(Stdio::piped()).spawn().unwrap()
        };
        for client in (0..clients).map(start).collect::<Vec<_>>() {
            let output = client.wait_with_output().unwrap();
            assert!(output.status.success(), "{}", output.status);
            assert_eq!(output.stdout, b"2000 calls answered\n");
        }
    }
}
