// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `--check`: makes the adapter late and unordered, wherever the specification allows that.
//!
//! | What is delayed | The race that it brings out |
//! |---|---|
//! | A doorbell | Relying on the order of two queue pairs, or on a request being done after its post. |
//! | A completion, behind those of its own queue only | Relying on the order of two queues, or polling only once. |
//! | All but the last bytes of a write's last packet | Polling a write's last byte, in place of a completion. |
//!
//! The seed fixes the sequence of choices. The guests run in real time, so it does not fix which
//! request meets which choice.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use cnuas_diagnostics::PacketSummary;
use cnuas_pci::bus::BusResult;
use cnuas_transport::Completion;
use cnuas_wire::{Opcode, Operation, Qpn, Time};
use fastrand::Rng;

use crate::guest::GuestResources;
use crate::pending::HeldNotice;
use crate::{Bus, Nic};

/// The longest delay is 2 to this power, in microseconds.
const LONGEST_DELAY_LOG2: u32 = 9;
/// With this many completions waiting, all are delivered at once.
const MAX_COMPLETIONS: usize = 4096;
/// The bytes at the end of a torn write that land first.
const TAIL: usize = 8;

#[derive(Default)]
pub struct Lateness {
    /// The present packet's payload is to land tail first.
    pub is_tearing: bool,
    /// The bus addresses and the bytes that have yet to land.
    writes: Vec<(u64, Vec<u8>)>,
    /// Present while the adapter is late, and afterwards until it has caught up.
    delays: Option<Box<Delays>>,
}

struct Delays {
    seed: Option<u64>,
    random: Rng,
    writes_land: Time,
    doorbells: BTreeSet<(Time, Qpn)>,
    rung: BTreeSet<Qpn>,
    /// The completions that wait, by their time and their order of arrival.
    completions: BTreeMap<(Time, u64), HeldNotice>,
    arrivals: u64,
    /// The time of the last completion that waits, for each queue pair's receives or sends.
    latest: BTreeMap<(Qpn, bool), Time>,
}

impl Delays {
    /// Half of all steps are not delayed. The others are spread evenly over the powers of two.
    fn draw(&mut self) -> Option<Duration> {
        let is_late = self.seed.is_some() && self.random.bool();
        is_late.then(|| Duration::from_micros(1 << self.random.u32(3..=LONGEST_DELAY_LOG2)))
    }
}

impl Lateness {
    /// Starts to be late with a seed, or stops.
    pub fn set_seed(&mut self, seed: Option<u64>) {
        if self.delays.as_ref().and_then(|it| it.seed) != seed {
            let delays = self.delays.get_or_insert_with(|| {
                Box::new(Delays {
                    seed,
                    random: Rng::with_seed(0),
                    writes_land: Time::ZERO,
                    doorbells: BTreeSet::new(),
                    rung: BTreeSet::new(),
                    completions: BTreeMap::new(),
                    arrivals: 0,
                    latest: BTreeMap::new(),
                })
            });
            (delays.seed, delays.random) = (seed, Rng::with_seed(seed.unwrap_or(0)));
        }
    }

    /// Forgets what waits for queue pairs and CQs that no longer exist.
    pub fn forget_objects(&mut self) {
        let seed = self.delays.take().and_then(|it| it.seed);
        self.set_seed(seed);
    }

    #[inline]
    pub fn has_writes(&self) -> bool {
        !self.writes.is_empty()
    }

    #[inline]
    pub fn writes_are_due(&self, now: Time) -> bool {
        self.has_writes() && self.delays.as_ref().is_none_or(|it| it.writes_land <= now)
    }

    pub fn has_work(&self) -> bool {
        self.deadline().is_some()
    }

    /// When the next step is due. Nothing else happens while bytes have yet to land.
    pub fn deadline(&self) -> Option<Time> {
        let delays = self.delays.as_ref()?;
        if self.has_writes() {
            return Some(delays.writes_land);
        }
        let doorbell = delays.doorbells.first().map(|&(time, _)| time);
        doorbell
            .into_iter()
            .chain(delays.completions.keys().next().map(|&(time, _)| time))
            .min()
    }

    /// Decides whether to tear a packet that is about to be stored.
    pub fn expect_packet(&mut self, packet: PacketSummary, now: Time) {
        let opcode = Opcode(packet.opcode);
        self.is_tearing = false;
        if let Some(delays) = &mut self.delays
            && opcode.operation() == Operation::Write
            && opcode.position().ends()
            && let Some(delay) = delays.draw()
        {
            (self.is_tearing, delays.writes_land) = (true, now + delay);
        }
    }

    /// Stores the tail of `data` now, and keeps the rest for later.
    #[cold]
    pub fn write_torn(&mut self, bus: &mut impl Bus, address: u64, data: &[u8]) -> BusResult {
        let (head, tail) = data.split_at(data.len().saturating_sub(TAIL));
        // The request must fail now if the memory is not there.
        let mut late = vec![0; head.len()];
        bus.read_payload(address, &mut late)?;
        bus.write_payload(address.wrapping_add(head.len() as u64), tail)?;
        late.copy_from_slice(head);
        self.writes
            .extend((!head.is_empty()).then_some((address, late)));
        Ok(())
    }
}

impl<B: Bus> GuestResources<B> {
    /// Stores the bytes that torn writes have kept back.
    pub fn land_late_writes(&mut self) {
        for (address, bytes) in mem::take(&mut self.late.writes) {
            // This fails only if the guest's memory has been unplugged meanwhile.
            let _ = self.bus.write_payload(address, &bytes);
        }
    }

    /// Returns whether a send queue's doorbell is to be answered later.
    pub fn delay_doorbell(&mut self, qpn: Qpn) -> bool {
        let Some(delays) = &mut self.late.delays else {
            return false;
        };
        if !delays.rung.contains(&qpn)
            && let Some(delay) = delays.draw()
        {
            delays.rung.insert(qpn);
            delays.doorbells.insert((self.now + delay, qpn));
        }
        delays.rung.contains(&qpn)
    }

    /// Returns whether it has taken the completion, to deliver it later.
    pub fn delay_completion(
        &mut self,
        completion: &Completion,
        notice: impl FnOnce() -> HeldNotice,
    ) -> bool {
        if self
            .late
            .delays
            .as_ref()
            .is_some_and(|it| it.completions.len() >= MAX_COMPLETIONS)
        {
            self.hurry_completions();
        }
        let Some(delays) = &mut self.late.delays else {
            return false;
        };
        let queue = (completion.qpn, completion.opcode.is_receive());
        let own = delays.draw().map(|delay| self.now + delay);
        let Some(time) = own.max(delays.latest.get(&queue).copied()) else {
            return false;
        };
        delays.latest.insert(queue, time);
        delays.arrivals += 1;
        delays.completions.insert((time, delays.arrivals), notice());
        true
    }

    /// Ends the delay of all completions. A command or an event must not overtake them.
    pub fn hurry_completions(&mut self) {
        self.release_completions(Time::ZERO + Duration::MAX);
    }

    fn release_completions(&mut self, now: Time) {
        while let Some(delays) = &mut self.late.delays {
            let Some(first) = delays
                .completions
                .first_entry()
                .filter(|it| it.key().0 <= now)
            else {
                return delays.latest.retain(|_, time| *time > now);
            };
            let notice = first.remove();
            match self.must_hold() {
                true => self.held.push(notice),
                false => self.deliver(notice),
            }
        }
    }
}

impl<B: Bus> Nic<B> {
    /// Answers the doorbells and delivers the completions whose time has come.
    #[cold]
    pub(crate) fn catch_up(&mut self, now: Time) {
        self.guest.release_completions(now);
        while let (Some(delays), Some(transport)) =
            (&mut self.guest.late.delays, &mut self.transport)
            && let Some(&(time, qpn)) = delays.doorbells.first().filter(|(time, _)| *time <= now)
        {
            delays.doorbells.remove(&(time, qpn));
            delays.rung.remove(&qpn);
            transport.ring_send(qpn);
        }
    }
}
