// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Objects that are found by a small number of the caller's choosing.

use crate::Error;

/// A map from the numbers below a limit. It takes room only up to the highest one used.
pub(crate) struct Table<T> {
    slots: Vec<Option<T>>,
    limit: u32,
}

impl<T> Table<T> {
    pub fn new(limit: u32) -> Self {
        Self {
            slots: Vec::new(),
            limit,
        }
    }

    pub fn insert(&mut self, number: u32, value: T) -> Result<(), Error> {
        let index = number as usize;
        if number < self.limit && index >= self.slots.len() {
            self.slots.resize_with(index + 1, || None);
        }
        match self.slots.get_mut(index) {
            None => Err(Error::Invalid),
            Some(Some(_)) => Err(Error::InUse),
            Some(slot) => {
                *slot = Some(value);
                Ok(())
            }
        }
    }

    pub fn remove(&mut self, number: u32) -> Option<T> {
        self.slots.get_mut(number as usize)?.take()
    }

    pub fn get(&self, number: u32) -> Option<&T> {
        self.slots.get(number as usize)?.as_ref()
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        self.slots.get_mut(number as usize)?.as_mut()
    }

    /// A number above all that are in use.
    pub fn end(&self) -> u32 {
        self.slots.len().try_into().unwrap_or(self.limit)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().flatten()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().flatten()
    }
}
