// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The links that a controller has planned, and link aggregation for bridged frames.

use cnuas_wire::forwarding::{mix, IpPacket};
use cnuas_wire::{EthernetHeader, Time};

use super::Switch;
use crate::forwarding_plan::pick;
use crate::{ForwardingPlan, PortId};

/// A port's part in a [`Trunk`](crate::Trunk).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TrunkMember {
    /// The trunk's place in the plan.
    index: usize,
    /// The port that stands for the whole trunk in the FDB, and sends its floods and probes. It is
    /// `None` if this port carries no bridged frames.
    pub lead: Option<PortId>,
}

impl Switch {
    /// Replaces the switch's trunks and routes.
    pub fn set_plan(&mut self, plan: ForwardingPlan, now: Time) {
        self.advance(now);
        let mut members = vec![None; self.ports.len()];
        for (index, trunk) in plan.trunks.iter().enumerate() {
            let lead = trunk.ports.first().copied().filter(|_| trunk.is_bridged);
            for (ports, lead) in [(&trunk.ports, lead), (&trunk.idle_ports, None)] {
                for id in ports {
                    if let Some(member) = members.get_mut(id.index()) {
                        *member = Some(TrunkMember { index, lead });
                    }
                }
            }
        }
        self.ports
            .iter_mut()
            .zip(members)
            .for_each(|(port, member)| port.trunk = member);
        self.plan = plan;
        // The spanning tree may have changed anywhere in the fabric.
        self.fdb.clear();
        self.review_topology(now);
    }

    /// The trunks and routes that a controller has set.
    pub fn plan(&self) -> &ForwardingPlan {
        &self.plan
    }

    /// Seeds the choice of paths, and of the frames that ECN marks.
    pub fn set_seed(&mut self, seed: u64) {
        // If two tiers had the same hash function, the flows that one tier sends to a switch would
        // all take the same link out of it.
        self.seed = mix(mix(seed) ^ self.identity.guid.0);
        for port in &mut self.ports {
            port.marking.seed(mix(self.seed ^ u64::from(port.id.0)));
        }
    }

    /// The port by which a bridged frame leaves, if the FDB names `egress`.
    #[inline]
    pub(super) fn cable_for(
        &self,
        egress: PortId,
        header: &EthernetHeader,
        payload: &[u8],
    ) -> PortId {
        let member = self.port(egress).and_then(|port| port.trunk);
        let trunk = member.and_then(|member| self.plan.trunks.get(member.index));
        let Some(trunk) = trunk.filter(|trunk| trunk.ports.len() > 1) else {
            return egress;
        };
        let hash = match IpPacket::parse(header.ether_type, payload) {
            Some(packet) => packet.flow_hash(self.seed),
            None => {
                let bytes = header.source.0.into_iter().chain(header.destination.0);
                bytes.fold(self.seed, |hash, byte| mix(hash ^ u64::from(byte)))
            }
        };
        pick(&trunk.ports, (hash >> 32) as u32).unwrap_or(egress)
    }
}
