//! The page, the alert rules and the dashboard's queries, against a real Prometheus.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::{self, FLOWING_NAMES, STALLED_NAME, StalledLink};

struct Prometheus {
    process: Child,
    folder: TempDir,
}

impl Prometheus {
    fn start(targets: &[SocketAddr]) -> Prometheus {
        let folder = tempfile::tempdir().unwrap();
        // JSON is YAML. A scrape must end within its interval, on a loaded machine too.
        let config = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": [fixture::in_repository("monitoring/alerts.yaml")],
            "scrape_configs": [{
                "job_name": "nodes",
                "static_configs": [{ "targets": Vec::from_iter(targets.iter().map(ToString::to_string)) }],
            }],
        });
        fs::write(folder.path().join("config"), config.to_string()).unwrap();
        let process = Command::new("prometheus")
            .args([
                "--config.file=config",
                "--storage.tsdb.path=data",
                "--web.listen-address=127.0.0.1:0",
            ])
            .current_dir(&folder)
            .stderr(File::create(folder.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        Prometheus { process, folder }
    }

    fn ask(&self, path: &str) -> Result<Value, String> {
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
        let address = log.split("\"Listening on\" address=").nth(1);
        let address = address.and_then(|rest| rest.split_whitespace().next()?.parse().ok());
        let body = fixture::get(address.ok_or(&log)?, &format!("/api/v1/{path}"), "*/*");
        let answer: Value = serde_json::from_str(&body).map_err(|_| body + &log)?;
        assert_eq!(answer["status"], "success", "{answer}");
        Ok(answer["data"].clone())
    }

    fn query(&self, query: &str) -> Result<Vec<Value>, String> {
        let escaped = String::from_iter(query.bytes().map(|byte| format!("%{byte:02x}")));
        let answer = self.ask(&format!("query?query={escaped}"))?;
        Ok(answer["result"].as_array().unwrap().clone())
    }

    /// Waits until `query` has a result that is a number.
    #[track_caller]
    fn series(&self, query: &str) -> Vec<Value> {
        fixture::eventually(|| match self.query(query)? {
            series if series.iter().any(|one| one["value"][1] != "NaN") => Ok(series),
            _ => Err(format!("{query} has no data: {:?}", self.ask("targets"))),
        })
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn promtool(args: &[&str], input: impl Into<Stdio>) {
    let mut command = Command::new("promtool");
    command
        .args(args)
        .current_dir(fixture::in_repository("monitoring"));
    let output = command.stdin(input).output().unwrap();
    let said = [output.stdout, output.stderr].concat();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&said)
    );
}

fn label<'a>(series: &'a [Value], key: &str) -> BTreeSet<&'a str> {
    series
        .iter()
        .map(|one| one["metric"][key].as_str().unwrap())
        .collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Each panel's and variable's query, with the variables as Grafana fills them in for "All".
fn dashboard_queries() -> Vec<String> {
    let text = fs::read_to_string(fixture::in_repository("monitoring/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let mut queries =
        Vec::from_iter(targets.map(|target| target["expr"].as_str().unwrap().to_owned()));
    assert_eq!(queries.len(), text.matches("\"expr\"").count());
    for variable in
        items(&dashboard["templating"]["list"]).filter(|variable| variable["type"] == "query")
    {
        let arguments = variable["query"]
            .as_str()
            .unwrap()
            .strip_prefix("label_values(")
            .unwrap();
        let (series, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
        // Empty unless the series have the label.
        queries.push(format!(
            "count by ({label}) ({series}) unless count({series})"
        ));
    }
    let fill = |query: &String| {
        query
            .replace("$__rate_interval", "1m")
            .replace("$job", ".*")
            .replace("$instance", ".*")
    };
    queries.iter().map(fill).collect()
}

#[test]
fn promtool_finds_no_fault_in_the_page() {
    if !fixture::is_installed("promtool", "--version") {
        return;
    }
    let link = StalledLink::start();
    let server = link.receiver.serve_metrics("127.0.0.1:0").unwrap();
    let page = fixture::get(server.local_address(), "/metrics", "text/plain");
    assert!(page.contains("\nringweir_channel_stalled{"), "{page}");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, page).unwrap();
    promtool(&["check", "metrics"], file.reopen().unwrap());
}

#[test]
fn each_alert_fires_when_it_should_and_only_then() {
    let read = |name| fs::read_to_string(fixture::in_repository("monitoring").join(name)).unwrap();
    let (rules, tests) = (read("alerts.yaml"), read("alerts.test.yaml"));
    for alert in rules
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert!(
            tests.contains(&format!("- alertname: {alert}\n")),
            "{alert} has no test"
        );
    }
    if fixture::is_installed("promtool", "--version") {
        promtool(&["check", "rules", "alerts.yaml"], Stdio::null());
        promtool(&["test", "rules", "alerts.test.yaml"], Stdio::null());
    }
}

#[test]
fn a_real_scrape_keeps_the_names_and_feeds_every_panel_and_rule() {
    if !fixture::is_installed("prometheus", "--version") {
        return;
    }
    let link = StalledLink::start();
    let servers =
        [&link.sender, &link.receiver].map(|node| node.serve_metrics("127.0.0.1:0").unwrap());
    let prometheus = Prometheus::start(&servers.each_ref().map(|server| server.local_address()));

    let names = BTreeSet::from_iter(FLOWING_NAMES.into_iter().chain([STALLED_NAME]));
    for direction in ["in", "out"] {
        let series = prometheus.series(&format!(
            "ringweir_channel_bytes_total{{direction='{direction}'}}"
        ));
        assert_eq!(label(&series, "channel"), names);
    }

    for query in dashboard_queries() {
        prometheus.series(&query);
    }

    let alerts = prometheus
        .series("ALERTS{alertname='RingweirChannelStalled', cause='consumer_not_reading'}");
    assert_eq!(label(&alerts, "channel"), [STALLED_NAME].into());
    let rules = prometheus.ask("rules").unwrap();
    for rule in rules["groups"][0]["rules"].as_array().unwrap() {
        assert_ne!(rule["health"], "err", "{rule}");
        let query = rule["query"].as_str().unwrap();
        prometheus.query(query).unwrap();
        // A rule that is quiet proves nothing unless the series that it reads are there.
        let words = query.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
        for name in words.filter(|word| word.starts_with("ringweir_")) {
            prometheus.series(name);
        }
    }
}
