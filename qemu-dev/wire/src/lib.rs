// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What travels on a link, and the time at which it does.
//!
//! A RoCEv2 frame has two layers, which this crate keeps apart:
//!
//! ```text
//! | Ethernet | IPv4 or IPv6 | UDP | BTH | extension headers | payload | pad | ICRC |
//! |<---------- roce ------------->|<-------------- packet ----------------->| roce |
//! ```

mod bytes;
mod ethernet;
mod frame;
mod icrc;
mod ip;
mod numbers;
mod opcode;
pub mod packet;
pub mod roce;
mod time;

pub use ethernet::{EtherType, EthernetHeader, MacAddr, ParseMacError, VlanTag};
pub use frame::{Frame, MAX_FRAME};
pub use numbers::{Gid, Key, Msn, Mtu, Pkey, Psn, Qkey, Qpn, Srqn};
pub use opcode::{Extra, Opcode, Operation, Position, Service};
pub use time::Time;
