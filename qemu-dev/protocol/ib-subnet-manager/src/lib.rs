// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The built-in InfiniBand subnet manager (SM) and subnet administrator (SA), which run behind a
//! switch's port 0. The manager finds the subnet's nodes, gives them addresses and routes, and
//! brings their ports up. The administrator answers the ports' queries for paths, and lets them
//! join multicast groups.
//!
//! Start with [`SubnetManager`] in `manager.rs`. It does no I/O and reads no clock. All that it
//! knows of the subnet, even of its own switch, comes from management datagrams.
//!
//! One pass over the subnet is called a *sweep*. `sweep.rs` runs its steps:
//!
//! 1. `discovery` follows every link with directed routes, and builds a `topology`.
//! 2. `election` decides whether this manager or another is the master.
//! 3. `lids` and `routing` work out each node's address and tables, and `configuration` writes
//!    them.
//!
//! Every step sends its subnet management packets (SMPs) through `requests`, which retries them.
//! The `administrator` answers queries from the topology of the last sweep, and keeps the multicast
//! `groups`.

mod administrator;
mod configuration;
mod discovery;
mod election;
mod groups;
mod lids;
mod manager;
mod report;
mod requests;
mod routing;
mod sweep;
#[cfg(test)]
mod tests;
mod topology;

pub use discovery::MAX_SUBNET_PORTS;
pub use manager::SubnetManager;
pub use report::{
    ElectionState, GroupReport, ManagerCounters, MasterReport, PortReport, SubnetReport,
};
