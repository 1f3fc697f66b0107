// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The subnet management agent (SMA), which answers Gets and Sets of the node's attributes.
//!
//! Each attribute that can be set has an access function. The function takes `Some(value)` for a
//! Set and `None` for a Get, and returns the attribute's value afterwards. If the modifier or the
//! value is invalid, it changes nothing and returns `None`.

use cnuas_ib_mad::{
    Attribute, GuidInfo, Layout, LinearForwardingTable, Mad, Method, MulticastForwardingTable,
    NodeDescription, NodeInfo, PkeyTable, PortInfo, SlToVlTable, SmInfo, Smp, Status, SwitchInfo,
    VlArbitrationTable,
};
use cnuas_wire::{Lid, Time};

use crate::dispatch::refuse;
use crate::forwarding::{LINEAR_CAP, MULTICAST_CAP};
use crate::m_key::MKeyAccess;
use crate::{Agent, DropReason, ManagedPort, PortChanges, Verdict};

/// The adapter's PCI vendor and device IDs, which NodeInfo reports. A switch is not a PCI device,
/// so it reports the same vendor with device 0.
const VENDOR_ID: u32 = 0x1af4;
const ADAPTER_DEVICE_ID: u16 = 0x10f8;
/// The number of entries in every port's P_Key table: exactly one block.
const PKEYS: u16 = 32;

impl Agent {
    /// Handles an SMP that arrived by port `via` from the LID `source`.
    pub(crate) fn manage_subnet(&mut self, via: u8, smp: &Smp, source: Lid, now: Time) -> Verdict {
        match smp.method {
            Method::GET | Method::SET | Method::TRAP_REPRESS => {}
            Method::TRAP if self.is_manager() => return Verdict::Pass,
            _ => return refuse(&Mad::from(*smp), Status::UNSUPPORTED_METHOD),
        }
        let access = self.m_key.check(smp.m_key, smp.method, now);
        if access == MKeyAccess::Denied {
            self.report_bad_m_key(source, smp);
            return Verdict::Dropped(DropReason::MKey);
        }
        match (smp.method, smp.attribute) {
            (Method::TRAP_REPRESS, _) if self.traps.repress(smp.transaction) => Verdict::Consumed,
            (Method::TRAP_REPRESS, _) => Verdict::Dropped(DropReason::Unexpected),
            (_, SmInfo::ID) if self.is_manager() => Verdict::Pass,
            _ => Verdict::Reply(self.answer(via, smp, access).into()),
        }
    }

    fn answer(&mut self, via: u8, smp: &Smp, access: MKeyAccess) -> Smp {
        let (is_get, is_switch) = (smp.method == Method::GET, self.is_switch());
        self.may_have_changes |= !is_get;
        let (modifier, last) = (smp.modifier, self.last_number());
        match smp.attribute {
            NodeDescription::ID if is_get => {
                respond(smp, |_| (modifier == 0).then_some(self.description))
            }
            NodeInfo::ID if is_get => {
                respond(smp, |_| (modifier == 0).then(|| self.node_info(via)))
            }
            GuidInfo::ID => respond(smp, |_| (modifier == 0).then(|| self.guid_info())),
            PortInfo::ID => respond(smp, |new| {
                let info = self.access_port_info(modifier, new)?;
                Some(PortInfo {
                    local_port: via,
                    m_key: if access == MKeyAccess::Full {
                        info.m_key
                    } else {
                        0
                    },
                    ..info
                })
            }),
            PkeyTable::ID => respond(smp, |new| self.pkey_table(modifier, new)),
            SlToVlTable::ID => respond(smp, |new| self.sl_to_vl_table(modifier, new)),
            VlArbitrationTable::ID => respond(smp, |new| self.arbitration_table(modifier, new)),
            SwitchInfo::ID if is_switch => respond(smp, |new| self.switch_info(modifier, new)),
            LinearForwardingTable::ID if is_switch => {
                respond(smp, |new| self.forwarding.linear_block(modifier, new))
            }
            MulticastForwardingTable::ID if is_switch => respond(smp, |new| {
                self.forwarding.multicast_block(modifier, last, new)
            }),
            _ => smp.response(Status::UNSUPPORTED_ATTRIBUTE),
        }
    }

    /// Returns the NodeInfo for a request that arrived by port `via`.
    pub fn node_info(&self, via: u8) -> NodeInfo {
        NodeInfo {
            base_version: Mad::VERSION,
            class_version: Mad::VERSION,
            node_type: self.node_type,
            ports: self.last_number(),
            system_image_guid: self.guid,
            node_guid: self.guid,
            port_guid: self.guid,
            partition_cap: PKEYS,
            device_id: if self.is_switch() {
                0
            } else {
                ADAPTER_DEVICE_ID
            },
            revision: 1,
            local_port: via,
            vendor_id: VENDOR_ID,
        }
    }

    /// The port has a single GUID, which is read-only. So a Set of GuidInfo changes nothing.
    fn guid_info(&self) -> GuidInfo {
        let mut info = GuidInfo::default();
        info.guids[0] = self.guid;
        info
    }

    /// Returns the port that `number`, taken from a table's modifier, selects. An adapter ignores
    /// the number, and uses its only port.
    fn table_port(&mut self, number: u32) -> Option<&mut ManagedPort> {
        let number = self.select(if self.is_switch() { number } else { 0 })?;
        self.port_mut(number)
    }

    fn pkey_table(&mut self, modifier: u32, new: Option<PkeyTable>) -> Option<PkeyTable> {
        let (number, block) = (modifier >> 16, modifier & 0xffff);
        let port = self.table_port(number).filter(|_| block == 0)?;
        if let Some(new) = new.filter(|new| *new != port.pkeys) {
            port.pkeys = new;
            port.changes |= PortChanges::PKEYS;
        }
        Some(port.pkeys)
    }

    fn sl_to_vl_table(&mut self, modifier: u32, new: Option<SlToVlTable>) -> Option<SlToVlTable> {
        let input = if self.is_switch() { modifier >> 8 } else { 0 };
        let port = self.table_port(modifier & 0xff)?;
        let map = port.lanes.maps.get_mut(input as usize)?;
        if let Some(new) = new {
            *map = new;
            port.changes |= PortChanges::LANES;
        }
        Some(*map)
    }

    fn arbitration_table(
        &mut self,
        modifier: u32,
        new: Option<VlArbitrationTable>,
    ) -> Option<VlArbitrationTable> {
        let port = self.table_port(modifier & 0xffff)?;
        let table = port.lanes.arbitration_block(modifier >> 16, new)?;
        if new.is_some() {
            port.changes |= PortChanges::LANES;
        }
        Some(table)
    }

    fn switch_info(&mut self, modifier: u32, new: Option<SwitchInfo>) -> Option<SwitchInfo> {
        if modifier != 0 || new.is_some_and(|new| new.linear_fdb_top.0 >= LINEAR_CAP) {
            return None;
        }
        if let Some(new) = new {
            self.forwarding.top = new.linear_fdb_top;
            self.port_state_change &= !new.port_state_change;
            self.switch_info = new;
        }
        let written = &self.switch_info;
        Some(SwitchInfo {
            linear_fdb_cap: LINEAR_CAP,
            multicast_fdb_cap: MULTICAST_CAP,
            linear_fdb_top: self.forwarding.top,
            default_port: written.default_port,
            default_multicast_primary_port: written.default_multicast_primary_port,
            default_multicast_not_primary_port: written.default_multicast_not_primary_port,
            life_time: written.life_time,
            port_state_change: self.port_state_change,
            partition_enforcement_cap: PKEYS,
            inbound_enforcement_cap: true,
            outbound_enforcement_cap: true,
            enhanced_port0: true,
            ..SwitchInfo::default()
        })
    }
}

/// Builds the response to a Get or a Set by calling the attribute's `access` function. If a Set is
/// refused, the response carries the unchanged value.
fn respond<A: Layout>(smp: &Smp, mut access: impl FnMut(Option<A>) -> Option<A>) -> Smp {
    let new = (smp.method == Method::SET).then(|| smp.data());
    match access(new) {
        Some(value) => smp.response(Status::OK).with_data(&value),
        None => Smp {
            data: access(None).map_or([0; 64], |value| value.padded()),
            ..smp.response(Status::INVALID_VALUE)
        },
    }
}
