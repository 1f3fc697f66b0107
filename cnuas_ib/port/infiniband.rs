// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The port on InfiniBand. The device's agents own its state, which the driver reads and reports.

use crate::{
    adapter::Adapter,
    commands::{flag, ModifyPort},
    common::{
        abi::{self, cnuas_port_info},
        adapter_handle::AdapterHandle,
        command::Channel,
    },
    rdma::{
        device::{Driver, Events},
        port::infiniband::{Change, Event, Operations, Status},
    },
};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use kernel::{
    prelude::*,
    sync::{new_mutex, Mutex},
};

/// The port has one GUID, and so one GID.
pub(super) const GIDS: u32 = 1;

/// A port that is gone still reports this P_Key and this prefix. The core and IPoIB would log
/// warnings if it had none, even while they remove it.
const DEFAULT_PKEY: u16 = 0xffff;
const DEFAULT_PREFIX: u64 = 0xfe80 << 48;
/// Values of PortInfo's fields.
const MTU_4096: u8 = 5;
const PHYSICAL_STATE_DISABLED: u8 = 3;

/// The port as it is now.
fn query(hardware: &AdapterHandle) -> Result<cnuas_port_info> {
    super::query(hardware).map(as_infiniband)
}

/// Passes an InfiniBand port through. A port that is in another mode by now, or whose device is
/// dead, is reported as down.
fn as_infiniband(port: Option<cnuas_port_info>) -> cnuas_port_info {
    match port {
        Some(port) if port.mode == abi::CNUAS_PORT_INFINIBAND => port,
        _ => cnuas_port_info {
            state: abi::CNUAS_PORT_DOWN as u8,
            physical_state: PHYSICAL_STATE_DISABLED,
            active_mtu: MTU_4096,
            subnet_prefix: DEFAULT_PREFIX,
            pkeys: core::array::from_fn(|index| if index == 0 { DEFAULT_PKEY } else { 0 }),
            ..Default::default()
        },
    }
}

impl Operations for Adapter {
    fn status(&self) -> Result<Status> {
        let port = query(&self.hardware)?;
        Ok(Status {
            state: port.state,
            physical_state: port.physical_state,
            lid: port.lid,
            lmc: port.lmc,
            sm_lid: port.sm_lid,
            sm_sl: port.sm_sl,
            subnet_timeout: port.subnet_timeout,
            capability_mask: port.capability_mask,
            vl_cap: port.vl_capability,
            width: port.active_width,
            speed: port.active_speed.into(),
            mtu_cap: MTU_4096,
            neighbor_mtu: port.active_mtu,
            violations: super::violations(&port),
        })
    }

    fn gid(&self, index: u32) -> Result<[u8; 16]> {
        if index >= GIDS {
            return Err(EINVAL);
        }
        let prefix = query(&self.hardware)?.subnet_prefix;
        let guid = u64::from_be_bytes(self.attributes().guid);
        Ok(((u128::from(prefix) << 64) | u128::from(guid)).to_be_bytes())
    }

    fn pkey(&self, index: u16) -> Result<u16> {
        let pkeys = query(&self.hardware)?.pkeys;
        pkeys.get(usize::from(index)).copied().ok_or(EINVAL)
    }

    fn modify(&self, change: &Change) -> Result {
        self.hardware.run(ModifyPort(abi::cnuas_modify_port {
            set_capabilities: change.set_capabilities,
            clear_capabilities: change.clear_capabilities,
            flags: flag(
                change.reset_qkey_violations,
                abi::CNUAS_PORT_RESET_BAD_QKEYS,
            ),
            reserved: 0,
        }))
    }
}

/// Turns the device's single `PORT_CHANGE` event into the port events of the verbs.
#[pin_data]
pub(crate) struct PortWatcher {
    /// The port as it was last reported to consumers. It is `None` before [`Self::start`], and on
    /// RoCE.
    #[pin]
    known: Mutex<Option<cnuas_port_info>>,
    has_left_subnet: AtomicBool,
}

impl PortWatcher {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            known <- new_mutex!(None),
            has_left_subnet: AtomicBool::new(false),
        })
    }

    /// Notes that the port has no link, and that the device is about to be removed.
    ///
    /// This raises no event. IPoIB's reaction to one would race with the removal, and could leave
    /// its interface half up.
    pub(crate) fn leave_subnet(&self) {
        self.has_left_subnet.store(true, Relaxed);
    }

    /// Whether the device has been reset, or was on InfiniBand and has changed its mode.
    pub(crate) fn has_left_subnet(&self) -> bool {
        self.has_left_subnet.load(Relaxed)
    }

    /// Starts watching, if `port` is an InfiniBand port. Changes since `port` was read are reported
    /// now.
    pub(crate) fn start(
        &self,
        hardware: &AdapterHandle,
        events: &Events,
        port: cnuas_port_info,
    ) -> Result {
        *self.known.lock() = (port.mode == abi::CNUAS_PORT_INFINIBAND).then_some(port);
        self.update(hardware, events)
    }

    pub(crate) fn update(&self, hardware: &AdapterHandle, events: &Events) -> Result {
        if let Some(known) = &mut *self.known.lock() {
            let port = super::query(hardware)?;
            if port.is_some_and(|port| port.mode_changes != known.mode_changes) {
                self.leave_subnet();
                return Ok(());
            }
            let old = core::mem::replace(known, as_infiniband(port));
            changes(&old, known).for_each(|event| events.port(event));
        }
        Ok(())
    }
}

/// The events that lead from `old` to `new`, in an order in which they could have happened. A link
/// may have gone down and come back in between, which gives both `Error` and `Active`.
fn changes(old: &cnuas_port_info, new: &cnuas_port_info) -> impl Iterator<Item = Event> {
    let is_active = |port: &cnuas_port_info| u32::from(port.state) == abi::CNUAS_PORT_ACTIVE;
    let stayed_active = is_active(old) && is_active(new) && old.link_losses == new.link_losses;
    let changes = [
        (Event::Error, is_active(old) && !stayed_active),
        (Event::LidChange, (old.lid, old.lmc) != (new.lid, new.lmc)),
        (Event::PkeyChange, old.pkeys != new.pkeys),
        (Event::GidChange, old.subnet_prefix != new.subnet_prefix),
        (
            Event::ManagerChange,
            (old.sm_lid, old.sm_sl) != (new.sm_lid, new.sm_sl),
        ),
        (
            Event::ClientReregister,
            old.reregistrations != new.reregistrations,
        ),
        (Event::Active, is_active(new) && !stayed_active),
    ];
    changes
        .into_iter()
        .filter_map(|(event, happened)| happened.then_some(event))
}
