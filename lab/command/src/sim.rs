// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas sim`: lab files in virtual time.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, Subcommand};
use cnuas_lab::{Host, SimulationProgress};
use cnuas_results::job::{Calibration, Outcome, Simulation, Summary};
use cnuas_switch_settings::{Period, Rate};
use indicatif::{ProgressBar, ProgressStyle};

use crate::interrupt;
use crate::listing::{self, appendix, note, word};
use crate::workload::{self, time};

/// The steps of the progress bar.
const STEPS: u32 = 1000;

#[derive(Subcommand)]
pub enum SimCommand {
    /// Run a lab file's workloads in virtual time, and write the results
    Run(RunArguments),
    /// Fit a timing profile to perftest's output, and report its error on held-out sizes
    Calibrate(CalibrateArguments),
}

#[derive(Args)]
pub struct RunArguments {
    /// The lab file
    file: PathBuf,
    /// Set a key in place of the file's, like workload.size=4MiB or port.all.ecn.min=40KiB
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The seed of all random choices, in place of the file's
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The folder for the results [default: FILE's name with -results, and a subfolder for --set]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Capture the frames of these ports, or of all, as SWITCH.pcapng
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "all")]
    capture: Vec<String>,
}

#[derive(Args)]
pub struct CalibrateArguments {
    /// The output of ib_send_lat -a or ib_write_lat -a, and optionally that of a _bw program
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The data rate of the link that was measured, like 100Gbit
    #[arg(long)]
    rate: Rate,
    /// The latency of the switch between the two hosts, from its data sheet
    #[arg(long, value_name = "TIME", default_value = "0")]
    switch_latency: Period,
    /// Where the measurements come from [default: the files' names]
    #[arg(long, value_name = "TEXT")]
    source: Option<String>,
    /// The file to write the profile to
    #[arg(short, long, value_name = "FILE", default_value = "profile.toml")]
    output: PathBuf,
}

pub fn run(host: &Host, command: SimCommand, json: bool) -> Result<()> {
    // The bar draws only on a terminal.
    let bar = ProgressBar::new(STEPS.into()).with_style(ProgressStyle::with_template(
        "{wide_bar} {percent:>3}% {msg}",
    )?);
    let progress = |progress| match progress {
        SimulationProgress::Warning(text) => bar.suspend(|| listing::warn(&[text])),
        SimulationProgress::Advanced { fraction, time_us } => {
            #[expect(
                clippy::cast_possible_truncation,
                clippy::cast_sign_loss,
                reason = "it is a fraction"
            )]
            bar.set_position((fraction * f64::from(STEPS)) as u64);
            bar.set_message(format!("at {} of virtual time", time(time_us)));
        }
    };
    let cancel = interrupt::catch()?;
    match command {
        SimCommand::Run(RunArguments {
            file,
            mut set,
            seed,
            output,
            capture,
        }) => {
            set.extend(seed.map(|seed| format!("seed=\"{seed}\"")));
            let output = output.unwrap_or_else(|| default_output(&file, &set));
            let job = Simulation {
                file,
                content: None,
                set,
                output: output.clone(),
                capture,
            };
            let outcome = host.simulate(job, &cancel, &progress);
            bar.finish_and_clear();
            let Outcome { summary, seconds } = outcome?;
            print_summary(&summary, json)?;
            let packets = summary.packets_forwarded;
            note(format_args!(
                "Forwarded {packets} packets in {seconds:.3} s. The results are in {}.",
                output.display()
            ));
            Ok(())
        }
        SimCommand::Calibrate(arguments) => calibrate(host, arguments, &cancel, &progress, json),
    }
}

/// Runs with other `--set`s get other folders, so that the runs of a sweep can share a command line.
fn default_output(file: &Path, set: &[String]) -> PathBuf {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let mut folder = PathBuf::from(format!("{stem}-results"));
    let safe = |it: &String| it.replace(['"', '\'', ' '], "").replace('/', "%2F");
    folder.extend((!set.is_empty()).then(|| Vec::from_iter(set.iter().map(safe)).join(",")));
    folder
}

fn print_summary(summary: &Summary, json: bool) -> Result<()> {
    if json {
        workload::warn_of_failures(&summary.workloads);
        return listing::line(serde_json::to_string_pretty(summary)?);
    }
    workload::print(&summary.workloads, false)?;
    let headings = [
        "DROPS",
        "PAUSES",
        "MARKS",
        "CNPS",
        "SENT AGAIN",
        "PEAK QUEUE",
        "WATCHDOG",
    ];
    let Summary {
        drops,
        pauses,
        marks,
        cnps,
        retransmissions,
        watchdog_timeouts,
        ..
    } = summary;
    let peak = format!("{}KiB", summary.peak_queue_bytes.div_ceil(1024));
    appendix(
        headings,
        vec![[
            word(drops),
            word(pauses),
            word(marks),
            word(cnps),
            word(retransmissions),
            peak,
            word(watchdog_timeouts),
        ]],
    )?;
    let deadlocks = summary.deadlocks.iter().map(|it| {
        [
            time(it.seen_us),
            word(it.broken_us.map(time)),
            word(it.priority),
            it.cycle.join(" > "),
        ]
    });
    appendix(
        ["DEADLOCK SEEN", "BROKEN", "PRIORITY", "CYCLE"],
        deadlocks.collect(),
    )
}

fn calibrate(
    host: &Host,
    arguments: CalibrateArguments,
    cancel: &cnuas_lab::CancelToken,
    progress: &dyn Fn(SimulationProgress),
    json: bool,
) -> Result<()> {
    let CalibrateArguments {
        files,
        rate,
        switch_latency,
        source,
        output,
    } = arguments;
    let names = || {
        Vec::from_iter(
            files
                .iter()
                .filter_map(|it| Some(it.file_name()?.to_string_lossy())),
        )
        .join(", ")
    };
    let source = source.unwrap_or_else(names);
    let fit = host.calibrate(
        Calibration {
            files,
            rate,
            switch_latency,
            source,
        },
        cancel,
        progress,
    )?;
    fs_err::write(&output, &fit.text)?;
    if json {
        listing::line(serde_json::to_string_pretty(&fit)?)?;
    } else {
        listing::print(
            false,
            &fit.points,
            ["TEST", "BYTES", "MEASURED", "HELD OUT", "ERROR"],
            |it| {
                let error = it.error_percent.map(|error| format!("{error:+.1}%"));
                [
                    word(it.test),
                    word(it.bytes),
                    time(it.measured_us),
                    word(it.predicted_us.map(time)),
                    word(error),
                ]
            },
        )?;
    }
    note(format_args!(
        "Wrote {}. The worst error on a held-out size is {:.1}%.",
        output.display(),
        fit.worst_error_percent
    ));
    Ok(())
}
