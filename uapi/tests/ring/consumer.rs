// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rings that the device fills.

use crate::{for_each_seed, memory::Shared};
use cnuas_uapi::ring::{control, Consumer, Geometry, Memory};
use std::{cell::RefCell, iter};

/// Adds the next entry, which holds its own index, if there is room.
pub fn produce(memory: &mut Shared, geometry: Geometry) -> bool {
    let index = memory.load(control::DEVICE_INDEX);
    let room = index.wrapping_sub(memory.load(control::DRIVER_INDEX)) < geometry.entries();
    if room {
        memory.write(geometry.offset(index), &index);
        memory.bump(control::DEVICE_INDEX);
    }
    room
}

fn ring(entries: u32) -> (Consumer<Shared, u32>, Shared, Geometry) {
    let geometry = Geometry::of::<u32>(entries).unwrap();
    let memory = Shared::new(geometry);
    (Consumer::new(memory.clone(), geometry), memory, geometry)
}

#[test]
fn every_entry_of_a_full_ring_is_used_lap_after_lap() {
    let (mut ring, mut memory, geometry) = ring(4);
    for first in [0, 4, 8] {
        while produce(&mut memory, geometry) {}
        assert_eq!(ring.pending(), 4);
        assert!(iter::from_fn(|| ring.pop()).eq(first..first + 4));
    }
}

#[test]
fn an_impossible_device_index_is_not_believed() {
    let (mut ring, mut memory, geometry) = ring(4);
    produce(&mut memory, geometry);
    assert_eq!(ring.pop(), Some(0));
    for index in [0, 6, 1 << 31, u32::MAX] {
        memory.store(control::DEVICE_INDEX, index);
        assert_eq!((ring.pending(), ring.pop()), (0, None), "index {index}");
        ring.retain(|_| panic!("there is no entry to judge"));
        assert_eq!(memory.load(control::DRIVER_INDEX), 1);
    }
}

#[test]
fn retain_frees_the_room_of_what_it_removes() {
    let (mut ring, mut memory, geometry) = ring(8);
    while produce(&mut memory, geometry) {}
    ring.retain(|entry| entry % 3 == 1);
    assert_eq!(memory.load(control::DRIVER_INDEX), 5);
    assert!(iter::from_fn(|| ring.pop()).eq([1, 4, 7]));
}

#[test]
fn retain_loses_nothing_while_the_device_adds_entries() {
    for_each_seed(|rng| {
        let geometry = Geometry::of::<u32>(1 << rng.u32(0..5)).unwrap();
        let memory = Shared::new(geometry);
        let device = RefCell::new(rng.fork());
        let racing = memory.racing(move |memory| {
            if device.borrow_mut().bool() {
                produce(memory, geometry);
            }
        });
        let mut ring = Consumer::<_, u32>::new(racing, geometry);
        let (mut popped, mut removed) = (Vec::new(), Vec::new());
        for _ in 0..60 {
            if rng.u32(0..4) != 0 {
                popped.extend(ring.pop());
                continue;
            }
            ring.retain(|&entry| {
                let keep = rng.bool();
                removed.extend((!keep).then_some(entry));
                keep
            });
        }
        let produced = memory.load(control::DEVICE_INDEX);
        while memory.load(control::DRIVER_INDEX) != produced {
            popped.push(ring.pop().unwrap());
        }
        let kept = (0..produced).filter(|entry| !removed.contains(entry));
        assert_eq!(popped, kept.collect::<Vec<_>>());
    });
}
