// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The GPU's measures. Each is a ratio to a peer, which is measured right before or after it.

use std::io::Write;
use std::process::Command;

use anyhow::{ensure, Context, Result};
use cnuas_tests::checks::count;
use cnuas_tests::gpu_verbs::across;
use cnuas_tests::perftest::{self, Column};
use cnuas_tests::{built, checkout, wait_until, Lab, Process};
use serde_json::{json, Value};
use tabwriter::TabWriter;

use crate::figures::{median, Unit};
use crate::measures::{send_latency, WRITE};
use crate::report::rounded;

type Method = fn(&Lab, &OpenBlas) -> Result<f64>;

pub struct Comparison {
    pub name: &'static str,
    unit: Unit,
    take: Method,
    peer: &'static str,
    take_peer: Method,
    /// The least percentage of the peer's speed that we aim for.
    goal: u16,
}

pub const ALL: [Comparison; 10] = [
    Comparison {
        name: "gpu: SGEMM, n = 2,048",
        unit: Unit::Flops,
        take: |lab, _| in_guest(lab, "sgemm"),
        peer: "the host's OpenBLAS, one thread",
        take_peer: |_, openblas| figure(&openblas.timing("openblas")?),
        goal: 70,
    },
    Comparison {
        name: "gpu: copying in 64 MiB, pinned",
        unit: Unit::Bandwidth,
        take: |lab, _| in_guest(lab, "pinned"),
        peer: "the host's memcpy",
        take_peer: |_, openblas| figure(&openblas.timing("memcpy")?),
        goal: 50,
    },
    Comparison {
        name: "gpu: copying in 64 MiB, pageable",
        unit: Unit::Bandwidth,
        take: |lab, _| in_guest(lab, "pageable"),
        peer: "the host's memcpy",
        take_peer: |_, openblas| figure(&openblas.timing("memcpy")?),
        goal: 50,
    },
    Comparison {
        name: "gpu: GPUDirect writes of 64 KiB",
        unit: Unit::Bandwidth,
        take: |lab, _| figure(&across("time_writes_between_gpus", lab)?),
        peer: "the same between RAM",
        take_peer: |lab, _| figure(&across("time_writes_between_ram", lab)?),
        goal: 80,
    },
    Comparison {
        name: "gpu: RDMA bandwidth beside a kernel",
        unit: Unit::Bandwidth,
        take: |lab, _| beside_a_kernel(lab, bandwidth),
        peer: "beside a spinning process",
        take_peer: |lab, _| beside_a_spinner(lab, bandwidth),
        goal: 100,
    },
    Comparison {
        name: "gpu: RDMA latency beside a kernel",
        unit: Unit::MedianLatency,
        take: |lab, _| beside_a_kernel(lab, latency),
        peer: "beside a spinning process",
        take_peer: |lab, _| beside_a_spinner(lab, latency),
        goal: 100,
    },
    Comparison {
        name: "gpu: a loadable kernel, SAXPY",
        unit: Unit::Flops,
        take: |lab, _| in_guest(lab, "saxpy"),
        peer: "the same loop on the host, gcc -O3",
        take_peer: |_, openblas| figure(&openblas.timing("native-saxpy")?),
        goal: 70,
    },
    Comparison {
        name: "gpu: a loadable kernel, Mandelbrot",
        unit: Unit::Flops,
        take: |lab, _| in_guest(lab, "escape"),
        peer: "the same loop on the host, gcc -O3",
        take_peer: |_, openblas| figure(&openblas.timing("native-escape")?),
        goal: 70,
    },
    Comparison {
        name: "gpu: all-reduce of 16 MiB, CnuasLink",
        unit: Unit::Milliseconds,
        take: |lab, _| all_reduce(lab, "", "time-ccl"),
        peer: "Open MPI over UCX, on host memory",
        take_peer: |lab, _| all_reduce(lab, "", "time-mpi"),
        goal: 200,
    },
    Comparison {
        name: "gpu: all-reduce of 16 MiB, GPUDirect RDMA",
        unit: Unit::Milliseconds,
        take: |lab, _| all_reduce(lab, "-x CNUASCCL_LINK_DISABLE=1", "time-ccl"),
        peer: "Open MPI over UCX, on host memory",
        take_peer: |lab, _| all_reduce(lab, "", "time-mpi"),
        goal: 200,
    },
];

/// Debian's OpenBLAS without threads, and the kernel that it runs here.
pub struct OpenBlas {
    library_path: String,
    /// A value for `OPENBLAS_CORETYPE`, if OpenBLAS's own choice is too old for this processor.
    forced_kernel: Option<&'static str>,
}

impl OpenBlas {
    pub fn fetch() -> Result<Self> {
        let mut fetch = Command::new(checkout("tests/fetch-debian"));
        let root =
            Process::start(fetch.args(["libopenblas0-serial", "libgfortran5"]))?.succeed()?;
        let folder = format!("{}/usr/lib/x86_64-linux-gnu", root.trim());
        let ours = checkout("build/gpu/usr/lib");
        let mut it = Self {
            library_path: format!("{}:{folder}:{folder}/openblas-serial", ours.display()),
            forced_kernel: None,
        };
        // On a processor that it does not know, OpenBLAS falls back on SSE3, which would flatter us.
        let fitting: &[_] = if is_x86_feature_detected!("avx512vl") {
            &["SkylakeX", "Cooperlake", "SapphireRapids"]
        } else if is_x86_feature_detected!("avx2") {
            &["Haswell", "Zen"]
        } else {
            &[]
        };
        if !fitting.contains(&it.kernel()?.as_str()) {
            it.forced_kernel = fitting.first().copied();
        }
        Ok(it)
    }

    pub fn kernel(&self) -> Result<String> {
        Ok(self.timing("openblas-kernel")?.trim().into())
    }

    /// Runs `gpu_timing` on the host.
    fn timing(&self, measure: &str) -> Result<String> {
        let mut program = Command::new(built("tests/share/gpu_timing"));
        program.env("LD_LIBRARY_PATH", &self.library_path);
        program.envs(self.forced_kernel.map(|it| ("OPENBLAS_CORETYPE", it)));
        Process::start(program.arg(measure))?.succeed()
    }
}

fn figure(text: &str) -> Result<f64> {
    let figure = text.trim().parse();
    figure.with_context(|| format!("{text:?} is no figure"))
}

fn in_guest(lab: &Lab, measure: &str) -> Result<f64> {
    figure(&lab.a().run(&format!("/share/gpu_timing {measure}"))?)
}

fn all_reduce(lab: &Lab, options: &str, mode: &str) -> Result<f64> {
    figure(&lab.a().run(&format!(
        "mpirun {options} --host vm-a,vm-b /share/mpi_ccl {mode}"
    ))?)
}

fn bandwidth(lab: &Lab) -> Result<f64> {
    perftest::run(WRITE, lab.a(), lab.b(), &lab.b().ipv4())?.get(Column::BANDWIDTH)
}

fn latency(lab: &Lab) -> Result<f64> {
    perftest::run(&send_latency(2), lab.a(), lab.b(), &lab.b().ipv4())?.get(Column::MEDIAN_LATENCY)
}

fn beside_a_kernel(lab: &Lab, take: fn(&Lab) -> Result<f64>) -> Result<f64> {
    let utilization = || -> Result<u64> {
        let gpus = lab.host().list("gpu list")?;
        gpus.iter()
            .map(|it| count(it, "/utilization_percent"))
            .sum()
    };
    let load = lab.a().start("exec /share/gpu_timing load")?;
    wait_until("the GPU is busy", || Ok(utilization()? > 90))?;
    let figure = take(lab)?;
    ensure!(utilization()? > 50, "the GPU has stopped working");
    drop(load);
    wait_until("the GPU is idle", || Ok(utilization()? == 0))?;
    Ok(figure)
}

fn beside_a_spinner(lab: &Lab, take: fn(&Lab) -> Result<f64>) -> Result<f64> {
    // The loop ends by itself if the benchmark is killed.
    let script = "while kill -0 $PPID; do :; done";
    let _spinner = Process::start(Command::new("sh").args(["-c", script]))?;
    take(lab)
}

/// One comparison's figures: ours and the peer's, from each round.
pub struct Outcome {
    comparison: &'static Comparison,
    rounds: Vec<[f64; 2]>,
}

impl Outcome {
    /// The medians of our figure, of the peer's, and of our speed as a percentage of the peer's.
    fn medians(&self) -> [f64; 3] {
        let unit = self.comparison.unit;
        let of = |pick: &dyn Fn([f64; 2]) -> f64| {
            median(self.rounds.iter().copied().map(pick).collect()).unwrap_or(f64::NAN)
        };
        [
            of(&|[ours, _]| ours),
            of(&|[_, peers]| peers),
            of(&|[ours, peers]| 100.0 * unit.lead(ours, peers)),
        ]
    }
}

/// We and the peer go first by turns.
pub fn measure(
    lab: &Lab,
    openblas: &OpenBlas,
    comparisons: &[&'static Comparison],
    rounds: u8,
) -> Result<Vec<Outcome>> {
    let start = |&comparison| Outcome {
        comparison,
        rounds: Vec::new(),
    };
    let mut outcomes: Vec<_> = comparisons.iter().map(start).collect();
    for round in 1..=rounds {
        for Outcome { comparison, rounds } in &mut outcomes {
            let turn = format!("round {round}: {}", comparison.name);
            let take = |method: Method| method(lab, openblas).context(turn.clone());
            let (ours, peers);
            if round % 2 == 0 {
                ours = take(comparison.take)?;
                peers = take(comparison.take_peer)?;
            } else {
                peers = take(comparison.take_peer)?;
                ours = take(comparison.take)?;
            }
            eprintln!(
                "{turn}: {ours:.2} against {peers:.2} {}",
                comparison.unit.label()
            );
            rounds.push([ours, peers]);
        }
    }
    Ok(outcomes)
}

pub fn table(outcomes: &[Outcome], out: impl Write) -> Result<()> {
    let mut table = TabWriter::new(out);
    writeln!(
        table,
        "Measure\tUnit\tOurs\tPeer's\tOf its speed\tGoal\tPeer"
    )?;
    for outcome in outcomes {
        let Comparison {
            name,
            unit,
            peer,
            goal,
            ..
        } = outcome.comparison;
        let [ours, peers, percent] = outcome.medians();
        let (unit, ours, peers) = (unit.label(), rounded(ours), rounded(peers));
        writeln!(
            table,
            "{name}\t{unit}\t{ours}\t{peers}\t{percent:.0}%\t{goal}%\t{peer}"
        )?;
    }
    Ok(table.flush()?)
}

pub fn json(outcomes: &[Outcome], conditions: Value) -> Value {
    let rows = outcomes.iter().map(|outcome| {
        let [ours, peers, percent] = outcome.medians();
        json!({
            "name": outcome.comparison.name,
            "unit": outcome.comparison.unit.label(),
            "peer": outcome.comparison.peer,
            "median": ours,
            "peer_median": peers,
            "percent_of_peer": percent,
            "goal_percent": outcome.comparison.goal,
            "rounds": outcome.rounds,
        })
    });
    json!({ "conditions": conditions, "measures": rows.collect::<Value>() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_is_of_speed_and_is_taken_round_by_round() {
        let medians = |comparison| {
            let rounds = vec![[1.0, 2.0], [4.0, 1.0], [5.0, 10.0]];
            Outcome { comparison, rounds }.medians()
        };
        assert_eq!(medians(&ALL[0]), [4.0, 2.0, 50.0]);
        assert_eq!(medians(&ALL[5]), [4.0, 2.0, 200.0]);
    }
}
