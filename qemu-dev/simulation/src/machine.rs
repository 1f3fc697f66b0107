// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A machine's memory and interrupts.

use cnuas_nic::{Bus, BusError};
use cnuas_uapi::{ring::Memory, Plain};
use std::{cell::RefCell, ops::Range, rc::Rc};

/// The size of a page.
pub const PAGE: usize = 4096;

/// A handle on the machine; its clones share the memory.
#[derive(Clone, Default)]
pub struct Machine {
    ram: Rc<RefCell<Vec<u8>>>,
    interrupts: Rc<RefCell<Vec<u16>>>,
}

impl Machine {
    /// Adds zeroed, contiguous memory, and returns its address, which is never zero.
    pub fn allocate(&self, bytes: usize) -> u64 {
        let mut ram = self.ram.borrow_mut();
        let start = ram.len() + PAGE;
        // Unlike `resize`, this is quick in an unoptimised build too.
        ram.append(&mut vec![0; PAGE + bytes.next_multiple_of(PAGE)]);
        start as u64
    }

    /// Makes a buffer whose pages lie apart and in reverse order.
    pub fn buffer(&self, bytes: usize) -> Buffer {
        let count = bytes.div_ceil(PAGE);
        let first = self.allocate((2 * count).saturating_sub(1) * PAGE);
        let pages = (0..count)
            .rev()
            .map(|page| first + (2 * page * PAGE) as u64);
        Buffer {
            machine: self.clone(),
            pages: pages.collect(),
        }
    }

    /// Copies bytes out.
    pub fn bytes(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes).unwrap();
        bytes
    }

    /// The vectors raised since the last call.
    pub fn take_interrupts(&self) -> Vec<u16> {
        self.interrupts.take()
    }

    fn range(&self, address: u64, length: usize) -> Result<Range<usize>, BusError> {
        let end = (address as usize).checked_add(length);
        let end = end.filter(|&end| end <= self.ram.borrow().len());
        Ok(address as usize..end.ok_or(BusError)?)
    }
}

impl Bus for Machine {
    fn read(&self, address: u64, data: &mut [u8]) -> Result<(), BusError> {
        data.copy_from_slice(&self.ram.borrow()[self.range(address, data.len())?]);
        Ok(())
    }

    fn write(&self, address: u64, data: &[u8]) -> Result<(), BusError> {
        let range = self.range(address, data.len())?;
        self.ram.borrow_mut()[range].copy_from_slice(data);
        Ok(())
    }

    fn load(&self, address: u64) -> Result<u32, BusError> {
        let mut word = [0; 4];
        self.read(address, &mut word)
            .map(|()| u32::from_le_bytes(word))
    }

    fn store(&self, address: u64, value: u32) -> Result<(), BusError> {
        self.write(address, &value.to_le_bytes())
    }

    fn interrupt(&self, vector: u16) {
        self.interrupts.borrow_mut().push(vector);
    }
}

/// Scattered pages, as a driver sees them: in one piece.
#[derive(Clone)]
pub struct Buffer {
    machine: Machine,
    /// The address of each page.
    pub pages: Vec<u64>,
}

impl Buffer {
    /// Copies bytes out.
    pub fn bytes(&self, range: Range<usize>) -> Vec<u8> {
        let mut bytes = vec![0; range.len()];
        self.read_bytes(range.start, &mut bytes);
        bytes
    }

    /// Whether the memory between the pages is still zero.
    pub fn has_clean_gaps(&self) -> bool {
        let is_clean = |&page: &u64| self.machine.bytes(page - PAGE as u64, PAGE) == [0; PAGE];
        self.pages.iter().all(is_clean)
    }

    fn read_bytes(&self, offset: usize, bytes: &mut [u8]) {
        for (address, piece) in self.pieces(offset, bytes.len()) {
            self.machine.read(address, &mut bytes[piece]).unwrap();
        }
    }

    /// Cuts `length` bytes at the pages' ends: each piece's address, and its place among the bytes.
    fn pieces(
        &self,
        offset: usize,
        length: usize,
    ) -> impl Iterator<Item = (u64, Range<usize>)> + '_ {
        let mut done = 0;
        std::iter::from_fn(move || {
            let (page, within) = ((offset + done) / PAGE, (offset + done) % PAGE);
            let piece = done..length.min(done + PAGE - within);
            done = piece.end;
            (!piece.is_empty()).then(|| (self.pages[page] + within as u64, piece))
        })
    }
}

impl Memory for Buffer {
    fn load(&self, offset: usize) -> u32 {
        self.read(offset)
    }

    fn store(&mut self, offset: usize, value: u32) {
        self.write(offset, &value);
    }

    fn read<T: Plain>(&self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        self.read_bytes(offset, value.as_mut_bytes());
        value
    }

    fn write<T: Plain>(&mut self, offset: usize, value: &T) {
        self.write_bytes(offset, value.as_bytes());
    }

    fn write_bytes(&mut self, offset: usize, bytes: &[u8]) {
        for (address, piece) in self.pieces(offset, bytes.len()) {
            self.machine.write(address, &bytes[piece]).unwrap();
        }
    }

    fn fence(&self) {}
}
