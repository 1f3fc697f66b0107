// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A second function, which is no adapter, shows that this crate's parts stand on their own.

#![cfg(test)]

mod adder;

use std::cell::RefCell;
use std::mem::offset_of;
use std::rc::Rc;

use adder::{Adder, CMD_START, EVENT_SUM, MAX_PAGES};
use cnuas_pci::bus::{Bus, BusError, BusResult};
use cnuas_pci::Function;
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::control;
use zerocopy::IntoBytes;

const COMMANDS: u32 = 0x1_0000;
const EVENTS: u64 = 0x1000;
const NUMBERS: u64 = 0x2000;
const ENTRY_SIZE: u32 = 16;

/// Flat RAM, and a log of the vectors that were raised.
#[derive(Clone)]
struct TestBus {
    ram: Rc<RefCell<Vec<u8>>>,
    raised: Rc<RefCell<Vec<u16>>>,
}

impl TestBus {
    fn access(&self, address: u64, len: usize, copy: impl FnOnce(&mut [u8])) -> BusResult {
        let (mut ram, start) = (self.ram.borrow_mut(), usize::try_from(address).unwrap());
        ram.get_mut(start..start + len).map(copy).ok_or(BusError)
    }
}

impl Bus for TestBus {
    fn read(&self, address: u64, data: &mut [u8]) -> BusResult {
        self.access(address, data.len(), |ram| data.copy_from_slice(ram))
    }

    fn write(&self, address: u64, data: &[u8]) -> BusResult {
        self.access(address, data.len(), |ram| ram.copy_from_slice(data))
    }

    fn load(&self, address: u64) -> BusResult<u32> {
        let mut word = 0u32;
        self.read(address, word.as_mut_bytes()).map(|()| word)
    }

    fn store(&self, address: u64, value: u32) -> BusResult {
        self.write(address, value.as_bytes())
    }

    fn interrupt(&self, vector: u16) {
        self.raised.borrow_mut().push(vector);
    }
}

struct AdderDriver {
    adder: Adder<TestBus>,
    bus: TestBus,
}

impl AdderDriver {
    fn probe() -> Self {
        let bus = TestBus {
            ram: Rc::new(RefCell::new(vec![0; 0x4_0000])),
            raised: Rc::default(),
        };
        let mut driver = Self {
            adder: Adder::new(bus.clone()),
            bus,
        };
        driver.write_register(CNUAS_REG_COMMAND_LOW, COMMANDS);
        driver
    }

    fn config(&self, offset: u64) -> u64 {
        let mut value = 0u64;
        self.adder.config().read(offset, value.as_mut_bytes());
        value
    }

    fn write_register(&mut self, register: u32, value: u32) {
        self.adder.write_bar(0, register.into(), value.as_bytes());
        self.adder.service();
    }

    /// Runs a command, and returns the first word of its reply, or its status.
    fn command(&mut self, opcode: u32, request: &[u8]) -> Result<u32, u32> {
        let at = |offset: usize| u64::from(COMMANDS) + offset as u64;
        let serial = self.bus.load(at(0)).unwrap() + 1;
        let header = [serial, opcode, request.len().try_into().unwrap(), 4];
        self.bus.write(at(0), header.as_bytes()).unwrap();
        self.bus
            .write(at(offset_of!(cnuas_command_queue, request)), request)
            .unwrap();
        self.write_register(CNUAS_REG_COMMAND_DOORBELL, 0);
        assert_eq!(self.bus.raised.take(), [0]);
        let word = |offset| self.bus.load(at(offset)).unwrap();
        assert_eq!(word(offset_of!(cnuas_command_queue, completed)), serial);
        match word(offset_of!(cnuas_command_queue, status)) {
            CNUAS_STATUS_OK => Ok(word(offset_of!(cnuas_command_queue, reply))),
            status => Err(status),
        }
    }

    fn load_pages(&mut self, pages: &[u64]) -> Result<u32, u32> {
        let header = cnuas_load_pages {
            page_shift: 12,
            count: pages.len().try_into().unwrap(),
            ..Default::default()
        };
        self.command(
            CNUAS_CMD_LOAD_PAGES,
            &[header.as_bytes(), pages.as_bytes()].concat(),
        )
    }

    fn ring(&mut self, page: u64, entries: u32) -> cnuas_ring {
        let list = self.load_pages(&[page]).unwrap();
        cnuas_ring {
            list,
            entries,
            entry_size: ENTRY_SIZE,
            reserved: 0,
        }
    }

    fn create_event_queue(&mut self, eqn: u32, vector: u32, entries: u32) -> Result<u32, u32> {
        let ring = self.ring(EVENTS, entries);
        self.command(
            CNUAS_CMD_CREATE_EQ,
            cnuas_create_eq { eqn, vector, ring }.as_bytes(),
        )
    }

    /// The sum that the event in `slot` reports.
    fn reported_sum(&self, slot: u64) -> u64 {
        let mut event = cnuas_eqe::default();
        self.bus
            .read(entry(EVENTS, slot), event.as_mut_bytes())
            .unwrap();
        assert_eq!(event.event, EVENT_SUM);
        event.cookie
    }

    fn set_driver_index(&self, ring: u64, index: u32) {
        self.bus
            .store(ring + control::DRIVER_INDEX as u64, index)
            .unwrap();
    }
}

fn entry(ring: u64, slot: u64) -> u64 {
    ring + control::SIZE as u64 + slot * u64::from(ENTRY_SIZE)
}

#[test]
fn configuration_space_follows_the_description() {
    let mut driver = AdderDriver::probe();
    assert_eq!(driver.config(0) & 0xffff_ffff, 0x10ff_1af4);
    assert_eq!(driver.config(8), 0x1200_0003);
    assert_eq!(driver.config(0x4c), 0x0084_0000_0000_0084, "Gen4 x8");
    assert_eq!(driver.config(0x6c), 0b11110, "four speeds");
    assert_eq!(driver.config(0x80), 0x1000_001f_0011, "32 vectors");
    driver.adder.write_config(0x10, &[0xff; 24]);
    assert_eq!(
        [0x10, 0x18, 0x20].map(|offset| driver.config(offset)),
        [!0x3fff | 0b0100, 0, !((64 << 30) - 1) | 0b1100]
    );
}

#[test]
fn a_bar_has_an_address_only_while_it_is_assigned_and_decoded() {
    let mut adder = AdderDriver::probe().adder;
    let addresses = |adder: &Adder<_>| [0, 2, 4, 5, 6].map(|slot| adder.config().bar_address(slot));
    adder.write_config(0x20, (1u64 << 40).as_bytes());
    assert_eq!(addresses(&adder), [None; 5]);
    adder.write_config(4, &[0b10]);
    assert_eq!(addresses(&adder), [None, None, Some(1 << 40), None, None]);
    // A function-level reset.
    adder.write_config(0x48, 0x8000u16.as_bytes());
    adder.write_config(4, &[0b10]);
    assert_eq!(addresses(&adder), [None; 5]);
}

#[test]
fn work_from_a_ring_is_reported_in_order_through_an_event_queue_that_fills_up() {
    let mut driver = AdderDriver::probe();
    driver.create_event_queue(1, 31, 2).unwrap();
    let ring = driver.ring(NUMBERS, 4);
    driver.command(CMD_START, ring.as_bytes()).unwrap();
    for (slot, number) in (0..).zip([1u64, 20, 300]) {
        driver
            .bus
            .write(entry(NUMBERS, slot), number.as_bytes())
            .unwrap();
    }
    driver.set_driver_index(NUMBERS, 3);
    driver.adder.service();
    assert_eq!([0, 1].map(|slot| driver.reported_sum(slot)), [1, 21]);
    assert_eq!(driver.bus.raised.take(), [31]);

    driver.set_driver_index(EVENTS, 2);
    driver.write_register(CNUAS_REG_EQ_DOORBELL, 1);
    assert_eq!(driver.reported_sum(0), 321);
    assert_eq!(driver.bus.raised.take(), [31]);
}

#[test]
fn the_functions_own_limits_bound_its_event_queues() {
    let mut driver = AdderDriver::probe();
    for (eqn, vector, entries) in [(2, 1, 2), (1, 32, 2), (1, 1, 16)] {
        let status = driver.create_event_queue(eqn, vector, entries);
        assert_eq!(status, Err(CNUAS_STATUS_INVALID));
    }
    assert_eq!(driver.adder.pages.get(), 0);
    driver.create_event_queue(1, 1, 8).unwrap();
    assert_eq!(driver.create_event_queue(1, 1, 8), Err(CNUAS_STATUS_IN_USE));
}

#[test]
fn the_functions_own_limits_bound_its_page_lists() {
    let mut driver = AdderDriver::probe();
    let full = Err(CNUAS_STATUS_NO_RESOURCES);
    assert_eq!(driver.load_pages(&[0; MAX_PAGES + 1]), full);
    assert!(driver.load_pages(&[0]).is_ok() && driver.load_pages(&[0]).is_ok());
    assert_eq!(driver.load_pages(&[0]), full);
}
