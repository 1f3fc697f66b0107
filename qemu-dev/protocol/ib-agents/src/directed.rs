// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Directed routes, by which a manager reaches nodes that have no address yet.
//!
//! ```text
//! requester ──by LID──▶ switch ──initial_path──▶ switch ──by LID──▶ responder
//!  DrSLID               pointer 0 → 1 … count → count + 1            DrDLID
//! ```
//!
//! Either part that goes by LID is left out if its address is permissive. The response retraces the
//! route, and takes the hop pointer back to 0.

use cnuas_ib_mad::{Smp, MAX_HOPS};
use cnuas_wire::Lid;

/// Where a packet goes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hop {
    /// Out of this port.
    Port(u8),
    /// On by LID.
    Lid(Lid),
    /// It has arrived.
    Here,
}

/// How a packet came to the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// The node made it.
    Own,
    /// Addressed to the node's LID.
    ByLid,
    /// Over one link, at this port.
    Directed(u8),
}

/// Moves the hop pointer of `smp` past this node. Returns `None` if the route is invalid.
pub(crate) fn step(smp: &mut Smp, arrival: Arrival, is_switch: bool) -> Option<Hop> {
    let (pointer, count) = (smp.hop_pointer, smp.hop_count);
    if count > MAX_HOPS || pointer > count + 1 {
        return None;
    }
    // The pointer names a link exactly while the packet crosses one of the directed part.
    let is_on_link = (1..=count).contains(&pointer);
    match arrival {
        Arrival::Directed(port) if is_on_link && !smp.returning => {
            *smp.return_path.get_mut(usize::from(pointer))? = port;
        }
        Arrival::Directed(_) if is_on_link => {}
        Arrival::Own | Arrival::ByLid if !is_on_link => {}
        _ => return None,
    }

    let (next, path, end) = if smp.returning {
        (pointer.checked_sub(1), &smp.return_path, smp.dr_slid)
    } else {
        let next = (pointer <= count).then_some(pointer + 1);
        (next, &smp.initial_path, smp.dr_dlid)
    };
    let Some(next) = next else {
        return Some(Hop::Here);
    };
    let hop = if (1..=count).contains(&next) {
        Hop::Port(*path.get(usize::from(next))?)
    } else if end == Lid::PERMISSIVE {
        Hop::Here
    } else {
        Hop::Lid(Some(end).filter(|lid| lid.is_unicast())?)
    };
    smp.hop_pointer = next;
    (is_switch || arrival == Arrival::Own || hop == Hop::Here).then_some(hop)
}
