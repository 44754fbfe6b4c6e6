//! The tour: a short look at every scenario.

use std::time::Duration;

use anyhow::Result;

use crate::args::Options;
use crate::rounds::Run;
use crate::scenario::Scenario::{self, *};

const SCENARIOS: [Scenario; 9] = [
    Bulk,
    Records,
    Pingpong,
    Load,
    Stall,
    Backpressure,
    Mixed,
    Links,
    Idle,
];
const TIME_PER_SCENARIO: Duration = Duration::from_millis(4500);
const ROUND: Duration = Duration::from_millis(100);

pub fn runs(options: &Options) -> Result<Vec<Run>> {
    let short_run = |scenario| {
        let round = if scenario == Idle { 4 * ROUND } else { ROUND };
        let options = Options {
            seconds: options.seconds.or(Some(round)),
            ..options.clone()
        };
        let mut run = Run::new(scenario, &options)?;
        run.budget = TIME_PER_SCENARIO;
        Ok(run)
    };
    SCENARIOS.into_iter().map(short_run).collect()
}
