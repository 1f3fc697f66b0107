// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! GPUs, and the calls that take an open device.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::{check, fetch, sys, Failure, Result, Stream};

/// The number of a GPU that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gpu(pub(crate) c_int);

/// Where a GPU is on the PCI bus. It is all zeros for a GPU inside the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct PciAddress {
    pub domain: u16,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl PciAddress {
    /// Reads an address such as `0000:02:00.0`.
    pub fn parse(text: &str) -> Option<Self> {
        let (domain, rest) = text.split_once(':')?;
        let (bus, rest) = rest.split_once(':')?;
        let (device, function) = rest.split_once('.')?;
        Some(Self {
            domain: u16::from_str_radix(domain, 16).ok()?,
            bus: u8::from_str_radix(bus, 16).ok()?,
            device: u8::from_str_radix(device, 16).ok()?,
            function: u8::from_str_radix(function, 16).ok()?,
        })
    }
}

impl std::fmt::Display for PciAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:04x}:{:02x}:", self.domain, self.bus)?;
        write!(f, "{:02x}.{:x}", self.device, self.function)
    }
}

fn text_of(array: &[c_char]) -> String {
    let bytes = array.iter().map(|byte| byte.cast_unsigned());
    bytes.take_while(|&it| it != 0).map(char::from).collect()
}

impl Gpu {
    /// How many GPUs there are.
    pub fn count() -> Result<c_int> {
        // SAFETY: `count` has room for the result.
        fetch(|count| unsafe { sys::cnuasdev_get_device_count(count) })
    }

    /// All the GPUs, in order.
    pub fn all() -> Result<impl Iterator<Item = Self>> {
        Ok((0..Self::count()?).map(Self))
    }

    /// The GPU with this number.
    pub fn new(index: c_int) -> Result<Self> {
        let gpu = (0..Self::count()?).contains(&index).then_some(Self(index));
        gpu.ok_or(Failure(sys::CNUASDEV_ERROR_INVALID_DEVICE))
    }

    /// The GPU's number, from 0.
    pub fn index(self) -> c_int {
        self.0
    }

    /// The facts that never change.
    pub fn info(self) -> Result<sys::cnuasdev_info_t> {
        // SAFETY: `info` has room for the result.
        fetch(|info| unsafe { sys::cnuasdev_query_info(self.0, info) })
    }

    /// The product's name.
    pub fn name(self) -> Result<String> {
        Ok(text_of(&self.info()?.name))
    }

    /// Where the GPU is on the PCI bus.
    pub fn pci_address(self) -> Result<PciAddress> {
        Ok(PciAddress::parse(&text_of(&self.info()?.pci_bus_id)).unwrap_or_default())
    }

    /// How much the GPU is used, by all processes.
    pub fn usage(self) -> Result<sys::cnuasdev_usage_t> {
        // SAFETY: `usage` has room for the result.
        fetch(|usage| unsafe { sys::cnuasdev_query_usage(self.0, usage) })
    }

    /// The state of the GPU's CnuasLink port.
    pub fn link(self) -> Result<sys::cnuasdev_link_t> {
        // SAFETY: `link` has room for the result.
        fetch(|link| unsafe { sys::cnuasdev_query_link(self.0, link) })
    }

    /// The bytes of memory that no process has.
    pub fn free_memory(self) -> Result<u64> {
        let used = self.usage()?.memory_used;
        Ok(self.info()?.memory_size.saturating_sub(used))
    }

    /// The processes that have the GPU open.
    pub fn processes(self) -> Result<Vec<sys::cnuasdev_process_t>> {
        let mut room = vec![sys::cnuasdev_process_t::default(); 64];
        loop {
            let (start, capacity) = (room.as_mut_ptr(), room.len());
            // SAFETY: `start` has room for `capacity` processes, and `count` for their number.
            let count = fetch(|count| unsafe {
                sys::cnuasdev_query_processes(self.0, start, capacity, count)
            })?;
            room.resize(count, Default::default());
            if count <= capacity {
                return Ok(room);
            }
        }
    }

    /// Opens the GPU for the rest of the process's life. Opening it again only counts, so the handle
    /// is not kept: it would be stale in the child of a fork.
    pub fn open(self) -> Result<sys::cnuasdev_t> {
        // SAFETY: `handle` has room for the result.
        fetch(|handle| unsafe { sys::cnuasdev_open(self.0, handle) })
    }

    /// Waits for the work of all streams.
    pub fn synchronize(self) -> Result {
        // SAFETY: libcnuasdev checks the handle.
        check(unsafe { sys::cnuasdev_synchronize(self.open()?) })
    }

    /// Allocates device memory.
    pub fn allocate(self, size: usize) -> Result<*mut c_void> {
        let device = self.open()?;
        // SAFETY: libcnuasdev checks the handle, and `pointer` has room for the result.
        fetch(|pointer| unsafe { sys::cnuasdev_alloc(device, size, pointer) })
    }

    /// Allocates pinned host memory.
    pub fn allocate_host(self, size: usize) -> Result<*mut c_void> {
        let device = self.open()?;
        // SAFETY: libcnuasdev checks the handle, and `pointer` has room for the result.
        fetch(|pointer| unsafe { sys::cnuasdev_host_alloc(device, size, pointer) })
    }

    /// Pins the program's own memory.
    ///
    /// # Safety
    ///
    /// The range stays allocated until it is unregistered.
    pub unsafe fn register(self, pointer: *mut c_void, size: usize) -> Result {
        // SAFETY: The caller's promise.
        check(unsafe { sys::cnuasdev_host_register(self.open()?, pointer, size) })
    }

    /// Copies on the default stream, and waits for the copy.
    ///
    /// # Safety
    ///
    /// A side that is in host memory has `size` bytes.
    pub unsafe fn copy(self, to: *mut c_void, from: *const c_void, size: usize) -> Result {
        // SAFETY: The caller's promise.
        check(unsafe { sys::cnuasdev_memcpy(self.open()?, to, from, size) })
    }

    /// The stream that keeps order with all blocking streams.
    pub fn default_stream(self) -> Result<Stream> {
        let device = self.open()?;
        // SAFETY: libcnuasdev checks the handle, and `stream` has room for the result.
        fetch(|stream| unsafe { sys::cnuasdev_default_stream(device, stream) }).map(Stream)
    }

    /// Creates a stream with `CNUASDEV_STREAM_*` flags.
    pub fn create_stream(self, flags: c_uint) -> Result<Stream> {
        let device = self.open()?;
        // SAFETY: libcnuasdev checks the handle, and `stream` has room for the result.
        fetch(|stream| unsafe { sys::cnuasdev_stream_create(device, flags, stream) }).map(Stream)
    }
}
