// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Handles Gets and Sets of PortInfo, the attribute that gives a port its address and its state.

use std::time::Duration;

use cnuas_ib_mad::{PhysicalState, PortInfo};
use cnuas_wire::{Lid, Mtu};

use crate::agent::PortAddress;
use crate::lanes::{ARBITRATION_CAP, VL_CAP};
use crate::{Agent, ManagedPort, PortChanges};

/// The response time that the agents advertise, as a code for [`duration`]. It is about a second,
/// because a busy host can delay the agents that long.
pub(crate) const RESPONSE_TIME: u8 = 18;

/// Decodes one of PortInfo's 5-bit time codes: 4.096 µs × 2^`code`.
#[inline]
pub(crate) fn duration(code: u8) -> Duration {
    Duration::from_nanos(4096 << (code & 0x1f))
}

impl Agent {
    /// Returns the end port's PortInfo, including the M_Key.
    pub fn port_info(&self) -> PortInfo {
        let address = &self.address;
        PortInfo {
            m_key: self.m_key.key,
            gid_prefix: address.prefix,
            lid: address.lid,
            master_sm_lid: address.master,
            capabilities: self.capabilities(),
            m_key_lease_period: self.m_key.lease_period,
            local_port: self.end_number(),
            m_key_protect: self.m_key.protect,
            lmc: address.lmc,
            master_sm_sl: address.master_sl,
            m_key_violations: self.m_key.violations,
            p_key_violations: self.p_key_violations,
            q_key_violations: self.q_key_violations,
            guid_cap: 1,
            subnet_timeout: address.subnet_timeout,
            response_time: RESPONSE_TIME,
            ..self.end.link_info()
        }
    }

    /// Handles a Get or Set of PortInfo: applies `new` if it is given, and returns the port's
    /// PortInfo. Returns `None`, and changes nothing, if the modifier or any field is invalid.
    pub(crate) fn access_port_info(
        &mut self,
        modifier: u32,
        new: Option<PortInfo>,
    ) -> Option<PortInfo> {
        let number = self.select(modifier & !PortInfo::EXTENDED_SPEEDS)?;
        let is_end = number == self.end_number();
        if let Some(mut new) = new {
            if modifier & PortInfo::EXTENDED_SPEEDS == 0 {
                new.link_speed_ext_enabled = 0;
            }
            self.set_port_info(number, &new)?;
        }
        if !is_end {
            return Some(self.port(number)?.link_info());
        }
        Some(PortInfo {
            client_reregister: new.is_some_and(|new| new.client_reregister),
            ..self.port_info()
        })
    }

    fn set_port_info(&mut self, number: u8, new: &PortInfo) -> Option<()> {
        let is_end = number == self.end_number();
        let is_lid = |new: Lid, old| new.is_unicast() || new == old;
        let has_lids =
            is_lid(new.lid, self.lid()) && is_lid(new.master_sm_lid, self.address.master);
        // Refuse to disable a switch's port 0: no SMP could then reach the switch to enable it.
        let is_lockout = number == 0 && new.physical_state == PhysicalState::DISABLED;
        let port = self.port_mut(number)?;
        if !port.accepts(new) || is_end && !has_lids || is_lockout {
            return None;
        }

        port.set_link_info(new);
        if !is_end {
            port.enforces_inbound = new.partition_enforcement_inbound;
            port.enforces_outbound = new.partition_enforcement_outbound;
        }
        let has_link_changed = port.enter(new.state, new.physical_state);
        if is_end {
            self.set_end_info(new);
        }
        if has_link_changed {
            self.report_link_change();
        }
        Some(())
    }

    fn set_end_info(&mut self, new: &PortInfo) {
        let old = self.port_info();
        let manager = |it: &PortInfo| (it.master_sm_lid, it.master_sm_sl, it.subnet_timeout);
        for (has_changed, change) in [
            ((new.lid, new.lmc) != (old.lid, old.lmc), PortChanges::LID),
            (new.gid_prefix != old.gid_prefix, PortChanges::GID),
            (manager(new) != manager(&old), PortChanges::MANAGER),
            (new.client_reregister, PortChanges::REREGISTER),
        ] {
            if has_changed {
                self.end.changes |= change;
            }
        }
        self.address = PortAddress {
            lid: new.lid,
            lmc: new.lmc,
            prefix: new.gid_prefix,
            master: new.master_sm_lid,
            master_sl: new.master_sm_sl,
            subnet_timeout: new.subnet_timeout,
        };
        self.m_key.key = new.m_key;
        self.m_key.protect = new.m_key_protect;
        self.m_key.lease_period = new.m_key_lease_period;
        // Only writing 0 changes a violation counter. A manager that writes back the value that it
        // read therefore erases no violation that happened in between.
        for (written, violations) in [
            (new.m_key_violations, &mut self.m_key.violations),
            (new.p_key_violations, &mut self.p_key_violations),
            (new.q_key_violations, &mut self.q_key_violations),
        ] {
            if written == 0 {
                *violations = 0;
            }
        }
    }
}

impl ManagedPort {
    /// Returns the PortInfo fields that every port has, whether or not it is an end port.
    fn link_info(&self) -> PortInfo {
        PortInfo {
            link_width_enabled: PortInfo::WIDTH_4X,
            link_width_supported: PortInfo::WIDTH_4X,
            link_width_active: PortInfo::WIDTH_4X,
            link_speed_supported: PortInfo::SPEED_QDR,
            link_speed_active: PortInfo::SPEED_QDR,
            link_speed_enabled: PortInfo::SPEED_QDR,
            link_speed_ext_active: PortInfo::SPEED_EDR,
            link_speed_ext_supported: PortInfo::SPEED_EDR,
            link_speed_ext_enabled: PortInfo::SPEED_EDR,
            state: self.state(),
            physical_state: self.physical_state(),
            link_down_default_state: PhysicalState::POLLING,
            neighbor_mtu: self.mtu.code(),
            mtu_cap: Mtu::B4096.code(),
            vl_cap: VL_CAP,
            operational_vls: self.lanes.operational,
            vl_high_limit: self.lanes.high_limit,
            vl_arbitration_high_cap: ARBITRATION_CAP,
            vl_arbitration_low_cap: ARBITRATION_CAP,
            partition_enforcement_inbound: self.enforces_inbound,
            partition_enforcement_outbound: self.enforces_outbound,
            vl_stall_count: self.written.vl_stall_count,
            hoq_life: self.written.hoq_life,
            local_phy_errors: self.written.local_phy_errors,
            overrun_errors: self.written.overrun_errors,
            ..PortInfo::default()
        }
    }

    /// Whether the link fields of a Set are valid. In each of them, 0 means "no change". Our links
    /// support only one width and one speed, so a Set must keep those enabled.
    fn accepts(&self, new: &PortInfo) -> bool {
        let keeps = |enabled: u8, only: u8| enabled == 0 || enabled & only != 0;
        let disables_extended_speeds = new.link_speed_ext_enabled == 30;
        self.can_enter(new.state, new.physical_state)
            && keeps(new.link_width_enabled, PortInfo::WIDTH_4X)
            && keeps(new.link_speed_enabled, PortInfo::SPEED_QDR)
            && keeps(new.link_speed_ext_enabled, PortInfo::SPEED_EDR)
            && !disables_extended_speeds
            && matches!(
                new.link_down_default_state,
                PhysicalState::NO_CHANGE | PhysicalState::POLLING
            )
            && new.neighbor_mtu <= Mtu::B4096.code()
            && new.operational_vls <= VL_CAP
    }

    fn set_link_info(&mut self, new: &PortInfo) {
        let lanes = |port: &Self| (port.mtu, port.lanes.operational, port.lanes.high_limit);
        let old = lanes(self);
        self.mtu = Mtu::from_code(new.neighbor_mtu).unwrap_or(self.mtu);
        if new.operational_vls != 0 {
            self.lanes.operational = new.operational_vls;
        }
        self.lanes.high_limit = new.vl_high_limit;
        if lanes(self) != old {
            self.changes |= PortChanges::LANES;
        }
        self.written = *new;
    }
}
