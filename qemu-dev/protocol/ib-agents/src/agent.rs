// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Agent`]: a node's managed state, and the methods through which the node's data plane and
//! software use it.

use std::{iter, mem};

use cnuas_ib_mad::{Capabilities, NodeDescription, NodeType, SwitchInfo};
use cnuas_wire::infiniband::Sl;
use cnuas_wire::{Gid, Guid, Lid, Priority, MAX_PORTS};

use crate::m_key::MKey;
use crate::traps::Traps;
use crate::{ForwardingTables, ManagedPort, PortChanges};

/// The number of an adapter's only port.
pub const ADAPTER_PORT: u8 = 1;
const ADAPTER_DESCRIPTION: &str = "CnuasNIC";

/// The CapabilityMask bits that the agents themselves implement. They are always set.
const OWN_CAPABILITIES: u32 = Capabilities::TRAP.0
    | Capabilities::SL_MAPPING.0
    | Capabilities::SYSTEM_IMAGE_GUID.0
    | Capabilities::EXTENDED_SPEEDS.0
    | Capabilities::CAPABILITY_MASK_NOTICE.0
    | Capabilities::CLIENT_REREGISTRATION.0
    | Capabilities::OTHER_LOCAL_CHANGES_NOTICE.0;

/// The CapabilityMask bits that the node's software may set and clear.
const SOFTWARE_CAPABILITIES: u32 = Capabilities::IS_SM.0
    | Capabilities::SM_DISABLED.0
    | Capabilities::COMMUNICATION_MANAGEMENT.0
    | Capabilities::SNMP_TUNNELING.0
    | Capabilities::DEVICE_MANAGEMENT.0
    | Capabilities::VENDOR_CLASS.0
    | Capabilities::BOOT_MANAGEMENT.0;

/// The addresses that a subnet manager gives an end port, and how to reach that manager.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PortAddress {
    pub lid: Lid,
    /// The LID mask control, from 0 to 7: the port has 2^`lmc` LIDs.
    pub lmc: u8,
    /// The subnet prefix: the upper half of the port's GID.
    pub prefix: u64,
    /// The LID of the master subnet manager, to which traps go.
    pub master: Lid,
    pub master_sl: Sl,
    /// PortInfo's SubnetTimeout code, from 0 to 31.
    pub subnet_timeout: u8,
}

/// The subnet management agent and the performance management agent of one node, with all the state
/// that they manage.
#[derive(Clone, Debug)]
pub struct Agent {
    pub(crate) node_type: NodeType,
    pub(crate) guid: Guid,
    pub(crate) description: NodeDescription,
    pub(crate) software_capabilities: u32,
    pub(crate) address: PortAddress,
    pub(crate) m_key: MKey,
    pub(crate) p_key_violations: u16,
    pub(crate) q_key_violations: u16,
    /// The end port: an adapter's port 1, or a switch's port 0.
    pub(crate) end: ManagedPort,
    /// A switch's external ports, starting with port 1. An adapter has none.
    pub(crate) external: Vec<ManagedPort>,
    pub(crate) forwarding: ForwardingTables,
    /// The SwitchInfo that a manager last set. Some of its fields have no effect here, and are kept
    /// only so that a Get returns them.
    pub(crate) switch_info: SwitchInfo,
    /// Whether a link has gone up or down since a manager last cleared this flag.
    pub(crate) port_state_change: bool,
    pub(crate) traps: Traps,
    /// A hint that lets [`Self::take_changes`] skip its scan. If it is false, no port has changes.
    pub(crate) may_have_changes: bool,
}

impl Agent {
    /// Returns the agents of an adapter, whose port is down.
    pub fn adapter(guid: Guid) -> Self {
        Self {
            node_type: NodeType::ADAPTER,
            guid,
            description: NodeDescription::new(ADAPTER_DESCRIPTION),
            software_capabilities: 0,
            address: PortAddress {
                lid: Lid(0),
                lmc: 0,
                prefix: Gid::DEFAULT_PREFIX,
                master: Lid(0),
                master_sl: Sl(0),
                subnet_timeout: 18,
            },
            m_key: MKey::default(),
            p_key_violations: 0,
            q_key_violations: 0,
            end: ManagedPort::new(1),
            external: Vec::new(),
            forwarding: ForwardingTables::default(),
            switch_info: SwitchInfo::default(),
            port_state_change: false,
            traps: Traps::default(),
            may_have_changes: false,
        }
    }

    /// Returns the agents of a switch. It has `ports` external ports, at most 254, which start in
    /// the Down state. Port 0 starts in Init.
    pub fn switch(guid: Guid, name: &str, ports: u8) -> Self {
        let ports = usize::from(ports.min(MAX_PORTS));
        let port = ManagedPort::new(ports + 1);
        let mut end = port.clone();
        end.set_peer(true);
        end.changes = PortChanges::empty();
        Self {
            node_type: NodeType::SWITCH,
            description: NodeDescription::new(name),
            end,
            external: vec![port; ports],
            ..Self::adapter(guid)
        }
    }

    /// The GUID of the node and of its end port.
    pub fn guid(&self) -> Guid {
        self.guid
    }

    /// The end port's GID.
    #[inline]
    pub fn gid(&self) -> Gid {
        Gid::new(self.address.prefix, self.guid)
    }

    /// The end port's base LID, or 0 until a manager has given it one.
    #[inline]
    pub fn lid(&self) -> Lid {
        self.address.lid
    }

    /// The LID mask control (LMC), from 0 to 7. The end port has 2^LMC consecutive LIDs.
    #[inline]
    pub fn lmc(&self) -> u8 {
        self.address.lmc
    }

    /// Whether `lid` is one of the end port's LIDs.
    #[inline]
    pub fn owns(&self, lid: Lid) -> bool {
        let base = self.address.lid;
        (lid.0 ^ base.0) >> self.address.lmc == 0 && base.is_unicast()
    }

    /// The end port, which has the node's address.
    #[inline]
    pub fn end_port(&self) -> &ManagedPort {
        &self.end
    }

    /// The end port, for updating its counters.
    #[inline]
    pub fn end_port_mut(&mut self) -> &mut ManagedPort {
        &mut self.end
    }

    /// The port `number`, if the node has it.
    #[inline]
    pub fn port(&self, number: u8) -> Option<&ManagedPort> {
        match number.checked_sub(self.end_number())? {
            0 => Some(&self.end),
            after => self.external.get(usize::from(after - 1)),
        }
    }

    /// The port `number`, for updating its counters.
    #[inline]
    pub fn port_mut(&mut self, number: u8) -> Option<&mut ManagedPort> {
        match number.checked_sub(self.end_number())? {
            0 => Some(&mut self.end),
            after => self.external.get_mut(usize::from(after - 1)),
        }
    }

    /// Looks up the SL-to-VL table: returns the lane on which a packet with service level `sl`
    /// leaves port `output`, having arrived by port `input`. `None` means that the packet must be
    /// discarded.
    ///
    /// For a packet that the node itself sends, `input` is 0, even on an adapter.
    #[inline]
    pub fn lane(&self, input: u8, output: u8, sl: Sl) -> Option<Priority> {
        self.port(output)?.lanes.lane(input, sl)
    }

    /// A switch's forwarding tables.
    #[inline]
    pub fn forwarding(&self) -> &ForwardingTables {
        &self.forwarding
    }

    /// Tells the agents whether a working InfiniBand peer is at the other end of the cable in
    /// `port`. The link is up while there is a peer and the port [is
    /// enabled](ManagedPort::is_enabled).
    pub fn set_link(&mut self, port: u8, has_peer: bool) {
        let cabled = self.port_mut(port).filter(|_| port != 0);
        if cabled.is_some_and(|port| port.set_peer(has_peer)) {
            self.may_have_changes = true;
            self.report_link_change();
        }
    }

    /// Returns the number of a port that has changed, with its changes, and clears them. Call this
    /// until it returns `None`. When nothing has changed it costs one branch, so the data path can
    /// afford it.
    #[inline]
    pub fn take_changes(&mut self) -> Option<(u8, PortChanges)> {
        if !self.may_have_changes {
            return None;
        }
        let changed = self.ports_mut().find(|(_, port)| !port.changes.is_empty());
        let changes = changed.map(|(number, port)| (number, mem::take(&mut port.changes)));
        self.may_have_changes = changes.is_some();
        changes
    }

    /// The end port's CapabilityMask.
    pub fn capabilities(&self) -> Capabilities {
        Capabilities(OWN_CAPABILITIES | self.software_capabilities)
    }

    /// Sets the capability bits in `set`, and then clears those in `clear`. Only the bits that
    /// belong to the node's software can change, such as [`Capabilities::IS_SM`]. If any does, a
    /// trap tells the master subnet manager.
    pub fn change_capabilities(&mut self, set: Capabilities, clear: Capabilities) {
        let new = (self.software_capabilities | set.0) & !clear.0 & SOFTWARE_CAPABILITIES;
        if mem::replace(&mut self.software_capabilities, new) != new {
            self.report_local_change(false);
        }
    }

    /// The node's human-readable name.
    pub fn description(&self) -> NodeDescription {
        self.description
    }

    /// Renames the node. If the name changes, a trap tells the master subnet manager.
    pub fn set_description(&mut self, description: NodeDescription) {
        if mem::replace(&mut self.description, description) != description {
            self.report_local_change(true);
        }
    }

    /// Resets what an adapter's driver has set: the software's capability bits, and the
    /// description.
    pub fn forget_software(&mut self) {
        self.change_capabilities(Capabilities(0), Capabilities(u32::MAX));
        self.set_description(NodeDescription::new(ADAPTER_DESCRIPTION));
    }

    #[inline]
    pub(crate) fn is_switch(&self) -> bool {
        self.node_type == NodeType::SWITCH
    }

    /// The end port's number: 0 on a switch, and 1 on an adapter.
    #[inline]
    pub(crate) fn end_number(&self) -> u8 {
        u8::from(!self.is_switch())
    }

    /// The highest port number.
    pub(crate) fn last_number(&self) -> u8 {
        self.end_number() + u8::try_from(self.external.len()).unwrap_or(MAX_PORTS)
    }

    /// Turns a port number from a management packet into one of this node's, or `None` if there is
    /// no such port. On an adapter, both 0 and 1 mean its only port.
    pub(crate) fn select(&self, number: u32) -> Option<u8> {
        let number = u8::try_from(number).ok()?.max(self.end_number());
        (number <= self.last_number()).then_some(number)
    }

    pub(crate) fn ports_mut(&mut self) -> impl Iterator<Item = (u8, &mut ManagedPort)> {
        let numbers = self.end_number()..=u8::MAX;
        numbers.zip(iter::once(&mut self.end).chain(&mut self.external))
    }
}
