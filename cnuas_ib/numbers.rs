// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The numbers of objects, which the driver chooses.

use crate::common::spinlock::{new_irq_spinlock, IrqSpinLock};
use core::ops::Range;
use kernel::{bitmap::BitmapVec, prelude::*, sync::Arc};

/// Who an object is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Kernel,
    User,
}

impl Owner {
    /// `User` if a program has asked for the object, and otherwise `Kernel`.
    pub(crate) fn of<U>(user: &Option<U>) -> Self {
        match user {
            Some(_) => Self::User,
            None => Self::Kernel,
        }
    }
}

/// Gives out the numbers of one of the device's tables, and keeps a `T` for each number in use.
/// Only [`Self::new`] sleeps.
///
/// Numbers are given out in a cycle. So a packet or a key that outlives its object is unlikely to
/// match a newer object.
#[pin_data]
pub(crate) struct NumberTable<T = ()> {
    #[pin]
    table: IrqSpinLock<Slots<T>>,
    /// The numbers that are given out in turn. Lower numbers have fixed meanings.
    cycle: Range<u32>,
    user_limit: u32,
}

struct Slots<T> {
    slots: KVVec<Slot<T>>,
    /// Which slots have a value, to find a free one quickly.
    used: BitmapVec,
    next: u32,
    users: u32,
}

struct Slot<T> {
    /// How often the number has been given out.
    generation: u32,
    value: Option<T>,
}

impl<T: Send + 'static> NumberTable<T> {
    /// Programs together get at most `user_limit` of the numbers in `cycle`.
    pub(crate) fn new(cycle: Range<u32>, user_limit: u32) -> Result<Arc<Self>> {
        if cycle.is_empty() {
            return Err(EINVAL);
        }
        let mut slots = KVVec::with_capacity(cycle.end as usize, GFP_KERNEL)?;
        for _ in 0..cycle.end {
            slots.push(
                Slot {
                    generation: 0,
                    value: None,
                },
                GFP_KERNEL,
            )?;
        }
        let used = BitmapVec::new(slots.len(), GFP_KERNEL)?;
        let table = Slots {
            slots,
            used,
            next: cycle.start,
            users: 0,
        };
        let numbers = pin_init!(Self { table <- new_irq_spinlock!(table), cycle, user_limit });
        Arc::pin_init(numbers, GFP_KERNEL)
    }

    /// Chooses where in the cycle numbering starts, from the adapter's MAC address and from how
    /// often its RDMA half has been started before. Use this for numbers that peers get to know.
    ///
    /// Suppose that two fresh adapters gave out the same numbers. A program that used its own
    /// number in place of its peer's would then work here, and fail on hardware. And if a restarted
    /// adapter gave out its old numbers again, a peer that still holds an old connection would
    /// reject the new one as stale.
    pub(crate) fn start_by(&self, [a, b, c, d, e, f]: [u8; 6], earlier_starts: u32) {
        /// 2^64 over the golden ratio, whose multiples put consecutive seeds far apart.
        const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
        /// A restart moves to the point of an address that is this much higher. Adapters with
        /// nearer addresses, such as neighbours in a lab, therefore stay apart.
        const RESTART_STEP: u64 = 32;
        let address = u64::from_be_bytes([0, 0, a, b, c, d, e, f]);
        let seed = address + u64::from(earlier_starts) * RESTART_STEP;
        let fraction = seed.wrapping_mul(SPREAD) >> 32;
        let offset = (fraction * self.cycle.len() as u64) >> 32;
        self.table
            .with(|table| table.next = self.cycle.start + offset as u32);
    }

    /// How many objects programs can make.
    pub(crate) fn user_limit(&self) -> u32 {
        self.user_limit
    }

    /// Takes the next free number.
    pub(crate) fn allocate(self: &Arc<Self>, owner: Owner, value: T) -> Result<ObjectNumber<T>> {
        self.table.with(|table| {
            if owner == Owner::User && table.users >= self.user_limit {
                return Err(ENOMEM);
            }
            let free_from = |start: u32| table.used.next_zero_bit(start as usize);
            let free = free_from(table.next).or_else(|| free_from(self.cycle.start));
            let number = u32::try_from(free.ok_or(ENOMEM)?)?;
            table.next = if number + 1 < self.cycle.end {
                number + 1
            } else {
                self.cycle.start
            };
            self.take(table, number, owner, value)
        })
    }

    /// Takes a number with a fixed meaning, for the kernel.
    pub(crate) fn claim(self: &Arc<Self>, number: u32, value: T) -> Result<ObjectNumber<T>> {
        self.table
            .with(|table| self.take(table, number, Owner::Kernel, value))
    }

    fn take(
        self: &Arc<Self>,
        table: &mut Slots<T>,
        number: u32,
        owner: Owner,
        value: T,
    ) -> Result<ObjectNumber<T>> {
        let slot = table.slots.get_mut(number as usize).ok_or(EINVAL)?;
        if slot.value.is_some() {
            return Err(EBUSY);
        }
        let generation = slot.generation.wrapping_add(1);
        *slot = Slot {
            generation,
            value: Some(value),
        };
        table.used.set_bit(number as usize);
        table.users += u32::from(owner == Owner::User);
        Ok(ObjectNumber {
            numbers: self.clone(),
            number,
            generation,
            owner,
        })
    }
}

impl<T: Clone> NumberTable<T> {
    /// Returns the value for `number`, if `cookie` is the [`ObjectNumber::cookie`] of its present
    /// holder.
    pub(crate) fn find(&self, number: u32, cookie: u64) -> Option<T> {
        self.table.with(|table| {
            let slot = table.slots.get(number as usize)?;
            slot.value
                .clone()
                .filter(|_| u64::from(slot.generation) == cookie)
        })
    }

    /// The number and the value of each object. The lock is not held between them.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, T)> + '_ {
        (0..self.cycle.end).filter_map(|number| {
            let value = self
                .table
                .with(|table| table.slots.get(number as usize)?.value.clone());
            Some((number, value?))
        })
    }
}

/// A number that is in use until this is dropped.
pub(crate) struct ObjectNumber<T = ()> {
    numbers: Arc<NumberTable<T>>,
    number: u32,
    generation: u32,
    owner: Owner,
}

impl<T> ObjectNumber<T> {
    pub(crate) fn get(&self) -> u32 {
        self.number
    }

    /// Tells this object from earlier holders of its number. Each holder's cookie is one more than
    /// the previous holder's.
    pub(crate) fn cookie(&self) -> u64 {
        self.generation.into()
    }
}

impl<T> Drop for ObjectNumber<T> {
    fn drop(&mut self) {
        self.numbers.table.with(|table| {
            if let Some(slot) = table.slots.get_mut(self.number as usize) {
                slot.value = None;
            }
            table.used.clear_bit(self.number as usize);
            table.users -= u32::from(self.owner == Owner::User);
        });
    }
}
