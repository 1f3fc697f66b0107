// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Starting, watching and removing labs.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use axum::extract::State;
use axum::Json;
use cnuas_lab::{Artifacts, ErrorKind, LabName, LabSummary, Options, SampleInterval};
use cnuas_lab_file::graph::Graph;
use cnuas_switch_settings::Text;
use schemars::JsonSchema;
use serde::Deserialize;

use super::lab_files::DrawingQuery;
use crate::arguments::Arguments;
use crate::error::{ApiError, Result};
use crate::extract::{At, Body, LabPath, Query};
use crate::jobs::JobKind;
use crate::lab_source::LabSource;
use crate::limits::SHORTEST_COUNTER_INTERVAL;
use crate::reply::{Done, EventStream, PlainText, Started, TarArchive};
use crate::router::{operations, Answer, Routes};
use crate::server::{Server, Sink};

pub fn routes() -> Routes {
    operations! { "Labs":
        /// List your labs.
        get "/labs" list_labs ["lab list"];
        /// Start a lab.
        /// The lab runs until it is removed, even after this server has ended. A start that fails or
        /// is cancelled leaves nothing.
        post "/labs" start_lab ["lab up", "lab run"];
        /// Show a lab.
        get "/labs/{lab}" get_lab ["lab list"];
        /// Stop a lab, and remove all that it made.
        delete "/labs/{lab}" remove_lab ["lab down", "lab run"];
        /// Show a lab's topology.
        get "/labs/{lab}/graph" get_graph ["lab graph"];
        /// Draw a lab's topology.
        get "/labs/{lab}/drawing" draw_lab ["lab graph"];
        /// Follow a lab's events and counters.
        /// The stream starts with the present state of every part, and ends with the lab.
        get "/labs/{lab}/events" stream_events ["lab events", "switch top"];
        /// Download a lab's consoles, kernel logs, counters and failures.
        /// If some cannot be had, `missing.txt` says why.
        get "/labs/{lab}/artifacts" download_artifacts ["lab artifacts", "lab run"];
    }
}

async fn list_labs(State(server): State<Arc<Server>>) -> Answer<Vec<LabSummary>> {
    server
        .call(|server| {
            Ok(Json(
                server
                    .host
                    .labs()?
                    .iter()
                    .map(|lab| lab.summary())
                    .collect(),
            ))
        })
        .await
}

/// The options of `cnuas lab up`. Give at most one of `example`, `file` and `text`.
#[derive(Deserialize, JsonSchema)]
#[schemars(example = serde_json::json!({ "name": "default", "example": "incast" }))]
struct StartLab {
    /// The lab's name, which defaults to `default`.
    name: Option<Text<LabName>>,
    /// The name of an example.
    example: Option<String>,
    /// The text of a lab file. Its relative paths start at the server's working folder.
    text: Option<String>,
    #[serde(flatten)]
    options: Arguments<Options>,
}

async fn start_lab(
    State(server): State<Arc<Server>>,
    Body(body): Body<StartLab>,
) -> Result<Started> {
    let StartLab {
        name,
        example,
        text,
        options: Arguments(mut options),
    } = body;
    let start = move |server: &Server| {
        let source = LabSource {
            example,
            file: options.file.take(),
            text,
        };
        let (name, plan) = (name.unwrap_or_default().0, source.plan(server, options)?);
        // The start checks these too, but could tell only the job.
        plan.clone().for_live_lab().map_err(ApiError::invalid)?;
        if let Some(lab) = server.host.find(&name)? {
            let cause = format!(
                "lab {name} exists and is {}; remove it, or choose another name",
                lab.state()
            );
            return Err(ApiError::new(ErrorKind::Conflict, cause));
        }
        let (host, steps) = (server.host.clone(), 1 + plan.guests.len());
        server
            .jobs
            .start(JobKind::StartLab, name.clone(), move |job| {
                let owned = host.start(&name, plan, &job.cancel, &|progress| {
                    job.follow(progress, steps)
                })?;
                job.cancel.check()?;
                owned.keep()?;
                Ok(())
            })
    };
    server.call(start).await.map(Started)
}

async fn get_lab(at: At<LabPath>) -> Answer<LabSummary> {
    at.json(|lab| Ok(lab.summary())).await
}

async fn remove_lab(At { server, path }: At<LabPath>) -> Result<Done> {
    let remove = move |server: &Server| match server.host.down(&path.lab.0)? {
        true => Ok(Done),
        false => Err(ApiError::not_found(format_args!(
            "there is no lab named {}",
            path.lab.0
        ))),
    };
    server.call(remove).await
}

async fn get_graph(at: At<LabPath>) -> Answer<Graph> {
    at.json(|lab| Ok(Graph::of(&lab.plan()?))).await
}

async fn draw_lab(at: At<LabPath>, Query(query): Query<DrawingQuery>) -> Result<PlainText> {
    at.call(move |lab| Ok(query.draw(&lab.plan()?))).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EventsQuery {
    /// Also send what each port has carried, this often: `100ms` or more.
    counters: Option<Text<SampleInterval>>,
}

async fn stream_events(at: At<LabPath>, Query(query): Query<EventsQuery>) -> Result<EventStream> {
    let interval = query.counters.map(|it| it.0);
    if interval.is_some_and(|it| it.get() < SHORTEST_COUNTER_INTERVAL) {
        return Err(ApiError::invalid(format_args!(
            "`counters` must be at least {SHORTEST_COUNTER_INTERVAL:?}"
        )));
    }
    at.stream(move |lab, sink, cancel| {
        for event in lab.events(cancel)?.with_counters(interval) {
            sink.write_all(format!("data: {}\n\n", serde_json::to_string(&event)?).as_bytes())?;
        }
        Ok(())
    })
    .await
}

async fn download_artifacts(at: At<LabPath>) -> Result<TarArchive> {
    let folder = at.server.scratch_folder()?;
    at.stream(move |lab, sink, cancel| {
        let errors = Artifacts::open(folder.path())?.save(&lab, cancel);
        if !errors.is_empty() {
            let lines = String::from_iter(errors.iter().map(|error| format!("{error:#}\n")));
            fs_err::write(folder.path().join("missing.txt"), lines)?;
        }
        write_tar(folder.path(), sink)
    })
    .await
}

/// Writes the content of `folder`. A symbolic link stays a link, since a guest may have chosen its
/// target.
pub fn write_tar(folder: &Path, sink: &mut Sink) -> Result<()> {
    let mut archive = tar::Builder::new(BufWriter::with_capacity(1 << 16, sink));
    archive.follow_symlinks(false);
    archive.append_dir_all("", folder)?;
    Ok(archive.into_inner()?.flush()?)
}
