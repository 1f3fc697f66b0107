// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The order of work, its completions, and rings that a program has broken.

use cnuas_pci::bus::Bus;
use cnuas_pci::Function;
use cnuas_uapi::ring::control;
use cnuasgpu_uapi::abi::*;

use crate::driver::{fill, work, Driver, ENTRIES, PAGE, RINGS};

const DEVICE: u64 = 0x7000_0000;

fn mark() -> cnuasgpu_work {
    work(CNUASGPU_OP_MARK, 0, ())
}

fn wait(stream: u32, completions: u32) -> cnuasgpu_work {
    work(CNUASGPU_OP_WAIT, 0, [stream, completions])
}

#[test]
fn a_stream_waits_for_another_until_that_gets_there_or_goes() {
    let mut driver = Driver::new();
    driver.post(0, &wait(2, 2));
    driver.post(0, &wait(2, 3));
    driver.run(2, &mark());
    assert!(driver.poll(0).is_none() && !driver.gpu.has_work());
    driver.run(2, &mark());
    assert!(driver.poll(0).is_some() && driver.poll(0).is_none());
    driver.must::<()>(CNUASGPU_CMD_DESTROY_STREAM, 2u32);
    assert!(driver.poll(0).is_some());
}

#[test]
fn a_stream_of_another_context_cannot_be_watched() {
    assert_eq!(Driver::new().run(0, &wait(1, 5)).0, CNUASGPU_DONE);
}

#[test]
fn a_long_transfer_does_not_hold_up_other_streams_and_takes_time() {
    let mut driver = Driver::new();
    driver.allocate(0, DEVICE, 8 << 20);
    driver.post(0, &mark());
    driver.post(0, &fill(DEVICE, 8 << 20, 0));
    driver.post(1, &mark());
    driver.run_for(100);
    let [start, end, other] = [0, 0, 1].map(|stream| driver.poll(stream).unwrap().time);
    assert!(start < end && other < end);
}

#[test]
fn unknown_work_fails_and_the_stream_goes_on() {
    let mut driver = Driver::new();
    let with_reserved = cnuasgpu_work {
        reserved: 1,
        ..mark()
    };
    for bad in [
        work(0, 0, ()),
        work(CNUASGPU_OP_MARK, 1, ()),
        work(CNUASGPU_OP_MARK, 0, 1u8),
        work(CNUASGPU_OP_FILL, 0, [0, 0, u64::MAX]),
        work(CNUASGPU_OP_LAUNCH, 999, ()),
        with_reserved,
    ] {
        assert_eq!(driver.run(0, &bad).0, CNUASGPU_BAD_WORK);
        assert_eq!(driver.run(0, &mark()).0, CNUASGPU_DONE);
    }
}

#[test]
fn only_an_armed_ring_interrupts_and_only_once() {
    let mut driver = Driver::new();
    let mut interrupts_for_a_mark = |arm| {
        let word = RINGS + PAGE + control::ARM_NEXT as u64;
        driver.machine.store(word, arm).unwrap();
        driver.machine.interrupts.take();
        driver.run(0, &mark());
        driver.machine.interrupts.take()
    };
    assert!(interrupts_for_a_mark(0).is_empty());
    assert_eq!(interrupts_for_a_mark(1), [CNUASGPU_VECTOR_STREAMS as u16]);
    assert!(interrupts_for_a_mark(1).is_empty());
}

#[test]
fn a_broken_ring_stops_only_its_own_stream() {
    let mut driver = Driver::new();
    driver.machine.store(RINGS, ENTRIES + 1).unwrap();
    driver.post(0, &mark());
    for _ in 0..=ENTRIES {
        driver.post(2, &mark());
        driver.run_for(10);
    }
    assert_eq!(driver.run(1, &mark()).0, CNUASGPU_DONE);
    assert!(driver.poll(0).is_none() && !driver.gpu.has_work());
    assert_eq!(
        std::iter::from_fn(|| driver.poll(2)).count(),
        ENTRIES as usize
    );
}

#[test]
fn without_bus_mastering_work_waits() {
    let mut driver = Driver::new();
    driver.gpu.write_config(4, &[0b010]);
    driver.post(0, &mark());
    driver.run_for(10);
    assert!(driver.poll(0).is_none());
    driver.gpu.write_config(4, &[0b110]);
    driver.run_for(10);
    assert!(driver.poll(0).is_some());
}
