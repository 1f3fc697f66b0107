// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The RDMA commands, with one file for each kind of object. This code converts between the layouts
//! in `uapi/` and the transport's types.

mod address;
pub mod attributes;
mod counters;
mod cq;
mod device_memory;
mod qp;
mod region;
mod srq;
pub mod wqe;

pub use address::AddressHandles;
pub use cq::{decode_status, encode_status, CompletionQueue};
pub use device_memory::DeviceMemory;
pub use qp::{decode_qpn, QpRings};
pub use region::RegionPages;
pub use srq::Srq;

use crate::guest::GuestResources;
use crate::paging::PageFaults;
use crate::table::Table;
use crate::{limits, Bus, Nic};
use cnuas_pci::status::{require, CommandError, Result};
use cnuas_transport::{Error, Transport, TransportLimits};
use cnuas_uapi::abi::{self, cnuas_object, cnuas_start_rdma};
use cnuas_wire::{Key, Layer, Mtu};

/// The bytes of headers and ICRC that Linux subtracts from a netdev's MTU to get the RoCE MTU. We
/// must subtract the same, so that both arrive at the same MTU.
const HEADERS: usize = 96;

/// The command status for one of the transport's errors.
pub fn refusal(error: Error) -> CommandError {
    match error {
        Error::Invalid => CommandError::Invalid,
        Error::InUse => CommandError::InUse,
        Error::NotFound => CommandError::NoObject,
        Error::NoResources => CommandError::NoResources,
    }
}

impl<B: Bus> Nic<B> {
    /// Runs `START_RDMA`. The reply is the number of earlier starts, which a reset does not clear.
    pub(crate) fn start_rdma(&mut self, start: &cnuas_start_rdma) -> Result<cnuas_object> {
        let status_page = (start.status_list != 0).then(|| self.lists.take(start.status_list));
        let address_handles = AddressHandles::new(&mut self.lists, start)?;
        let status_page = status_page.transpose()?;
        require(start.mode == self.port.mode())?;
        if self.transport.is_some() {
            return Err(CommandError::InUse);
        }
        self.guest.address_handles = Some(address_handles);
        self.transport = Some(Transport::new(TransportLimits {
            queue_pairs: limits::QPS,
            regions: limits::REGIONS,
            gids: self.limits().gids,
            multicast_groups: limits::MULTICAST_GROUPS,
            multicast_qps: limits::MULTICAST_QPS,
            dma_key: Key(abi::CNUAS_DMA_KEY),
        }));
        self.rdma_layer = self.port.layer;
        self.update_transport();
        self.guest.debugger.status_page = status_page;
        self.follow_debugger();
        let number = self.rdma_starts;
        self.rdma_starts = number.wrapping_add(1);
        Ok(cnuas_object {
            number,
            reserved: 0,
        })
    }

    pub(crate) fn stop_rdma(&mut self) {
        self.earlier_payload = self.payload();
        self.transport = None;
        self.guest.debugger.forget_objects();
        self.guest.late.forget_objects();
        self.guest.address_handles = None;
        self.guest.faults = PageFaults::default();
        self.guest.device_memory = DeviceMemory::default();
        self.steering.remove_all_flows();
        self.guest.cqs = Table::default();
        self.guest.srqs = Table::default();
        self.guest.broken = Vec::new();
        self.port.infiniband.agent.forget_software();
    }

    /// Gives the transport the port's present rate, congestion control, MTU and InfiniBand addresses.
    pub(crate) fn update_transport(&mut self) {
        let Some(transport) = &mut self.transport else {
            return;
        };
        transport.set_line_rate(self.port.rate);
        transport.set_dcqcn(self.port.dcqcn);
        match self.rdma_layer {
            Layer::Ethernet => {
                let fits = |mtu: &Mtu| mtu.bytes() as usize + HEADERS <= self.ethernet.mtu();
                transport.set_active_mtu(Mtu::ALL.into_iter().rfind(fits).unwrap_or(Mtu::B256));
                transport.set_ethernet_mtu(self.ethernet.mtu());
            }
            Layer::InfiniBand => {
                transport.set_subnet(self.port.infiniband.subnet());
                transport.set_active_mtu(self.port.infiniband.agent.end_port().mtu());
            }
        }
    }

    /// The transport, for a command that needs RDMA to have been started.
    pub(crate) fn transport(&mut self) -> Result<&mut Transport<GuestResources<B>>> {
        self.transport.as_mut().ok_or(CommandError::NoObject)
    }
}
