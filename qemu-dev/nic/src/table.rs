// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Objects under numbers that the driver chooses.

use crate::status::{require, Refusal, Result};

/// Numbers run from zero to below `LIMIT`. The table grows only as far as they are used.
pub struct Table<T, const LIMIT: u32>(Vec<Option<T>>);

impl<T, const LIMIT: u32> Default for Table<T, LIMIT> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, const LIMIT: u32> Table<T, LIMIT> {
    pub fn insert(&mut self, number: u32, object: T) -> Result {
        require(number < LIMIT)?;
        let index = number as usize;
        if index >= self.0.len() {
            self.0.resize_with(index + 1, || None);
        }
        let slot = self.0.get_mut(index).filter(|slot| slot.is_none());
        *slot.ok_or(Refusal::InUse)? = Some(object);
        Ok(())
    }

    #[inline]
    pub fn get(&mut self, number: u32) -> Result<&mut T> {
        let object = self.0.get_mut(number as usize).and_then(Option::as_mut);
        object.ok_or(Refusal::NoObject)
    }

    pub fn remove(&mut self, number: u32) -> Result<T> {
        let object = self.0.get_mut(number as usize).and_then(Option::take);
        object.ok_or(Refusal::NoObject)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flatten()
    }
}
