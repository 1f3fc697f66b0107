// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A lab's guests, their adapters and their GPUs.

use cnuas_lab::{
    AdapterCounters, ErrorKind, GpuOptions, GpuSummary, GuestState, GuestSummary, Name,
};
use cnuas_switch_settings::Text;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::Arguments;
use crate::error::{ApiError, Result};
use crate::extract::{At, Body, GuestPath, LabPath, Query};
use crate::jobs::JobKind;
use crate::reply::{Done, PlainText, Started};
use crate::router::{operations, Answer, Routes};

pub fn routes() -> Routes {
    operations! { "Guests":
        /// List a lab's guests.
        get "/labs/{lab}/guests" list_guests ["vm list"];
        /// Show a guest.
        get "/labs/{lab}/guests/{guest}" get_guest ["vm list"];
        /// Start a guest that is down.
        /// The options hold for this start, in place of the lab's.
        post "/labs/{lab}/guests/{guest}/up" start_guest ["vm up"];
        /// Cut a guest's power.
        post "/labs/{lab}/guests/{guest}/down" stop_guest ["vm down"];
        /// Read a guest's serial log.
        get "/labs/{lab}/guests/{guest}/console" read_console ["vm console"];
        /// List the counters of the guests' adapters.
        get "/labs/{lab}/counters" list_counters ["vm counters", "lab run"];
        /// List the GPUs, and the processes that use them.
        get "/labs/{lab}/gpus" list_gpus ["gpu list"];
    }
}

async fn list_guests(at: At<LabPath>) -> Answer<Vec<GuestSummary>> {
    at.json(|lab| Ok(lab.guest_summaries())).await
}

async fn get_guest(at: At<GuestPath>) -> Answer<GuestSummary> {
    at.call(|guest| {
        let summary = guest
            .lab()
            .guest_summaries()
            .into_iter()
            .find(|it| it.name == *guest.name());
        summary
            .map(axum::Json)
            .ok_or_else(|| ApiError::not_found("the lab has just been removed"))
    })
    .await
}

async fn start_guest(
    at: At<GuestPath>,
    Body(Arguments(gpus)): Body<Arguments<GpuOptions>>,
) -> Result<Started> {
    let server = at.server.clone();
    at.call(move |guest| {
        if matches!(guest.state(), GuestState::Booting | GuestState::Up) {
            return Err(ApiError::new(
                ErrorKind::Conflict,
                format_args!("{} is already running", guest.name()),
            ));
        }
        let lab = guest.lab().name().clone();
        let job = server.jobs.start(JobKind::StartGuest, lab, move |job| {
            Ok(guest.up(&gpus, &job.cancel, &|progress| job.follow(progress, 1))?)
        });
        job.map(Started)
    })
    .await
}

async fn stop_guest(at: At<GuestPath>) -> Result<Done> {
    at.act(|guest| guest.down()).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ConsoleQuery {
    /// Go on until the guest stops.
    #[serde(default)]
    follow: bool,
}

async fn read_console(at: At<GuestPath>, Query(query): Query<ConsoleQuery>) -> Result<PlainText> {
    at.stream(move |guest, sink, cancel| {
        sink.begin()?;
        Ok(guest.copy_console(sink, query.follow, cancel, &|_| {})?)
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CountersQuery {
    /// Only this guest's.
    guest: Option<Text<Name>>,
}

async fn list_counters(
    at: At<LabPath>,
    Query(query): Query<CountersQuery>,
) -> Answer<Vec<AdapterCounters>> {
    at.json(|lab| match query.guest {
        Some(Text(name)) => lab.guest(&name)?.counters(),
        None => lab.counters(),
    })
    .await
}

async fn list_gpus(at: At<LabPath>) -> Answer<Vec<GpuSummary>> {
    at.json(|lab| lab.fabric()?.gpus()).await
}
