// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Runs perftest's programs, and reads their reports.

use anyhow::{ensure, Context, Result};

use crate::{Guest, Listens};

/// What perftest prints when its calibration fails. It times the cycle counter against the clock,
/// and gives no usable figure if the host deschedules the guest between two readings.
const BAD_CALIBRATION: &str = "Correlation coefficient";
/// What perftest prints when its client connects too early. With `-R`, both ends first shake hands,
/// and then the server starts to listen while the client is already connecting. If the client is
/// first, ib_cm or TCP refuses it, and the client crashes as it prepares to retry.
const EARLY_CLIENT: [&str; 3] = [
    "Event: RDMA_CM_EVENT_REJECTED; error: 8.",
    "Event: RDMA_CM_EVENT_REJECTED; error: -111.",
    "Failed to connect through RDMA CM.\n  err| ERRNO: Connection refused.",
];
const ATTEMPTS: usize = 5;

/// A column of perftest's result table, which has one row for each run.
#[derive(Clone, Copy)]
pub struct Column(usize);

impl Column {
    /// The size of a message.
    pub const BYTES: Self = Self(0);
    /// The number of messages.
    pub const ITERATIONS: Self = Self(1);
    /// The mean bandwidth in MiB/s, from a `_bw` program.
    pub const BANDWIDTH: Self = Self(3);
    /// Millions of messages a second, from a `_bw` program.
    pub const RATE: Self = Self(4);
    /// The median latency in µs, from a `_lat` program.
    pub const MEDIAN_LATENCY: Self = Self(4);
    /// The 99th percentile of the latency in µs, from a `_lat` program.
    pub const TAIL_LATENCY: Self = Self(7);
}

/// The row of results that a perftest client has printed.
pub struct Report(Vec<f64>);

impl Report {
    /// The figure in one column.
    pub fn get(&self, column: Column) -> Result<f64> {
        let figure = self.0.get(column.0).copied();
        figure.context("the report has too few columns")
    }

    /// Finds the row of figures in a program's output.
    pub fn parse(text: &str) -> Option<Self> {
        let mut lines = text.lines().skip_while(|line| !line.contains("#bytes"));
        // perftest may print warnings about the CPU's frequency between the heading and the row.
        lines.find_map(|line| {
            let row: Result<Vec<_>, _> = line.split_whitespace().map(str::parse).collect();
            row.ok().filter(|row| !row.is_empty()).map(Self)
        })
    }
}

/// Runs `command` as a server in the guest `server`, and as its client in the guest `client`. The
/// client connects to `address`.
pub fn run(command: &str, client: Guest, server: Guest, address: &str) -> Result<Report> {
    let listens = if command.split_whitespace().any(|word| word == "-R") {
        Listens::RdmaCm
    } else {
        Listens::Tcp(18515)
    };
    let attempt = || {
        let server = server.serve(listens, command)?;
        let [output, _] = server.with_client(client, &format!("{command} {address}"))?;
        let complaints = String::from_utf8_lossy(&output.stderr);
        ensure!(!complaints.contains(BAD_CALIBRATION), "{output}");
        Report::parse(&output.text()).with_context(|| format!("no report from {output}"))
    };
    despite_its_own_races(attempt, || server.wait_until("! pgrep '^ib_.*_(bw|lat)$'"))
}

/// Repeats `attempt` if it has failed through one of perftest's own races, [`BAD_CALIBRATION`] or
/// [`EARLY_CLIENT`]. `ended` waits until the previous attempt's programs have exited.
fn despite_its_own_races<T>(
    mut attempt: impl FnMut() -> Result<T>,
    ended: impl Fn() -> Result<()>,
) -> Result<T> {
    for _ in 1..ATTEMPTS {
        let result = attempt();
        let error = result.as_ref().err().map(ToString::to_string);
        let mut races = EARLY_CLIENT.iter().chain([&BAD_CALIBRATION]);
        let Some(race) = error.and_then(|error| races.find(|&it| error.contains(it))) else {
            return result;
        };
        eprintln!("perftest runs again, after {race:?}");
        ended()?;
    }
    attempt()
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn only_its_own_races_are_tried_again() {
        for (complaint, expected) in [
            ("Correlation coefficient r^2: 0.6 < 0.9", ATTEMPTS),
            ("Event: RDMA_CM_EVENT_REJECTED; error: 8.", ATTEMPTS),
            ("Event: RDMA_CM_EVENT_REJECTED; error: 28.", 1),
            ("Completion with error at client", 1),
        ] {
            let mut attempts = 0;
            let attempt = || {
                attempts += 1;
                Err::<(), _>(anyhow!(complaint))
            };
            assert!(despite_its_own_races(attempt, || Ok(())).is_err());
            assert_eq!(attempts, expected);
        }
    }
}
