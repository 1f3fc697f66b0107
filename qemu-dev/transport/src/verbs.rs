// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The control path: making, changing and destroying queue pairs, regions and addresses.
//!
//! A verb that returns an error has changed nothing. Once one has destroyed something, the
//! transport never touches its memory again.

use std::fmt;

use cnuas_wire::{Key, Mtu, Qpn};

use crate::attributes::{QpAttributes, QpChanges, QpConfig, QpKind};
use crate::host::Host;
use crate::memory::Region;
use crate::port::GidEntry;
use crate::qp::Qp;
use crate::transport::Transport;

/// Why a verb was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// An argument is out of range, or does not suit the object's state.
    Invalid,
    /// Another object has that number.
    InUse,
    /// No object has that number.
    NotFound,
    /// The specification allows it, and this transport cannot do it.
    Unsupported,
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Invalid => "invalid argument",
            Self::InUse => "number in use",
            Self::NotFound => "no such object",
            Self::Unsupported => "not supported",
        })
    }
}

impl std::error::Error for Error {}

impl<H: Host> Transport<H> {
    /// Creates a queue pair in the reset state. The number 0 is InfiniBand's, and is refused.
    pub fn create_qp(
        &mut self,
        qpn: Qpn,
        config: QpConfig,
        queues: H::Queues,
    ) -> Result<(), Error> {
        if qpn.get() == 0 || (qpn == Qpn::GSI) != (config.kind == QpKind::Gsi) {
            return Err(Error::Invalid);
        }
        let qp = Box::new(Qp::new(config, queues));
        self.qps.insert(qpn.get(), qp)
    }

    /// Changes a queue pair's state or attributes.
    pub fn modify_qp(&mut self, host: &mut H, qpn: Qpn, changes: &QpChanges) -> Result<(), Error> {
        let qp = self.qps.get_mut(qpn.get()).ok_or(Error::NotFound)?;
        let attributes = qp.attributes.changed(qp.config.kind, changes)?;
        if !changes.address.is_none_or(|to| self.port.can_connect(&to)) {
            return Err(Error::Invalid);
        }
        qp.modify(host, attributes);
        self.schedule(qpn);
        Ok(())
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
        Ok(qp.queues.rings)
    }

    /// What the host keeps with a queue pair.
    pub fn queues(&self, qpn: Qpn) -> Option<&H::Queues> {
        self.qps.get(qpn.get()).map(|qp| &qp.queues.rings)
    }

    /// What the host keeps with a queue pair, to change it.
    pub fn queues_mut(&mut self, qpn: Qpn) -> Option<&mut H::Queues> {
        self.qps.get_mut(qpn.get()).map(|qp| &mut qp.queues.rings)
    }

    /// Registers a region under `key`, which is both its L_Key and its R_Key.
    pub fn register(&mut self, key: Key, region: Region<H::Pages>) -> Result<(), Error> {
        self.keys.register(key, region)
    }

    /// Removes a region and hands it back. Requests that still need it fail.
    pub fn deregister(&mut self, key: Key) -> Result<Region<H::Pages>, Error> {
        self.keys.deregister(key)
    }

    /// Sets or replaces an entry of the GID table.
    pub fn set_gid(&mut self, index: u16, entry: GidEntry) -> Result<(), Error> {
        self.port.set_gid(index, entry)
    }

    /// Empties an entry of the GID table. Packets that would come from it are lost.
    pub fn clear_gid(&mut self, index: u16) -> Result<(), Error> {
        self.port.clear_gid(index)
    }

    /// Sets the length of the longest datagram.
    pub fn set_active_mtu(&mut self, mtu: Mtu) {
        self.port.active_mtu = mtu;
    }
}
