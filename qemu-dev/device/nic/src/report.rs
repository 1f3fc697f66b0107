// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The adapter's status and counters, for the management commands to show.

use crate::{Bus, Nic};
use cnuas_diagnostics::Address;
use cnuas_ib_mad::NodeDescription;
use cnuas_transport::{Counters, PayloadBytes, QpReport, Transport};
use cnuas_wire::{Guid, Layer, Lid, MacAddr, PerPriority};
use std::fmt;

/// The state of the port. An Ethernet port is only ever down or active.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortState {
    /// The port has no link.
    Down,
    /// The port has a link, and waits for a subnet manager.
    Init,
    /// The port is configured. It receives data, but does not send any.
    Armed,
    /// The port sends and receives.
    Active,
}

impl fmt::Display for PortState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, out)
    }
}

/// A summary of the adapter's state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdapterSummary {
    /// The port's mode.
    pub layer: Layer,
    /// The port's present Ethernet address.
    pub mac: MacAddr,
    /// The node GUID, which is also the port GUID.
    pub guid: Guid,
    /// The node description, which the guest chooses.
    pub description: NodeDescription,
    /// The port's LID, once a subnet manager has assigned one.
    pub lid: Option<Lid>,
    /// The port's state.
    pub state: PortState,
    /// The guest's driver has started RDMA.
    pub driver_started: bool,
    /// The transport's counters, since RDMA was started.
    pub counters: Counters,
    /// For each priority, the number of pause frames that have asked to stop it.
    pub pauses: PerPriority<u64>,
}

impl<B: Bus> Nic<B> {
    /// Describes the adapter.
    pub fn summary(&self) -> AdapterSummary {
        let counters = self.transport.as_ref().map(Transport::counters);
        let (port, agent) = (&self.port, &self.port.infiniband.agent);
        AdapterSummary {
            layer: port.layer,
            mac: self.ethernet.mac(),
            guid: agent.guid(),
            description: agent.description(),
            lid: Some(agent.lid())
                .filter(|lid| lid.is_unicast() && port.layer == Layer::InfiniBand),
            state: match (port.layer, agent.end_port().state()) {
                (Layer::Ethernet, _) if port.has_link => PortState::Active,
                (_, cnuas_ib_mad::PortState::INIT) => PortState::Init,
                (_, cnuas_ib_mad::PortState::ARMED) => PortState::Armed,
                (_, cnuas_ib_mad::PortState::ACTIVE) => PortState::Active,
                _ => PortState::Down,
            },
            driver_started: self.transport.is_some(),
            counters: counters.copied().unwrap_or_default(),
            pauses: port.dcb.indications,
        }
    }

    /// The port's GIDs or LIDs, while the driver runs.
    pub fn addresses(&self) -> Vec<Address> {
        self.transport
            .as_ref()
            .map_or(Vec::new(), Transport::addresses)
    }

    /// The port's mode.
    pub fn layer(&self) -> Layer {
        self.port.layer
    }

    /// The data that the adapter has moved since it was made. Unlike its other counters, these
    /// survive a reset and a new driver.
    pub fn payload(&self) -> PayloadBytes {
        let transport = self.transport.as_ref();
        self.earlier_payload
            + transport
                .map(|it| it.counters().payload)
                .unwrap_or_default()
    }

    /// Whether the adapter was stopped under a running driver, and has not been started since.
    ///
    /// A driver that gives up on the adapter resets it or turns bus mastering off, and leaves its
    /// event queues in place. A driver that is unbound normally destroys its event queues first.
    pub fn is_dead(&self) -> bool {
        let has_queues = self.guest.events.queue_count() != 0;
        self.was_abandoned || (has_queues && !self.config.is_bus_master())
    }

    /// Counts what the driver has made and not destroyed, apart from queue pairs.
    pub fn objects(&self) -> [(&'static str, usize); 7] {
        let (guest, rdma) = (&self.guest, self.transport.as_ref());
        [
            ("pages", guest.page_total.get()),
            ("loose_page_lists", self.lists.count()),
            ("event_queues", guest.events.queue_count()),
            ("completion_queues", guest.cqs.iter().count()),
            ("shared_receive_queues", guest.srqs.iter().count()),
            ("keys", rdma.map_or(0, Transport::key_count)),
            ("multicast_groups", rdma.map_or(0, Transport::group_count)),
        ]
    }

    /// Describes each queue pair from the number `first` on, in order. The latest that were
    /// destroyed after an error are among them.
    pub fn queue_pairs_from(&self, first: u32) -> impl Iterator<Item = QpReport> + '_ {
        self.transport
            .iter()
            .flat_map(move |it| it.queue_pairs(first))
    }
}
