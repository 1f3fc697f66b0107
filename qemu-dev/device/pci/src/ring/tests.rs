// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Both sides of a ring, as its indexes and control words pass 2^32.

#![allow(
    clippy::cast_possible_truncation,
    clippy::indexing_slicing,
    clippy::unwrap_used
)]

/// The driver's side. It is included by path, as in the kernel, which makes its test-only `skip_to`
/// available.
#[clippy::msrv = "1.85"]
#[path = "../../../../../uapi/ring/mod.rs"]
#[allow(dead_code, unused_imports)]
mod driver;

use super::{BrokenRing, InboundRing, OutboundRing, Ring};
use crate::bus::{Bus, BusResult};
use crate::pages::{PageCounter, PageList};
use cnuas_uapi::{abi, Plain};
use driver::{control, Arm, Consumer, Geometry, Memory, PostError, WorkQueue};
use std::{cell::RefCell, iter, marker::PhantomData, rc::Rc};
use zerocopy::IntoBytes;

const ENTRIES: u32 = 8;
const ENTRY_SIZE: u32 = 64;

/// A page at the address zero.
#[derive(Clone)]
struct Page(Rc<RefCell<[u8; 4096]>>);

impl Bus for Page {
    fn read(&self, address: u64, data: &mut [u8]) -> BusResult {
        data.copy_from_slice(&self.0.borrow()[address as usize..][..data.len()]);
        Ok(())
    }

    fn write(&self, address: u64, data: &[u8]) -> BusResult {
        self.0.borrow_mut()[address as usize..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn load(&self, address: u64) -> BusResult<u32> {
        Ok(Memory::read(self, address as usize))
    }

    fn store(&self, address: u64, value: u32) -> BusResult {
        Bus::write(self, address, value.as_bytes())
    }

    fn interrupt(&self, _: u16) {}
}

impl Memory for Page {
    fn load(&self, offset: usize) -> u32 {
        Memory::read(self, offset)
    }

    fn store(&mut self, offset: usize, value: u32) {
        self.write_bytes(offset, value.as_bytes());
    }

    fn read<T: Plain>(&self, offset: usize) -> T {
        T::read_from_prefix(&self.0.borrow()[offset..]).unwrap().0
    }

    fn write<T: Plain>(&mut self, offset: usize, value: &T) {
        self.write_bytes(offset, value.as_bytes());
    }

    fn write_bytes(&mut self, offset: usize, bytes: &[u8]) {
        Bus::write(self, offset as u64, bytes).unwrap();
    }

    fn fence(&self) {}
}

/// The starting indexes for which the 32-bit wrap comes within two rounds of the ring.
fn starts() -> impl Iterator<Item = u32> {
    (1..=2 * ENTRIES).map(u32::wrapping_neg)
}

fn page() -> Page {
    Page(Rc::new(RefCell::new([0; 4096])))
}

fn geometry() -> Geometry {
    Geometry::new(ENTRIES, ENTRY_SIZE).unwrap()
}

/// A ring that has asked for `ring_me` doorbells.
fn ring(ring_me: u32) -> Ring {
    let mut pages = PageList::new(12, &PageCounter::default()).unwrap();
    pages.append(&[0], 1).unwrap();
    Ring {
        pages,
        geometry: super::Geometry::new(ENTRIES, ENTRY_SIZE).unwrap(),
        control: 0,
        ring_me,
        asked: false,
    }
}

/// Both sides of a ring through which `start` entries, doorbells and events have passed.
fn outbound(page: &Page, start: u32) -> (OutboundRing<u32>, Consumer<Page, u32>) {
    for word in [control::DEVICE_INDEX, control::ARM_NEXT] {
        Bus::store(page, word as u64, start).unwrap();
    }
    let device = OutboundRing {
        ring: ring(start),
        next: start,
        consumed: start,
        answered: [start, 0],
        entry: PhantomData,
    };
    let mut driver = Consumer::new(page.clone(), geometry());
    driver.skip_to(start);
    (device, driver)
}

#[test]
fn requests_keep_their_order_their_ids_and_their_doorbells() {
    for start in starts() {
        let page = page();
        let mut driver = WorkQueue::new(page.clone(), geometry(), vec![0; ENTRIES as usize]);
        driver.skip_to(start);
        let mut device = InboundRing::<abi::cnuas_receive_wqe> {
            ring: ring(start),
            next: start,
            end: start,
            entry: PhantomData,
        };
        for round in 0..=2 * u64::from(ENTRIES) {
            assert_eq!(device.pop_or_ask(&page), Ok(None));
            let ids = (0..ENTRIES.into()).map(|age: u64| 100 * round + age);
            for id in ids.clone() {
                driver.post_receive(id, []).unwrap();
            }
            assert_eq!(driver.post_receive(0, []), Err(PostError::Full));
            driver.publish(|| device.doorbell());
            assert!(!device.ring.asked, "no doorbell in round {round}");
            assert_eq!(device.waiting(&page), Ok(ENTRIES));
            for id in ids {
                let (index, wqe) = device.pop(&page).unwrap().unwrap();
                assert_eq!((wqe.tag, driver.complete(index)), (index, Some(id)));
                assert_eq!(driver.complete(index), None);
            }
        }
    }
}

#[test]
fn an_impossible_index_is_noticed() {
    for start in starts() {
        let page = page();
        let mut device = InboundRing::<u32> {
            ring: ring(0),
            next: start,
            end: start,
            entry: PhantomData,
        };
        for index in [start - 1, start.wrapping_add(ENTRIES + 1)] {
            Bus::store(&page, control::DRIVER_INDEX as u64, index).unwrap();
            assert_eq!(device.pop(&page), Err(BrokenRing));
        }
    }
}

#[test]
fn completions_keep_their_order_their_room_and_their_events() {
    for start in starts() {
        let page = page();
        let (mut device, mut driver) = outbound(&page, start);
        for _ in 0..=2 * ENTRIES {
            assert!(!driver.arm(Arm::Next));
            for entry in 0..ENTRIES {
                assert_eq!(device.push_or_ask(&page, &entry), Ok(true));
                assert_eq!(device.disarm(&page, false), Ok(entry == 0));
            }
            assert_eq!(device.push_or_ask(&page, &ENTRIES), Ok(false));
            driver.retain(|entry| entry % 3 != 0);
            let entries = Vec::from_iter(iter::from_fn(|| driver.pop()));
            assert_eq!(entries, [1, 2, 4, 5, 7]);
            driver.resume(|| device.doorbell());
            assert!(!device.ring.asked, "no doorbell has announced the room");
        }
    }
}
