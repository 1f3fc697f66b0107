// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The QEMU plugin that tells an adapter where its guest's translated code is.
//!
//! `-plugin libcnuas_qemu_plugin.so,adapter=SOCKET` makes a [`CodeMap`] for each file of guest RAM,
//! and sends it to that adapter. Repeat `adapter=` for each adapter of the guest. The plugin runs
//! only when QEMU translates code, and adds nothing to the translated code. Under KVM it never
//! runs.

#[allow(unsafe_code)]
mod qemu;

use std::collections::BTreeSet;
use std::error::Error;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use cnuas_code_map::CodeMap;
use procfs::process::{MMPermissions, MMapPath, Process};

/// The start of the path that `/proc/self/maps` shows for QEMU's `memory-backend-memfd`.
const RAM_NAME: &str = "/memfd:memory-backend-memfd";

const PAGE_SIZE: u64 = 4096;
/// The most entries of [`Plugin::ram_bases`]. Each file of RAM needs one or two.
const MAX_RAM_BASES: usize = 256;

/// An instruction that QEMU is translating.
struct Instruction {
    virtual_address: u64,
    /// The address of its first byte in QEMU's own address space.
    host_address: u64,
    size: u64,
}

/// A file of guest RAM, and where it is in QEMU's address space.
struct RamFile {
    host_addresses: Range<u64>,
    code: CodeMap,
}

struct Plugin {
    ram: Vec<RamFile>,
    /// The offsets from guest physical address to host address that have been seen. Each contiguous
    /// range of RAM, such as the one below 4 GiB, has its own.
    ram_bases: Mutex<BTreeSet<u64>>,
}

impl Plugin {
    /// Creates and sends the code maps. When QEMU calls this, it has mapped the guest's RAM, and
    /// has not translated anything yet.
    fn install(arguments: &[String]) -> Result<Self, Box<dyn Error>> {
        let adapter = |argument: &String| {
            let socket = argument.strip_prefix("adapter=").map(PathBuf::from);
            socket.ok_or_else(|| format!("{argument:?} is not adapter=SOCKET"))
        };
        let adapters: Vec<_> = arguments.iter().map(adapter).collect::<Result<_, _>>()?;
        let mut ram = Vec::new();
        for mapping in Process::myself()?.maps()? {
            let is_ram = matches!(&mapping.pathname, MMapPath::Path(path)
                if path.to_string_lossy().starts_with(RAM_NAME));
            if !is_ram || !mapping.perms.contains(MMPermissions::SHARED) || mapping.offset != 0 {
                continue;
            }
            let (start, end) = mapping.address;
            let (code, file) = CodeMap::create(mapping.inode, end - start)?;
            for adapter in &adapters {
                // This is not fatal. An adapter without the map is only slower, and if the adapter
                // does not exist, QEMU will report that itself.
                if let Err(error) = cnuas_code_map::send(adapter, &file) {
                    qemu::report(format_args!("cannot reach {}: {error}", adapter.display()));
                }
            }
            let host_addresses = start..end;
            ram.push(RamFile {
                host_addresses,
                code,
            });
        }
        let ram_bases = Mutex::default();
        Ok(Self { ram, ram_bases })
    }

    /// Marks the bytes of an instruction. `physical_address` walks the guest's page tables.
    ///
    /// An instruction can cross into another page. QEMU tells only the physical address of that
    /// second page, and not its host address. So those bytes are marked at every offset in
    /// `ram_bases`. An extra mark is harmless.
    fn mark_instruction(&self, code: &Instruction, physical_address: impl Fn(u64) -> Option<u64>) {
        let head = code.size.min(PAGE_SIZE - code.virtual_address % PAGE_SIZE);
        self.mark(code.host_address, head);
        if head == code.size {
            return;
        }
        let mut bases = self
            .ram_bases
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if bases.len() < MAX_RAM_BASES {
            let first = physical_address(code.virtual_address);
            bases.extend(first.map(|first| code.host_address.wrapping_sub(first)));
        }
        if let Some(tail) = physical_address(code.virtual_address.wrapping_add(head)) {
            for base in bases.iter() {
                self.mark(base.wrapping_add(tail), code.size - head);
            }
        }
    }

    /// Marks bytes within one page. Does nothing if the page is not in shared RAM, such as a page
    /// of ROM, because no adapter can write it.
    fn mark(&self, host_address: u64, size: u64) {
        let mut files = self.ram.iter();
        if let Some(ram) = files.find(|ram| ram.host_addresses.contains(&host_address)) {
            let offset = host_address - ram.host_addresses.start;
            ram.code.mark(offset..offset + size);
        }
    }
}
