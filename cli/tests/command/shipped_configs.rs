//! Each file in `config/` carries a real transfer.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::process::{Process, RINGWEIR, skip};
use crate::rig::{MIB, Rig, names_in};

#[test]
fn files_arrive_under_each_shipped_configuration() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../config");
    let names = names_in(&folder);
    assert!(names.len() >= 3, "{names:?}");
    for name in names {
        let rig = Rig::new();
        // The checkout's path may have spaces, at which the rig would split it.
        let config = rig.root.path().join(&name);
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
        let mut files = rig.files("small", 20, 1000);
        files.extend([rig.file("empty", 0), rig.file("large", 8 * MIB + 1)]);

        let (sent, received) = rig.transfer(&files, &flags, &flags);

        for exit in [sent, received] {
            assert_eq!(exit.succeeded().json()["files"], files.len(), "{name}");
        }
        rig.assert_received(&files);
    }
}
