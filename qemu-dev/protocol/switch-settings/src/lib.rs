// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The settings that users can give a switch: each port's link layer, shaping, VLANs, priorities
//! and faults, and the subnet manager's priority and partitions. The command line, lab files, the
//! management socket and the switch all use these types, so each setting has one spelling and one
//! set of limits.
//!
//! Start with [`PortSettings`] and [`ManagerSettings`], which hold the settings. [`PortChange`] and
//! [`ManagerChange`] are requests to change some of them.
//!
//! A value with a unit is text, such as `"10Gbit"`, `"2ms"`, `"256KiB"` or `"1%"`, in files and on
//! the command line alike. Parsing checks each value's own limits. The `check` methods then test
//! the rules that involve several values, such as that weights add up to 100.

mod change;
mod dcqcn;
mod fault;
mod lists;
mod port;
mod profile;
#[cfg(feature = "schema")]
mod schema;
mod subnet;
mod text;
mod units;

pub use change::{
    Changed, DcqcnChange, EcnChange, EtsChange, FaultChange, GroupChange, ManagerChange,
    ModeChange, PartitionChange, PfcChange, PortChange, ShapingChange, VlanChange, WatchdogChange,
};
pub use dcqcn::{Dcqcn, DcqcnMode, Gain};
pub use fault::{Direction, DropNth, Faults};
pub use lists::{PrioritySet, VlanId, VlanSet, Weights};
pub use port::{Ecn, Ets, Mode, PortSettings, Shaping, Vlans, Watchdog};
pub use profile::AdapterProfile;
pub use subnet::{ManagerSettings, Members, Partition, PartitionKey, MAX_PARTITIONS};
pub use text::{is_none, Invalid, OrNone, Text};
pub use units::{parse_duration, Amount, Chance, Delay, Period, Rate, Size};
