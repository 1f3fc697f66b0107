// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The server against an independent client, and against bad input.

#![cfg(test)]

mod bad_input;
mod payloads;
mod peer;

use std::fs::File;

use cnuas_vfio_user::{Device, Guest};
use rustix::fs::{fcntl_add_seals, memfd_create, MemfdFlags, SealFlags};

/// Registers that keep what is written. A write to BAR 2 also raises the vector that it names and
/// lands in guest memory at the same offset.
struct Echo {
    guest: Guest,
    config: [u8; 256],
    bar: [u8; 8192],
    writes: usize,
}

impl Echo {
    fn new() -> Self {
        Self {
            guest: Guest::default(),
            config: [0; 256],
            bar: [0; 8192],
            writes: 0,
        }
    }
}

fn at(registers: &mut [u8], offset: u64, len: usize) -> &mut [u8] {
    &mut registers[usize::try_from(offset).unwrap()..][..len]
}

impl Device for Echo {
    const CONFIG_SIZE: usize = 256;
    const BAR_SIZES: [u64; 6] = [0, 0, 8192, 0, 0, 0];
    const VECTORS: u16 = 4;

    fn guest(&mut self) -> &mut Guest {
        &mut self.guest
    }

    fn read_config(&mut self, offset: u64, data: &mut [u8]) {
        data.copy_from_slice(at(&mut self.config, offset, data.len()));
    }

    fn write_config(&mut self, offset: u64, data: &[u8]) {
        at(&mut self.config, offset, data.len()).copy_from_slice(data);
    }

    fn read_bar(&mut self, bar: usize, offset: u64, data: &mut [u8]) {
        assert_eq!(bar, 2);
        data.copy_from_slice(at(&mut self.bar, offset, data.len()));
    }

    fn write_bar(&mut self, bar: usize, offset: u64, data: &[u8]) {
        assert_eq!(bar, 2);
        at(&mut self.bar, offset, data.len()).copy_from_slice(data);
        self.writes += 1;
        let _ = self.guest.memory.write(offset, data);
        self.guest.interrupts.raise(data[0].into());
    }

    fn reset(&mut self) {
        self.bar.fill(0);
    }
}

fn ram(size: u64) -> File {
    let file = File::from(memfd_create("ram", MemfdFlags::ALLOW_SEALING).unwrap());
    file.set_len(size).unwrap();
    fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();
    file
}
