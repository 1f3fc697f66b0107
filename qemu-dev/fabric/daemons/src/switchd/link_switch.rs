// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The CnuasLink switch that joins the GPUs of one rack.
//!
//! It is a node of its own in the daemon's engine, with no link to the adapters' switch. It has the
//! same model as that one, and so the same queues, shaping, faults and captures.
//!
//! ```text
//! the daemon's engine                          a GPU's thread
//! CnuasLink switch ── ThreadLinkEnd ══ two rings ══ GpuPort ── Gpu
//! ```

use std::io;
use std::os::unix::net::UnixStream;

use anyhow::{bail, ensure, Result};
use cnuas_engine::{Engine, Handle, SwitchNode};
use cnuas_management_protocol::{PortAttachment, PortReport, PortRole, Request, Status};
use cnuas_switch::{PortId, Switch, SwitchIdentity};
use cnuas_switch_settings::{GroupChange, PortSettings};
use cnuas_wire::Time;
use rustix::event::epoll::EventFlags;

use super::capture::Captures;
use super::reports;
use super::requests::RequestContext;
use super::thread_link::ThreadLinkEnd;
use crate::management::{self, success, Answer};
use crate::poller::{Poller, Source};

const ONLY_SETTINGS: &str = "a CnuasLink port has no settings but shaping and faults";

pub struct LinkSwitch {
    switch: Handle<SwitchNode>,
    poller: Poller,
    /// For each port, the way to the thread of its GPU.
    gpus: Vec<Option<Handle<ThreadLinkEnd>>>,
    captures: Captures,
}

impl LinkSwitch {
    /// Adds the switch to `engine`. `rack` is the switch of the adapters.
    pub fn new(engine: &mut Engine, poller: &Poller, rack: &SwitchIdentity, ports: u8) -> Self {
        let identity = SwitchIdentity {
            guid: rack.guid,
            name: format!("{}-cnuaslink", rack.name),
        };
        let log_prefix = format!("{}CnuasLink ", poller.log_prefix());
        let switch = SwitchNode::new(Switch::with_identity(ports, identity), &log_prefix);
        Self {
            switch: engine.add(switch),
            poller: poller.clone(),
            gpus: (0..ports).map(|_| None).collect(),
            captures: Captures::new(Source::LinkCapture),
        }
    }

    fn ports(&self) -> impl DoubleEndedIterator<Item = PortId> + use<> {
        (0..=u8::MAX).take(self.gpus.len()).map(PortId)
    }

    /// Takes the port `wanted`, or else the last free one, and returns the cable's other end. Labs
    /// plan the ports from the first on, so the last is the least likely to be wanted later.
    pub fn plug_in(
        &mut self,
        engine: &mut Engine,
        wanted: Option<u8>,
        now: Time,
    ) -> io::Result<Option<(PortId, ThreadLinkEnd)>> {
        let mut candidates = wanted.map(PortId).into_iter().chain(self.ports().rev());
        let port = candidates.find(|it| matches!(self.gpus.get(it.index()), Some(None)));
        let Some((port, place)) = port.and_then(|it| Some((it, self.gpus.get_mut(it.index())?)))
        else {
            return Ok(None);
        };
        let [near, far] = ThreadLinkEnd::pair()?;
        self.poller
            .watch(&near, Source::Gpu(port), EventFlags::IN)?;
        let near = place.insert(engine.add(near));
        engine.connect(self.switch.port(port), near.sole_port(), now);
        Ok(Some((port, far)))
    }

    pub fn unplug(&mut self, engine: &mut Engine, port: PortId, now: Time) {
        if let Some(near) = self.gpus.get_mut(port.index()).and_then(Option::take) {
            engine.remove(near, now);
        }
    }

    /// Handles an event of a GPU's thread or of a capture.
    pub fn serve(&mut self, engine: &mut Engine, source: Source, now: Time) {
        match source {
            Source::Gpu(port) => {
                if let Some(Some(near)) = self.gpus.get(port.index())
                    && !engine[near].answer_bell()
                {
                    let _ = self.poller.unwatch(&engine[near]);
                }
            }
            Source::LinkCapture(slot) => self.captures.serve(&self.poller, slot, now),
            _ => {}
        }
    }

    /// Sends the turn's frames to the captures, and returns whether any goes on.
    pub fn flush_captures(&mut self, engine: &mut Engine) -> bool {
        if self.captures.end_turn(&self.poller) {
            engine[&self.switch].set_tap(None);
        }
        self.captures.is_watching()
    }

    pub fn execute(
        &mut self,
        engine: &mut Engine,
        request: Request,
        client: &UnixStream,
        context: RequestContext,
    ) -> Result<Answer> {
        let (switch, now) = (&mut engine[&self.switch], context.now);
        let existing = |port: u8| {
            let last = self.gpus.len() - 1;
            ensure!(
                usize::from(port) <= last,
                "there is no port {port}: the ports are 0 to {last}"
            );
            Ok(PortId(port))
        };
        match request {
            Request::Status {} => success(Status {
                captures: self.captures.statuses(),
                ..management::status(&switch.identity().name, Vec::new(), now)
            }),
            Request::Ports {} => {
                success(Vec::from_iter(self.ports().map(|id| describe(switch, id))))
            }
            Request::Configure { port, settings } => {
                let known = PortSettings {
                    shaping: settings.shaping,
                    fault: settings.fault,
                    ..PortSettings::default()
                };
                ensure!(settings == known, ONLY_SETTINGS);
                success(switch.configure(existing(port)?, &settings, now)?)
            }
            Request::Change(change) => {
                ensure!(
                    matches!(change.set, GroupChange::Shaping(_) | GroupChange::Fault(_)),
                    ONLY_SETTINGS
                );
                success(switch.change(&change, now)?)
            }
            Request::Capture { port, count } => {
                port.map(existing).transpose()?;
                (self.captures).start(&self.poller, switch, client, port, count, context)?;
                Ok(Answer::Taken)
            }
            _ => {
                bail!("a CnuasLink switch takes only status, ports, configure, change and capture")
            }
        }
    }
}

fn describe(switch: &SwitchNode, id: PortId) -> PortReport {
    PortReport {
        role: PortRole::Host,
        holds: PortAttachment::Gpu,
        vm_connected: switch.peer(id).is_some_and(|it| it.enabled),
        ..reports::describe_port(switch, id)
    }
}
