// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Running lab files in virtual time, and their results.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::extract::State;
use axum::Json;
use cnuas_lab::{CancelToken, ErrorKind, Progress, SimulationProgress};
use cnuas_results::job::{Calibration, Fit, Outcome, Simulation};
use cnuas_switch_settings::{Period, Rate};
use fs_err as fs;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::files::write_file;
use super::jobs::JobPath;
use crate::error::{ApiError, Result};
use crate::extract::{At, Body, Target};
use crate::jobs::{Job, JobKind, SimulationResults};
use crate::lab_source::LabSource;
use crate::reply::{FileContent, GraphFile, PortsFile, Started};
use crate::router::{operations, Answer, Routes};
use crate::server::Server;

/// What messages call a lab file that came as text.
const TEXT_NAME: &str = "lab.toml";

pub fn routes() -> Routes {
    operations! { "Simulations":
        /// Run a lab file's workloads in virtual time.
        /// The results are kept for as long as the job is remembered.
        post "/simulations" start_simulation ["sim run"];
        /// Show a simulation's summary, and the names of its files.
        get "/simulations/{job}" get_simulation ["sim run"];
        /// Show the topology that was simulated.
        get "/simulations/{job}/graph" get_simulated_graph ["sim run"];
        /// Show each port over virtual time.
        get "/simulations/{job}/ports" get_simulated_ports ["sim run"];
        /// Download one of a simulation's files.
        get "/simulations/{job}/files/{name}" download_result ["sim run"];
        /// Fit a timing profile to perftest's output.
        post "/calibrations" calibrate ["sim calibrate"];
    }
}

/// Give one of `example`, `file` and `text`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(example = serde_json::json!({ "example": "ecmp", "set": ["workload.size=1MiB"] }))]
struct StartSimulation {
    /// The name of an example.
    example: Option<String>,
    /// The path of a lab file on the server's machine.
    file: Option<PathBuf>,
    /// The text of a lab file. Its relative paths start at the server's working folder.
    text: Option<String>,
    /// Keys to set in place of the file's, like `workload.size=4MiB`.
    #[serde(default)]
    set: Vec<String>,
    /// The seed of all random choices, in place of the file's.
    seed: Option<u64>,
    /// The ports whose frames to capture, or `all`.
    #[serde(default)]
    capture: Vec<String>,
}

async fn start_simulation(
    State(server): State<Arc<Server>>,
    Body(body): Body<StartSimulation>,
) -> Result<Started> {
    let StartSimulation {
        example,
        file,
        text,
        mut set,
        seed,
        capture,
    } = body;
    set.extend(seed.map(|seed| format!("seed=\"{seed}\"")));
    let start = move |server: &Server| {
        let (source, folder) = (
            LabSource {
                example,
                file,
                text,
            }
            .required()?,
            server.scratch_folder()?,
        );
        let mut simulation = Simulation {
            file: source.path(server)?.unwrap_or(TEXT_NAME.into()),
            content: None,
            set,
            output: folder.path().into(),
            capture,
        };
        if let Some(text) = source.text {
            fs::write(
                simulation.content.insert(folder.path().join(TEXT_NAME)),
                text,
            )?;
        }
        let (host, subject) = (
            server.host.clone(),
            simulation.file.file_name().unwrap_or_default().to_owned(),
        );
        server
            .jobs
            .start(JobKind::Simulation, subject.display(), move |job| {
                let outcome =
                    host.simulate(simulation, &job.cancel, &|progress| follow(job, progress))?;
                job.results
                    .get_or_init(|| SimulationResults { outcome, folder });
                Ok(())
            })
    };
    server.call(start).await.map(Started)
}

fn follow(job: &Job, progress: SimulationProgress) {
    match progress {
        SimulationProgress::Warning(text) => job.follow(Progress::Warning(text), 0),
        SimulationProgress::Advanced { fraction, time_us } => {
            job.advance(
                fraction,
                format_args!("At {:.3} ms of virtual time.", time_us / 1000.0),
            );
        }
    }
}

fn results(job: &Job) -> Result<&SimulationResults> {
    let cause = "this job is not a simulation that has succeeded";
    job.results
        .get()
        .ok_or_else(|| ApiError::new(ErrorKind::Conflict, cause))
}

fn file_names(folder: &Path) -> Result<Vec<String>> {
    let names =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

#[derive(Serialize, JsonSchema)]
struct SimulationReport {
    #[serde(flatten)]
    outcome: Outcome,
    files: Vec<String>,
}

async fn get_simulation(at: At<JobPath>) -> Answer<SimulationReport> {
    at.call(|job| {
        let SimulationResults { outcome, folder } = results(&job)?;
        Ok(Json(SimulationReport {
            outcome: outcome.clone(),
            files: file_names(folder.path())?,
        }))
    })
    .await
}

async fn get_simulated_graph(at: At<JobPath>) -> Result<GraphFile> {
    at.stream(|job, sink, _| write_file(&results(&job)?.folder.path().join("graph.json"), sink))
        .await
}

async fn get_simulated_ports(at: At<JobPath>) -> Result<PortsFile> {
    at.stream(|job, sink, _| write_file(&results(&job)?.folder.path().join("ports.json"), sink))
        .await
}

#[derive(Deserialize, JsonSchema)]
struct ResultPath {
    /// The job's number.
    job: u32,
    /// The file's name.
    #[schemars(example = &"flows.csv")]
    name: String,
}

impl Target for ResultPath {
    type Found = (Arc<Job>, String);

    fn find(self, server: &Server) -> Result<Self::Found> {
        Ok((server.jobs.get(self.job)?, self.name))
    }
}

async fn download_result(at: At<ResultPath>) -> Result<FileContent> {
    at.stream(|(job, name), sink, _| {
        let folder = results(&job)?.folder.path();
        // Only a name from the listing is opened, so no path leads out of the folder.
        let names = file_names(folder)?;
        match names.contains(&name) {
            true => write_file(&folder.join(name), sink),
            false => Err(ApiError::not_found(format_args!(
                "there is no file {name:?}, only {}",
                names.join(", ")
            ))),
        }
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Measurements {
    /// The output of `ib_send_lat -a` or `ib_write_lat -a`, and optionally that of a `_bw` program.
    #[schemars(length(min = 1, max = 16))]
    outputs: Vec<String>,
    /// The data rate of the link that was measured.
    rate: Rate,
    /// The latency of the switch between the two hosts, from its data sheet.
    #[serde(default)]
    switch_latency: Period,
    /// Where the measurements come from.
    #[serde(default)]
    source: String,
}

async fn calibrate(
    State(server): State<Arc<Server>>,
    Body(body): Body<Measurements>,
) -> Answer<Fit> {
    let Measurements {
        outputs,
        rate,
        switch_latency,
        source,
    } = body;
    if !(1..=16).contains(&outputs.len()) {
        return Err(ApiError::invalid("give from 1 to 16 `outputs`"));
    }
    let fit = move |server: &Server, cancel: &CancelToken| {
        let folder = server.scratch_folder()?;
        let files = Vec::from_iter(
            (1..=outputs.len()).map(|number| folder.path().join(format!("output-{number}"))),
        );
        files
            .iter()
            .zip(outputs)
            .try_for_each(|(file, text)| fs::write(file, text))?;
        Ok(Json(server.host.calibrate(
            Calibration {
                files,
                rate,
                switch_latency,
                source,
            },
            cancel,
            &|_| {},
        )?))
    };
    server.long_call(fit).await
}
