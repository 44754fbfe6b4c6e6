//! `ringweir plan`, and the flags that all subcommands share, as a script sees them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

struct Ran {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Ran {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}", self.stderr))
    }
}

fn run(file: Option<&Path>, args: &str) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringweir"));
    command.arg("plan").args(args.split_whitespace());
    if let Some(file) = file {
        command.arg("--config").arg(file);
    }
    let output = command.output().unwrap();
    Ran {
        status: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

fn plan(args: &str) -> Ran {
    run(None, args)
}

fn plan_with(yaml: impl AsRef<[u8]>, args: &str) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, yaml).unwrap();
    run(Some(file.path()), args)
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

#[test]
fn groups_of_partitions_and_gates_add_up() {
    let ran = plan("--partitions 20x16 --gates 15x16 --gates 5X16 --links 4 --json");

    let json = ran.json();
    assert_eq!(ran.status, 0);
    assert_eq!(json["segment_bytes"], 32768);
    assert_eq!(json["arena_segments"], 2048);
    assert_eq!(json["required_segments"], 1140);
    assert_eq!(json["head_segments"], 8);
    assert_eq!(json["fits"], true);
    assert_eq!(json["buffer_timeout_ns"], 0);
}

#[test]
fn a_topology_that_does_not_fit_fails_with_a_size_that_would() {
    let ran = plan("--gates 100x16 --json");
    assert_eq!((ran.status, &ran.json()["fits"]), (1, &false.into()));
    assert!(
        ran.stderr
            .contains("required 4000, but only 2048 available")
    );
    assert!(ran.stderr.contains("at least 125mb"));

    assert_eq!(
        plan("--gates 100x16 -D taskmanager.memory.network.min=125mb").status,
        0
    );
}

#[test]
fn an_arena_larger_than_the_machine_can_be_planned() {
    let ran =
        plan("-Dtaskmanager.memory.network.min=16tb -Dtaskmanager.memory.network.max=16tb --json");
    assert_eq!(ran.json()["arena_segments"], 1 << 29);
}

#[test]
fn a_buffer_timeout_that_is_off_is_null() {
    let json = plan("-D execution.buffer-timeout=-1 --json").json();
    assert_eq!(json.get("buffer_timeout_ns"), Some(&Value::Null));
}

#[test]
fn the_configuration_in_force_is_a_file_that_reads_back() {
    let first = plan("--cores 0,2-3 --driver epoll -D execution.buffer-timeout=off");
    assert!(first.stdout.contains("ringweir.cores: 0,2,3\n"));

    let second = plan_with(&first.stdout, "");

    assert_eq!(
        (second.stdout, second.stderr),
        (first.stdout, String::new())
    );
}

#[test]
fn a_definition_overrides_the_file_and_a_named_flag_overrides_both() {
    let json = plan_with(
        "execution.buffer-timeout: 100\nringweir.driver: uring",
        "--driver epoll -D ringweir.driver=auto -D execution.buffer-timeout=2ms --json",
    )
    .json();

    assert_eq!(json["buffer_timeout_ns"], 2_000_000);
    assert_eq!(json["config"]["ringweir.driver"], "epoll");
}

#[test]
fn an_unknown_key_is_a_warning_in_a_file_and_an_error_as_a_flag() {
    let in_file = plan_with("ringweir.link.checksum: true", "--json");
    let as_flag = plan("-D ringweir.link.checksum=true");

    assert_eq!((in_file.status, as_flag.status), (0, 2));
    assert_eq!(in_file.json()["fits"], true);
    assert!(in_file.stderr.contains("ringweir.link.checksums"));
    assert!(as_flag.stderr.contains("ringweir.link.checksums"));
}

#[test]
fn bad_usage_or_configuration_exits_2_and_names_the_cause() {
    for (args, cause) in [
        ("--gates 20", "COUNTxWIDTH"),
        ("--partitions 2x0", "at least 1"),
        ("--driver kqueue", "epoll"),
        ("--cores 3-1", "0,2-3"),
        ("-D ringweir.cores", "KEY=VALUE"),
        ("-D taskmanager.memory.segment-size=33kb", "power of two"),
        (
            "-D taskmanager.memory.network.min=2gb",
            "taskmanager.memory.network.max",
        ),
        ("--config missing.yaml", "missing.yaml"),
        ("--config .", "directory"),
    ] {
        let ran = plan(args);
        assert_eq!((ran.status, &*ran.stdout), (2, ""), "{args}");
        assert!(ran.stderr.contains(cause), "{args}: {}", ran.stderr);
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let yaml = "\u{feff}taskmanager:\r\n  memory.segment-size: 64 KB\r\n";
    let utf16: Vec<u8> = yaml.encode_utf16().flat_map(u16::to_le_bytes).collect();

    for bytes in [yaml.as_bytes(), &utf16] {
        assert_eq!(plan_with(bytes, "--json").json()["segment_bytes"], 65536);
    }
}

#[test]
fn the_shipped_configurations_load_with_no_warning() {
    for name in ["low-latency", "throughput", "container"] {
        let ran = run(Some(&in_repository(&format!("config/{name}.yaml"))), "");

        assert_eq!((ran.status, &*ran.stderr), (0, ""), "{name}");
        assert_ne!(ran.stdout, plan("").stdout, "{name} changes nothing");
    }
}

#[test]
fn the_manual_gives_every_key_with_its_default() {
    let manual = fs::read_to_string(in_repository("docs/configuration.md")).unwrap();

    for (key, default) in ringweir::Config::default().entries() {
        let row = format!("| `{key}` | `{default}` |");
        assert!(manual.contains(&row), "no row starts {row}");
    }
}

#[test]
fn the_manuals_sum_is_what_the_command_prints() {
    let manual = fs::read_to_string(in_repository("docs/configuration.md")).unwrap();
    let args = "--partitions 20x16 --gates 20x16 --links 4";

    let session = format!("$ ringweir plan {args}\n{}", plan(args).stdout);

    assert!(manual.contains(&session), "{session}");
}
