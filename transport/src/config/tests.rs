//! The configuration as a whole: defaults, keys, checks and files.

use std::os::fd::AsFd;
use std::time::Duration;

use super::*;
use crate::flink_answers::{cases, number};

fn with(key: &str, value: &str) -> Settings {
    Config::default()
        .set(key, value)
        .unwrap()
        .resolve()
        .unwrap()
}

#[test]
fn the_defaults_make_a_64_mib_arena_on_one_unpinned_core() {
    let settings = Config::default().resolve().unwrap();

    assert_eq!(
        (settings.segment_bytes, settings.arena_segments),
        (32 << 10, 2048)
    );
    assert_eq!((settings.exclusive, settings.floating), (2, None));
    assert_eq!(settings.buffer_timeout, Some(Duration::ZERO));
    assert_eq!(settings.debloat, None);
    assert_eq!(settings.cores, [None]);
}

#[test]
fn the_arena_is_as_large_as_flink_makes_it() {
    for case in cases("network-memory") {
        let config = Config::default()
            .total_memory(TotalMemory::Bytes(number(&case, "flink_size")))
            .arena_fraction(case["fraction"].as_f64().unwrap())
            .arena_min_bytes(number(&case, "min"))
            .arena_max_bytes(number(&case, "max"))
            .segment_bytes(number(&case, "segment_size"));
        assert_eq!(
            config.resolve().unwrap().arena_segments,
            case["segments"],
            "{case}"
        );
    }
}

#[test]
fn a_total_of_auto_is_the_hosts_memory_limit() {
    let limit = ringweir_engine::host::memory_limit().unwrap();
    let config = Config::default()
        .arena_fraction(0.5)
        .arena_min_bytes(0)
        .arena_max_bytes(limit);

    let settings = config
        .set("taskmanager.memory.flink.size", "AUTO")
        .unwrap()
        .resolve()
        .unwrap();

    assert_eq!(settings.arena_segments as u64, limit / 2 / (32 << 10));
}

#[test]
fn what_is_listed_reads_back_the_same() {
    let changed = Config::default()
        .arena_bytes(100_000_001)
        .floating(16)
        .buffer_timeout(None)
        .spin(Duration::from_nanos(1_000_001_500))
        .cores([Cpu(3), Cpu(1)])
        .congestion("bbr");

    for config in [Config::default(), changed] {
        let reread = config
            .entries()
            .try_fold(Config::default(), |to, (key, value)| to.set(key, &value));
        assert_eq!(format!("{:?}", reread.unwrap()), format!("{config:?}"));
    }
}

#[test]
fn every_key_refuses_nonsense_and_says_what_it_allows() {
    for (key, _) in Config::default().entries() {
        for value in ["", "not a value", "99999999999999999999999", "\u{1b}[2J"] {
            let error = Config::default().set(key, value).unwrap_err();

            assert_eq!((error.key(), error.value()), (Some(key), Some(value)));
            assert!(error.to_string().ends_with(error.allowed().unwrap()));
            assert!(!error.to_string().contains(char::is_control));
        }
    }
}

#[test]
fn an_error_gives_the_key_the_value_and_what_is_allowed() {
    let error = Config::default()
        .segment_bytes(48 << 10)
        .validate()
        .unwrap_err();

    assert_eq!(
        error.to_string(),
        "taskmanager.memory.segment-size cannot be \"48kb\": \
         it must be a power of two, and a size from 4kb to 16mb"
    );
}

#[test]
fn values_from_the_builder_are_checked_alone_and_together() {
    let new = Config::default;
    for (config, key) in [
        (new().segment_bytes(0), "segment-size"),
        (new().arena_fraction(f64::NAN), "network.fraction"),
        (new().arena_min_bytes(2 << 30), "network.min"),
        (new().arena_bytes(1000), "network.min"),
        (new().arena_bytes(1 << 60), "network.min"),
        (
            new().exclusive(4).max_per_channel(3),
            "max-buffers-per-channel",
        ),
        (new().close_timeout(Duration::MAX), "close-timeout"),
        (
            new().heartbeat_interval(Duration::from_secs(5)),
            "heartbeat-timeout",
        ),
        (new().max_record_bytes(4096), "record-size"),
        (new().unpinned_cores(usize::MAX), "cores"),
        (new().cores([]), "cores"),
    ] {
        let error = config.validate().unwrap_err();
        assert!(error.key().unwrap().ends_with(key), "{error}");
    }
}

#[test]
fn an_unknown_key_names_the_nearest() {
    for (key, nearest) in [
        (
            "taskmanager.memory.segmnet-size",
            "taskmanager.memory.segment-size",
        ),
        ("checksums", "ringweir.link.checksums"),
    ] {
        let error = Config::default().set(key, "1").unwrap_err();
        assert!(error.to_string().ends_with(nearest), "{error}");
    }
}

#[test]
fn the_buffer_timeout_is_turned_off_in_any_of_flinks_ways() {
    for value in ["off", "-1", "-1 ms"] {
        assert_eq!(with("execution.buffer-timeout", value).buffer_timeout, None);
    }
    assert_eq!(
        with("execution.buffer-timeout.enabled", "FALSE").buffer_timeout,
        None
    );
    assert_eq!(
        with("execution.buffer-timeout", "100").buffer_timeout,
        Some(Duration::from_millis(100))
    );
}

#[test]
fn cores_are_a_list_of_cpus_or_a_count() {
    assert_eq!(
        with("ringweir.cores", "0, 2-3").cores,
        [0, 2, 3].map(|cpu| Some(Cpu(cpu)))
    );
    assert_eq!(with("ringweir.cores", "2 unpinned").cores, [None, None]);
    for bad in ["3-1", "1,1", "0-99999999999", "0,", "0 unpinned"] {
        assert!(
            Config::default().set("ringweir.cores", bad).is_err(),
            "{bad}"
        );
    }
}

#[test]
fn the_socket_hook_crosses_threads_and_reports_its_failure() {
    let config = Config::default().on_socket(|_| Err(io::Error::other("refused")));

    let settings = std::thread::scope(|scope| scope.spawn(|| config.resolve()).join().unwrap());

    let error = settings
        .unwrap()
        .socket_hook
        .unwrap()
        .call(io::stdin().as_fd())
        .unwrap_err();
    assert_eq!(error.to_string(), "refused");
}

#[cfg(feature = "yaml")]
mod files {
    use super::*;

    const FLINK: &str = include_str!("../../tests/flink/config.yaml");

    fn warnings(yaml: &str) -> Vec<String> {
        let config = Config::from_yaml(yaml).unwrap();
        config.warnings().iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_whole_flink_file_gives_its_network_settings() {
        for yaml in [
            FLINK.to_owned(),
            format!("\u{feff}{}", FLINK.replace('\n', "\r\n")),
        ] {
            let settings = Config::from_yaml(&yaml).unwrap().resolve().unwrap();

            assert_eq!(warnings(&yaml), [""; 0]);
            assert_eq!(
                (settings.segment_bytes, settings.arena_segments),
                (64 << 10, 9830)
            );
            assert_eq!((settings.exclusive, settings.floating), (4, Some(16)));
            assert_eq!(settings.buffer_timeout, Some(Duration::from_millis(5)));
            assert_eq!(settings.debloat.unwrap().target, Duration::from_millis(500));
            assert_eq!(settings.cores, [0, 2, 3].map(|cpu| Some(Cpu(cpu))));
            assert_eq!((settings.watchdog, settings.checksums), (None, true));
        }
    }

    #[test]
    fn a_file_with_nothing_set_gives_the_defaults() {
        for yaml in ["", "# nothing\n", "---\n", "ringweir:\n  # cores: 1\n"] {
            let config = Config::from_yaml(yaml).unwrap();
            assert!(config.entries().eq(Config::default().entries()));
            assert_eq!(config.warnings(), []);
        }
    }

    #[test]
    fn a_stray_key_meant_for_ringweir_draws_a_warning() {
        for (yaml, nearest) in [
            ("ringweir.link.checksum: true", "ringweir.link.checksums"),
            (
                "taskmanger.memory.network.min: 1g",
                "taskmanager.memory.network.min",
            ),
            ("rest:\n  ringweir.driver: epoll", "ringweir.driver"),
        ] {
            let warnings = warnings(yaml);
            assert!(
                warnings.len() == 1 && warnings[0].ends_with(nearest),
                "{warnings:?}"
            );
        }
    }

    #[test]
    fn a_line_that_yaml_misreads_for_its_spacing_draws_a_warning() {
        for yaml in [
            "taskmanager:\n  memory.segment-size:64kb",
            "taskmanager:\n  memory.segment-size:\u{a0}64kb",
            "taskmanager:\n\u{a0}\u{a0}memory.segment-size: 64kb",
        ] {
            let warnings = warnings(yaml);
            assert!(
                warnings.len() == 1 && warnings[0].contains("memory.segment-size"),
                "{warnings:?}"
            );
        }
    }

    #[test]
    fn a_current_name_overrides_an_older_one_with_a_warning() {
        let yaml = "execution.buffer-timeout.interval: 1ms\nexecution.buffer-timeout: 2ms";

        let settings = Config::from_yaml(yaml).unwrap().resolve().unwrap();

        assert_eq!(settings.buffer_timeout, Some(Duration::from_millis(1)));
        assert!(warnings(yaml)[0].ends_with("is set twice: 1ms overrides 2ms"));
    }

    #[test]
    fn the_last_of_two_lines_wins() {
        let config = Config::from_yaml("ringweir.driver: uring\nringweir.driver: epoll").unwrap();
        assert_eq!(config.resolve().unwrap().driver, DriverChoice::Epoll);
    }

    #[test]
    fn a_section_that_is_opened_twice_keeps_both_parts() {
        let yaml = "ringweir:\n  driver: epoll\nrest.port: 1\nringweir:\n  link.checksums: true";

        let settings = Config::from_yaml(yaml).unwrap().resolve().unwrap();

        assert_eq!(
            (settings.driver, settings.checksums),
            (DriverChoice::Epoll, true)
        );
    }

    #[test]
    fn what_is_not_a_yaml_mapping_is_refused() {
        for (yaml, cause) in [
            ("ringweir.driver=epoll", "key: value"),
            ("- a\n- b", "key: value"),
            ("a: 1\nb: [", "line 2"),
            ("a:\u{a0}1\nb: 2", "no-break"),
        ] {
            let error = Config::from_yaml(yaml).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
