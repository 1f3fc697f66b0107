// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Objects, their limits, and resets.

use cnuas_gpu::{limits, MEMORY_BAR};
use cnuas_pci::Function;
use cnuas_uapi::abi::*;
use cnuasgpu_uapi::abi::*;

use crate::driver::{fill, Driver, DATA, MEMORY, PAGE};

const HERE: u64 = 0x7000_0000;

fn usage(driver: &mut Driver) -> cnuasgpu_usage {
    driver.must(CNUASGPU_CMD_QUERY_USAGE, ())
}

#[test]
fn the_gpu_describes_itself_and_its_processes() {
    let mut driver = Driver::new();
    let info: cnuasgpu_info = driver.must(CNUASGPU_CMD_QUERY_INFO, ());
    assert_eq!((info.gpu_id, info.memory_size), (7, MEMORY));
    driver.allocate(1, HERE, PAGE + 1);
    driver.map_host(1, 2 * HERE, &[DATA], 0);
    let process: cnuasgpu_process = driver.must(CNUASGPU_CMD_QUERY_PROCESS, 1u32);
    assert_eq!((process.pid, process.memory_used), (101, 2 * PAGE));
    let beyond = driver.command::<()>(CNUASGPU_CMD_QUERY_PROCESS, 2u32);
    assert_eq!(beyond, Err(CNUAS_STATUS_NO_OBJECT));
    let usage = usage(&mut driver);
    assert_eq!((usage.contexts, usage.memory_used), (2, 2 * PAGE));
}

#[test]
fn memory_runs_out_cleanly_and_comes_back_zeroed() {
    let mut driver = Driver::new();
    let (number, _) = driver.allocate(0, HERE, MEMORY);
    for length in [1, MEMORY + 1, u64::MAX] {
        let outcome = driver.command::<()>(CNUASGPU_CMD_CREATE_BUFFER, [99, length]);
        assert_eq!(outcome, Err(CNUAS_STATUS_NO_RESOURCES));
    }
    driver.run(0, &fill(HERE, 2 * PAGE, u32::MAX));
    driver.must::<()>(CNUASGPU_CMD_DESTROY_MAPPING, number);
    driver.must::<()>(CNUASGPU_CMD_DESTROY_BUFFER, number);
    // Even what is written while the memory is free must not reach its next owner.
    driver.gpu.write_bar(MEMORY_BAR, PAGE, &[1; 8]);
    let (_, offset) = driver.allocate(1, HERE, MEMORY);
    assert_eq!(
        driver.device_bytes(offset, 2 * PAGE),
        [0; 2 * PAGE as usize]
    );
}

#[test]
fn an_object_stays_while_another_needs_it() {
    let mut driver = Driver::new();
    let (number, _) = driver.allocate(1, HERE, PAGE);
    let mut destroy = |opcode, number: u32| driver.command::<()>(opcode, number);
    assert_eq!(
        destroy(CNUASGPU_CMD_DESTROY_BUFFER, number),
        Err(CNUAS_STATUS_IN_USE)
    );
    assert_eq!(destroy(CNUASGPU_CMD_DESTROY_MAPPING, number), Ok(()));
    assert_eq!(
        destroy(CNUASGPU_CMD_DESTROY_CONTEXT, 1),
        Err(CNUAS_STATUS_IN_USE)
    );
    assert_eq!(destroy(CNUASGPU_CMD_DESTROY_STREAM, 1), Ok(()));
    assert_eq!(destroy(CNUASGPU_CMD_DESTROY_CONTEXT, 1), Ok(()));
    assert_eq!(destroy(CNUASGPU_CMD_DESTROY_BUFFER, number), Ok(()));
    assert_eq!(
        destroy(CNUASGPU_CMD_DESTROY_BUFFER, number),
        Err(CNUAS_STATUS_NO_OBJECT)
    );
}

#[test]
fn a_mapping_needs_free_addresses_and_memory_behind_them() {
    let mut driver = Driver::new();
    let (buffer, _) = driver.allocate(0, HERE, PAGE);
    for (address, offset, length, status) in [
        (HERE - 1, 0, 2, CNUAS_STATUS_IN_USE),
        (HERE + PAGE - 1, 0, 1, CNUAS_STATUS_IN_USE),
        (0, 0, 1, CNUAS_STATUS_INVALID),
        (1, 0, 0, CNUAS_STATUS_INVALID),
        (1, 1, PAGE, CNUAS_STATUS_INVALID),
        (1, u64::MAX, 2, CNUAS_STATUS_INVALID),
        (u64::MAX, 0, 1, CNUAS_STATUS_INVALID),
        (HERE - 1, 0, 1, CNUAS_STATUS_OK),
        (HERE + PAGE, 0, PAGE, CNUAS_STATUS_OK),
    ] {
        let mapping = cnuasgpu_create_mapping {
            memory: buffer,
            offset,
            ..driver.mapping(0, address, length)
        };
        let outcome = driver.command::<()>(CNUASGPU_CMD_CREATE_MAPPING, mapping);
        assert_eq!(outcome.err().unwrap_or(0), status, "{address:#x}");
    }
}

#[test]
fn a_refused_command_drops_the_page_lists_that_it_names() {
    let mut driver = Driver::new();
    let lists = [(); 3].map(|()| driver.load_pages(&[DATA]));
    let stream = [9, 0, lists[0], lists[1], 3, 0];
    assert!(driver
        .command::<()>(CNUASGPU_CMD_CREATE_STREAM, stream)
        .is_err());
    let mapping = cnuasgpu_create_mapping {
        kind: CNUASGPU_MAPPING_HOST,
        memory: lists[2],
        ..driver.mapping(5, HERE, 1)
    };
    assert!(driver
        .command::<()>(CNUASGPU_CMD_CREATE_MAPPING, mapping)
        .is_err());
    for list in lists {
        let outcome = driver.command::<()>(CNUAS_CMD_DROP_PAGES, list);
        assert_eq!(outcome, Err(CNUAS_STATUS_NO_OBJECT));
    }
}

#[test]
fn contexts_are_limited() {
    let mut driver = Driver::new();
    let mut create =
        |context: usize| driver.command::<()>(CNUASGPU_CMD_CREATE_CONTEXT, context as u32);
    assert_eq!(create(1), Err(CNUAS_STATUS_IN_USE));
    (2..limits::CONTEXTS).for_each(|context| create(context).unwrap());
    assert_eq!(create(limits::CONTEXTS), Err(CNUAS_STATUS_NO_RESOURCES));
}

#[test]
fn a_reset_destroys_everything() {
    let mut driver = Driver::new();
    driver.allocate(0, HERE, PAGE);
    driver.write_register(CNUAS_REG_RESET, 0);
    assert_eq!(driver.read_register(CNUAS_REG_RESET), 1);
    driver.write_register(CNUAS_REG_COMMAND_LOW, crate::driver::COMMANDS as u32);
    assert_eq!(usage(&mut driver), cnuasgpu_usage::default());
}
