// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `lab record`: the series that a simulation writes, from a live lab.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use cnuas_lab::{Lab, SampleInterval};
use cnuas_results::ResultFolder;
use cnuas_switch_settings::Period;

use crate::interrupt;
use crate::listing::note;

#[derive(Args)]
pub struct RecordArguments {
    /// The folder for the JSON, CSV and SVG files, which is made if need be
    #[arg(short, long, value_name = "DIR", default_value = "recording")]
    output: PathBuf,
    /// Stop after this long, like 10s
    #[arg(long, value_name = "TIME")]
    duration: Option<Period>,
    /// The time between two samples, from 1ms [default: 50ms, and longer as the recording grows]
    #[arg(long, value_name = "TIME")]
    interval: Option<SampleInterval>,
}

pub fn run(lab: &Lab, arguments: &RecordArguments) -> Result<()> {
    let interval = arguments.interval;
    let (fabric, folder) = (lab.fabric()?, ResultFolder::create(&arguments.output)?);
    let stop = interrupt::catch()?;
    let stop = arguments
        .duration
        .map_or(stop.clone(), |it| stop.with_timeout(it.get()));
    if arguments.duration.is_none() {
        note("Recording until Ctrl-C.");
    }
    let (series, outcome) = fabric.record(interval, &stop);
    // A signal is the usual end of a recording.
    interrupt::forget();
    series.write(&folder)?;
    note(format_args!(
        "Wrote {}, with a sample every {:?}.",
        arguments.output.display(),
        series.interval()
    ));
    Ok(outcome?)
}
