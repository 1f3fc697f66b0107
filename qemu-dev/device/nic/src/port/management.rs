// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Connects the adapter to its management agents: passes them packets and commands, and applies the
//! changes that a subnet manager makes.

use super::infiniband::InfiniBandPort;
use crate::{Bus, Nic};
use cnuas_ib_agents::{Counter, Outcome, PortChanges, Verdict, ADAPTER_PORT};
use cnuas_ib_mad::{
    Capabilities, Class, Datagram, Layout, Mad, NodeDescription, PortInfo, Smp, MAD_LEN,
};
use cnuas_pci::status::{require, reserved, Result};
use cnuas_transport::Subnet;
use cnuas_uapi::abi::{self, cnuas_port_info};
use cnuas_wire::infiniband::{Envelope, Sl, Vl};
use cnuas_wire::packet::Packet;
use cnuas_wire::{Layer, Lid, Time};

/// The link speed EDR, as the verbs encode it.
const EDR: u8 = 32;

impl InfiniBandPort {
    /// The port's addresses and tables, in the transport's form.
    pub fn subnet(&self) -> Subnet {
        let agent = &self.agent;
        let mut virtual_lanes = [Vl::MANAGEMENT; 16];
        for (sl, vl) in (0..).map(Sl).zip(&mut virtual_lanes) {
            *vl = agent.lane(0, ADAPTER_PORT, sl).map_or(*vl, Vl::from);
        }
        Subnet {
            lid: agent.lid(),
            lmc: agent.lmc(),
            gid: agent.gid(),
            pkeys: *agent.end_port().pkeys(),
            virtual_lanes,
        }
    }

    /// Adds InfiniBand's part to the answer to `QUERY_PORT`.
    pub fn describe(&self, common: cnuas_port_info) -> cnuas_port_info {
        let (info, port) = (self.agent.port_info(), self.agent.end_port());
        cnuas_port_info {
            link_up: port.is_up().into(),
            bad_pkeys: info.p_key_violations.into(),
            bad_qkeys: info.q_key_violations.into(),
            subnet_prefix: info.gid_prefix,
            guid: self.agent.guid().0,
            capability_mask: info.capabilities.0,
            reregistrations: self.reregistrations,
            lid: info.lid.0,
            sm_lid: info.master_sm_lid.0,
            state: info.state.0,
            physical_state: info.physical_state.0,
            lmc: info.lmc,
            sm_sl: info.master_sm_sl.0,
            subnet_timeout: info.subnet_timeout,
            active_mtu: info.neighbor_mtu,
            vl_capability: info.vl_cap,
            active_width: info.link_width_active,
            active_speed: EDR,
            pkeys: port.pkeys().map(|pkey| pkey.0),
            ..common
        }
    }
}

impl<B: Bus> Nic<B> {
    /// Takes a packet for QP0 or QP1. If the agents do not answer it, it goes to the guest
    /// unchanged.
    pub(super) fn manage(
        &mut self,
        envelope: &Envelope,
        packet: &Packet,
        length: usize,
        now: Time,
    ) {
        let (route, agent) = (envelope.route, &mut self.port.infiniband.agent);
        let is_smp = route.vl == Vl::MANAGEMENT;
        if !agent.owns(route.destination) && route.destination != Lid::PERMISSIVE {
            return agent.count_drop(ADAPTER_PORT, is_smp);
        }
        let outcome = agent.receive(ADAPTER_PORT, route, packet, now);
        self.follow_agents();
        match outcome {
            Outcome::Transmit(_, answer) | Outcome::Route(answer) => self.send_own(answer, now),
            Outcome::Software(_) => {
                let drops = |nic: &Self| nic.transport.as_ref().map(|it| it.counters().drops);
                let before = drops(self).filter(|_| self.config.is_bus_master());
                self.pass_to_transport(envelope, &Ok(*packet), length, now);
                if before.is_none() || drops(self) != before {
                    self.port.infiniband.agent.count_drop(ADAPTER_PORT, is_smp);
                }
            }
            Outcome::Consumed | Outcome::Dropped(_) => {}
        }
    }

    #[inline]
    pub(super) fn send_traps(&mut self, now: Time) {
        while let Some(trap) = self.port.infiniband.agent.next_trap(now) {
            self.send_own(trap, now);
        }
    }

    /// Sends a response or a trap from the agents. The agents never answer either, so a packet that
    /// loops back cannot start a loop.
    fn send_own(&mut self, mut datagram: Datagram, now: Time) {
        let (port, route) = (&mut self.port.infiniband, &mut datagram.route);
        if route.vl != Vl::MANAGEMENT {
            let Some(lane) = port.agent.lane(0, ADAPTER_PORT, route.sl) else {
                return port.count(Counter::XmitDiscards);
            };
            route.vl = lane.into();
        }
        let Some(frame) = datagram.frame() else {
            return;
        };
        if !port.agent.owns(datagram.route.destination) {
            port.enqueue(datagram.route, frame);
        } else if let Some(envelope) = Envelope::parse(&frame) {
            self.consume(&envelope, &envelope.open(), frame.len(), now);
        }
    }

    /// Tells the transport and the driver about changes that the agents have made to the port.
    pub(super) fn follow_agents(&mut self) {
        while let Some((_, changes)) = self.port.infiniband.agent.take_changes() {
            let port = &mut self.port;
            let has_flapped = changes.intersects(PortChanges::RETRAINED | PortChanges::ENABLED);
            port.link_losses = port.link_losses.wrapping_add(has_flapped.into());
            let (port, asked) = (
                &mut port.infiniband,
                changes.contains(PortChanges::REREGISTER),
            );
            port.reregistrations = port.reregistrations.wrapping_add(asked.into());
            port.arbiter.shares = port.agent.end_port().shares();
            self.update_transport();
            self.report_port_change();
        }
    }

    pub(crate) fn process_mad(
        &mut self,
        request: &abi::cnuas_local_mad,
    ) -> Result<abi::cnuas_mad_answer> {
        reserved(&[
            request.reserved,
            request.flags & !abi::CNUAS_MAD_IGNORE_MKEY,
        ])?;
        let mad = Mad::read(&request.mad);
        require(self.port.layer == Layer::InfiniBand || mad.class == Class::PERFORMANCE)?;
        let (outcome, mad) = match self.ask_agents(mad, request.flags != 0) {
            Verdict::Reply(response) => (abi::CNUAS_MAD_ANSWERED, response.to_bytes()),
            Verdict::Pass => (abi::CNUAS_MAD_UNHANDLED, [0; MAD_LEN]),
            Verdict::Consumed | Verdict::Dropped(_) => (abi::CNUAS_MAD_CONSUMED, [0; MAD_LEN]),
        };
        Ok(abi::cnuas_mad_answer {
            outcome,
            reserved: 0,
            mad,
        })
    }

    pub(crate) fn modify_port(&mut self, request: &abi::cnuas_modify_port) -> Result {
        reserved(&[
            request.reserved,
            request.flags & !abi::CNUAS_PORT_RESET_BAD_QKEYS,
        ])?;
        let agent = &mut self.port.infiniband.agent;
        let [set, clear] = [request.set_capabilities, request.clear_capabilities].map(Capabilities);
        agent.change_capabilities(set, clear);
        if request.flags != 0 {
            let info = PortInfo {
                q_key_violations: 0,
                ..agent.port_info().unchanged()
            };
            // This cannot fail, because the other fields keep their present values.
            let _ = self.ask_agents(Smp::set(0, &info).into(), true);
        }
        Ok(())
    }

    pub(crate) fn set_description(&mut self, request: &abi::cnuas_description) {
        let description = NodeDescription { text: request.text };
        self.port.infiniband.agent.set_description(description);
    }

    /// Hands the agents a request from the driver. A `trusted` request gets the port's own M_Key,
    /// so that it passes the M_Key check.
    fn ask_agents(&mut self, mut mad: Mad, trusted: bool) -> Verdict {
        let agent = &mut self.port.infiniband.agent;
        if trusted && mad.class.is_subnet_management() {
            let m_key = agent.port_info().m_key;
            mad = Smp {
                m_key,
                ..mad.into()
            }
            .into();
        }
        let verdict = agent.process(&mad, agent.lid(), self.guest.now);
        self.follow_agents();
        verdict
    }
}
