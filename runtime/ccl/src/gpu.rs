// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the library needs from the GPU's own libraries, with owners for what must be given back.

use std::ffi::c_int;
use std::ops::{Deref, Range};
use std::ptr::without_provenance_mut as pointer;

use cnuasdev_client::{self as client, sys as dev, Allocation, Event, Gpu, Stream};
use cnuasgpu_uapi::abi::CNUASGPU_VALUE_BITS;

use crate::error::{Error, Result};
use crate::sys;

/// The thread's current device in libcnuasrt.
pub fn current() -> Result<Gpu> {
    let mut index: c_int = 0;
    // SAFETY: `index` has room for the result.
    unsafe { sys::cnuasGetDevice(&mut index) };
    Ok(Gpu::new(index)?)
}

/// Fails unless `range` is empty, or lies within one allocation of `gpu`.
pub fn check_buffer(gpu: Gpu, range: &Range<usize>, name: &str) -> Result {
    let allocation = Allocation::containing(pointer(range.start));
    match allocation.filter(|it| it.is_on_device && it.gpu == gpu) {
        _ if range.is_empty() => Ok(()),
        Some(it) if range.end <= it.base.addr() + it.size => Ok(()),
        Some(_) => Err(Error::argument(format_args!(
            "the {name} buffer is too small for {} bytes",
            range.len()
        ))),
        None => Err(Error::argument(format_args!(
            "the {name} buffer is not in the memory of GPU {}",
            gpu.index()
        ))),
    }
}

/// A count as a word holds it, on which a stream can wait.
pub fn wrapped(count: u32) -> u32 {
    count % (1 << CNUASGPU_VALUE_BITS)
}

/// Device memory, which is freed when this is dropped.
pub struct Memory {
    pub address: usize,
    pub size: usize,
    /// The export through which peers on CnuasLink write it.
    pub remote: dev::cnuasdev_remote_t,
}

impl Memory {
    pub fn new(gpu: Gpu, size: usize) -> Result<Self> {
        let mut memory = Self {
            address: gpu.allocate(size)?.addr(),
            size,
            remote: Default::default(),
        };
        memory.remote =
            client::export_to_peers(pointer(memory.address), size, dev::CNUASDEV_LINK_WRITABLE)?;
        Ok(memory)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let _ = client::free(pointer(self.address));
    }
}

/// A stream that keeps no order with the program's. It takes nothing but device pointers.
pub struct OwnStream(Stream);

impl OwnStream {
    /// `flags` adds to `CNUASDEV_STREAM_NON_BLOCKING`.
    pub fn new(gpu: Gpu, flags: u32) -> Result<Self> {
        Ok(Self(gpu.create_stream(
            dev::CNUASDEV_STREAM_NON_BLOCKING | flags,
        )?))
    }

    pub fn copy(&self, to: usize, from: usize, size: usize) -> Result {
        on_device([to, from])?;
        // SAFETY: Neither side is host memory.
        Ok(unsafe { self.0.copy(pointer(to), pointer(from), size) }?)
    }

    pub fn fill(&self, words: Range<usize>, value: u32) -> Result {
        on_device([words.start])?;
        // SAFETY: The memory is not the host's.
        Ok(unsafe { self.0.fill(pointer(words.start), value, words.len()) }?)
    }

    pub fn store(&self, word: usize, value: u32) -> Result {
        self.fill(word..word + size_of::<u32>(), value)
    }
}

/// A program may have freed a buffer since its call was checked.
fn on_device<const N: usize>(addresses: [usize; N]) -> Result {
    match addresses
        .into_iter()
        .all(|it| Allocation::owner_of(pointer(it)).is_some())
    {
        true => Ok(()),
        false => Err(Error::usage(
            "a buffer was freed before its call had finished",
        )),
    }
}

impl Deref for OwnStream {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.0
    }
}

impl Drop for OwnStream {
    fn drop(&mut self) {
        let _ = self.0.destroy();
    }
}

/// The work that one of the program's streams had when a call was made.
pub struct Mark(pub Event);

impl Mark {
    pub fn new(stream: Stream) -> Result<Self> {
        let mark = Self(Event::create()?);
        mark.0.record(stream)?;
        Ok(mark)
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        let _ = self.0.destroy();
    }
}

/// The stream that a program means. Null is the default stream of the communicator's GPU.
pub fn resolve(stream: Stream, gpu: Gpu) -> Result<Stream> {
    match stream.0.is_null() {
        true => Ok(gpu.default_stream()?),
        false => Ok(stream),
    }
}
