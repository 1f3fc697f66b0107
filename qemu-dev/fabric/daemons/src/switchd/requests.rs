// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What each management request does.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use cnuas_management_protocol::{Attached, Request};
use cnuas_switch::PortId;
use cnuas_switch_settings::Changed;
use cnuas_wire::{MacAddr, Time};

use super::attachment::{Attachment, PortAddress};
use super::fabric::Fabric;
use super::gpus::NewGpu;
use super::reports;
use super::scenario::{LiveScenario, NO_WORKLOADS};
use crate::adapter_node::AdapterIdentity;
use crate::adapter_node::AdapterNode;
use crate::event_loop::LoopSettings;
use crate::link::Framing;
use crate::management::{success, Answer};
use crate::{adapter_reports, debugging};

/// Where and when a request has arrived.
#[derive(Clone, Copy)]
pub struct RequestContext {
    /// The switch whose management socket the client has connected to.
    pub switch: usize,
    pub now: Time,
    /// The time of day at [`Time::ZERO`].
    pub epoch: Duration,
    /// For the threads that the request starts.
    pub clock: LoopSettings,
}

pub fn execute(
    request: Request,
    client: &UnixStream,
    fabric: &mut Fabric,
    context: RequestContext,
) -> Result<Answer> {
    let now = context.now;
    let at = |port| PortAddress {
        switch: context.switch,
        port: PortId(port),
    };
    // Finish the handshakes that earlier events of this turn have begun, so that reports show them.
    fabric.engine.refresh(now);
    fabric.update_routes(now);
    let (engine, hosted) = (&mut fabric.engine, fabric.switches.get_mut(context.switch));
    let hosted = hosted.context("there is no such switch")?;
    let (switch, manager) = (&hosted.nodes.switch, &hosted.nodes.manager);

    match request {
        Request::Status {} => {
            let mut status = reports::status(engine, hosted, now);
            let deadlock =
                |it: &LiveScenario| it.deadlock_at(context.switch, engine, &fabric.switches);
            status
                .problems
                .extend(fabric.scenario.as_ref().and_then(deadlock));
            success(status)
        }
        Request::Ports {} => success(reports::ports(engine, hosted, fabric.scenario.as_ref())),
        Request::Fdb {} => success(reports::fdb(&engine[switch], now)),
        Request::Inventory {} => success(reports::inventory(engine, hosted)),
        Request::Lft {} => success(reports::forwarding_tables(&engine[switch])),
        Request::Routes {} => success(
            fabric
                .scenario
                .as_ref()
                .map_or(Vec::new(), |it| it.routes(&engine[switch])),
        ),
        Request::Sample {} => success(reports::sample(engine, &fabric.switches, now)),
        Request::Manager {} => success(reports::manager(engine[manager].manager())),
        Request::QueuePairs { port, from } => {
            let holder = hosted.port(PortId(port))?;
            if let Attachment::Host(index) = holder.attachment {
                let host = fabric.scenario.as_ref().and_then(|it| it.host(index));
                let host = &engine[host.context("the host is missing")?];
                return success(adapter_reports::page_of(port, host.queue_pairs_from(from)));
            }
            let is_adapter = holder.attachment.mac().is_some();
            ensure!(is_adapter, "port {port} holds no adapter");
            let peer = &holder.peer;
            success(peer.inspect(engine, move |node| {
                adapter_reports::queue_pairs(port, node.and_then(AdapterNode::vm), from)
            }))
        }

        Request::Journal { port }
        | Request::Check { port, .. }
        | Request::Inject { port, .. }
        | Request::Injections { port }
        | Request::ClearInjections { port }
        | Request::Trace { port, .. } => {
            let peer = &hosted.port(PortId(port))?.peer;
            let answer =
                peer.change_adapter(engine, move |node| debugging::execute(request, node, now));
            answer.with_context(|| format!("port {port} holds no guest's adapter"))?
        }
        Request::Drops {} => success(reports::drops(engine, hosted)),
        Request::Attach { port, mac, profile } => {
            let mac: MacAddr = mac.parse()?;
            ensure!(mac.is_unicast(), "{mac} is not a unicast address");
            let twin = hosted
                .ports()
                .find(|(_, it)| it.attachment.mac() == Some(mac));
            if let Some((other, _)) = twin {
                bail!("the adapter on {other} already has the address {mac}");
            }
            let socket = hosted.dir.nic_socket(port);
            fabric.attach(
                at(port),
                Attachment::Nic(AdapterIdentity { mac, profile }),
                now,
            )?;
            success(Attached { socket })
        }
        Request::Bare { port } => {
            let socket = hosted.dir.port_socket(port);
            fabric.attach(at(port), Attachment::Socket(Framing::Bare), now)?;
            success(Attached { socket })
        }
        Request::Connect { port, socket } => {
            let is_itself = socket == hosted.dir.port_socket(port);
            ensure!(!is_itself, "port {port} cannot be connected to itself");
            success(fabric.attach(at(port), Attachment::Cable(socket), now)?)
        }
        Request::Tap { port, device } => {
            success(fabric.attach(at(port), Attachment::Tap(device), now)?)
        }
        Request::Detach { port } => success(fabric.detach(at(port), now)?),

        Request::Workloads {} => success(
            fabric
                .scenario
                .as_ref()
                .map_or(Vec::new(), |it| it.workloads(now)),
        ),
        Request::StartWorkloads { names } => {
            let scenario = fabric.scenario.as_mut().context(NO_WORKLOADS)?;
            success(scenario.start(engine, &names, now)?)
        }
        Request::StartFlows { flows } => {
            let scenario = fabric
                .scenario
                .as_mut()
                .context("there is no simulated host")?;
            success(scenario.start_flows(engine, &flows, now)?)
        }
        Request::StopWorkloads {} => {
            fabric
                .scenario
                .as_mut()
                .context(NO_WORKLOADS)?
                .stop(engine, now);
            success(())
        }

        Request::AttachGpu {
            gpu_id,
            memory_mib,
            link_port,
        } => {
            let socket = hosted.dir.gpu_socket(gpu_id);
            let gpu = NewGpu {
                gpu_id,
                memory_mib,
                link_port,
                socket: &socket,
            };
            hosted.gpus.attach(engine, gpu, context.clock, now)?;
            success(Attached { socket })
        }
        Request::DetachGpu { gpu_id } => success(hosted.gpus.detach(engine, gpu_id, now)?),
        Request::Gpus {} => success(hosted.gpus.reports(now)),
        Request::Link { request } => {
            (hosted.gpus.link_switch(engine)).execute(engine, *request, client, context)
        }

        Request::Configure { port, settings } => {
            hosted.port(PortId(port))?;
            success(engine[switch].configure(PortId(port), &settings, now)?)
        }
        Request::Change(change) => success(engine[switch].change(&change, now)?),
        Request::ChangeManager(change) => {
            engine[manager].change(&change)?;
            // People often set up the manager before the ports' modes, so this is no error.
            let note =
                "no port carries InfiniBand, so the manager and its partitions have no effect yet";
            let is_idle = !engine[switch].has_infiniband_port();
            let notes = is_idle.then(|| note.to_owned()).into_iter().collect();
            success(Changed { notes })
        }
        Request::ConfigureManager { settings } => success(engine[manager].configure(settings)?),
        Request::Sweep {} => {
            let is_on = engine[manager].manager().is_running();
            ensure!(is_on, "the subnet manager is turned off");
            engine[manager].sweep();
            success(())
        }
        Request::Capture { port, count } => {
            port.map(|port| hosted.port(PortId(port))).transpose()?;
            let (captures, switch) = (&mut hosted.captures, &mut engine[switch]);
            captures.start(&hosted.poller, switch, client, port, count, context)?;
            Ok(Answer::Taken)
        }
    }
}
