// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The port's GIDs and multicast groups, address vectors, and the table of address handles.

use super::{qp::decode_qpn, refusal};
use crate::{limits, Bus, Nic};
use cnuas_pci::pages::{LoadedPageLists, PageList};
use cnuas_pci::status::{require, reserved, CommandError, Result};
use cnuas_transport::{AddressVector, GidEntry, MulticastGroup, Pd};
use cnuas_uapi::abi::{
    self, cnuas_address_vector, cnuas_ah, cnuas_multicast, cnuas_set_gid, cnuas_start_rdma,
};
use cnuas_wire::roce::RoceVersion;
use cnuas_wire::{Gid, Layer, Lid, MacAddr, Qpn};

const AH_SIZE: u64 = size_of::<cnuas_ah>() as u64;

pub struct AddressHandles {
    table: PageList,
    entries: u32,
}

impl AddressHandles {
    pub fn new(lists: &mut LoadedPageLists, start: &cnuas_start_rdma) -> Result<Self> {
        let (table, entries) = (lists.take(start.ah_list)?, start.ah_entries);
        require(entries <= limits::AHS && u64::from(entries) * AH_SIZE <= table.size())?;
        Ok(Self { table, entries })
    }

    /// The address and the protection domain of the handle at `index`, if that handle is valid.
    pub fn get(&self, bus: &impl Bus, index: u32) -> Option<(AddressVector, Pd)> {
        if index >= self.entries {
            return None;
        }
        let ah = self.table.fetch(bus, u64::from(index) * AH_SIZE).ok();
        let ah: cnuas_ah = ah.filter(|ah: &cnuas_ah| ah.valid != 0)?;
        Some((decode_vector(&ah.vector).ok()?, Pd(ah.pd)))
    }
}

pub fn decode_vector(vector: &cnuas_address_vector) -> Result<AddressVector> {
    reserved(&vector.reserved)?;
    let flags = u32::from(vector.flags);
    reserved(&(flags & !(abi::CNUAS_VECTOR_GRH | abi::CNUAS_VECTOR_WITHOUT_ECN)))?;
    Ok(AddressVector {
        dgid: Gid(vector.dgid),
        dmac: MacAddr(vector.dmac),
        sgid_index: vector.sgid_index,
        hop_limit: vector.hop_limit,
        traffic_class: vector.traffic_class,
        flow_label: vector.flow_label,
        udp_source_port: vector.udp_source_port,
        service_level: vector.sl,
        dlid: Lid(vector.dlid),
        path_bits: vector.path_bits,
        is_global: flags & abi::CNUAS_VECTOR_GRH != 0,
        is_without_ecn: flags & abi::CNUAS_VECTOR_WITHOUT_ECN != 0,
        static_rate: vector.static_rate,
    })
}

pub fn encode_vector(vector: &AddressVector) -> cnuas_address_vector {
    let flags = (u32::from(vector.is_global) * abi::CNUAS_VECTOR_GRH)
        | (u32::from(vector.is_without_ecn) * abi::CNUAS_VECTOR_WITHOUT_ECN);
    cnuas_address_vector {
        dgid: vector.dgid.0,
        dmac: vector.dmac.0,
        udp_source_port: vector.udp_source_port,
        flow_label: vector.flow_label,
        sgid_index: vector.sgid_index,
        hop_limit: vector.hop_limit,
        traffic_class: vector.traffic_class,
        sl: vector.service_level,
        flags: flags.try_into().unwrap_or_default(),
        dlid: vector.dlid.0,
        path_bits: vector.path_bits,
        static_rate: vector.static_rate,
        reserved: [0; 2],
    }
}

impl<B: Bus> Nic<B> {
    pub(crate) fn set_gid(&mut self, request: &cnuas_set_gid) -> Result {
        reserved(&(request.flags & !abi::CNUAS_GID_ROCE_V1))?;
        let version = match request.flags {
            0 => RoceVersion::V2,
            _ => RoceVersion::V1,
        };
        let vlan = Some(request.vlan_id).filter(|&id| u32::from(id) != abi::CNUAS_NO_VLAN);
        require(vlan.is_none_or(|id| id < 0xfff))?;
        let entry = GidEntry {
            gid: Gid(request.gid),
            mac: MacAddr(request.mac),
            vlan,
            version,
        };
        self.transport()?
            .set_gid(gid_index(request.index)?, entry)
            .map_err(refusal)
    }

    pub(crate) fn clear_gid(&mut self, index: u32) -> Result {
        self.transport()?
            .clear_gid(gid_index(index)?)
            .map_err(refusal)
    }

    pub(crate) fn attach_multicast(&mut self, member: &cnuas_multicast) -> Result {
        let (qpn, group) = self.decode_member(member)?;
        self.transport()?
            .attach_multicast(qpn, group)
            .map_err(refusal)
    }

    pub(crate) fn detach_multicast(&mut self, member: &cnuas_multicast) -> Result {
        let (qpn, group) = self.decode_member(member)?;
        self.transport()?
            .detach_multicast(qpn, group)
            .map_err(refusal)
    }

    fn decode_member(&self, member: &cnuas_multicast) -> Result<(Qpn, MulticastGroup)> {
        reserved(&member.reserved)?;
        let (gid, lid) = (Gid(member.gid), Lid(member.lid));
        let group = match self.rdma_layer {
            Layer::Ethernet => gid.into(),
            Layer::InfiniBand => MulticastGroup { gid, lid },
        };
        Ok((decode_qpn(member.qpn)?, group))
    }
}

fn gid_index(index: u32) -> Result<u16> {
    index.try_into().map_err(|_| CommandError::Invalid)
}
