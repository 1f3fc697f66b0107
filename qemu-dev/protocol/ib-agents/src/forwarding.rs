// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A switch's unicast (linear) and multicast forwarding tables. Each grows only as far as the
//! highest block that a manager has set.

use std::array;

use cnuas_ib_mad::{LinearForwardingTable, MulticastForwardingTable};
use cnuas_wire::Lid;

/// The capacity of the linear table: an entry for every unicast LID.
pub(crate) const LINEAR_CAP: u16 = Lid::FIRST_MULTICAST.0;
pub(crate) const MULTICAST_CAP: u16 = 1024;

const LINEAR_BLOCK: usize = 64;
const MULTICAST_BLOCK: usize = 32;
const NO_ROUTES: [u8; LINEAR_BLOCK] = [LinearForwardingTable::NO_PORT; LINEAR_BLOCK];

/// A set of a switch's ports. As an iterator, it yields their numbers from the lowest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortSet([u16; 16]);

impl Iterator for PortSet {
    type Item = u8;

    #[inline]
    fn next(&mut self) -> Option<u8> {
        let mut masks = (0..).step_by(16).zip(&mut self.0);
        let (first, mask) = masks.find(|(_, mask)| **mask != 0)?;
        let port = first + mask.trailing_zeros();
        *mask &= *mask - 1;
        port.try_into().ok()
    }
}

/// The tables that give a switch the output ports for each destination LID.
#[derive(Clone, Debug, Default)]
pub struct ForwardingTables {
    /// The highest unicast LID that is routed (LinearFDBTop).
    pub(crate) top: Lid,
    linear: Vec<[u8; LINEAR_BLOCK]>,
    multicast: Vec<[PortSet; MULTICAST_BLOCK]>,
}

impl ForwardingTables {
    /// Returns the output port for a unicast LID, if the LID has a route. The caller must check
    /// that the port exists, because a manager can write any number.
    #[inline]
    pub fn port(&self, lid: Lid) -> Option<u8> {
        let port = *self.linear.as_flattened().get(usize::from(lid.0))?;
        let is_routed = lid.is_unicast() && lid <= self.top;
        (is_routed && port != LinearForwardingTable::NO_PORT).then_some(port)
    }

    /// Returns the output ports for a multicast LID.
    #[inline]
    pub fn ports(&self, lid: Lid) -> PortSet {
        let index = lid.0.checked_sub(Lid::FIRST_MULTICAST.0);
        let entry = index.and_then(|index| self.multicast.as_flattened().get(usize::from(index)));
        entry.copied().unwrap_or_default()
    }

    /// Lists each unicast LID that has a route, with its output port.
    pub fn routes(&self) -> impl Iterator<Item = (Lid, u8)> + '_ {
        let lids = (1..=self.top.0).map(Lid);
        lids.filter_map(|lid| Some((lid, self.port(lid)?)))
    }

    /// Lists each multicast LID that has output ports, with those ports.
    pub fn groups(&self) -> impl Iterator<Item = (Lid, PortSet)> + '_ {
        let lids = (Lid::FIRST_MULTICAST.0..Lid::PERMISSIVE.0).map(Lid);
        let entries = lids.zip(self.multicast.as_flattened().iter().copied());
        entries.filter(|(_, ports)| *ports != PortSet::default())
    }

    /// Handles a Get or Set of one block of the linear table: stores `new` if it is given, and
    /// returns the block. Returns `None` if `modifier` is out of range.
    pub(crate) fn linear_block(
        &mut self,
        modifier: u32,
        new: Option<LinearForwardingTable>,
    ) -> Option<LinearForwardingTable> {
        let block = usize::try_from(modifier).ok()?;
        if block >= usize::from(LINEAR_CAP) / LINEAR_BLOCK {
            return None;
        }
        if let Some(new) = new {
            *grow(&mut self.linear, block, NO_ROUTES)? = new.ports;
        }
        let ports = *self.linear.get(block).unwrap_or(&NO_ROUTES);
        Some(LinearForwardingTable { ports })
    }

    /// Handles a Get or Set of one block of the multicast table: stores `new` if it is given, and
    /// returns the block. Returns `None` if `modifier` is out of range.
    ///
    /// `last` is the switch's highest port number. Bits for higher ports are dropped.
    pub(crate) fn multicast_block(
        &mut self,
        modifier: u32,
        last: u8,
        new: Option<MulticastForwardingTable>,
    ) -> Option<MulticastForwardingTable> {
        let (block, position) = ((modifier & 0x1ff) as usize, (modifier >> 28) as usize);
        let highest = usize::from(last).checked_sub(16 * position)?;
        if block >= usize::from(MULTICAST_CAP) / MULTICAST_BLOCK {
            return None;
        }
        if let Some(new) = new {
            let present = u16::MAX >> 15_usize.saturating_sub(highest);
            let entries = grow(&mut self.multicast, block, Default::default())?;
            for (entry, mask) in entries.iter_mut().zip(new.masks) {
                *entry.0.get_mut(position)? = mask & present;
            }
        }
        let mask = |index: usize| self.multicast.get(block)?.get(index)?.0.get(position);
        let masks = array::from_fn(|index| mask(index).copied().unwrap_or(0));
        Some(MulticastForwardingTable { masks })
    }
}

fn grow<T: Clone>(table: &mut Vec<T>, index: usize, empty: T) -> Option<&mut T> {
    table.resize(table.len().max(index + 1), empty);
    table.get_mut(index)
}
