// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The control path: making, changing and destroying queue pairs, keys and addresses.
//!
//! A verb that returns an error has changed nothing. Once a verb has destroyed an object, the
//! transport never touches that object's memory again.

use std::mem;

use cnuas_diagnostics::{Cause, Endpoint};
use cnuas_switch_settings::Dcqcn;
use cnuas_wire::{Key, Lid, Mtu, Qpn, Srqn};

use crate::attributes::{QpAttributes, QpChanges, QpConfig, QpKind, QpState};
use crate::context::FailedPart;
use crate::dcqcn::DcqcnState;
use crate::diagnosis::Note;
use crate::host::Host;
use crate::keys::{Access, KeyKind, KeySide, KeyUser, Pd, QpSerial, Region, RegionTranslation};
use crate::multicast::MulticastGroup;
use crate::port::{GidEntry, Subnet};
use crate::qp::Qp;
use crate::refusal::ModifyRefusal;
use crate::transport::Transport;
use crate::work::{AddressVector, ReceiveRequest, Sge};

/// Why a verb was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// An argument is out of range, or does not suit the object's state.
    Invalid,
    /// Another object has that number, or depends on this one.
    InUse,
    /// No object has that number.
    NotFound,
    /// A limit has been reached.
    NoResources,
}

impl<H: Host> Transport<H> {
    /// Creates a queue pair in the reset state. The number 0 exists only on InfiniBand, and the raw
    /// kinds only on Ethernet.
    pub fn create_qp(
        &mut self,
        qpn: Qpn,
        config: QpConfig,
        queues: H::Queues,
    ) -> Result<(), Error> {
        let suits_layer = match self.port.subnet {
            None => qpn != Qpn::SMI,
            Some(_) => !config.kind.is_raw(),
        };
        if !config.suits(qpn) || !suits_layer {
            return Err(Error::Invalid);
        }
        self.qps_created += 1;
        let qp = Box::new(Qp::new(config, QpSerial(self.qps_created), queues));
        self.qps.insert(qpn.get(), qp)?;
        self.remembered.retain(|report| report.qpn != qpn);
        Ok(())
    }

    /// Changes a queue pair's state or attributes.
    pub fn modify_qp(&mut self, host: &mut H, qpn: Qpn, changes: &QpChanges) -> Result<(), Error> {
        let qp = self.qps.get_mut(qpn.get()).ok_or(Error::NotFound)?;
        let attributes = qp
            .changed(&self.port, changes)
            .map_err(|_| Error::Invalid)?;
        qp.modify(host, qpn, attributes);
        qp.choose_lane(&self.port);
        if attributes.state == QpState::Reset {
            self.backlog.discard(qpn);
        }
        self.schedule(qpn);
        Ok(())
    }

    /// Says why [`Self::modify_qp`] would refuse these changes.
    pub fn objection_to(&self, qpn: Qpn, changes: &QpChanges) -> Option<ModifyRefusal> {
        self.qps.get(qpn.get())?.changed(&self.port, changes).err()
    }

    /// Says why no connection could have this address.
    pub fn objection_to_address(&self, address: &AddressVector) -> Option<ModifyRefusal> {
        self.port.check_destination(address).err()
    }

    /// Moves a queue pair to the error state, for a `cause` that the host has found. The host must
    /// have raised the event itself.
    pub fn fail_qp(&mut self, host: &mut H, qpn: Qpn, cause: Cause, text: &str) {
        let qp = self.qps.get_mut(qpn.get());
        if let Some(qp) = qp.filter(|qp| qp.attributes.state != QpState::Reset) {
            let note = Note {
                peer: qp.peer(&self.port).map(Endpoint::from),
                ..Note::new(qpn, cause, &text)
            };
            qp.last_error.set(&note);
            qp.last_error.make_fatal();
            host.record(Some(&qp.queues.rings), &note);
            qp.fail(FailedPart::QueuePair);
            self.schedule(qpn);
        }
    }

    /// Returns a queue pair's state and attributes.
    pub fn query_qp(&self, qpn: Qpn) -> Result<QpAttributes, Error> {
        let qp = self.qps.get(qpn.get()).ok_or(Error::NotFound)?;
        Ok(qp.query())
    }

    /// Destroys a queue pair, without completing its requests, and hands back its queues.
    pub fn destroy_qp(&mut self, qpn: Qpn) -> Result<H::Queues, Error> {
        let mut qp = self.qps.remove(qpn.get()).ok_or(Error::NotFound)?;
        self.alarms.cancel(qpn, &mut qp.alarm);
        self.parked.remove(&qpn);
        self.backlog.discard(qpn);
        self.remember(qpn, &qp);
        self.windows.shrink();
        if qp.config.kind == QpKind::Ud {
            self.groups.detach_from_all(qpn);
        }
        Ok(qp.queues.rings)
    }

    /// The request that a queue pair has taken from a shared receive queue and not completed.
    ///
    /// A reset or a destroy drops that request, so the host then puts it back in its queue.
    pub fn held_shared_receive(&mut self, qpn: Qpn) -> Option<(Srqn, ReceiveRequest)> {
        let qp = self.qps.get_mut(qpn.get())?;
        qp.protocol.held_receive().as_ref()?.shared()
    }

    /// The host's own data for a queue pair.
    pub fn queues(&self, qpn: Qpn) -> Option<&H::Queues> {
        self.qps.get(qpn.get()).map(|qp| &qp.queues.rings)
    }

    /// The settings that a queue pair was created with.
    pub fn config(&self, qpn: Qpn) -> Option<&QpConfig> {
        self.qps.get(qpn.get()).map(|qp| &qp.config)
    }

    /// Reads the start of a range for the debugger, if its L_Key is valid in `pd`.
    pub fn read_local(&self, host: &mut H, pd: Pd, range: Sge, buffer: &mut [u8]) -> Option<()> {
        let (qp, privileged) = (QpSerial(0), false);
        let user = KeyUser { pd, qp, privileged };
        let (pages, offset) = self
            .keys
            .find(user, KeySide::Local, range, Access::empty())?;
        (buffer.len() <= range.length as usize).then(|| host.read(pages, offset, buffer).ok())?
    }

    /// The host's own data for a queue pair, mutably.
    pub fn queues_mut(&mut self, qpn: Qpn) -> Option<&mut H::Queues> {
        self.qps.get_mut(qpn.get()).map(|qp| &mut qp.queues.rings)
    }

    /// Registers a region under `key`, which is both its L_Key and its R_Key.
    pub fn register(&mut self, key: Key, region: Region<H::Pages>) -> Result<(), Error> {
        self.keys.register(key, region)
    }

    /// Creates a free key, which a work request can then register or bind.
    pub fn create_key(&mut self, key: Key, pd: Pd, kind: KeyKind) -> Result<(), Error> {
        self.keys.create(key, pd, kind)
    }

    /// Changes a registered region's protection domain and rights and, with `translation`, its
    /// memory.
    ///
    /// Fails while a window is bound to the region.
    pub fn modify_region(
        &mut self,
        key: Key,
        pd: Pd,
        access: Access,
        translation: Option<RegionTranslation<H::Pages>>,
    ) -> Result<(), Error> {
        self.keys.modify(key, pd, access, translation)?;
        // The pages that a queue pair waits for may no longer be the region's.
        self.resume_parked();
        Ok(())
    }

    /// Removes a key of any kind, whatever its present tag. Requests that still need it fail.
    ///
    /// Fails while a window is bound to the region.
    pub fn deregister(&mut self, key: Key) -> Result<(), Error> {
        self.keys.deregister(key)?;
        // A queue pair that waits for the region's pages would otherwise wait for ever.
        self.resume_parked();
        Ok(())
    }

    /// Unbinds each window that is bound to the region at a key's index.
    pub fn unbind_windows(&mut self, region: Key) {
        self.keys.unbind_windows(region);
    }

    /// Notes that a shared receive queue has been destroyed, so that none of its requests completes
    /// any more.
    ///
    /// An XRC target does not keep a queue from being destroyed, and may be in the middle of a
    /// message for that queue.
    pub fn forget_shared_queue(&mut self, srqn: Srqn) {
        for qp in self.qps.values_mut() {
            // The next packet of that message then finds no receive, and is refused.
            let held = qp.protocol.held_receive();
            held.take_if(|receive| receive.srq == Some(srqn));
        }
    }

    /// Makes a UD queue pair a member of a multicast group, unless it is one already.
    pub fn attach_multicast(
        &mut self,
        qpn: Qpn,
        group: impl Into<MulticastGroup>,
    ) -> Result<(), Error> {
        let group = group.into();
        let is_valid = match self.port.subnet {
            None => group.gid.group_mac().is_some() && group.lid == Lid(0),
            Some(_) => matches!(group.gid.0, [0xff, ..]) && group.lid.is_multicast(),
        };
        match self.qps.get(qpn.get()).ok_or(Error::NotFound)?.config.kind {
            QpKind::Ud if is_valid => self.groups.attach(qpn, group),
            _ => Err(Error::Invalid),
        }
    }

    /// Takes a queue pair out of a multicast group.
    pub fn detach_multicast(
        &mut self,
        qpn: Qpn,
        group: impl Into<MulticastGroup>,
    ) -> Result<(), Error> {
        self.groups.detach(qpn, group.into())
    }

    /// Sets or replaces an entry of the GID table, which only RoCE has.
    pub fn set_gid(&mut self, index: u16, entry: GidEntry) -> Result<(), Error> {
        if self.port.subnet.is_some() {
            return Err(Error::Invalid);
        }
        self.port.gids.set(index, entry)?;
        self.choose_lanes();
        Ok(())
    }

    /// Empties an entry of the GID table. Packets that would use it as their source are dropped.
    pub fn clear_gid(&mut self, index: u16) -> Result<(), Error> {
        self.port.gids.clear(index)
    }

    /// Sets the length of the longest datagram, and the largest path MTU of a new connection.
    pub fn set_active_mtu(&mut self, mtu: Mtu) {
        self.port.active_mtu = mtu;
    }

    /// Sets how many bytes a raw frame may have after its Ethernet header.
    pub fn set_ethernet_mtu(&mut self, mtu: usize) {
        self.port.ethernet_mtu = mtu;
    }

    /// Sets the link's rate in bit/s, at which congestion control starts and ends.
    pub fn set_line_rate(&mut self, rate: u64) {
        self.port.line_rate = rate;
    }

    /// Sets how connections answer congestion. After a change, each starts again at the link's rate.
    pub fn set_dcqcn(&mut self, settings: Dcqcn) {
        if mem::replace(&mut self.port.dcqcn, settings) != settings {
            self.qps
                .values_mut()
                .for_each(|qp| qp.dcqcn = DcqcnState::default());
            self.choose_lanes();
        }
    }

    /// Sets the addresses and tables that the subnet manager has assigned. The first call makes the
    /// port an InfiniBand port, and must come before any other verb.
    pub fn set_subnet(&mut self, subnet: Subnet) {
        let old = self.port.subnet.replace(subnet);
        if old.is_some_and(|old| old.virtual_lanes != subnet.virtual_lanes) {
            self.choose_lanes();
        }
    }

    /// Moves each connection to the lane that the port's tables now give it.
    fn choose_lanes(&mut self) {
        for number in 0..self.qps.end() {
            if let Some(qp) = self.qps.get_mut(number) {
                qp.choose_lane(&self.port);
            }
            self.schedule(Qpn::new(number));
        }
    }
}
