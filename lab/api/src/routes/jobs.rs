// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Following and cancelling jobs.

use std::sync::Arc;

use axum::extract::State;
use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::Result;
use crate::extract::{At, Query, Target, Wait};
use crate::jobs::{Job, JobReport};
use crate::limits::STALL_TIMEOUT;
use crate::router::{operations, Answer, Routes};
use crate::server::Server;

pub fn routes() -> Routes {
    operations! { "Jobs":
        /// List the jobs that run, and the latest that have ended.
        get "/jobs" list_jobs [];
        /// Show a job, or wait for its end.
        get "/jobs/{job}" get_job [];
        /// Cancel a job, as Ctrl-C would its command.
        /// The answer comes once the job has cleaned up.
        post "/jobs/{job}/cancel" cancel_job [];
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct JobPath {
    /// The job's number.
    job: u32,
}

impl Target for JobPath {
    type Found = Arc<Job>;

    fn find(self, server: &Server) -> Result<Arc<Job>> {
        server.jobs.get(self.job)
    }
}

async fn list_jobs(State(server): State<Arc<Server>>) -> Json<Vec<JobReport>> {
    Json(server.jobs.reports())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitQuery {
    /// First wait for the end, for at most this long.
    pub wait: Option<Wait>,
}

async fn get_job(at: At<JobPath>, Query(query): Query<WaitQuery>) -> Answer<JobReport> {
    let Some(Wait(limit)) = query.wait else {
        return at.json(|job| Ok(job.report())).await;
    };
    at.long_call(move |job, cancel| Ok(Json(job.wait(limit, cancel))))
        .await
}

async fn cancel_job(at: At<JobPath>) -> Answer<JobReport> {
    at.json(|job| {
        job.cancel.cancel();
        Ok(job.wait(STALL_TIMEOUT, &Default::default()))
    })
    .await
}
