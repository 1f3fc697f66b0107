// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The copy engine.

use cnuas_gpu::MEMORY_BAR;
use cnuas_pci::bus::Bus;
use cnuas_pci::Function;
use cnuasgpu_uapi::abi::*;

use crate::driver::{copy, fill, Driver, DATA, PAGE, RAM};

const DEVICE: u64 = 0x7000_0000;
const HOST: u64 = 1 << 63;
const DONE: (u32, u64) = (CNUASGPU_DONE, 0);
/// Each half is longer than what the engine moves in one turn.
const SIZE: u64 = 3 << 20;

/// Pages of RAM, of which some follow each other and some do not.
fn scattered_pages(random: &mut fastrand::Rng) -> Vec<u64> {
    let pages: Vec<_> = (DATA..DATA + SIZE).step_by(PAGE as usize).collect();
    let mut runs: Vec<_> = pages.chunks(3).collect();
    random.shuffle(&mut runs);
    runs.concat()
}

#[test]
fn copies_and_fills_of_any_size_and_alignment_match_a_model() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut driver, pages) = (Driver::new(), scattered_pages(&mut random));
    let (_, offset) = driver.allocate(0, DEVICE, SIZE);
    driver.map_host(0, HOST, &pages, CNUASGPU_MAP_WRITE);
    let mut model = [vec![0u8; SIZE as usize], vec![0; SIZE as usize]];
    random.fill(&mut model[0]);
    driver.gpu.write_bar(MEMORY_BAR, offset, &model[0]);

    let (half, mut host_reads, mut host_writes) = (SIZE / 2, 0, 0);
    for _ in 0..100 {
        let length = random.u64(..=half) >> random.choice([0, 6, 16]).unwrap();
        let (to_side, from_side, to_half) = (random.usize(..2), random.usize(..2), random.u64(..2));
        let to = to_half * half + random.u64(..=half - length);
        let from = (1 - to_half) * half + random.u64(..=half - length);
        let (destination, pattern) = ([DEVICE, HOST][to_side] + to, random.u32(..));
        let (work, data) = if random.u8(..4) == 0 {
            let data = pattern.to_le_bytes().repeat(length.div_ceil(4) as usize);
            (fill(destination, length, pattern), data)
        } else {
            host_reads += length * from_side as u64;
            let data = model[from_side][from as usize..].to_vec();
            (
                copy(destination, [DEVICE, HOST][from_side] + from, length),
                data,
            )
        };
        host_writes += length * to_side as u64;
        assert_eq!(driver.run(0, &work), DONE);
        model[to_side][to as usize..][..length as usize].copy_from_slice(&data[..length as usize]);
    }

    assert!(driver.device_bytes(offset, SIZE) == model[0]);
    for (page, expected) in pages.iter().zip(model[1].chunks(PAGE as usize)) {
        assert!(driver.machine.peek::<[u8; PAGE as usize]>(*page) == expected);
    }
    let usage: cnuasgpu_usage = driver.must(CNUASGPU_CMD_QUERY_USAGE, ());
    assert_eq!(
        (usage.bytes_to_device, usage.bytes_to_host),
        (host_reads, host_writes)
    );
}

#[test]
fn a_copy_that_leaves_its_range_names_the_address_and_changes_nothing() {
    let mut driver = Driver::new();
    let (_, offset) = driver.allocate(0, DEVICE, 100);
    driver.map_host(0, HOST, &[DATA], 0);
    driver.map_host(0, HOST + PAGE, &[RAM], CNUASGPU_MAP_WRITE);
    driver.machine.write(DATA, &[1; PAGE as usize]).unwrap();
    for (work, address) in [
        (copy(DEVICE, HOST, 101), DEVICE + 100),
        (copy(DEVICE - 1, HOST, 2), DEVICE - 1),
        (copy(DEVICE, HOST + PAGE - 1, 2), HOST + PAGE),
        (copy(DEVICE, HOST, u64::MAX), DEVICE + 100),
        (fill(DEVICE + 100, 1, 1), DEVICE + 100),
        // The first mapping is read-only, and there is no RAM behind the second.
        (copy(HOST, DEVICE, 1), HOST),
        (copy(DEVICE, HOST + PAGE, 1), HOST + PAGE),
        (copy(HOST + PAGE, DEVICE, 1), HOST + PAGE),
    ] {
        assert_eq!(driver.run(0, &work), (CNUASGPU_BAD_ADDRESS, address));
    }
    assert_eq!(driver.device_bytes(offset, PAGE), [0; PAGE as usize]);
    assert_eq!(driver.machine.peek::<u8>(DATA), 1);
}

#[test]
fn a_context_reaches_nothing_of_another() {
    let mut driver = Driver::new();
    driver.allocate(0, DEVICE, PAGE);
    driver.map_host(1, HOST, &[DATA], CNUASGPU_MAP_WRITE);
    assert_eq!(
        driver.run(1, &copy(HOST, DEVICE, 1)),
        (CNUASGPU_BAD_ADDRESS, DEVICE)
    );
    assert_eq!(
        driver.run(0, &copy(HOST, DEVICE, 1)),
        (CNUASGPU_BAD_ADDRESS, HOST)
    );
}

#[test]
fn destroying_a_mapping_stops_a_transfer_in_its_middle() {
    let mut driver = Driver::new();
    let pages: Vec<_> = (DATA..DATA + SIZE).step_by(PAGE as usize).collect();
    let mapping = driver.map_host(0, HOST, &pages, CNUASGPU_MAP_WRITE);
    driver.post(0, &fill(HOST, SIZE, u32::MAX));
    driver.turn();
    driver.must::<()>(CNUASGPU_CMD_DESTROY_MAPPING, mapping);
    driver.run_for(100);
    assert_eq!(driver.poll(0).unwrap().status, CNUASGPU_BAD_ADDRESS);
    let ends = [DATA, DATA + SIZE / 2].map(|at| driver.machine.peek::<u8>(at));
    assert_eq!(ends, [0xff, 0]);
}

#[test]
fn nothing_overtakes_a_write_that_qemu_has_yet_to_make() {
    let mut driver = Driver::new();
    driver.map_host(0, HOST, &[DATA], CNUASGPU_MAP_WRITE);
    driver.post(0, &fill(HOST, 8, 1));
    driver.turn();
    driver.machine.pending.set(1);
    driver.submit(CNUASGPU_CMD_QUERY_INFO, &[]);
    assert!(!driver.gpu.has_work() && driver.poll(0).is_none() && driver.status().is_none());
    driver.machine.pending.set(0);
    driver.run_for(100);
    assert!(driver.poll(0).is_some() && driver.status().is_some());
}
