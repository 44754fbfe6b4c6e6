//! The tour: a short look at every scenario.

use std::time::Duration;

use anyhow::Result;

use crate::args::Options;
use crate::rounds::Run;
use crate::scenario::Rate;
use crate::scenario::Scenario::*;
use crate::trial::Unit;

const TIME_PER_RUN: Duration = Duration::from_secs(4);
const ROUND: Duration = Duration::from_millis(100);

/// Returns the tour's runs. A flag on the command line wins over the tour's own choice.
pub fn runs(options: &Options) -> Result<Vec<Run>> {
    let with_round = |round| Options {
        seconds: options.seconds.or(Some(round)),
        ..options.clone()
    };
    let usual = with_round(ROUND);
    let many_channels = Options {
        channels: options.channels.or(Some(100)),
        rate: options.rate.or(Some(Rate::PerSecond(5e6))),
        ..usual.clone()
    };
    let idle = with_round(4 * ROUND);
    // `--channels` is not passed on: a count that suits the other scenarios may be too small here.
    let churn = Options {
        unit: Some(Unit::Channel),
        channels: Some(1000),
        ..usual.clone()
    };
    let mut scenarios = vec![
        (Bulk, &usual),
        (Records, &usual),
        (Pingpong, &usual),
        // A script that keeps one line for each scenario is left with the usual run.
        (Load, &many_channels),
        (Load, &usual),
        (Stall, &usual),
        (Backpressure, &usual),
        (Mixed, &usual),
        (Links, &usual),
        (Idle, &idle),
    ];
    if options.is_on_loopback() {
        scenarios.push((Churn, &churn));
    }
    let mut runs = Vec::new();
    for (scenario, options) in scenarios {
        runs.extend(Run::all(scenario, options)?);
    }
    for run in &mut runs {
        run.budget = TIME_PER_RUN;
    }
    Ok(runs)
}
