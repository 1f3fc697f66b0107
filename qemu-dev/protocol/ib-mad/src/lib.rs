// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The formats of InfiniBand's management datagrams (MADs): the 256-byte messages that discover,
//! configure and monitor a subnet. `cnuas-ib-agents` answers them, and `cnuas-ib-subnet-manager`
//! sends them.
//!
//! A MAD applies a *method*, such as Get or Set, to an *attribute*, such as [`PortInfo`]. Its
//! *class* says which agent handles it. A MAD of the subnet management class is called a subnet
//! management packet (SMP).
//!
//! ```text
//! | LRH | BTH | DETH | common header | class header | attribute | paths | ICRC | VCRC |
//! |<-- Datagram ---->|<------------------ Mad, or Smp ----------------->|
//! ```
//!
//! Start with [`Mad`], and then read [`Smp`] and [`Datagram`]. Most other types are attributes.
//!
//! Each format is a plain struct, which [`layout!`] declares with the bit offsets from the
//! specification's tables. Parsing never fails: any bytes can be read as any format, and the caller
//! must check the values.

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
