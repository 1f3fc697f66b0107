// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The subnet manager and subnet administrator that run on a switch's port 0.
//!
//! A [`SubnetManager`] knows the subnet, its own switch too, only through management datagrams. One sweep
//! passes through these modules:
//!
//! 1. `discovery` follows each link with directed routes, and builds a `topology`.
//! 2. `election` decides whether this manager or another is master.
//! 3. `lids` and `routing` work out what each node should hold, and `configuration` sets it.
//!
//! The `administrator` then answers the ports' questions from that topology.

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

pub use manager::SubnetManager;
pub use report::{
    ElectionState, GroupReport, ManagerCounters, MasterReport, PortReport, SubnetReport,
};
