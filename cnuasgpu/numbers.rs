// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The numbers of objects, which the driver chooses.

use core::iter;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{new_mutex, Arc, Mutex},
};

/// Gives out 32-bit numbers in turn, and keeps a `T` for each one in use. So a number comes round
/// again only after all others, and is then skipped if it is still in use.
#[pin_data]
pub(crate) struct NumberTable<T = ()> {
    #[pin]
    slots: Mutex<Slots<T>>,
}

struct Slots<T> {
    used: RBTree<u32, T>,
    last: u32,
}

// The table pins no value, and the mutex needs to know that.
impl<T> Unpin for Slots<T> {}

impl<T: Send + 'static> NumberTable<T> {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let slots = Slots {
            used: RBTree::new(),
            last: 0,
        };
        Arc::pin_init(pin_init!(Self { slots <- new_mutex!(slots) }), GFP_KERNEL)
    }

    /// Takes the next free number.
    pub(crate) fn allocate(self: &Arc<Self>, value: T) -> Result<Number<T>> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let mut slots = self.slots.lock();
        let mut turns = (1..=u32::MAX).map(|step| slots.last.wrapping_add(step));
        let free = turns.find(|number| slots.used.get(number).is_none());
        let number = free.ok_or(ENOMEM)?;
        slots.used.insert(node.into_node(number, value));
        slots.last = number;
        let table = self.clone();
        Ok(Number { table, number })
    }

    /// Goes on as if `last` had just been given out.
    #[cfg(CNUAS_KUNIT)]
    pub(crate) fn skip_to(&self, last: u32) {
        self.slots.lock().last = last;
    }
}

impl<T: Clone> NumberTable<T> {
    pub(crate) fn get(&self, number: u32) -> Option<T> {
        self.slots.lock().used.get(&number).cloned()
    }

    /// The value of each number in use. The lock is not held between them.
    pub(crate) fn values(&self) -> impl Iterator<Item = T> + '_ {
        let mut next = Some(0);
        iter::from_fn(move || {
            let slots = self.slots.lock();
            let cursor = slots.used.cursor_lower_bound(&next?)?;
            let (number, value) = cursor.current();
            next = number.checked_add(1);
            Some(value.clone())
        })
    }
}

/// A number that is in use until this is dropped.
pub(crate) struct Number<T = ()> {
    table: Arc<NumberTable<T>>,
    number: u32,
}

impl<T> Number<T> {
    pub(crate) fn get(&self) -> u32 {
        self.number
    }
}

impl<T> Drop for Number<T> {
    fn drop(&mut self) {
        // The value is dropped outside the lock, since it may own other numbers.
        let value = self.table.slots.lock().used.remove(&self.number);
        drop(value);
    }
}
