// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The shaping and the faults that a trial gives its links.

use cnuas_wire::{Layer, Opcode};
use fastrand::Rng;
use serde_json::json;

use super::pick;
use crate::fabric::Fabric;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultLevel {
    /// Nothing is lost, so even unreliable messages must arrive.
    None,
    /// So little is lost that seven retries must be enough.
    Mild,
    /// Links go down and buffers overflow, so any request may fail with "retry exceeded".
    Harsh,
}

impl FaultLevel {
    /// Chooses a level of faults, and shapes some links.
    pub fn choose(rng: &mut Rng, fabric: &mut Fabric) -> Self {
        let fault_level = pick(rng, &[Self::None, Self::Mild, Self::Mild, Self::Harsh]);
        let is_ethernet = fabric.layer == Layer::Ethernet;
        for port in fabric.used_ports() {
            if rng.bool() {
                continue;
            }
            let overflows = is_ethernet && fault_level == Self::Harsh && rng.bool();
            let mut settings = json!({ "shaping": {
                "rate": pick(rng, &[None, Some("500Mbit"), Some("10Gbit")]),
                "delay": pick(rng, &[None, Some("5us"), Some("300us")]),
                "buffer": overflows.then_some("16KiB"),
            }});
            if is_ethernet && rng.bool() {
                settings["pfc"] = json!([0, 1]);
            }
            if is_ethernet && rng.bool() {
                settings["ecn"] = json!({ "priorities": [0, 2], "min": "1KiB", "max": "16KiB" });
            }
            log::debug!("{port:?}: {settings}");
            fabric.configure(port, settings);
        }
        fault_level.change(rng, fabric);
        fault_level
    }

    /// Gives one link new faults of this level.
    pub fn change(self, rng: &mut Rng, fabric: &mut Fabric) {
        let (losses, others) = match self {
            Self::None => return,
            Self::Mild => (["0%", "0.2%", "0.5%"], ["0%", "2%", "10%"]),
            Self::Harsh => (["0%", "5%", "30%"], ["0%", "10%", "50%"]),
        };
        let common = [
            "RC_ACKNOWLEDGE",
            "RC_RDMA_READ_RESPONSE_LAST",
            "RC_ATOMIC_ACKNOWLEDGE",
        ];
        let opcode = match rng.bool() {
            true => pick(rng, &common).to_owned(),
            false => pick(rng, &Vec::from_iter(Opcode::known())).to_string(),
        };
        let fault = json!({
            "down": self == Self::Harsh && rng.u8(..4) == 0,
            "loss": pick(rng, &losses),
            "corrupt": pick(rng, &losses),
            "duplicate": pick(rng, &others),
            "reorder": pick(rng, &others),
            "drop": { "opcode": opcode, "nth": rng.u8(1..4) },
            "direction": pick(rng, &["in", "out", "both", "both"]),
            "seed": rng.u32(..),
        });
        let port = pick(rng, &fabric.used_ports());
        log::debug!("{port:?}: {fault}");
        fabric.configure(port, json!({ "fault": fault }));
    }

    /// Ends harsh faults. Mild ones stay, since every request must complete in spite of them.
    pub fn mend(self, fabric: &mut Fabric) {
        if self == Self::Harsh {
            log::debug!("the links are mended");
            fabric.configure_all(&json!({ "fault": {} }));
        }
    }
}
