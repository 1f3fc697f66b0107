// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A plan's InfiniBand subnets.

use std::collections::BTreeMap;

use cnuas_switch_settings::Mode;

use crate::plan::{Islands, Plan, SwitchPort};

impl Plan {
    /// The uplinks that carry InfiniBand.
    pub fn infiniband_uplinks(&self) -> impl Iterator<Item = [SwitchPort; 2]> {
        let uplinks = self.uplinks.iter().copied();
        uplinks.filter(|ends| ends.iter().any(|&end| self.mode(end) == Mode::StrictIb))
    }

    /// Which switches are joined by InfiniBand.
    pub fn subnets(&self) -> Islands {
        let mut subnets = Islands::new(self.switches.len());
        self.infiniband_uplinks()
            .for_each(|ends| _ = subnets.join(ends));
        subnets
    }

    /// The switch of each subnet whose manager wins the election.
    pub fn masters(&self) -> Vec<usize> {
        let (subnets, mut best) = (self.subnets(), BTreeMap::new());
        let switches = self.switches.iter().enumerate();
        for (index, switch) in switches.filter(|(_, it)| it.manager.enabled) {
            let candidate = (switch.manager.priority, index);
            let rival = best.entry(subnets.of(index)).or_insert(candidate);
            if candidate.0 > rival.0 {
                *rival = candidate;
            }
        }
        best.into_values().map(|(_, index)| index).collect()
    }
}
