//! Each file in `config/` carries a real transfer.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::fixture::{Fixture, MIB, names_in};
use crate::process::{Process, RINGWEIR, skip};

#[test]
fn files_arrive_under_each_shipped_configuration() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../config");
    let names = names_in(&folder);
    assert!(names.len() >= 3, "{names:?}");
    for name in names {
        let fixture = Fixture::new();
        // The checkout's path may have spaces, at which the fixture would split it.
        let config = fixture.root.path().join(&name);
        fs::copy(folder.join(&name), &config).unwrap();
        let mut flags = format!("--config {}", config.display());

        let mut doctor = Command::new(RINGWEIR);
        doctor
            .args(["doctor", "--json"])
            .args(flags.split_whitespace());
        if Process::start(doctor).wait().json()["driver"].is_null() {
            skip(&format!(
                "the strict driver of {name}, which this host or user cannot have"
            ));
            flags += " -D ringweir.io.strict-driver=false";
        }
        let mut files = fixture.files("small", 20, 1000);
        files.extend([fixture.file("empty", 0), fixture.file("large", 8 * MIB + 1)]);

        let (sent, received) = fixture.transfer(&files, &flags, &flags);

        for exit in [sent, received] {
            assert_eq!(exit.succeeded().json()["files"], files.len(), "{name}");
        }
        fixture.assert_received(&files);
    }
}
