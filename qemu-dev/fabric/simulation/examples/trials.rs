// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Runs many trials, or replays one.

use std::process::ExitCode;

use clap::Parser;
use cnuas_simulation::trial::{self, TrialCounts};

/// Runs random verbs on random fabrics, and checks them against a model.
/// With RUST_LOG=debug it prints each step.
#[derive(Parser)]
struct Options {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 1000)]
    count: usize,
    /// Stop at the first seed that fails
    #[arg(long)]
    fail_fast: bool,
}

fn main() -> ExitCode {
    let Options {
        first,
        count,
        fail_fast,
    } = Options::parse();
    env_logger::builder()
        .format_timestamp(None)
        .format_target(false)
        .init();
    let (mut total, mut failures) = (TrialCounts::default(), 0);
    for seed in (first..=u64::MAX).take(count) {
        match trial::run(seed) {
            Ok(tally) => total += tally,
            Err(_) if fail_fast => return ExitCode::FAILURE,
            Err(_) => failures += 1,
        }
    }
    println!("{failures} of {count} seeds have failed. The others: {total:#?}");
    ExitCode::from(u8::from(failures > 0))
}
