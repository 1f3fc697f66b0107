// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Simulated hosts: real adapters under a small driver, which run a scenario's workloads. This crate
//! does no I/O and reads no clock, so the same hosts serve in a simulation and in a live lab.
//!
//! | File | Job |
//! |---|---|
//! | `traffic.rs` | [`Traffic`] adds the hosts to an engine, starts workloads and reports on them. |
//! | `patterns.rs` | A workload becomes a list of flows. |
//! | `ledger.rs` | All hosts share that list, and set up their connections through it. |
//! | `program.rs` | Each host's program opens its flows, posts writes and takes completions. |
//! | `driver.rs`, `memory.rs` | The verbs under that program, and the memory that holds their rings. |
//! | `node.rs` | The host as a node of the engine: its clock, its link and its timing profile. |
//! | `cm.rs` | The messages with which a host connects to a real guest. |

mod cm;
mod driver;
mod ledger;
mod memory;
mod node;
mod patterns;
mod program;
mod traffic;

use cnuas_engine::AdapterLink;
use cnuas_nic::{Bus, Nic};
use cnuas_wire::Time;

pub use cm::{CmAcceptance, CmReply};
pub use driver::RemoteBuffer;
pub use ledger::{Failure, Flow, FlowState};
pub use node::HostNode;
pub use traffic::{Guests, Traffic};

/// Tells an adapter the state of its link.
pub fn set_link(nic: &mut Nic<impl Bus>, link: AdapterLink, now: Time) {
    nic.set_time(now);
    nic.set_layer(link.layer);
    nic.set_rate(link.rate);
    nic.set_dcqcn(link.dcqcn);
    nic.set_link(link.up);
}
