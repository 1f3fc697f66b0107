// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The memory that kernels see. A device pointer is an address in it, and so needs no translation.
//!
//! ```text
//! 0   64 KiB       2^32      2^33                     2^45                     2^46
//! |   | variables  | launch  | stack  stack  stack …  | allocation   allocation … |
//! ```
//!
//! All that lies between these parts is inaccessible. Wasmtime turns a fault there into a trap.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::ptr::{self, null_mut};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use cnuas_gpu::runner_protocol::{DeviceRange, DEVICE_ADDRESSES};
use cnuasgpu_uapi::abi::cnuasgpu_grid;
use rustix::mm::{mmap, mmap_anonymous, MapFlags, ProtFlags};
use wasmtime::unix::StoreExt;
use wasmtime::{format_err, Config, LinearMemory, MemoryCreator, MemoryType, Store};

/// Where a kernel finds its dimensions and its parameters, and notes its [`Position`].
pub const LAUNCH_RECORD: u64 = 1 << 32;
/// The address of no fault, or of one that lies outside the address space.
pub const UNKNOWN_ADDRESS: u64 = u64::MAX;

const PAGE: u64 = 4096;
const SIZE: u64 = DEVICE_ADDRESSES.end;
const GUARD: u64 = 1 << 16;
const STACKS: u64 = 1 << 33;
const STACK_SIZE: u64 = 64 << 10;
/// Stacks lie so far apart that even a huge frame cannot reach from one into another.
const STACK_SPACING: u64 = 1 << 32;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const PRIVATE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// The last thread that an entry point has started.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Position {
    pub block: u32,
    /// The thread's y and z, as one number.
    pub row: u32,
    pub x: u32,
}

#[repr(C)]
struct LaunchRecord {
    grid: cnuasgpu_grid,
    position: Position,
}

/// # Invariants
///
/// The `SIZE + GUARD` bytes at `base` stay reserved for as long as the process lives. No reference
/// points into them.
pub struct AddressSpace {
    base: usize,
    /// The device memory that is mapped, by its addresses.
    mapped: Mutex<BTreeMap<u64, DeviceRange>>,
    fault: AtomicU64,
}

impl AddressSpace {
    pub fn reserve() -> io::Result<Arc<Self>> {
        let length = usize::try_from(SIZE + GUARD).map_err(io::Error::other)?;
        // SAFETY: The kernel chooses the place, so nothing is replaced.
        let base = unsafe { mmap_anonymous(null_mut(), length, ProtFlags::empty(), PRIVATE) }?;
        let space = Self {
            base: base.expose_provenance(),
            mapped: Mutex::default(),
            fault: AtomicU64::new(UNKNOWN_ADDRESS),
        };
        space.open(LAUNCH_RECORD..LAUNCH_RECORD + PAGE)?;
        Ok(Arc::new(space))
    }

    /// Makes this the memory of every instance.
    pub fn install(self: &Arc<Self>, config: &mut Config) {
        config
            .with_host_memory(Arc::new(View(self.clone())))
            .memory_reservation(SIZE)
            .memory_guard_size(GUARD)
            .memory_may_move(false)
            .memory_init_cow(false)
            .guard_before_linear_memory(false);
    }

    /// Has the faults of the code in `store` noted for [`Self::take_fault`].
    pub fn watch<T>(self: &Arc<Self>, store: &mut Store<T>) {
        let space = self.clone();
        let handler = move |signal, info: *const libc::siginfo_t, _| {
            if signal == libc::SIGSEGV {
                // SAFETY: Wasmtime passes on the kernel's description, which has an address.
                let address = unsafe { (*info).si_addr() }.addr().wrapping_sub(space.base) as u64;
                let address = if address < SIZE {
                    address
                } else {
                    UNKNOWN_ADDRESS
                };
                space.fault.store(address, Ordering::Relaxed);
            }
            false
        };
        // SAFETY: The handler only stores to an atomic, and leaves the signal to Wasmtime.
        unsafe { store.set_signal_handler(handler) };
    }

    /// The address of the last fault.
    pub fn take_fault(&self) -> u64 {
        self.fault.swap(UNKNOWN_ADDRESS, Ordering::Relaxed)
    }

    /// The stack of a block's thread with this number.
    pub fn stack(thread: u32) -> Range<u64> {
        let top = STACKS + (u64::from(thread) + 1) * STACK_SPACING;
        top - STACK_SIZE..top
    }

    /// Whether `address` lies in the gap below that thread's stack.
    pub fn is_below_stack(thread: u32, address: u64) -> bool {
        let stack = Self::stack(thread);
        (stack.end - STACK_SPACING..stack.start).contains(&address)
    }

    /// Puts zeroed memory at `addresses`.
    pub fn open(&self, addresses: Range<u64>) -> io::Result<()> {
        self.map_anonymous(addresses, READ_WRITE)
    }

    pub fn write_launch_record(&self, grid: cnuasgpu_grid) -> io::Result<()> {
        let position = Position::default();
        // SAFETY: The record's page has been open since the start, and any bytes are a record.
        unsafe {
            self.launch_record()?
                .write_volatile(LaunchRecord { grid, position })
        };
        Ok(())
    }

    /// Where the kernel says that it has come to.
    pub fn position(&self) -> io::Result<Position> {
        // SAFETY: As above.
        Ok(unsafe { self.launch_record()?.read_volatile() }.position)
    }

    fn launch_record(&self) -> io::Result<*mut LaunchRecord> {
        const { assert!(size_of::<LaunchRecord>() as u64 <= PAGE) };
        Ok(self
            .locate(&(LAUNCH_RECORD..LAUNCH_RECORD + PAGE))?
            .0
            .cast())
    }

    /// Leaves exactly `ranges` of the GPU's memory, which is the standard input, mapped.
    pub fn map_device_memory(&self, ranges: impl Iterator<Item = DeviceRange>) -> io::Result<()> {
        let mut mapped = self.mapped.lock().unwrap_or_else(PoisonError::into_inner);
        let wanted = BTreeMap::from_iter(ranges.map(|it| (it.address, it)));
        let gone = Vec::from_iter(mapped.extract_if(.., |at, range| wanted.get(at) != Some(range)));
        for (address, _) in gone {
            // Linux frees a page table only if all of its range is replaced at once.
            let before = mapped.range(..address).next_back();
            let start = before.map_or(DEVICE_ADDRESSES.start, |(at, it)| at + it.length);
            let end = mapped.range(address..).next().map_or(SIZE, |it| *it.0);
            self.map_anonymous(start..end, ProtFlags::empty())?;
        }
        for (&address, range) in wanted.iter().filter(|it| !mapped.contains_key(it.0)) {
            let (start, length) = self.locate(&(address..address.saturating_add(range.length)))?;
            let flags = MapFlags::SHARED | MapFlags::FIXED;
            // SAFETY: By the invariant, the pages that this replaces hold nothing of Rust's.
            unsafe { mmap(start, length, READ_WRITE, flags, io::stdin(), range.offset) }?;
        }
        *mapped = wanted;
        Ok(())
    }

    fn map_anonymous(&self, addresses: Range<u64>, rights: ProtFlags) -> io::Result<()> {
        if !addresses.is_empty() {
            let (start, length) = self.locate(&addresses)?;
            // SAFETY: By the invariant, the pages that this replaces hold nothing of Rust's.
            unsafe { mmap_anonymous(start, length, rights, PRIVATE | MapFlags::FIXED) }?;
        }
        Ok(())
    }

    /// The start and the length of `addresses` in the process, if they are within the space.
    fn locate(&self, addresses: &Range<u64>) -> io::Result<(*mut std::ffi::c_void, usize)> {
        match (
            usize::try_from(addresses.start),
            usize::try_from(addresses.end),
        ) {
            (Ok(start), Ok(end)) if start <= end && addresses.end <= SIZE => Ok((
                ptr::with_exposed_provenance_mut(self.base + start),
                end - start,
            )),
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }
}

/// One instance's view of the address space. The threads of a block share their memory this way.
struct View(Arc<AddressSpace>);

// SAFETY: The reservation and its guard have the sizes that `install` has configured. Wasmtime's own
// code touches the memory only to store an object's data, which CnuasIR keeps among its variables.
// All instances run on one thread.
unsafe impl MemoryCreator for View {
    fn new_memory(
        &self,
        _: MemoryType,
        _: usize,
        _: Option<usize>,
        _: Option<usize>,
        _: usize,
    ) -> Result<Box<dyn LinearMemory>, String> {
        Ok(Box::new(Self(self.0.clone())))
    }
}

// SAFETY: The memory never moves or shrinks. Only generated code reaches its inaccessible parts.
unsafe impl LinearMemory for View {
    fn byte_size(&self) -> usize {
        SIZE.try_into().unwrap_or(0)
    }

    fn byte_capacity(&self) -> usize {
        self.byte_size()
    }

    fn grow_to(&mut self, _: usize) -> wasmtime::Result<()> {
        Err(format_err!("a kernel cannot grow its memory"))
    }

    fn as_ptr(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.0.base)
    }
}
