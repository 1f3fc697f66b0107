// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Runs perftest's programs, and reads their reports.

use anyhow::{Context, Result};

use crate::{Guest, Listens};

/// A column of the one row that a run reports.
#[derive(Clone, Copy)]
pub struct Column(usize);

impl Column {
    /// The size of a message.
    pub const BYTES: Self = Self(0);
    /// The number of messages.
    pub const ITERATIONS: Self = Self(1);
    /// Of a `_bw` program: the mean, in MiB/s.
    pub const BANDWIDTH: Self = Self(3);
    /// Of a `_bw` program: millions of messages a second.
    pub const RATE: Self = Self(4);
    /// Of a `_lat` program: the median, in µs.
    pub const MEDIAN_LATENCY: Self = Self(4);
    /// Of a `_lat` program: the 99th percentile, in µs.
    pub const TAIL_LATENCY: Self = Self(7);
}

/// What a client has measured.
pub struct Report(Vec<f64>);

impl Report {
    /// One of its figures.
    pub fn get(&self, column: Column) -> Result<f64> {
        let figure = self.0.get(column.0).copied();
        figure.context("the report has too few columns")
    }

    fn parse(text: &str) -> Option<Self> {
        let mut lines = text.lines().skip_while(|line| !line.contains("#bytes"));
        // Remarks on the processor's clock may come between the heading and the row.
        lines.find_map(|line| {
            let row: Result<Vec<_>, _> = line.split_whitespace().map(str::parse).collect();
            row.ok().filter(|row| !row.is_empty()).map(Self)
        })
    }
}

/// Runs `command` as the server in one guest, and then as its client in another.
pub fn run(command: &str, client: Guest, server: Guest, address: &str) -> Result<Report> {
    let listens = if command.split_whitespace().any(|word| word == "-R") {
        Listens::RdmaCm
    } else {
        Listens::Tcp(18515)
    };
    let server = server.serve(listens, command)?;
    let [output, _] = server.with_client(client, &format!("{command} {address}"))?;
    Report::parse(&output.text()).with_context(|| format!("no report from {output}"))
}
