// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Two GPUs on one cable, which may lose, repeat, delay and damage frames.

use std::collections::VecDeque;
use std::time::Duration;

use cnuas_pci::Function;
use cnuas_wire::Frame;
use cnuasgpu_uapi::abi::*;
use fastrand::Rng;

use crate::driver::{export, link_copy, work, Driver};

const ADDRESS: u64 = 0x100_0000;
const SIZE: u64 = 100_001;
const KEY: u64 = 77;
const BOTH_WAYS: u32 = CNUASGPU_LINK_READABLE | CNUASGPU_LINK_WRITABLE;
const WRITE: u32 = CNUASGPU_OP_LINK_WRITE;
const READ: u32 = CNUASGPU_OP_LINK_READ;

/// GPU 0 makes the copies, and GPU 1 has exported its memory.
struct Pair {
    gpus: [Driver; 2],
    /// Each GPU's mapping, and where its memory is in the BAR.
    memories: [(u32, u64); 2],
    /// The frames on their way to each.
    cable: [VecDeque<Frame>; 2],
    /// The percentage of frames that each kind of fault strikes.
    faults: u8,
    random: Rng,
}

impl Pair {
    fn new(faults: u8, seed: u64) -> Self {
        let mut gpus = [0, 1].map(Driver::with_id);
        let memories = gpus.each_mut().map(|it| it.allocate(0, ADDRESS, SIZE));
        gpus.iter_mut()
            .for_each(|it| it.gpu.set_link(true, None, it.now));
        assert_eq!(
            gpus[1].run(0, &export(ADDRESS, SIZE, KEY, BOTH_WAYS)).0,
            CNUASGPU_DONE
        );
        let (cable, random) = (Default::default(), Rng::with_seed(seed));
        Self {
            gpus,
            memories,
            cable,
            faults,
            random,
        }
    }

    /// Lets a millisecond pass.
    fn turn(&mut self) {
        for (side, driver) in self.gpus.iter_mut().enumerate() {
            for frame in std::mem::take(&mut self.cable[side]) {
                driver.gpu.receive(&frame, driver.now);
            }
            driver.turn();
            while let Some(mut frame) = driver.gpu.transmit(driver.now) {
                let [is_lost, is_repeated, is_early, is_damaged] =
                    [(); 4].map(|()| self.random.u8(..100) < self.faults);
                let (cable, place) = (&mut self.cable[1 - side], self.random.usize(..frame.len()));
                frame[place] ^= u8::from(is_damaged);
                for _ in 0..usize::from(!is_lost) * (1 + usize::from(is_repeated)) {
                    cable.insert(
                        if is_early {
                            cable.len() / 2
                        } else {
                            cable.len()
                        },
                        frame.clone(),
                    );
                }
            }
        }
    }

    fn finish(&mut self) -> u32 {
        for _ in 0..60_000 {
            self.turn();
            if let Some(completion) = self.gpus[0].poll(0) {
                return completion.status;
            }
        }
        panic!("the copy hangs");
    }

    fn copy(&mut self, operation: u32, length: u64, key: u64) -> u32 {
        self.gpus[0].post(0, &link_copy(operation, ADDRESS, length, key, 1));
        self.finish()
    }

    fn fill(&mut self, side: usize) -> Vec<u8> {
        let mut bytes = vec![0; SIZE as usize];
        self.random.fill(&mut bytes);
        (self.gpus[side].gpu).write_bar(cnuas_gpu::MEMORY_BAR, self.memories[side].1, &bytes);
        bytes
    }

    fn bytes(&mut self, side: usize) -> Vec<u8> {
        self.gpus[side].device_bytes(self.memories[side].1, SIZE)
    }

    fn link(&self, side: usize) -> cnuasgpu_link {
        self.gpus[side].gpu.status().link
    }
}

#[test]
fn each_byte_arrives_exactly_once_whatever_the_cable_does() {
    for seed in 0..40 {
        let (mut pair, mut written) = (Pair::new(seed as u8 % 4 * 4, seed), 0);
        for _ in 0..4 {
            let (length, from) = (pair.random.usize(1..=SIZE as usize), pair.random.usize(..2));
            let (source, mut expected) = (pair.fill(from), pair.fill(1 - from));
            expected[..length].copy_from_slice(&source[..length]);
            assert_eq!(
                pair.copy([WRITE, READ][from], length as u64, KEY),
                CNUASGPU_DONE,
                "seed {seed}"
            );
            assert!(pair.bytes(1 - from) == expected, "seed {seed}");
            written += length as u64 * u64::from(from == 0);
        }
        assert_eq!(pair.link(1).bytes_received, written, "seed {seed}");
        assert!(pair.faults != 0 || pair.link(0).retransmissions == 0);
    }
}

#[test]
fn a_late_duplicate_does_not_undo_a_newer_write() {
    let mut pair = Pair::new(0, 0);
    pair.gpus[0].post(0, &link_copy(WRITE, ADDRESS, SIZE, KEY, 1));
    let now = pair.gpus[0].now;
    pair.gpus[0].turn();
    let old = Vec::from_iter(std::iter::from_fn(|| pair.gpus[0].gpu.transmit(now)));
    assert_eq!(pair.finish(), CNUASGPU_DONE);
    let new = pair.fill(0);
    assert_eq!(pair.copy(WRITE, SIZE, KEY), CNUASGPU_DONE);
    pair.cable[1].extend(old);
    pair.turn();
    assert!(pair.bytes(1) == new);
}

#[test]
fn only_an_export_opens_memory_and_only_its_owner_ends_it() {
    let mut pair = Pair::new(0, 0);
    let (secret, own) = (pair.fill(1), pair.fill(0));
    let revoke = |key: u64| work(CNUASGPU_OP_LINK_REVOKE, 0, key);
    for (key, flags) in [(1, CNUASGPU_LINK_READABLE), (2, CNUASGPU_LINK_WRITABLE)] {
        assert_eq!(
            pair.gpus[1].run(0, &export(ADDRESS, 9000, key, flags)).0,
            CNUASGPU_DONE
        );
    }
    for (operation, length, key) in [
        (WRITE, 1, 1),
        (READ, 1, 2),
        (READ, 9001, 1),
        (WRITE, 9001, 2),
        (READ, 1, 3),
    ] {
        assert_eq!(pair.copy(operation, length, key), CNUASGPU_REFUSED);
    }
    assert_eq!(
        pair.gpus[1].run(0, &export(ADDRESS, 1, 1, 0)).0,
        CNUASGPU_BAD_WORK
    );
    assert_eq!(
        pair.gpus[1].run(1, &export(ADDRESS, 1, 4, BOTH_WAYS)).0,
        CNUASGPU_BAD_ADDRESS
    );
    assert_eq!(pair.gpus[1].run(1, &revoke(1)).0, CNUASGPU_BAD_WORK);
    assert_eq!(pair.gpus[1].run(0, &revoke(1)).0, CNUASGPU_DONE);
    assert_eq!(pair.copy(READ, 1, 1), CNUASGPU_REFUSED);

    // New memory at the same address is not exported.
    pair.gpus[1].must::<()>(CNUASGPU_CMD_DESTROY_MAPPING, [pair.memories[1].0, 0]);
    pair.gpus[1].allocate(0, ADDRESS, SIZE);
    assert_eq!(pair.copy(READ, 1, KEY), CNUASGPU_REFUSED);
    assert!(pair.bytes(1) == secret && pair.bytes(0) == own);
}

#[test]
fn a_silent_peer_fails_a_copy_in_five_seconds_and_is_forgotten() {
    let mut pair = Pair::new(0, 0);
    assert_eq!(pair.copy(WRITE, 1, KEY), CNUASGPU_DONE);
    assert_eq!((pair.link(0).peer_count, pair.link(0).peers[0]), (1, 1));
    let start = pair.gpus[0].now;
    pair.faults = 100;
    assert_eq!(pair.copy(WRITE, SIZE, KEY), CNUASGPU_NO_ANSWER);
    assert_eq!((pair.gpus[0].now - start).as_secs(), 5);
    assert_eq!(pair.link(0).peer_count, 0);

    pair.gpus[0].post(0, &link_copy(READ, ADDRESS, SIZE, KEY, 1));
    pair.turn();
    pair.gpus[0].gpu.set_link(false, None, Duration::ZERO);
    assert_eq!(pair.finish(), CNUASGPU_LINK_DOWN);
    assert_eq!(pair.copy(READ, 1, KEY), CNUASGPU_LINK_DOWN);
}
