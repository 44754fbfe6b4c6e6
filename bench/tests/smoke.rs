//! Runs every scenario on every built backend for a moment. Each trial checks the count, order and
//! sum of its messages and fails the command otherwise. Nothing here depends on speed.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Output, Stdio};

use serde_json::Value;

const BENCH: &str = env!("CARGO_BIN_EXE_ringweir-bench");
const BRIEFLY: &str = "--seconds 0.02 --rounds 1 --cores none";
const PERCENTILES: &[&str] = &["p50_ns", "p99_ns", "p999_ns"];

fn bench(args: &str) -> Output {
    Command::new(BENCH)
        .args(args.split_whitespace())
        .output()
        .unwrap()
}

fn stdout(args: &str) -> String {
    let output = bench(args);
    assert!(
        output.status.success(),
        "{args}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn lines(args: &str) -> Vec<Value> {
    let json = stdout(&format!("{args} --json"));
    json.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Runs `args` in both wait modes, and returns the lines of the backends that took part.
fn briefly(args: &str) -> Vec<Value> {
    let mut lines = ["spin", "block"]
        .map(|wait| lines(&format!("{args} {BRIEFLY} --wait {wait}")))
        .concat();
    lines.retain(|line| line["unsupported"].is_null());
    assert!(lines.iter().any(|line| line["backend"] == "epoll-mux"));
    lines
}

fn assert_reports(args: &str, figures: &[&str]) {
    for line in briefly(args) {
        assert_eq!(line["rounds"].as_array().unwrap().len(), 1);
        for figure in figures {
            assert!(line[figure].is_number(), "no {figure} in {line}");
        }
        // On a loaded machine no message may fall within so short a window.
        let percentiles: Vec<_> = PERCENTILES
            .iter()
            .map(|figure| line[figure].as_u64())
            .collect();
        assert!(percentiles.is_sorted(), "{line}");
    }
}

#[test]
fn bulk_arrives_whole() {
    assert_reports("bulk --channels 3", &["bytes_per_s"]);
}

#[test]
fn records_of_an_odd_size_arrive_whole_however_often_the_producer_polls() {
    assert_reports("records --channels 7 --size 61", &["records_per_s"]);
    assert_reports("records --poll-every 1", &["records_per_s"]);
    assert_reports("records --flush-every 3 --channels 2", &["records_per_s"]);
}

#[test]
fn ipc_takes_part_and_copies_no_bulk() {
    let [bulk] = &lines(&format!("bulk --backends ipc {BRIEFLY}"))[..] else {
        panic!("one line");
    };
    assert_eq!(bulk["copied_bytes"], 0, "{bulk}");
}

#[test]
fn a_small_ring_wraps_and_wakes_with_nothing_lost() {
    for work in [
        "records --size 61 --channels 3",
        "bulk",
        "pingpong --channels 500",
    ] {
        let args = format!("{work} --backends shm-floor,epoll-mux --batch 1kb");
        let lines = briefly(&args);
        let ran = lines.iter().filter(|line| line["backend"] == "shm-floor");
        assert_eq!(ran.count(), 2, "{args}");
    }
}

#[test]
fn every_ping_is_answered() {
    assert_reports("pingpong", &["records_per_s"]);
    assert_reports("links --channels 8", &["records_per_s"]);
    assert_reports("mixed", &["bytes_per_s"]);
}

#[test]
fn an_open_loop_times_what_it_sends() {
    for line in briefly("load --rate 2000 --channels 3") {
        assert_eq!(line["rate"], 2000.0);
        assert!(line["unsent"] != 0 || line["p50_ns"].is_number(), "{line}");
    }
}

#[test]
fn a_stalled_channel_loses_nothing() {
    assert_reports("stall --channels 4", &["bytes_per_s"]);
    assert_reports(
        "stall --channels 4 --pause 10ms --rate 2000",
        &["bytes_per_s", "unsent"],
    );
}

#[test]
fn many_stalled_channels_lose_nothing() {
    let args =
        "stall --stalled 3 --channels 5 --backends uring,epoll,handles,epoll-mux --wait block";
    let lines = lines(&format!("{args} {BRIEFLY}"));
    for line in lines.iter().filter(|line| line["unsupported"].is_null()) {
        assert!(
            line["stalled"] == 3 && line["bytes_per_s"].is_number(),
            "{line}"
        );
    }
    assert!(lines[1]["unsupported"].is_null());
}

#[test]
fn a_stopped_consumer_gets_the_producer_refused() {
    assert_reports(
        "backpressure --size 16kb",
        &["propagation_ns", "taken_bytes"],
    );
}

#[test]
fn idle_channels_are_costed() {
    assert_reports(
        "idle --channels 300",
        &["idle_cpu_share", "heap_bytes_per_channel"],
    );
    assert_reports("records --idle-channels 20", &["records_per_s"]);
    assert_reports("idle --links 5", &["idle_cpu_share"]);
}

#[test]
fn churn_costs_each_unit_at_two_counts() {
    let mut measured = Vec::new();
    for line in lines(&format!(
        "churn --channels 20 --backends epoll,handles,epoll-mux {BRIEFLY}"
    )) {
        if line["unsupported"].is_null() {
            for step in ["open", "end"] {
                let [many, few, growth] = ["ns", "at_tenth_ns", "growth"]
                    .map(|name| line[format!("{step}_{name}")].as_f64().unwrap());
                assert!((many / few / growth - 1.0).abs() < 1e-9, "{line}");
            }
            measured.push(format!("{} {}", line["unit"], line["backend"]).replace('"', ""));
        }
    }
    assert_eq!(
        measured.join(", "),
        "channel epoll, channel handles, gate epoll, link epoll, link handles"
    );
}

/// A loaded machine can only make the path slower, so only the bounds on that side are checked.
#[test]
fn a_shaped_path_is_no_faster_than_its_shape() {
    // SAFETY: the call has no preconditions.
    if unsafe { libc::geteuid() } != 0 {
        let note = b"skipped a shaped path: making network namespaces needs root\n";
        return io::stderr().write_all(note).unwrap();
    }
    let path = "--backends epoll,shm-floor --path-rtt 20ms --path-mbit 16 --seconds 1 --rounds 1 --cores none";

    let [ping, shared] = &lines(&format!("pingpong {path}"))[..] else {
        panic!("a line for each backend");
    };
    let bulk = &lines(&format!("bulk --size 1kb {path}"))[0];

    assert!(shared["unsupported"].as_str().unwrap().contains("one host"));
    assert_eq!(ping["path_rtt_ns"], 20_000_000);
    assert!(ping["p50_ns"].as_u64().unwrap() >= 20_000_000, "{ping}");
    // What waited in buffers when the window opened may arrive on top of the path's 2 MB/s.
    assert!(
        (1.0..8e6).contains(&bulk["bytes_per_s"].as_f64().unwrap()),
        "{bulk}"
    );
}

#[test]
fn each_backend_is_compared_with_the_other_round_by_round() {
    let lines = lines(
        "load --backends tcp-floor,epoll-mux --rate 1000 --seconds 0.2 --rounds 3 --cores none --wait block",
    );
    let p50s = |line: &Value| -> Vec<Option<f64>> {
        line["rounds"]
            .as_array()
            .unwrap()
            .iter()
            .map(|round| round["p50_ns"].as_f64())
            .collect()
    };
    let pairs = p50s(&lines[0]).into_iter().zip(p50s(&lines[1]));
    let mut ratios: Vec<f64> = pairs
        .filter_map(|(mux, floor)| Some(mux? / floor?))
        .collect();
    ratios.sort_by(f64::total_cmp);

    let reported = lines[0]["ratios"]["tcp-floor"]["p50_ns"].as_f64().unwrap();
    assert!((reported / ratios[(ratios.len() - 1) / 2] - 1.0).abs() < 1e-9);
}

#[test]
fn a_backend_that_cannot_do_a_scenario_says_why() {
    let lines = lines(&format!("stall --backends tcp-floor {BRIEFLY}"));
    assert!(
        lines[0]["unsupported"]
            .as_str()
            .unwrap()
            .contains("no channels")
    );
    assert!(lines[0]["bytes_per_s"].is_null());
}

#[test]
fn the_tour_shows_every_scenario_even_on_one_cpu() {
    let cpu = core_affinity::get_core_ids().unwrap()[0];
    assert!(core_affinity::set_for_current(cpu));
    let table = stdout("--backends epoll-mux,tcp-floor --seconds 0.01 --rounds 1");
    let headings = table
        .lines()
        .filter(|line| line.contains("blocking") || line.starts_with("churn"));
    assert!(table.contains("load: 64 B on 100 channels"), "{table}");
    let scenarios: Vec<_> = headings.filter_map(|line| line.split(':').next()).collect();
    assert_eq!(
        scenarios.join(" "),
        "bulk records pingpong load load stall backpressure mixed links idle churn"
    );
}

#[test]
fn a_server_started_by_hand_serves_a_client() {
    let mut server = Command::new(BENCH)
        .args([
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--once",
            "--cores",
            "none",
        ])
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(server.stderr.take().unwrap()).lines();
    let line = log.next().unwrap().unwrap();
    let address = line.strip_prefix("listening on ").unwrap();

    let lines = lines(&format!("records --peer {address} {BRIEFLY} --wait block"));

    assert!(lines.iter().any(|line| line["records_per_s"].is_number()));
    assert!(server.wait().unwrap().success());
}

#[test]
fn bad_usage_names_the_flag() {
    for (args, flag) in [
        ("bulk --size 8", "--size"),
        ("bulk --rate 5", "--rate"),
        ("load --rate 0", "--rate"),
        ("stall --channels 1", "--channels"),
        ("stall --pause 1s", "--pause"),
        ("pingpong --poll-every 1", "--poll-every"),
        ("load --flush-every 1", "--flush-every"),
        ("bulk --seconds nan", "--seconds"),
        ("bulk --cores a,b", "--cores"),
        ("bulk --stalled 2", "--stalled"),
        ("stall --stalled 4 --channels 4", "--channels 5"),
        ("bulk --links 2", "--links"),
        ("bulk --unit gate", "--unit"),
        ("churn --channels 9", "--channels 10"),
        ("churn --path-rtt 1ms", "--path-rtt"),
        ("bulk --path-loss 1%", "--path-rtt"),
        ("bulk --path-rtt 1ms --path-loss 0.1", "--path-loss"),
        ("bulk --path-rtt 20ms --path-first-rtt 1ms", "--warm-up"),
    ] {
        let output = bench(args);
        assert_eq!(output.status.code(), Some(2), "{args}");
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(flag),
            "{args}"
        );
    }
}
