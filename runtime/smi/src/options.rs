// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command line. Its spellings are nvidia-smi's.

use std::time::Duration;

use clap::Parser;

use crate::csv::{Format, GpuField, ProcessField};

/// Shows the memory, use and processes of this machine's CnuasGPUs.
#[derive(Parser)]
#[command(name = "cnuassmi", version)]
pub struct Options {
    /// Print one line for each GPU
    #[arg(short = 'L', long, group = "output")]
    pub list_gpus: bool,
    /// Print each GPU's CnuasLink port: its state, its counts, and the GPUs that it hears
    #[arg(long, group = "output")]
    pub link: bool,
    /// Print everything as JSON, with sizes in bytes
    #[arg(long, group = "output")]
    pub json: bool,
    /// Print these fields of each GPU as CSV
    #[arg(long, value_name = "FIELDS", value_delimiter = ',', groups = ["output", "query"])]
    pub query_gpu: Vec<GpuField>,
    /// Print these fields of each process as CSV
    #[arg(long, value_name = "FIELDS", value_delimiter = ',', groups = ["output", "query"])]
    pub query_compute_apps: Vec<ProcessField>,
    /// How to print a query, as in csv,noheader,nounits
    #[arg(long, value_delimiter = ',', requires = "query")]
    pub format: Vec<Format>,
    /// Show only these GPUs, each by its index, UUID or PCI address
    #[arg(short, long, value_name = "GPUS", value_delimiter = ',')]
    pub id: Vec<String>,
    /// Print again at this interval until interrupted; 5 s if none is given
    #[arg(short = 'l', long = "loop", value_name = "SECONDS", value_parser = interval)]
    #[arg(num_args = 0..=1, default_missing_value = "5")]
    pub interval: Option<Duration>,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .filter(|it| (0.01..=86_400.0).contains(it));
    let interval = seconds.map(Duration::from_secs_f64);
    interval.ok_or("give a number of seconds from 0.01 to 86400")
}
