// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The configuration space, the registers and the resets.

use crate::driver::Driver;
use crate::verbs::{Verbs, CQN};
use cnuas_nic::BAR_SIZES;
use cnuas_uapi::{abi::*, ring::Geometry};

fn config(driver: &Driver, offset: u64) -> u32 {
    let mut word = [0; 4];
    driver.nic.read_config(offset, &mut word);
    u32::from_le_bytes(word)
}

fn capability(driver: &Driver, id: u8) -> u64 {
    let next =
        |&offset: &u8| Some((config(driver, offset.into()) >> 8) as u8).filter(|&next| next != 0);
    let mut list = std::iter::successors(Some(config(driver, 0x34) as u8), next).map(u64::from);
    list.find(|&offset| config(driver, offset) as u8 == id)
        .unwrap()
}

#[test]
fn it_is_an_express_ethernet_function_with_msix() {
    let mut driver = Driver::probe(1);
    driver.nic.write_config(0, &[0; 4]);
    assert_eq!(config(&driver, 0), 0x10f8_1af4);
    assert_eq!(config(&driver, 8) >> 8, 0x02_00_00);
    assert_eq!(
        config(&driver, capability(&driver, 0x10) + 0x10) >> 16,
        0x105,
        "Gen5 x16"
    );
    assert_eq!(
        config(&driver, capability(&driver, 0x11)) >> 16,
        CNUAS_VECTORS - 1
    );
    assert_eq!(config(&driver, 0x100), 0);
    assert_eq!(config(&driver, u64::MAX), 0);
    assert_eq!(driver.read_register(CNUAS_REG_VERSION), CNUAS_HW_VERSION);
    assert_eq!(driver.read_register(CNUAS_REG_HEALTH), CNUAS_HEALTHY);
}

/// Guests' drivers and `lspci` see these values, so no change to the shared code may alter them.
#[test]
fn every_register_has_its_recorded_reset_value_and_writable_bits() {
    let recorded = [
        (0x00, 0x10f8_1af4, 0),
        (0x04, 0x0010_0000, 0x0406),
        (0x08, 0x0200_0001, 0),
        (0x0c, 0, 0xff),
        (0x10, 4, 0xffff_c000),
        (0x14, 0, !0),
        (0x18, 4, 0xffc0_0000),
        (0x1c, 0, !0),
        (0x2c, 0x10f8_1af4, 0),
        (0x34, 0x40, 0),
        (0x3c, 0, 0xff),
        (0x40, 0x0002_8010, 0),
        (0x44, 0x1000_8000, 0),
        (0x48, 0x2810, 0x7fff),
        (0x4c, 0x105, 0),
        (0x50, 0x0105_0000, 0xc3),
        (0x6c, 0x3e, 0),
        (0x80, 0x0007_0011, 0xc000_0000),
        (0x84, 0x1000, 0),
        (0x88, 0x2000, 0),
    ];
    let mut driver = Driver::probe(1);
    driver.nic.reset();
    let registers = (0..4096).step_by(4).map(|offset| {
        let value = config(&driver, offset);
        // Bit 15 of device control would reset the function.
        let flipped = value ^ if offset == 0x48 { !0x8000 } else { !0 };
        driver.nic.write_config(offset, &flipped.to_le_bytes());
        (offset, value, value ^ config(&driver, offset))
    });
    let in_use = registers.filter(|&(_, value, writable)| value | writable != 0);
    assert_eq!(in_use.collect::<Vec<_>>(), recorded);
}

#[test]
fn bars_give_their_sizes() {
    let mut driver = Driver::probe(1);
    for bar in [0, 2, 4] {
        let offset = 0x10 + 4 * bar as u64;
        driver.nic.write_config(offset, &[0xff; 8]);
        let mask =
            (u64::from(config(&driver, offset + 4)) << 32) | u64::from(config(&driver, offset));
        assert_eq!((mask & !0xf).wrapping_neg(), BAR_SIZES[bar]);
    }
}

#[test]
fn nothing_happens_without_bus_mastering() {
    let mut driver = Driver::probe(1);
    driver.nic.write_config(4, &[0b010, 0]);
    assert_eq!(driver.submit(CNUAS_CMD_QUERY_PORT, &[], 0), None);
}

#[test]
fn a_reset_is_counted_and_destroys_everything() {
    let mut driver = Verbs::open(1).driver;
    let resets = driver.read_register(CNUAS_REG_RESET);
    driver.write_register(CNUAS_REG_RESET, 1);
    assert_eq!(driver.read_register(CNUAS_REG_RESET), resets + 1);
    assert_eq!(driver.submit(CNUAS_CMD_QUERY_PORT, &[], 0), None);
    driver.attach_command_queue();
    assert_eq!(
        driver.run_on(CNUAS_CMD_DESTROY_CQ, CQN),
        Err(CNUAS_STATUS_NO_OBJECT)
    );
    assert_eq!(
        driver.run_on(CNUAS_CMD_DESTROY_EQ, 0),
        Err(CNUAS_STATUS_NO_OBJECT)
    );
}

#[test]
fn a_function_level_reset_also_clears_the_configuration() {
    let mut driver = Driver::probe(1);
    let (resets, control) = (
        driver.read_register(CNUAS_REG_RESET),
        capability(&driver, 0x10) + 8,
    );
    driver.nic.write_config(control, &0x8000u16.to_le_bytes());
    assert_eq!(driver.read_register(CNUAS_REG_RESET), resets + 1);
    assert_eq!(
        (config(&driver, 4) & 0xffff, config(&driver, control)),
        (0, 0x2810)
    );
}

#[test]
fn it_is_dead_from_an_abrupt_stop_until_a_driver_starts_again() {
    let stops: [fn(&mut Driver); 3] = [
        |driver| driver.write_register(CNUAS_REG_RESET, 0),
        |driver| driver.nic.write_config(4, &[0, 0]),
        |driver| {
            let control = capability(driver, 0x10) + 8;
            driver.nic.write_config(control, &0x8000u16.to_le_bytes());
        },
    ];
    for stop in stops {
        let mut driver = Driver::probe(1);
        assert!(!driver.nic.is_dead());
        stop(&mut driver);
        assert!(driver.nic.is_dead());
        driver.write_register(CNUAS_REG_RESET, 0);
        assert!(driver.nic.is_dead());

        driver.nic.write_config(4, &[0b110, 0]);
        driver.attach_command_queue();
        driver.create_event_queue(Geometry::of::<cnuas_eqe>(4).unwrap());
        assert!(!driver.nic.is_dead());
        // An orderly unbind.
        driver.run_on(CNUAS_CMD_DESTROY_EQ, 0).unwrap();
        stop(&mut driver);
        assert!(!driver.nic.is_dead());
    }
}

#[test]
fn it_is_not_dead_after_a_reboot() {
    let mut driver = Driver::probe(1);
    driver.write_register(CNUAS_REG_RESET, 0);
    driver.nic.reset();
    assert!(!driver.nic.is_dead());
}
