// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A table of objects, indexed by small numbers that the caller chooses.

use crate::Error;

const PAGE_SLOTS: usize = 64;

type TablePage<T> = Box<[Option<T>; PAGE_SLOTS]>;

/// A map from the numbers below a limit.
///
/// A driver cycles through all numbers before it reuses one, so few slots are in use at once. The
/// slots are therefore allocated in pages, and a page is freed when its last number is.
pub struct Table<T> {
    pages: Vec<Option<TablePage<T>>>,
    limit: u32,
}

/// The index of a number's page, and of its slot in that page.
#[inline]
fn place(number: u32) -> (usize, usize) {
    (number as usize / PAGE_SLOTS, number as usize % PAGE_SLOTS)
}

impl<T> Table<T> {
    /// An empty table for the numbers below `limit`.
    pub fn new(limit: u32) -> Self {
        Self {
            pages: Vec::new(),
            limit,
        }
    }

    /// Puts `value` under a number that is free.
    pub fn insert(&mut self, number: u32, value: T) -> Result<(), Error> {
        if number >= self.limit {
            return Err(Error::Invalid);
        }
        let (page, slot) = place(number);
        if page >= self.pages.len() {
            self.pages.resize_with(page + 1, || None);
        }
        let page = self.pages.get_mut(page).ok_or(Error::Invalid)?;
        let page = page.get_or_insert_with(|| Box::new([const { None }; PAGE_SLOTS]));
        let slot = page.get_mut(slot).filter(|slot| slot.is_none());
        *slot.ok_or(Error::InUse)? = Some(value);
        Ok(())
    }

    /// Frees a number, and returns its value.
    pub fn remove(&mut self, number: u32) -> Option<T> {
        let (page, slot) = place(number);
        let page = self.pages.get_mut(page)?;
        let value = page.as_mut()?.get_mut(slot)?.take();
        page.take_if(|page| page.iter().all(Option::is_none));
        value
    }

    /// The value under a number.
    #[inline]
    pub fn get(&self, number: u32) -> Option<&T> {
        let (page, slot) = place(number);
        self.pages.get(page)?.as_ref()?.get(slot)?.as_ref()
    }

    /// The value under a number, mutably.
    #[inline]
    pub fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        let (page, slot) = place(number);
        self.pages.get_mut(page)?.as_mut()?.get_mut(slot)?.as_mut()
    }

    /// Starts to fetch the first slots into the cache.
    #[inline]
    pub fn prefetch(&self) {
        let page = self.pages.first().into_iter().flatten();
        page.filter_map(|page| page.first_chunk::<4>())
            .for_each(cnuas_wire::cache::prefetch);
    }

    /// A number above all that are in use.
    pub fn end(&self) -> u32 {
        let pages = self.pages.iter().rposition(Option::is_some);
        let slots = pages.map_or(0, |last| (last + 1) * PAGE_SLOTS);
        slots.try_into().unwrap_or(self.limit)
    }

    /// All values, in the order of their numbers.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        let pages = self.pages.iter().flatten();
        pages.flat_map(|page| page.iter().flatten())
    }

    /// All values, mutably, in the order of their numbers.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let pages = self.pages.iter_mut().flatten();
        pages.flat_map(|page| page.iter_mut().flatten())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_that_come_and_go_leave_no_pages() {
        let mut table = Table::new(1000);
        table.insert(1, 1).unwrap();
        for number in 2..1000 {
            table.insert(number, number).unwrap();
            assert_eq!(table.insert(number, 0), Err(Error::InUse));
            assert!(table.values().eq([&1, &number]) && table.end() > number);
            assert_eq!(table.remove(number), Some(number));
            assert_eq!((table.remove(number), table.get(number)), (None, None));
            assert_eq!(table.pages.iter().flatten().count(), 1);
        }
        assert_eq!(table.insert(1000, 0), Err(Error::Invalid));
        assert_eq!(table.get(1), Some(&1));
    }
}
