// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Management datagrams: the 256 bytes by which a subnet is discovered, configured and watched.
//!
//! ```text
//! | LRH | BTH | DETH | common header | class header | attribute | paths | ICRC | VCRC |
//! |<-- Datagram ---->|<------------------ Mad, or Smp ----------------->|
//! ```
//!
//! Each format is a plain struct, declared by [`layout!`] with the bit offsets of the
//! specification's tables. Any bytes can be read as any format; what the values mean is for the
//! reader to check.

mod attributes;
mod datagram;
mod layout;
mod mad;
mod notice;
mod performance;
mod port_info;
mod smp;
mod tables;
#[cfg(test)]
mod tests;

pub use attributes::{NodeDescription, NodeInfo, NodeType, SmControl, SmInfo, SmState, SwitchInfo};
pub use datagram::Datagram;
pub use layout::{Field, Layout};
pub use mad::{Attribute, AttributeId, Class, ClassPortInfo, Mad, Method, Status, MAD_LEN};
pub use notice::{CapabilityChange, KeyViolation, MKeyViolation, Notice, StateChange, Trap};
pub use performance::{PortCounters, PortCountersExtended, ALL_PORTS};
pub use port_info::{Capabilities, PhysicalState, PortInfo, PortState};
pub use smp::{Smp, MAX_HOPS};
pub use tables::{
    GuidInfo, LinearForwardingTable, MulticastForwardingTable, PkeyTable, SlToVlTable,
    VlArbitrationTable, VlWeight,
};
