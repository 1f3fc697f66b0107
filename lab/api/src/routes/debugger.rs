// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Explanations, injections and traces.

use std::str::FromStr;
use std::time::SystemTime;

use cnuas_diagnostics::Number;
use cnuas_lab::{parse_since, Explanations, GuestInjection, Injection, Name, VendorError};
use cnuas_switch_settings::Text;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::Result;
use crate::extract::{At, Body, LabPath, PortPath, Query, Target, Wait};
use crate::reply::{Done, PerfettoTrace};
use crate::router::{operations, Answer, Routes};
use crate::server::Server;

pub fn routes() -> Routes {
    operations! { "Debugging":
        /// Say why calls, requests and connections have failed or hang.
        get "/labs/{lab}/explanations" list_explanations ["explain", "lab run"];
        /// Say what a completion's `vendor_err` means.
        get "/vendor-errors/{vendor_err}" explain_vendor_error ["explain"];
        /// Make a verb, a request, a queue pair or an adapter fail, once on each of these ports' guests.
        post "/labs/{lab}/ports/{port}/injections" inject_fault ["inject"];
        /// List the injections that have yet to strike, or that keep a link down.
        get "/labs/{lab}/ports/{port}/injections" list_injections ["inject list"];
        /// Remove injections, and let links come up again.
        delete "/labs/{lab}/ports/{port}/injections" clear_injections ["inject clear"];
        /// Record each work request from doorbell to completion, for some time.
        /// A trace ends early at a million events.
        get "/labs/{lab}/trace" record_trace ["trace", "lab run"];
    }
}

struct Since(SystemTime);

impl FromStr for Since {
    type Err = cnuas_lab::Error;

    fn from_str(text: &str) -> cnuas_lab::Result<Self> {
        parse_since(text).map(Self)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ExplainQuery {
    /// Only what concerns this guest, at either end.
    guest: Option<Text<Name>>,
    /// Only what has happened since then, like `30s` or `2027-01-31T12:00:00Z`.
    since: Option<Text<Since>>,
}

async fn list_explanations(
    at: At<LabPath>,
    Query(query): Query<ExplainQuery>,
) -> Answer<Explanations> {
    let since = query.since.map(|Text(Since(time))| time);
    at.json(move |lab| match query.guest {
        Some(Text(name)) => lab.guest(&name)?.explain(since),
        None => lab.explain(since),
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct VendorErrorPath {
    /// The code, in decimal or after `0x`.
    #[schemars(example = &"0x1")]
    vendor_err: Text<Number>,
}

impl Target for VendorErrorPath {
    type Found = u32;

    fn find(self, _: &Server) -> Result<u32> {
        Ok(self.vendor_err.0 .0)
    }
}

async fn explain_vendor_error(at: At<VendorErrorPath>) -> Answer<VendorError> {
    at.json(VendorError::of).await
}

async fn inject_fault(at: At<PortPath>, Body(injection): Body<Injection>) -> Result<Done> {
    at.act(move |(lab, ports)| lab.inject(&ports, &injection))
        .await
}

async fn list_injections(at: At<PortPath>) -> Answer<Vec<GuestInjection>> {
    at.json(|(lab, ports)| lab.injections(&ports)).await
}

async fn clear_injections(at: At<PortPath>) -> Result<Done> {
    at.act(|(lab, ports)| lab.clear_injections(&ports)).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TraceQuery {
    /// How long to record.
    duration: Wait,
}

async fn record_trace(at: At<LabPath>, Query(query): Query<TraceQuery>) -> Result<PerfettoTrace> {
    at.stream(move |lab, sink, cancel| {
        let tracer = lab.trace()?;
        // The head tells the client that the trace has begun.
        sink.begin()?;
        let _ = cancel.wait_until(query.duration.0, || Ok(tracer.has_ended()));
        Ok(tracer.finish()?.write(sink)?)
    })
    .await
}
