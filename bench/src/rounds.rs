//! One scenario on several backends: many short rounds, with the backends shuffled within each.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::args::Options;
use crate::backend;
use crate::figures::{self, Figures, Spread};
use crate::scenario::{Rate, Scenario};
use crate::session::Session;
use crate::trial::{Backend, Trial, Variant, Wait};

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
    pub fn new(scenario: Scenario, options: &Options) -> Result<Self> {
        use Scenario::{Backpressure, Bulk, Idle, Load, Records, Stall};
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

        let mut backends = if options.backends.is_empty() {
            backend::built()
        } else {
            options.backends.clone()
        };
        backends.sort();
        backends.dedup();
        let (channels, idle_channels) = match scenario {
            Idle => (
                1,
                options
                    .idle_channels
                    .or(options.channels)
                    .unwrap_or(IDLE_CHANNELS),
            ),
            _ => (
                options.channels.unwrap_or(scenario.default_channels()),
                options.idle_channels.unwrap_or(0),
            ),
        };
        let trial = Trial {
            scenario,
            backend: backends[0],
            variant: Variant::Full,
            channels,
            idle_channels,
            size: options.size.unwrap_or(scenario.default_size()),
            rate: None,
            poll_every: options.poll_every,
            pause: options.pause,
            wait: Wait::Block,
            length: options
                .seconds
                .unwrap_or(if scenario == Idle { IDLE_ROUND } else { ROUND }),
            payload: !options.no_payload,
            batch: options.batch,
            cubic: false,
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

fn measure_once(trial: &Trial, session: &mut Session) -> Result<Figures> {
    let mut reference = trial.clone();
    reference.variant = match trial.scenario {
        Scenario::Stall => Variant::WithoutStall,
        Scenario::Idle => {
            // The reference is short, since only its heap is used.
            reference.length = trial.length.min(Duration::from_millis(10));
            Variant::WithoutIdleChannels
        }
        scenario if trial.idle_channels > 0 && scenario.throughput().is_some() => {
            Variant::WithoutIdleChannels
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
