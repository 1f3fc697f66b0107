// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shows the GPUs' memory, use and processes.

mod csv;
mod gpu;
mod name;
mod options;
mod sample;
mod table;

#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::thread::sleep;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use gpu::Gpu;
use options::Options;

/// Prints one sample. Only the first of a loop has a CSV header.
fn print(options: &Options, gpus: &[Gpu], is_first: bool, out: &mut impl Write) -> Result<()> {
    let gpus = gpu::select(gpus, &options.id)?;
    let style = csv::Style::new(&options.format, is_first);
    if options.list_gpus {
        table::list(&gpus, out)?;
    } else if options.link {
        table::links(&gpus, out)?;
    } else if options.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&gpus)?)?;
    } else if !options.query_gpu.is_empty() {
        csv::gpus(&gpus, &options.query_gpu, style, out)?;
    } else if !options.query_compute_apps.is_empty() {
        csv::processes(&gpus, &options.query_compute_apps, style, out)?;
    } else {
        if !is_first {
            writeln!(out)?;
        }
        table::overview(&gpus, out)?;
    }
    Ok(out.flush()?)
}

fn run(options: &Options) -> Result<()> {
    let out = &mut io::stdout().lock();
    print(options, &sample::gpus()?, true, out)?;
    while let Some(interval) = options.interval {
        sleep(interval);
        print(options, &sample::gpus()?, false, out)?;
    }
    Ok(())
}

/// The command line, for the manual page and the shells' completions.
pub fn command() -> clap::Command {
    Options::command()
}

/// Runs the program.
pub fn main() -> ExitCode {
    let Err(error) = run(&Options::parse()) else {
        return ExitCode::SUCCESS;
    };
    // A reader such as `head` has seen enough.
    if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(io::stderr(), "cnuassmi: {error:#}");
    ExitCode::FAILURE
}
