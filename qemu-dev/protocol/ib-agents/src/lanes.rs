// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which virtual lane a port's packets take, and how the lanes share its link.

use std::array;

use cnuas_flow_control::Shares;
use cnuas_ib_mad::{SlToVlTable, VlArbitrationTable, VlWeight};
use cnuas_wire::infiniband::{Sl, Vl};
use cnuas_wire::{PerPriority, Priorities, Priority};

/// VL0 to VL7, as PortInfo codes it.
pub(crate) const VL_CAP: u8 = 4;
/// The length of each arbitration table.
pub(crate) const ARBITRATION_CAP: u8 = 8;
/// As VLHighLimit: the lanes of high priority never give way.
const UNLIMITED: u8 = u8::MAX;

type ArbitrationEntries = [VlWeight; ARBITRATION_CAP as usize];

#[derive(Clone, Debug)]
pub(crate) struct VirtualLanes {
    /// OperationalVLs, from 1 to [`VL_CAP`].
    pub operational: u8,
    /// VLHighLimit: how many times 4,096 bytes of high priority may pass before one other packet.
    pub high_limit: u8,
    /// A table for each port that packets can come from.
    pub maps: Vec<SlToVlTable>,
    low: ArbitrationEntries,
    high: ArbitrationEntries,
}

impl VirtualLanes {
    /// Service level n takes lane n modulo 8, and the lanes share the link equally.
    pub fn new(inputs: usize) -> Self {
        let vl = |index: usize| Vl(u8::try_from(index % 8).unwrap_or_default());
        let lanes = array::from_fn(vl);
        Self {
            operational: VL_CAP,
            high_limit: 0,
            maps: vec![SlToVlTable { lanes }; inputs],
            low: array::from_fn(vl).map(|vl| VlWeight { vl, weight: 64 }),
            high: ArbitrationEntries::default(),
        }
    }

    #[inline]
    pub fn lane(&self, input: u8, sl: Sl) -> Option<Priority> {
        let map = self.maps.get(usize::from(input))?;
        let lane = map.lanes.get(usize::from(sl.0))?.data()?;
        (lane.get() < 1 << (self.operational - 1)).then_some(lane)
    }

    /// Returns a block of an arbitration table, after setting it to `new`.
    pub fn arbitration_block(
        &mut self,
        block: u32,
        new: Option<VlArbitrationTable>,
    ) -> Option<VlArbitrationTable> {
        let turns = match block {
            VlArbitrationTable::LOW => &mut self.low,
            VlArbitrationTable::HIGH => &mut self.high,
            _ => return None,
        };
        if let Some(new) = new {
            *turns = *new.entries.first_chunk()?;
        }
        let entries = array::from_fn(|index| turns.get(index).copied().unwrap_or_default());
        Some(VlArbitrationTable { entries })
    }

    /// The proportions in which the tables divide a link that all lanes fill with long packets.
    pub fn shares(&self) -> Shares {
        let (mut weights, high) = (fractions(&self.low), fractions(&self.high));
        let high_lanes = Priorities::ALL.iter().filter(|&lane| high[lane] != 0);
        let mut strict = Priorities::NONE;
        for lane in high_lanes {
            match self.high_limit {
                UNLIMITED => strict.set(lane, true),
                limit => weights[lane] += high[lane] * u16::from(limit.max(1)),
            }
        }
        Shares { strict, weights }
    }
}

/// Each lane's part of a table's weight, in 255ths, rounded up.
fn fractions(turns: &ArbitrationEntries) -> PerPriority<u16> {
    let mut weights = PerPriority([0_u32; 8]);
    for turn in turns {
        if let Some(lane) = turn.vl.data() {
            weights[lane] += u32::from(turn.weight);
        }
    }
    let total = weights.0.iter().sum::<u32>().max(1);
    let fraction = |weight: u32| (255 * weight).div_ceil(total).try_into().unwrap_or(255);
    PerPriority(weights.0.map(fraction))
}
