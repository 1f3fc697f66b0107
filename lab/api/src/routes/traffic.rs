// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Making traffic in a lab, and recording it.

use axum::Json;
use cnuas_lab::{ErrorKind, Name, SampleInterval, TrafficOptions};
use cnuas_results::PortHistory;
use cnuas_scenario::WorkloadReport;
use cnuas_switch_settings::Text;
use schemars::JsonSchema;
use serde::Deserialize;

use super::jobs::WaitQuery;
use crate::arguments::Arguments;
use crate::error::Result;
use crate::extract::{At, Body, LabPath, Query, Wait};
use crate::jobs::JobKind;
use crate::reply::{Done, Started};
use crate::router::{operations, Answer, Routes};

pub fn routes() -> Routes {
    operations! { "Traffic":
        /// Have the guests, and the simulated hosts, send to each other.
        /// The traffic lasts for its `duration`, or until its job is cancelled.
        post "/labs/{lab}/traffic" start_traffic ["workload run"];
        /// List the lab file's workloads, or wait for their end.
        get "/labs/{lab}/workloads" list_workloads ["workload list", "workload wait"];
        /// Start workloads from their beginning, in place of those that run.
        post "/labs/{lab}/workloads/start" start_workloads ["workload start"];
        /// End all flows of the simulated hosts.
        post "/labs/{lab}/workloads/stop" stop_workloads ["workload stop"];
        /// Record the ports' rates, queues, pauses, marks and drops for some time.
        get "/labs/{lab}/recording" record_ports ["lab record"];
    }
}

async fn start_traffic(
    at: At<LabPath>,
    Body(Arguments(options)): Body<Arguments<TrafficOptions>>,
) -> Result<Started> {
    let server = at.server.clone();
    at.call(move |lab| {
        options.check(&lab.plan()?)?;
        let job = server
            .jobs
            .start(JobKind::Traffic, lab.name().clone(), move |job| {
                job.advance(0.0, "Sending.");
                lab.run_traffic(&options, &job.cancel, &|progress| job.follow(progress, 0))?;
                Ok(job.cancel.check()?)
            });
        job.map(Started)
    })
    .await
}

async fn list_workloads(
    at: At<LabPath>,
    Query(query): Query<WaitQuery>,
) -> Answer<Vec<WorkloadReport>> {
    let Some(Wait(limit)) = query.wait else {
        return at.json(|lab| lab.fabric()?.workloads()).await;
    };
    at.long_call(move |lab, cancel| {
        let fabric = lab.fabric()?;
        Ok(Json(
            match fabric.await_workloads(&cancel.with_timeout(limit)) {
                Err(error) if error.kind() == ErrorKind::TimedOut => fabric.workloads()?,
                reports => reports?,
            },
        ))
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WorkloadChoice {
    /// The workloads to start; all, if there is none.
    #[serde(default)]
    names: Vec<Name>,
}

async fn start_workloads(at: At<LabPath>, Body(choice): Body<WorkloadChoice>) -> Result<Done> {
    at.act(move |lab| lab.fabric()?.start_workloads(&choice.names))
        .await
}

async fn stop_workloads(at: At<LabPath>) -> Result<Done> {
    at.act(|lab| lab.fabric()?.stop_workloads()).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RecordingQuery {
    /// How long to record.
    duration: Wait,
    /// The time between two samples, from `1ms`. By default it is 50 ms, and grows with the recording.
    interval: Option<Text<SampleInterval>>,
}

async fn record_ports(
    at: At<LabPath>,
    Query(query): Query<RecordingQuery>,
) -> Answer<Vec<PortHistory>> {
    at.long_call(move |lab, cancel| {
        let (series, outcome) = lab.fabric()?.record(
            query.interval.map(|it| it.0),
            &cancel.with_timeout(query.duration.0),
        );
        outcome?;
        Ok(Json(series.histories().collect()))
    })
    .await
}
