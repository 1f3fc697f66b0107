// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What travels on a link, and the time at which it does.

mod ethernet;
mod frame;
mod time;

pub use ethernet::{EtherType, EthernetHeader, MacAddr, ParseMacError, VlanTag};
pub use frame::{Frame, MAX_FRAME};
pub use time::Time;
