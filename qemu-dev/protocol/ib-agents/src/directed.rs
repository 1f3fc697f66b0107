// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Directed routes, which let a subnet manager reach nodes that have no LID yet.
//!
//! A directed-route SMP lists the output port for each hop in `initial_path`. Each node advances
//! the hop pointer, and records the input port in `return_path`. The SMP may also travel by LID
//! before the directed part, after it, or both:
//!
//! ```text
//! requester ──by LID──▶ switch ──initial_path──▶ switch ──by LID──▶ responder
//!  DrSLID               pointer 0 → 1 … count → count + 1            DrDLID
//! ```
//!
//! The first part is absent if DrSLID is the permissive LID, and the last part if DrDLID is. The
//! response follows `return_path`, and counts the hop pointer back down to 0.

use cnuas_ib_mad::{Smp, MAX_HOPS};
use cnuas_wire::Lid;

/// Where a directed-route packet goes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hop {
    /// Out of the given port.
    Port(u8),
    /// To the given LID, by ordinary forwarding.
    Lid(Lid),
    /// Nowhere: this node is the destination.
    Here,
}

/// How a directed-route packet reached this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// This node is the packet's sender.
    Own,
    /// The packet was forwarded to this node's LID.
    ByLid,
    /// The packet crossed a link of its directed route, and arrived by the given port.
    Directed(u8),
}

/// Advances the hop pointer of `smp` past this node, and returns where the packet goes next.
/// Returns `None` if the route is invalid, which includes a route that passes through an adapter.
pub(crate) fn step(smp: &mut Smp, arrival: Arrival, is_switch: bool) -> Option<Hop> {
    let (pointer, count) = (smp.hop_pointer, smp.hop_count);
    if count > MAX_HOPS || pointer > count + 1 {
        return None;
    }
    // The pointer is between 1 and `count` exactly while the packet is crossing a link of the
    // directed part. That must agree with how the packet arrived.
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
