// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What users may set on a switch. Lab files, the management socket and the switch itself share
//! these types, so a setting has one spelling and one set of limits.
//!
//! A value with a unit is text, such as `"10Gbit"`, `"2ms"`, `"256KiB"` or `"1%"`, and parses the same
//! on a command line. What one value cannot know about another is left to a `check` method.

mod change;
mod fault;
mod lists;
mod port;
mod subnet;
mod text;
mod units;

pub use change::{
    Changed, EcnChange, EtsChange, FaultChange, GroupChange, ManagerChange, ModeChange,
    PartitionChange, PfcChange, PortChange, ShapingChange, VlanChange,
};
pub use fault::{Direction, DropNth, Faults};
pub use lists::{PrioritySet, VlanId, VlanSet, Weights};
pub use port::{Ecn, Ets, Mode, PortSettings, Shaping, Vlans};
pub use subnet::{ManagerSettings, Members, Partition, PartitionKey, MAX_PARTITIONS};
pub use text::{is_none, Invalid, OrNone, Text};
pub use units::{Chance, Delay, Rate, Size};
