// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The switches' ports: their counters and settings, captures, and what is plugged into them.

use std::io;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use cnuas_lab::{AttachOptions, CancelToken, Fabric, Lab, OnSwitch, OutsideAdapter, PortName};
use cnuas_management_protocol::{Attached, PortReport, QueuePair};
use cnuas_switch_settings::GroupChange;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::Deserialize;

use crate::arguments::Arguments;
use crate::error::Result;
use crate::extract::{At, Body, LabPath, PortPath, Query, Wait};
use crate::reply::{Done, Pcapng};
use crate::router::{self, operations, with_docs, About, Answer, Routes};

pub fn routes() -> Routes {
    let routes = operations! { "Ports":
        /// List every port's state, settings and counters.
        get "/labs/{lab}/ports" list_ports ["switch ports"];
        /// List the state, the settings and the counters of some ports.
        get "/labs/{lab}/ports/{port}" get_ports ["switch ports"];
        /// List the queue pairs of the adapters on some ports.
        get "/labs/{lab}/ports/{port}/queue-pairs" list_queue_pairs ["switch qps"];
        /// Capture the frames of one port, or of one switch.
        /// Without `count` and `duration`, the capture lasts until the client goes. The switch leaves
        /// out the frames for which the client is too slow, and counts them in the capture.
        get "/labs/{lab}/ports/{port}/capture" capture_frames ["switch capture", "lab run"];
        /// Put an adapter for your own QEMU on a free port.
        post "/labs/{lab}/ports/{port}/attach" attach_adapter ["switch attach"];
        /// Take the adapter and its GPUs, or the cable, TAP device or bare socket off a port.
        post "/labs/{lab}/ports/{port}/detach" detach_port ["switch detach"];
        /// Join a free port to a port of another switch.
        post "/labs/{lab}/ports/{port}/connect" connect_port ["switch connect"];
        /// Make a free port's socket carry bare frames.
        post "/labs/{lab}/ports/{port}/bare" make_port_bare ["switch bare"];
        /// Put a TAP device on a free port.
        post "/labs/{lab}/ports/{port}/tap" attach_tap ["switch tap"];
    };
    let settings = SettingsRoutes {
        heading: "Port settings",
        path: "ports",
        command: "switch",
        id_prefix: "",
        fabric: Lab::fabric,
    };
    [
        settings.group("mode", "set-mode", "the link layer", GroupChange::Mode),
        settings.group("shaping", "link", SHAPING, GroupChange::Shaping),
        settings.group("fault", "fault", FAULTS, GroupChange::Fault),
        settings.group("vlans", "vlan", "the VLANs", GroupChange::Vlans),
        settings.group("pfc", "pfc", "priority flow control", GroupChange::Pfc),
        settings.group(
            "ets",
            "ets",
            "how priorities share a link",
            GroupChange::Ets,
        ),
        settings.group(
            "ecn",
            "ecn",
            "when frames are marked as congested",
            GroupChange::Ecn,
        ),
        settings.group(
            "dcqcn",
            "dcqcn",
            "how an adapter answers congestion marks",
            GroupChange::Dcqcn,
        ),
        settings.group(
            "watchdog",
            "watchdog",
            "how long a paused queue may hold its frames",
            GroupChange::Watchdog,
        ),
    ]
    .into_iter()
    .fold(routes, Routes::merge)
}

pub const SHAPING: &str = "a link's rate, delay and buffer";
pub const FAULTS: &str = "what goes wrong on a link";

/// Gives one of a lab's two fabrics: the adapters', or CnuasLink.
pub type FabricOf = fn(&Lab) -> cnuas_lab::Result<Fabric>;

/// What the operations on the settings of one fabric's ports have in common.
pub struct SettingsRoutes {
    pub heading: &'static str,
    /// The part of the path between the lab and the port.
    pub path: &'static str,
    /// The word after `cnuas`.
    pub command: &'static str,
    pub id_prefix: &'static str,
    pub fabric: FabricOf,
}

impl SettingsRoutes {
    /// The two operations on one group of a port's settings.
    pub fn group<G: DeserializeOwned + JsonSchema + Send + 'static>(
        &self,
        group: &str,
        subcommand: &str,
        subject: &str,
        wrap: fn(G) -> GroupChange,
    ) -> Routes {
        let Self {
            heading,
            path,
            command,
            id_prefix,
            fabric,
        } = *self;
        let handler = move |clear: bool| {
            move |at: At<PortPath>, Body(values): Body<G>| {
                at.json(move |(lab, ports)| {
                    fabric(&lab)?.change_ports(&ports, clear, &wrap(values))
                })
            }
        };
        let commands = &[&*format!("{command} {subcommand}")];
        let change = About {
            id: &format!("change_{id_prefix}{group}"),
            commands,
            text: &format!("Change {subject}.\nValues that are left out stay as they are."),
        };
        let replace = About {
            id: &format!("replace_{id_prefix}{group}"),
            commands,
            text: &format!(
                "Replace {subject}.\nValues that are left out go back to their defaults."
            ),
        };
        let operations = with_docs::patch(handler(false), |it| change.describe(it))
            .put_with(handler(true), |it| replace.describe(it));
        let path = format!("/labs/{{lab}}/{path}/{{port}}/{group}");
        router::add(Routes::new(), heading, &path, operations)
    }
}

async fn list_ports(at: At<LabPath>) -> Answer<Vec<OnSwitch<PortReport>>> {
    at.json(|lab| lab.fabric()?.ports(&PortName::ALL)).await
}

async fn get_ports(at: At<PortPath>) -> Answer<Vec<OnSwitch<PortReport>>> {
    at.json(|(lab, ports)| lab.fabric()?.ports(&ports)).await
}

async fn list_queue_pairs(at: At<PortPath>) -> Answer<Vec<OnSwitch<QueuePair>>> {
    at.json(|(lab, ports)| lab.fabric()?.queue_pairs(&ports))
        .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CaptureQuery {
    /// End after this many frames.
    count: Option<NonZeroU64>,
    /// End after this long.
    duration: Option<Wait>,
}

async fn capture_frames(at: At<PortPath>, Query(query): Query<CaptureQuery>) -> Result<Pcapng> {
    capture(at, query, Lab::fabric).await
}

pub async fn capture(at: At<PortPath>, query: CaptureQuery, fabric: FabricOf) -> Result<Pcapng> {
    at.stream(move |(lab, port), sink, cancel| {
        let mut capture = fabric(&lab)?.capture(Some(&port), query.count)?;
        let (stopper, copied) = (capture.stopper()?, CancelToken::default());
        // A read waits for traffic without a limit, so another thread ends the capture.
        let end_in_time = || {
            let _ = cancel.wait_until(query.duration.map_or(Duration::MAX, |it| it.0), || {
                Ok(copied.check().is_err())
            });
            stopper.stop();
        };
        thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, end_in_time)?;
            let outcome = io::copy(
                &mut io::BufReader::with_capacity(1 << 16, &mut capture),
                sink,
            );
            copied.cancel();
            Ok(outcome.map(drop)?)
        })
    })
    .await
}

async fn attach_adapter(
    at: At<PortPath>,
    Body(Arguments(options)): Body<Arguments<AttachOptions>>,
) -> Answer<OutsideAdapter> {
    let prefix = at.server.host.prefix.clone();
    at.json(move |(lab, port)| lab.fabric()?.attach(&port, &options, &prefix))
        .await
}

async fn detach_port(at: At<PortPath>) -> Result<Done> {
    at.act(|(lab, port)| lab.fabric()?.detach(&port)).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Cable {
    /// `SWITCH:NUMBER`, or the path of a port's socket.
    to: PathBuf,
}

async fn connect_port(at: At<PortPath>, Body(cable): Body<Cable>) -> Result<Done> {
    at.act(move |(lab, port)| lab.fabric()?.connect(&port, &cable.to))
        .await
}

async fn make_port_bare(at: At<PortPath>) -> Answer<Attached> {
    at.json(|(lab, port)| lab.fabric()?.bare(&port)).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Tap {
    /// The device's name.
    device: String,
}

async fn attach_tap(at: At<PortPath>, Body(tap): Body<Tap>) -> Result<Done> {
    at.act(move |(lab, port)| lab.fabric()?.tap(&port, &tap.device))
        .await
}
