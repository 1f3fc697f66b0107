// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A node as its manager sees it, and as its data plane and its software read it.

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

/// What the agents can do.
const OWN_CAPABILITIES: u32 = Capabilities::TRAP.0
    | Capabilities::SL_MAPPING.0
    | Capabilities::SYSTEM_IMAGE_GUID.0
    | Capabilities::EXTENDED_SPEEDS.0
    | Capabilities::CAPABILITY_MASK_NOTICE.0
    | Capabilities::CLIENT_REREGISTRATION.0
    | Capabilities::OTHER_LOCAL_CHANGES_NOTICE.0;

/// What the node's software may say that it does.
const SOFTWARE_CAPABILITIES: u32 = Capabilities::IS_SM.0
    | Capabilities::SM_DISABLED.0
    | Capabilities::COMMUNICATION_MANAGEMENT.0
    | Capabilities::SNMP_TUNNELING.0
    | Capabilities::DEVICE_MANAGEMENT.0
    | Capabilities::VENDOR_CLASS.0
    | Capabilities::BOOT_MANAGEMENT.0;

/// What a manager tells an end port about the subnet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PortAddress {
    pub lid: Lid,
    /// Below 8.
    pub lmc: u8,
    pub prefix: u64,
    pub master: Lid,
    pub master_sl: Sl,
    /// Below 32.
    pub subnet_timeout: u8,
}

/// The subnet and performance management agents of one node, and all that they manage.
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
    pub(crate) end: ManagedPort,
    /// A switch's ports from 1.
    pub(crate) external: Vec<ManagedPort>,
    pub(crate) forwarding: ForwardingTables,
    /// The last Set, for the fields that are only to be read back.
    pub(crate) switch_info: SwitchInfo,
    pub(crate) port_state_change: bool,
    pub(crate) traps: Traps,
    /// False only if no port has [`PortChanges`].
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

    /// Returns the agents of a switch with up to 254 external `ports`, which are down. Its port 0 is
    /// in Init.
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

    /// The end port has 2 to this power LIDs. It is below 8.
    #[inline]
    pub fn lmc(&self) -> u8 {
        self.address.lmc
    }

    /// Whether `lid` is one of the end port's.
    #[inline]
    pub fn owns(&self, lid: Lid) -> bool {
        let base = self.address.lid;
        (lid.0 ^ base.0) >> self.address.lmc == 0 && base.is_unicast()
    }

    /// The port that has the node's address.
    #[inline]
    pub fn end_port(&self) -> &ManagedPort {
        &self.end
    }

    /// The port that has the node's address, to count on.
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

    /// The port `number`, to count on.
    #[inline]
    pub fn port_mut(&mut self, number: u8) -> Option<&mut ManagedPort> {
        match number.checked_sub(self.end_number())? {
            0 => Some(&mut self.end),
            after => self.external.get_mut(usize::from(after - 1)),
        }
    }

    /// The lane on which a packet from port `input` leaves port `output`, or `None` if it is to be
    /// discarded. What the node sends itself comes from port 0, in an adapter too.
    #[inline]
    pub fn lane(&self, input: u8, output: u8, sl: Sl) -> Option<Priority> {
        self.port(output)?.lanes.lane(input, sl)
    }

    /// A switch's forwarding tables.
    #[inline]
    pub fn forwarding(&self) -> &ForwardingTables {
        &self.forwarding
    }

    /// Says whether a working InfiniBand peer is at the other end of the cable in `port`. The link
    /// is up while there is one and the port [is enabled](ManagedPort::is_enabled).
    pub fn set_link(&mut self, port: u8, has_peer: bool) {
        let cabled = self.port_mut(port).filter(|_| port != 0);
        if cabled.is_some_and(|port| port.set_peer(has_peer)) {
            self.may_have_changes = true;
            self.report_link_change();
        }
    }

    /// Returns a port that has changed, and forgets its changes. With none, it costs one branch.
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

    /// Sets and then clears those of these capabilities that are the software's, such as
    /// [`Capabilities::IS_SM`], and tells the master.
    pub fn change_capabilities(&mut self, set: Capabilities, clear: Capabilities) {
        let new = (self.software_capabilities | set.0) & !clear.0 & SOFTWARE_CAPABILITIES;
        if mem::replace(&mut self.software_capabilities, new) != new {
            self.report_local_change(false);
        }
    }

    /// The node's name for people.
    pub fn description(&self) -> NodeDescription {
        self.description
    }

    /// Renames the node, and tells the master.
    pub fn set_description(&mut self, description: NodeDescription) {
        if mem::replace(&mut self.description, description) != description {
            self.report_local_change(true);
        }
    }

    /// Forgets what an adapter's driver has set: its capabilities and the description.
    pub fn forget_software(&mut self) {
        self.change_capabilities(Capabilities(0), Capabilities(u32::MAX));
        self.set_description(NodeDescription::new(ADAPTER_DESCRIPTION));
    }

    #[inline]
    pub(crate) fn is_switch(&self) -> bool {
        self.node_type == NodeType::SWITCH
    }

    #[inline]
    pub(crate) fn end_number(&self) -> u8 {
        u8::from(!self.is_switch())
    }

    /// The highest port's number.
    pub(crate) fn last_number(&self) -> u8 {
        self.end_number() + u8::try_from(self.external.len()).unwrap_or(MAX_PORTS)
    }

    /// The port that a management packet means by `number`: to an adapter, 0 is its port too.
    pub(crate) fn select(&self, number: u32) -> Option<u8> {
        let number = u8::try_from(number).ok()?.max(self.end_number());
        (number <= self.last_number()).then_some(number)
    }

    pub(crate) fn ports_mut(&mut self) -> impl Iterator<Item = (u8, &mut ManagedPort)> {
        let numbers = self.end_number()..=u8::MAX;
        numbers.zip(iter::once(&mut self.end).chain(&mut self.external))
    }
}
