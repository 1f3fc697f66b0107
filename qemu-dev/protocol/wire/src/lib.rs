// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What travels on a link, and the time at which it does.
//!
//! Both link layers carry the same transport packet, and this crate keeps the layers apart:
//!
//! ```text
//! | Ethernet | IPv4 or IPv6 | UDP | BTH | extension headers | payload | pad | ICRC |
//! |<---------- roce ------------->|<-------------- packet ----------------->|
//!
//! |       LRH | optional GRH      | BTH | extension headers | payload | pad | ICRC | VCRC |
//! |<------- infiniband ---------->|<-------------- packet ----------------->|
//! ```

mod bytes;
pub mod checksum;
pub mod dcb;
mod draft;
mod ethernet;
mod frame;
mod icrc;
pub mod infiniband;
mod internet;
mod ip;
mod long_crc;
mod numbers;
mod opcode;
mod opcode_names;
pub mod packet;
mod priority;
pub mod roce;
pub mod tcp;
mod time;
mod vcrc;

pub use draft::{Damage, Draft};
pub use ethernet::{EtherType, EthernetHeader, MacAddr, ParseMacError, VlanTag};
pub use frame::{Frame, Kind, Layer, MAX_FRAME};
pub use numbers::{Gid, Guid, Key, Lid, Msn, Mtu, Pkey, Psn, Qkey, Qpn, Srqn};
pub use opcode::{Extra, Opcode, Operation, Position, Service};
pub use opcode_names::ParseOpcodeError;
pub use priority::{PerPriority, Priorities, Priority};
pub use time::Time;

/// InfiniBand numbers a switch's ports from 1, and 255 means "no port" in a forwarding table.
pub const MAX_PORTS: u8 = 254;
