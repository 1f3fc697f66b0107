// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the adapter tells its owner, for people to read.

use crate::{Bus, Nic};
use cnuas_transport::{Counters, QpReport, Transport};
use cnuas_wire::{Guid, Layer, Lid, MacAddr, PerPriority};
use std::fmt;

/// The state of the port. An Ethernet port is only ever down or active.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortState {
    /// It has no link.
    Down,
    /// It has a link, and waits for a subnet manager.
    Init,
    /// It is configured, and receives.
    Armed,
    /// It sends and receives.
    Active,
}

impl fmt::Display for PortState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, out)
    }
}

/// The adapter at a glance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdapterSummary {
    /// The port's mode.
    pub layer: Layer,
    /// The port's present Ethernet address.
    pub mac: MacAddr,
    /// The GUID of its node and its port.
    pub guid: Guid,
    /// Its LID, once a subnet manager has given it one.
    pub lid: Option<Lid>,
    /// The port's state.
    pub state: PortState,
    /// The guest's driver has started RDMA.
    pub driver_started: bool,
    /// What the transport has done since then.
    pub counters: Counters,
    /// How many pause frames have asked it to hold each priority back.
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

    /// Whether the adapter was stopped under a running driver, and has not been started since.
    ///
    /// A driver that gives up resets the adapter, or at least turns bus mastering off. One that is
    /// unbound destroys its event queues first.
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
