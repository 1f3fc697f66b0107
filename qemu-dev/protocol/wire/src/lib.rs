// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Packet formats: this crate builds and parses the frames that adapters and switches exchange. It
//! also defines the small types that the other crates share, such as [`Lid`], [`Psn`] and [`Time`].
//!
//! RoCEv2 and InfiniBand carry the same transport packet, and wrap it differently. Each layer has a
//! module:
//!
//! ```text
//! | Ethernet | IPv4 or IPv6 | UDP | BTH | extension headers | payload | pad | ICRC |
//! |<---------- roce ------------->|<-------------- packet ----------------->|
//!
//! |       LRH | optional GRH      | BTH | extension headers | payload | pad | ICRC | VCRC |
//! |<------- infiniband ---------->|<-------------- packet ----------------->|
//! ```
//!
//! The LRH and GRH are InfiniBand's local and global route headers, and the BTH is the base
//! transport header. The invariant CRC (ICRC) protects a packet from end to end. The variant CRC
//! (VCRC) protects it on one link.
//!
//! Start with [`Frame`], the buffer that holds every packet, and then read [`roce`]:
//!
//! - To send, [`Draft::new`] writes the headers, the caller fills [`Draft::payload`], and
//!   [`Draft::seal`] adds the CRCs.
//! - To receive, [`roce::Envelope::parse`] reads the addresses, and [`roce::Envelope::open`] checks
//!   the ICRC and returns the [`packet::Packet`].
//!
//! [`infiniband`] has the same steps. [`dcb`] handles Ethernet's priorities, pauses and congestion
//! marks. [`checksum`] and [`tcp`] implement the adapter's offloads for ordinary IP traffic.
//! [`forwarding`], [`neighbour`] and [`icmp`] are what an IP router needs. [`cnuaslink`] has the
//! packets that GPUs exchange.

mod bytes;
pub mod cache;
pub mod checksum;
pub mod cnuaslink;
pub mod dcb;
mod draft;
mod ethernet;
pub mod forwarding;
mod frame;
pub mod icmp;
mod icrc;
pub mod infiniband;
mod internet;
mod ip;
mod long_crc;
pub mod neighbour;
mod numbers;
mod opcode;
mod opcode_names;
pub mod packet;
mod polynomial;
mod priority;
pub mod roce;
pub mod tcp;
mod time;
mod vcrc;
mod wide_crc;

pub use draft::{Damage, Draft};
pub use ethernet::{EtherType, EthernetHeader, MacAddr, ParseMacError, VlanTag};
pub use frame::{Frame, Kind, Layer, MAX_FRAME};
pub use numbers::{Gid, Guid, Key, Lid, Msn, Mtu, Pkey, Psn, Qkey, Qpn, Srqn};
pub use opcode::{Extra, Opcode, Operation, Position, Service};
pub use opcode_names::ParseOpcodeError;
pub use priority::{PerPriority, Priorities, Priority};
pub use time::Time;

/// The most ports that a switch can have. An InfiniBand port number is one byte, in which 0 is the
/// switch itself and 255 means "no port" in a forwarding table.
pub const MAX_PORTS: u8 = 254;
