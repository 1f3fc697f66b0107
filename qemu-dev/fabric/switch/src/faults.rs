// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Fault injection: which frames a link loses, corrupts, duplicates or reorders. A seed decides.

use cnuas_switch_settings::{Chance, Direction, Faults};
use cnuas_wire::{EtherType, EthernetHeader, Frame, Kind, Opcode, Time};
use fastrand::Rng;

use crate::queues::Lane;
use crate::{DropReason, FrameDirection, PortCounters};

/// What becomes of a frame that is not lost.
#[derive(Default)]
pub struct FaultEffects {
    pub is_duplicated: bool,
    pub is_overtaken: bool,
}

pub struct FaultInjector {
    faults: Faults,
    /// Each direction has its own generator, so that its faults do not depend on the timing of the
    /// other direction.
    inbound: Rng,
    outbound: Rng,
    /// How many packets have had the opcode that the `drop` fault names.
    counted: u64,
}

impl FaultInjector {
    /// Returns `None` if `faults` harm no frame.
    pub fn new(faults: &Faults) -> Option<Self> {
        let chances = [
            faults.loss,
            faults.duplicate,
            faults.reorder,
            faults.corrupt,
        ];
        let mut seeds = Rng::with_seed(faults.seed);
        (chances != [Chance::default(); 4] || faults.drop.is_some()).then(|| Self {
            faults: *faults,
            inbound: seeds.fork(),
            outbound: seeds.fork(),
            counted: 0,
        })
    }

    /// Draws the faults for `frame`, and corrupts it if that is drawn. Returns `None` if it is
    /// lost.
    pub fn strike(
        &mut self,
        frame: &mut Frame,
        way: FrameDirection,
        counters: &mut PortCounters,
        now: Time,
    ) -> Option<FaultEffects> {
        let random = match (way, self.faults.direction) {
            (FrameDirection::In, Direction::Out) | (FrameDirection::Out, Direction::In) => {
                return Some(FaultEffects::default())
            }
            (FrameDirection::In, _) => &mut self.inbound,
            (FrameDirection::Out, _) => &mut self.outbound,
        };
        // Every frame draws once for every kind of fault. Turning one kind on then does not change
        // which frames the other kinds strike.
        let mut draw = |chance: Chance| random.u32(..Chance::CERTAIN) < chance.millionths();
        let (is_lost, is_corrupted) = (draw(self.faults.loss), draw(self.faults.corrupt));
        let fate = FaultEffects {
            is_duplicated: draw(self.faults.duplicate),
            is_overtaken: draw(self.faults.reorder),
        };
        let place = random.u32(..);

        let reason = if self.is_chosen(frame) {
            DropReason::FaultDrop
        } else if is_lost {
            DropReason::FaultLoss
        } else {
            counters.corrupted += u64::from(is_corrupted);
            if !is_corrupted || flip_bit(frame, place).is_some() {
                return Some(fate);
            }
            DropReason::BadCrc
        };
        counters.count_drop(Some(Lane::of(frame)), reason, now);
        None
    }

    fn is_chosen(&mut self, frame: &Frame) -> bool {
        let drop = self.faults.drop;
        let Some(drop) = drop.filter(|drop| Opcode::of(frame) == Some(drop.opcode.0)) else {
            return false;
        };
        self.counted += 1;
        self.counted == drop.nth.get()
    }
}

/// Flips one bit of `frame`, in a place where a checksum lets the receiver notice.
///
/// Our Ethernet frames have no FCS, so nothing guards the Ethernet header or an ARP packet. A
/// corrupt address there would be believed for minutes, which no real link allows. So the header is
/// never changed. For a frame that is neither IP nor CnuasLink this returns `None`, and the caller
/// drops the frame as a failed FCS would.
fn flip_bit(frame: &mut Frame, place: u32) -> Option<()> {
    let mut spared = 0;
    if frame.kind() == Kind::Ethernet {
        let (header, _) = EthernetHeader::parse(frame)?;
        let guarded = [EtherType::IPV4, EtherType::IPV6, EtherType::CNUASLINK];
        guarded.contains(&header.ether_type).then_some(())?;
        spared = header.wire_len();
    }
    let exposed = frame.get_mut(spared..)?;
    let index = ((place / 8) as usize).checked_rem(exposed.len())?;
    *exposed.get_mut(index)? ^= 1 << (place % 8);
    Some(())
}
