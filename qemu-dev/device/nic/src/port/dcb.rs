// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The adapter's side of data centre bridging: the pauses that it obeys, and how its priorities
//! share the link.

use cnuas_flow_control::{Arbiter, Pauses, Shares};
use cnuas_pci::status::{require, reserved, CommandError, Result};
use cnuas_uapi::abi::{self, cnuas_ets, cnuas_pfc};
use cnuas_wire::dcb::Pause;
use cnuas_wire::{PerPriority, Priorities, Priority, Time};

pub struct Dcb {
    /// The pauses that the link partner has asked for, including those on priorities that are not
    /// obeyed.
    pub pauses: Pauses,
    obeyed: Priorities,
    pub indications: PerPriority<u64>,
    pub ets: Ets,
}

impl Default for Dcb {
    fn default() -> Self {
        Self {
            pauses: Pauses::default(),
            obeyed: Priorities::ALL,
            indications: PerPriority::default(),
            ets: Ets::default(),
        }
    }
}

impl Dcb {
    /// Forgets what the driver has set.
    pub fn reset(&mut self) {
        (self.obeyed, self.ets) = (Priorities::ALL, Ets::default());
    }

    pub fn hear(&mut self, pause: &Pause, now: Time) {
        for priority in pause.priorities.iter() {
            self.indications[priority] += u64::from(pause.quanta[priority] != 0);
        }
        self.pauses.hear(pause, Priorities::ALL, now);
    }

    #[inline]
    pub fn open(&self) -> Priorities {
        self.pauses.open() | !self.obeyed
    }

    pub fn pfc(&self) -> cnuas_pfc {
        cnuas_pfc {
            enabled: self.obeyed.0,
            reserved: [0; 7],
            indications: self.indications.0,
        }
    }

    pub fn set_pfc(&mut self, pfc: &cnuas_pfc) -> Result {
        reserved(&pfc.reserved)?;
        self.obeyed = Priorities(pfc.enabled);
        Ok(())
    }
}

/// Enhanced transmission selection (ETS). Traffic classes share the link, and the priorities of a
/// class share that class's part evenly. There are as many classes as priorities, so classes are
/// also numbered with [`Priority`].
pub struct Ets {
    settings: cnuas_ets,
    class_of: PerPriority<Priority>,
    classes: Arbiter,
    /// For each class, the arbiter among its priorities.
    members: PerPriority<Arbiter>,
}

impl Default for Ets {
    fn default() -> Self {
        let mut class_of = PerPriority::default();
        for priority in Priorities::ALL.iter() {
            class_of[priority] = priority;
        }
        Self {
            settings: cnuas_ets {
                priority_class: class_of.0.map(Priority::get),
                algorithm: [SHARED; 8],
                // As near to even as whole percentages come.
                bandwidth: [13, 13, 13, 13, 12, 12, 12, 12],
            },
            class_of,
            classes: Arbiter::default(),
            members: PerPriority::default(),
        }
    }
}

const STRICT: u8 = (abi::CNUAS_ETS_STRICT & 0xff) as u8;
const SHARED: u8 = (abi::CNUAS_ETS_SHARED & 0xff) as u8;

impl Ets {
    pub fn settings(&self) -> cnuas_ets {
        self.settings
    }

    pub fn set(&mut self, settings: &cnuas_ets) -> Result {
        let (mut class_of, mut strict) = (PerPriority::default(), Priorities::NONE);
        for index in Priorities::ALL.iter() {
            let class = Priority::new(PerPriority(settings.priority_class)[index]);
            class_of[index] = class.ok_or(CommandError::Invalid)?;
            match PerPriority(settings.algorithm)[index] {
                STRICT => strict.set(index, true),
                SHARED => {}
                _ => return Err(CommandError::Unsupported),
            }
        }
        let weights = PerPriority(settings.bandwidth.map(u16::from));
        let total: u16 = weights.0.iter().sum();
        require(total == 100 || (total == 0 && strict == Priorities::ALL))?;
        (self.settings, self.class_of) = (*settings, class_of);
        self.classes.shares = Shares { strict, weights };
        Ok(())
    }

    pub fn choose(&self, ready: Priorities) -> Option<Priority> {
        let classes = ready.iter().map(|priority| self.class_of[priority]);
        let class = self.classes.choose(classes.collect())?;
        let members = ready.iter().filter(|&it| self.class_of[it] == class);
        self.members[class].choose(members.collect())
    }

    pub fn charge(&mut self, priority: Priority, bytes: usize) {
        let class = self.class_of[priority];
        self.classes.charge(class, bytes);
        self.members[class].charge(priority, bytes);
    }
}
