//! The host's RDMA devices, and what keeps a node from linking over them.

use ringweir::Config;

use super::checks::{Check, Status};

#[cfg(not(feature = "rdma"))]
pub(super) fn check(_config: Config, _arena_bytes: u64) -> Check {
    Check {
        name: "rdma",
        status: Status::Ok,
        finding: "not in this build: rdma:// needs the cargo feature `rdma`".to_owned(),
        fix: None,
    }
}

/// Lists the ports, and has a node register its arena with one, by listening for a moment.
#[cfg(feature = "rdma")]
pub(super) fn check(config: Config, arena_bytes: u64) -> Check {
    let listen = move || {
        ringweir::Node::new(config)?
            .core(0)?
            .listen_on("rdma://0.0.0.0:0")
    };
    let (status, finding) = match ringweir_engine::verbs::ports() {
        Err(error) => (Status::Warning, error.to_string()),
        Ok(ports) => {
            let ports = Vec::from_iter(ports.iter().map(ToString::to_string)).join(", ");
            // On another thread, because taking a core pins it.
            match std::thread::spawn(listen)
                .join()
                .expect("listening does not panic")
            {
                Ok(_) => (Status::Ok, ports),
                Err(error) => (Status::Warning, format!("{ports}: {error}")),
            }
        }
    };
    Check {
        name: "rdma",
        status,
        finding,
        fix: Some(super::fixes::Fix::rdma(arena_bytes)),
    }
}
