// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The results of each flow: `flows.csv`, `flows.json` and `fct.svg`.

use std::time::Duration;

use anyhow::Result;
use cnuas_controller::FlowKey;
use cnuas_hosts::{Flow, FlowState};
use cnuas_results::{draw, Chart, Line, ResultFolder};
use cnuas_scenario::Forwarding;
use cnuas_wire::forwarding::IpPacket;
use cnuas_wire::roce::UDP_PORT;
use cnuas_wire::Time;
use serde::Serialize;

use crate::fabric::VirtualFabric;

const UDP: u8 = 17;
/// The most points on a line of the plot.
const PLOTTED_POINTS: usize = 500;

pub fn microseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1000.0
}

/// One flow. Scripts depend on these fields.
#[derive(Serialize)]
struct Row<'a> {
    workload: &'a str,
    from: &'a str,
    to: &'a str,
    bytes: u64,
    state: &'static str,
    start_us: Option<f64>,
    /// From the start until the receiver had the last byte.
    delivery_us: Option<f64>,
    /// From the start until the sender had the last completion.
    fct_us: Option<f64>,
    source_port: u16,
    path: String,
}

/// The switches that each flow crosses while all links are as the file gives them.
pub struct Paths {
    switches: Vec<usize>,
    /// Where each flow's switches end.
    ends: Vec<usize>,
}

impl Paths {
    pub fn of(fabric: &VirtualFabric) -> Self {
        let (topology, handles) = (&fabric.scenario.topology, fabric.switches());
        let lids = Vec::from_iter(
            fabric
                .traffic
                .hosts()
                .iter()
                .map(|it| fabric.engine[it.as_ref()?].summary().lid),
        );
        let mut switches = Vec::new();
        let mut add = |flow: &Flow| {
            let [sender, receiver] =
                [flow.sender, flow.receiver].map(|it| topology.endpoints.get(usize::from(it)));
            let (sender, receiver) = sender.zip(receiver)?;
            let ports = [flow.source_port, UDP_PORT].map(u16::to_be_bytes);
            let key = match lids.get(usize::from(flow.receiver))? {
                Some(lid) => FlowKey::InfiniBand(*lid),
                None if topology.forwarding != Forwarding::Routed => return None,
                None => FlowKey::Ethernet(IpPacket {
                    source: sender.addresses.ipv4.into(),
                    destination: receiver.addresses.ipv4.into(),
                    hop_limit: u8::MAX,
                    protocol: UDP,
                    payload: ports.as_flattened(),
                }),
            };
            switches.extend(fabric.controller.path(
                &fabric.engine,
                &handles,
                sender.port.switch,
                key,
            ));
            Some(switches.len())
        };
        let mut end = 0;
        let ends = Vec::from_iter(fabric.traffic.flows().iter().map(|flow| {
            end = add(flow).unwrap_or(end);
            end
        }));
        Self { switches, ends }
    }

    fn iter(&self) -> impl Iterator<Item = &[usize]> {
        let starts = [0].iter().chain(&self.ends);
        starts
            .zip(&self.ends)
            .map(|(&start, &end)| self.switches.get(start..end).unwrap_or_default())
    }
}

pub fn write(fabric: &VirtualFabric, paths: &Paths, folder: &ResultFolder) -> Result<()> {
    let flows = fabric.traffic.flows();
    let rows = || {
        flows
            .iter()
            .zip(paths.iter())
            .filter_map(|(flow, path)| row(fabric, flow, path))
    };
    folder.write_csv("flows.csv", rows())?;
    folder.write_json("flows.json", rows())?;

    let by_workload = flows.chunk_by(|a, b| a.workload == b.workload);
    let lines = by_workload.filter_map(|flows| {
        let name = fabric
            .scenario
            .workloads
            .get(usize::from(flows.first()?.workload))?
            .name
            .clone();
        Some(Line {
            name,
            points: distribution(flows.iter().filter_map(completion_time).collect()),
        })
    });
    let chart = Chart {
        title: "Flow completion times".into(),
        x_label: "Completion time (µs)".into(),
        y_label: "Finished flows that took no longer (%)".into(),
        lines: lines.collect(),
    };
    folder.write("fct.svg", &draw(&[chart])?)
}

fn completion_time(flow: &Flow) -> Option<f64> {
    match flow.state {
        FlowState::Finished(end) => Some(microseconds(end - flow.start?)),
        FlowState::Unfinished | FlowState::Failed(..) => None,
    }
}

fn row<'a>(fabric: &'a VirtualFabric, flow: &Flow, path: &[usize]) -> Option<Row<'a>> {
    let (scenario, topology) = (&fabric.scenario, &fabric.scenario.topology);
    let endpoint = |index: u16| Some(topology.endpoints.get(usize::from(index))?.name.as_str());
    let names = Vec::from_iter(
        path.iter()
            .filter_map(|&it| Some(topology.switches.get(it)?.name.as_str())),
    );
    let (since, fct_us) = (
        |start: Time, end: Time| microseconds(end - start),
        completion_time(flow),
    );
    Some(Row {
        workload: &scenario.workloads.get(usize::from(flow.workload))?.name,
        from: endpoint(flow.sender)?,
        to: endpoint(flow.receiver)?,
        bytes: flow.acknowledged,
        state: match flow.state {
            FlowState::Unfinished => "unfinished",
            FlowState::Finished(_) => "finished",
            FlowState::Failed(..) => "failed",
        },
        start_us: flow.start.map(|start| since(fabric.origin(), start)),
        delivery_us: fct_us
            .and(flow.start.zip(flow.delivered))
            .map(|(start, end)| since(start, end)),
        fct_us,
        source_port: flow.source_port,
        path: names.join(" "),
    })
}

/// The steps of the cumulative distribution of `times`, in percent.
fn distribution(mut times: Vec<f64>) -> Vec<(f64, f64)> {
    times.sort_by(f64::total_cmp);
    let (mut points, mut done) = (Vec::new(), 0);
    for chunk in times.chunks(times.len().div_ceil(PLOTTED_POINTS).max(1)) {
        let shares =
            [done, done + chunk.len()].map(|count| 100.0 * count as f64 / times.len() as f64);
        points.extend(
            chunk
                .last()
                .into_iter()
                .flat_map(|&time| shares.map(|share| (time, share))),
        );
        done += chunk.len();
    }
    points
}
