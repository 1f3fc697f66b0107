// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A machine's memory and interrupts.

use cnuas_nic::{Bus, BusError};
use cnuas_uapi::ring::{control, Memory};
use cnuas_uapi::Plain;
use std::cell::{OnceCell, RefCell};
use std::{ops::Range, rc::Rc};

/// The size of a page.
pub const PAGE: usize = 4096;

/// Where [aliases](Machine::alias) start: far above all memory.
const FIRST_ALIAS: u64 = 0x7e57 << 32;

/// One of the two parties that share a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingParty {
    /// The guest's software.
    Driver,
    /// The adapter.
    Device,
}

/// A stand-in for a ring's control words, with which a test decides which store each load sees.
pub trait ControlWords {
    /// Reads the word at `offset` in the ring.
    fn load(&self, offset: usize) -> u32;
    /// Writes the word at `offset` in the ring.
    fn store(&self, offset: usize, value: u32);
    /// Notes a fence.
    fn fence(&self, party: RingParty);
}

/// A write's address and data.
type Payload = (u64, Vec<u8>);

/// A handle on the machine; its clones share the memory.
#[derive(Clone, Default)]
pub struct Machine {
    /// A page is absent until it is written, so a large machine costs no more than a small one.
    ram: Rc<RefCell<Vec<Option<Vec<u8>>>>>,
    interrupts: Rc<RefCell<Vec<u16>>>,
    /// The payload writes that are pending, or `None` if such writes land at once.
    delayed: Rc<RefCell<Option<Vec<Payload>>>>,
    /// The page behind each alias, or `None` once the alias has been revoked.
    aliases: Rc<RefCell<Vec<Option<u64>>>>,
    /// The first page of the diverted ring, and the stand-in for its control words.
    diverted: Rc<OnceCell<(u64, Box<dyn ControlWords>)>>,
}

impl Machine {
    /// Adds zeroed, contiguous memory, and returns its address, which is never zero.
    pub fn allocate(&self, bytes: usize) -> u64 {
        let mut ram = self.ram.borrow_mut();
        let first = ram.len() + 1;
        ram.resize(first + bytes.div_ceil(PAGE), None);
        (first * PAGE) as u64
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

    /// From now on, leaves each payload write pending, as an emulator does with writes to code.
    pub fn delay_payloads(&self) {
        self.delayed.replace(Some(Vec::new()));
    }

    /// Lands the pending writes, and lets later ones land at once.
    pub fn land_payloads(&self) {
        for (address, data) in self.delayed.take().unwrap_or_default() {
            self.write(address, &data).unwrap();
        }
    }

    /// Gives a page a second, new bus address, as an IOMMU does.
    pub fn alias(&self, page: u64) -> u64 {
        let mut aliases = self.aliases.borrow_mut();
        aliases.push(Some(page));
        FIRST_ALIAS + ((aliases.len() - 1) * PAGE) as u64
    }

    /// Ends an alias. From now on, any access through it panics.
    pub fn revoke(&self, alias: u64) {
        self.aliases.borrow_mut()[(alias - FIRST_ALIAS) as usize / PAGE] = None;
    }

    fn resolve(&self, address: u64) -> u64 {
        let index = address
            .checked_sub(FIRST_ALIAS)
            .map(|it| it as usize / PAGE);
        match index.and_then(|index| self.aliases.borrow().get(index).copied()) {
            Some(page) => {
                page.unwrap_or_else(|| panic!("a page was used after its fence"))
                    + address % PAGE as u64
            }
            None => address,
        }
    }

    /// Whether the page at `address` has ever been written.
    pub fn is_touched(&self, address: u64) -> bool {
        self.ram.borrow()[address as usize / PAGE].is_some()
    }

    /// Has `words` stand in for the control words of `ring`. A machine has one such ring at most.
    pub fn divert(&self, ring: &Buffer, words: impl ControlWords + 'static) {
        assert!(self.diverted.set((ring.pages[0], Box::new(words))).is_ok());
    }

    /// If `address` is a control word of the diverted ring: the stand-in, and the word's offset.
    fn diversion(&self, address: u64) -> Option<(&dyn ControlWords, usize)> {
        let (page, words) = self.diverted.get()?;
        let offset = address.checked_sub(*page)? as usize;
        (offset < control::SIZE).then_some((&**words, offset))
    }

    fn check(&self, address: u64, length: usize) -> Result<usize, BusError> {
        let address = self.resolve(address);
        let end = (address as usize).checked_add(length);
        let end = end.filter(|&end| end <= self.ram.borrow().len() * PAGE);
        end.map(|_| address as usize).ok_or(BusError)
    }
}

/// Cuts `length` bytes from `start` at page boundaries. For each piece it gives the page, the
/// offset in that page, and the piece's range within the bytes.
fn pieces(start: usize, length: usize) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (page, offset) = ((start + done) / PAGE, (start + done) % PAGE);
        let piece = done..length.min(done + PAGE - offset);
        done = piece.end;
        (piece.start < piece.end).then_some((page, offset, piece))
    })
}

impl Bus for Machine {
    fn read(&self, address: u64, data: &mut [u8]) -> Result<(), BusError> {
        let ram = self.ram.borrow();
        for (page, offset, piece) in pieces(self.check(address, data.len())?, data.len()) {
            let (page, piece) = (ram[page].as_deref().unwrap_or(&[0; PAGE]), &mut data[piece]);
            piece.copy_from_slice(&page[offset..offset + piece.len()]);
        }
        Ok(())
    }

    fn write(&self, address: u64, data: &[u8]) -> Result<(), BusError> {
        let start = self.check(address, data.len())?;
        let mut ram = self.ram.borrow_mut();
        for (page, offset, piece) in pieces(start, data.len()) {
            let (page, piece) = (ram[page].get_or_insert_with(|| vec![0; PAGE]), &data[piece]);
            page[offset..offset + piece.len()].copy_from_slice(piece);
        }
        Ok(())
    }

    fn write_payload(&mut self, address: u64, data: &[u8]) -> Result<(), BusError> {
        match &mut *self.delayed.borrow_mut() {
            Some(pending) => pending.push((address, data.to_vec())),
            None => self.write(address, data)?,
        }
        Ok(())
    }

    fn pending_writes(&self) -> usize {
        self.delayed.borrow().as_ref().map_or(0, Vec::len)
    }

    fn load(&self, address: u64) -> Result<u32, BusError> {
        if let Some((words, offset)) = self.diversion(address) {
            return Ok(words.load(offset));
        }
        let mut word = [0; 4];
        self.read(address, &mut word)
            .map(|()| u32::from_le_bytes(word))
    }

    fn store(&self, address: u64, value: u32) -> Result<(), BusError> {
        if let Some((words, offset)) = self.diversion(address) {
            words.store(offset, value);
            return Ok(());
        }
        self.write(address, &value.to_le_bytes())
    }

    fn fence(&self) {
        if let Some((_, words)) = self.diverted.get() {
            words.fence(RingParty::Device);
        }
    }

    fn interrupt(&self, vector: u16) {
        self.interrupts.borrow_mut().push(vector);
    }
}

/// A buffer that is contiguous to the driver, and scattered over pages in the machine.
#[derive(Clone)]
pub struct Buffer {
    /// The machine that holds the pages.
    pub machine: Machine,
    /// The address of each page.
    pub pages: Vec<u64>,
}

impl Buffer {
    fn address(&self, offset: usize) -> u64 {
        self.pages[offset / PAGE] + (offset % PAGE) as u64
    }

    /// Copies bytes out.
    pub fn bytes(&self, range: Range<usize>) -> Vec<u8> {
        let mut bytes = vec![0; range.len()];
        self.read_bytes(range.start, &mut bytes);
        bytes
    }

    /// Copies bytes out, into `bytes`.
    pub fn read_bytes(&self, start: usize, bytes: &mut [u8]) {
        for (page, offset, piece) in pieces(start, bytes.len()) {
            self.machine
                .read(self.pages[page] + offset as u64, &mut bytes[piece])
                .unwrap();
        }
    }
}

impl Memory for Buffer {
    fn load(&self, offset: usize) -> u32 {
        self.machine.load(self.address(offset)).unwrap()
    }

    fn store(&mut self, offset: usize, value: u32) {
        self.machine.store(self.address(offset), value).unwrap();
    }

    fn read<T: Plain>(&self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        self.read_bytes(offset, value.as_mut_bytes());
        value
    }

    fn write<T: Plain>(&mut self, offset: usize, value: &T) {
        self.write_bytes(offset, value.as_bytes());
    }

    fn write_bytes(&mut self, start: usize, bytes: &[u8]) {
        for (page, offset, piece) in pieces(start, bytes.len()) {
            self.machine
                .write(self.pages[page] + offset as u64, &bytes[piece])
                .unwrap();
        }
    }

    fn fence(&self) {
        if let Some((words, _)) = self.machine.diversion(self.pages[0]) {
            words.fence(RingParty::Driver);
        }
    }
}
