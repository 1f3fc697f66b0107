// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The server against an independent client, and against bad input.

#![cfg(test)]

mod bad_input;
mod machine;
mod payloads;
mod peer;

use std::fs::File;

use cnuas_pci::config::{Bar, ConfigSpace, ExpressLink, FunctionDescription, Msix};
use cnuas_pci::Function;
use cnuas_vfio_user::GuestBus;
use rustix::fs::{fcntl_add_seals, memfd_create, MemfdFlags, SealFlags};

const DESCRIPTION: FunctionDescription = FunctionDescription {
    vendor: 0x1af4,
    device: 0x10ff,
    class: 0xff_00_00,
    revision: 0,
    bars: [
        None,
        Some(Bar {
            size: 8192,
            is_prefetchable: false,
        }),
        None,
    ],
    msix: Msix {
        vectors: 4,
        bar: 2,
        table_offset: 0,
        pending_offset: 64,
    },
    link: ExpressLink {
        generation: 1,
        lanes: 1,
    },
};

/// A function whose registers keep what is written. A write to BAR 2 also raises the vector in its
/// first byte, and is copied to guest memory at the same offset.
struct EchoFunction {
    guest: GuestBus,
    config: ConfigSpace,
    bar: [u8; 8192],
    writes: usize,
}

impl EchoFunction {
    fn new() -> Self {
        Self {
            guest: GuestBus::default(),
            config: ConfigSpace::new(DESCRIPTION),
            bar: [0; 8192],
            writes: 0,
        }
    }
}

fn at(registers: &mut [u8], offset: u64, len: usize) -> &mut [u8] {
    &mut registers[usize::try_from(offset).unwrap()..][..len]
}

impl Function for EchoFunction {
    type Bus = GuestBus;

    fn bus_mut(&mut self) -> &mut GuestBus {
        &mut self.guest
    }

    fn config(&self) -> &ConfigSpace {
        &self.config
    }

    fn write_config(&mut self, offset: u64, data: &[u8]) {
        self.config.write(offset, data);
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
        self.config.reset();
    }
}

fn ram(size: u64) -> File {
    let file = File::from(memfd_create("ram", MemfdFlags::ALLOW_SEALING).unwrap());
    file.set_len(size).unwrap();
    fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();
    file
}
