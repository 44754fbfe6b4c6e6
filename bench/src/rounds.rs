//! One scenario on several backends: many short rounds, with the backends shuffled within each.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::args::Options;
use crate::backend::{self, churn};
use crate::figures::{self, Figures, Spread};
use crate::scenario::{Rate, Scenario};
use crate::session::Session;
use crate::trial::{Backend, CHURN_FACTOR, Trial, Unit, Variant, Wait};

const TIME_PER_BACKEND: Duration = Duration::from_secs(5);
const ROUND: Duration = Duration::from_millis(200);
/// A round of `idle` is long, so that the wake-up which takes the reading hardly counts.
const IDLE_ROUND: Duration = Duration::from_secs(1);
const IDLE_CHANNELS: usize = 1000;

pub struct Run {
    trial: Trial,
    rate: Option<Rate>,
    backends: Vec<Backend>,
    rounds: Option<u32>,
    /// Without a number of rounds, they go on for about this long.
    pub budget: Duration,
}

pub struct Results {
    pub trial: Trial,
    pub backends: Vec<BackendResults>,
}

pub struct BackendResults {
    pub backend: Backend,
    /// Why the backend has no rounds.
    pub unsupported: Option<String>,
    pub rounds: Vec<Figures>,
}

impl Run {
    /// Returns the runs that `scenario` stands for: one, or in `churn` one for each unit.
    pub fn all(scenario: Scenario, options: &Options) -> Result<Vec<Self>> {
        check_flags(scenario, options)?;
        let units = match options.unit {
            None if scenario == Scenario::Churn => {
                Unit::value_variants().iter().copied().map(Some).collect()
            }
            unit => vec![unit],
        };
        units
            .into_iter()
            .map(|unit| Self::new(scenario, unit, options))
            .collect()
    }

    fn new(scenario: Scenario, unit: Option<Unit>, options: &Options) -> Result<Self> {
        use Scenario::{Idle, Links};
        let mut backends = if options.backends.is_empty() {
            backend::built()
        } else {
            options.backends.clone()
        };
        backends.sort();
        backends.dedup();
        let length = options
            .seconds
            .unwrap_or(if scenario == Idle { IDLE_ROUND } else { ROUND });
        let default_channels = match (unit, options.stalled) {
            (Some(unit), _) => unit.default_count(),
            (_, Some(stalled)) => stalled.get().saturating_add(1),
            _ => scenario.default_channels(),
        };
        let (channels, idle_channels) = match (scenario, options.links) {
            (_, Some(links)) => (links.get(), options.idle_channels.unwrap_or(0)),
            (Idle, _) => (
                1,
                options
                    .idle_channels
                    .or(options.channels)
                    .unwrap_or(IDLE_CHANNELS),
            ),
            _ => (
                options.channels.unwrap_or(default_channels),
                options.idle_channels.unwrap_or(0),
            ),
        };
        let trial = Trial {
            scenario,
            backend: backends[0],
            variant: Variant::Full,
            channels,
            idle_channels,
            link_per_channel: scenario == Links || options.links.is_some(),
            stalled: options.stalled.map(usize::from),
            unit,
            path: options.path(),
            size: options.size.unwrap_or(scenario.default_size()),
            rate: None,
            poll_every: options.poll_every,
            flush_every: options.flush_every,
            pause: options.pause,
            wait: Wait::Block,
            warm_up: options.warm_up.unwrap_or(length / 4),
            length,
            payload: !options.no_payload,
            batch: options.batch,
            cubic: false,
            client_ip: Ipv4Addr::LOCALHOST.into(),
            id: fastrand::u64(..),
            settings: options.settings.clone(),
        };
        trial.check()?;
        let supported = backends
            .iter()
            .filter(|&&backend| backend::unsupported(backend, &trial).is_none())
            .count();
        Ok(Self {
            rate: options.rate.or(scenario.default_rate(trial.size)),
            trial,
            backends,
            rounds: options.rounds,
            budget: TIME_PER_BACKEND * supported as u32,
        })
    }

    pub fn measure(mut self, session: &mut Session) -> Result<Results> {
        self.trial.cubic = session.cubic;
        self.trial.client_ip = session.client_ip;
        if self.trial.scenario != Scenario::Idle {
            self.trial.wait = session.wait;
        }
        self.trial.rate = match self.rate {
            None => None,
            Some(Rate::PerSecond(rate)) => Some(rate),
            Some(Rate::ShareOfMux(share)) => Some((share * self.top_rate_of_mux(session)?).ceil()),
        };

        let start = |&backend: &Backend| BackendResults {
            backend,
            unsupported: backend::unsupported(backend, &self.trial),
            rounds: Vec::new(),
        };
        let mut backends: Vec<_> = self.backends.iter().map(start).collect();
        let mut supported: Vec<_> = backends
            .iter_mut()
            .filter(|results| results.unsupported.is_none())
            .collect();
        let began = Instant::now();
        let mut done = 0;
        while !supported.is_empty() && self.wants_another(done, began.elapsed()) {
            fastrand::shuffle(&mut supported);
            for results in &mut supported {
                let trial = Trial {
                    backend: results.backend,
                    ..self.trial.clone()
                };
                results.rounds.push(measure_once(&trial, session)?);
            }
            done += 1;
        }
        Ok(Results {
            trial: self.trial,
            backends,
        })
    }

    fn wants_another(&self, done: u32, spent: Duration) -> bool {
        match self.rounds {
            Some(rounds) => done < rounds,
            None => done == 0 || spent + spent / done <= self.budget,
        }
    }

    fn top_rate_of_mux(&self, session: &mut Session) -> Result<f64> {
        let flat_out = Trial {
            scenario: Scenario::Records,
            backend: Backend::EpollMux,
            stalled: None,
            warm_up: self.trial.warm_up.min(ROUND / 4),
            length: self.trial.length.min(ROUND),
            ..self.trial.clone()
        };
        let mut rounds = Vec::new();
        for _ in 0..5 {
            rounds.push(figures::of_trial(&flat_out, &session.run(&flat_out)?));
        }
        let top = Spread::over(&rounds, "records_per_s").context("epoll-mux gave no rate")?;
        Ok(top.median.max(1.0))
    }
}

/// Refuses a flag that the scenario would ignore.
fn check_flags(scenario: Scenario, options: &Options) -> Result<()> {
    use Scenario::{Backpressure, Bulk, Churn, Idle, Load, Records, Stall};
    ensure!(
        options.rate.is_none() || matches!(scenario, Load | Stall | Backpressure),
        "--rate applies to `load`, `stall` and `backpressure` only"
    );
    ensure!(
        options.pause.is_none() || scenario == Stall,
        "--pause applies to `stall` only"
    );
    ensure!(
        options.poll_every.is_none()
            || (matches!(scenario, Bulk | Records | Stall) && options.rate.is_none()),
        "--poll-every applies to `bulk`, `records` and a flat-out `stall` only"
    );
    ensure!(
        options.flush_every.is_none() || matches!(scenario, Bulk | Records),
        "--flush-every applies to `bulk` and `records` only"
    );
    ensure!(
        options.stalled.is_none() || scenario == Stall,
        "--stalled applies to `stall` only"
    );
    ensure!(
        options.links.is_none() || scenario == Idle,
        "--links applies to `idle` only"
    );
    ensure!(
        options.unit.is_none() || scenario == Churn,
        "--unit applies to `churn` only"
    );
    ensure!(
        scenario != Churn || options.is_on_loopback(),
        "`churn` runs within one process: leave out --peer and --path-rtt"
    );
    ensure!(
        options.path_rtt.is_some()
            || (options.path_mbit, options.path_loss, options.path_first_rtt) == (None, None, None),
        "--path-mbit, --path-loss and --path-first-rtt need --path-rtt"
    );
    ensure!(
        options.path_first_rtt.is_none()
            || (matches!(scenario, Bulk | Records)
                && options.idle_channels.is_none()
                && options.poll_every.is_none()),
        "--path-first-rtt applies to a plain `bulk` or `records` only"
    );
    Ok(())
}

fn measure_churn(trial: &Trial, unit: Unit) -> Result<Figures> {
    let few = churn::measure(trial, unit, trial.channels / CHURN_FACTOR)?;
    let many = churn::measure(trial, unit, trial.channels)?;
    Ok(figures::of_churn(few, many))
}

fn measure_once(trial: &Trial, session: &mut Session) -> Result<Figures> {
    if let Some(unit) = trial.unit {
        return measure_churn(trial, unit);
    }
    let mut reference = trial.clone();
    reference.variant = match trial.scenario {
        Scenario::Stall if let Some(stalled) = trial.stalled => {
            (reference.channels, reference.stalled) = (trial.channels - stalled, Some(0));
            Variant::WithoutStalledChannels
        }
        Scenario::Stall => Variant::WithoutStall,
        Scenario::Idle if !trial.link_per_channel => {
            // The reference is short, since only its heap is used.
            reference.length = trial.length.min(Duration::from_millis(10));
            reference.warm_up = reference.length / 4;
            Variant::WithoutIdleChannels
        }
        scenario if trial.idle_channels > 0 && scenario.throughput().is_some() => {
            Variant::WithoutIdleChannels
        }
        _ if reference
            .path
            .as_mut()
            .and_then(|path| path.first_rtt.take())
            .is_some() =>
        {
            Variant::WithoutRttChange
        }
        _ if reference.poll_every.take().is_some() => Variant::WithoutPolling,
        _ => return Ok(figures::of_trial(trial, &session.run(trial)?)),
    };
    let (ends, reference_ends) = if fastrand::bool() {
        (session.run(trial)?, session.run(&reference)?)
    } else {
        let reference_ends = session.run(&reference)?;
        (session.run(trial)?, reference_ends)
    };
    Ok(figures::against_reference(
        trial,
        &ends,
        &reference,
        &reference_ends,
    ))
}
