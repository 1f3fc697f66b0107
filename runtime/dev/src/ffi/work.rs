// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Copies, fills and launches.

use std::ffi::c_void;
use std::slice;

use cnuasdev_sys::{cnuasdev_status_t, cnuasdev_stream_t, cnuasdev_t};
use cnuasgpu_uapi::abi::{CNUASGPU_MAX_ARGUMENTS, CNUASGPU_OP_LAUNCH};

use super::{call, context};
use crate::copy::{self, Side};
use crate::error::{require, Result};
use crate::pages::HostMemory;
use crate::process::Process;
use crate::rings;

/// The sides of a copy or a fill, unless `size` is zero.
///
/// # Safety
///
/// Each pointer is device memory, or is host memory that stays valid until the work has finished.
unsafe fn sides<const N: usize>(
    process: &Process,
    pointers: [*const c_void; N],
    size: usize,
) -> Result<Option<[Side; N]>> {
    let pointers = pointers.into_iter().filter(|_| size != 0);
    // SAFETY: The caller promises that, and the CPU never accesses a `Side` that is device memory.
    let ranges = pointers.map(|pointer| unsafe { HostMemory::from_program(pointer, size) });
    let sides = ranges.map(|range| Side::new(&process.memory, range?));
    Ok(sides.collect::<Result<Vec<_>>>()?.try_into().ok())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_memcpy(
    device: cnuasdev_t,
    destination: *mut c_void,
    source: *const c_void,
    size: usize,
) -> cnuasdev_status_t {
    call(|process| {
        let stream = context(process, device)?.default_stream();
        // SAFETY: The program asks for this copy.
        let sides = unsafe { sides(process, [destination, source], size) }?;
        sides.map_or(Ok(()), |[to, from]| {
            copy::copy_and_wait(&stream, &to, &from)
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_memcpy_async(
    stream: cnuasdev_stream_t,
    destination: *mut c_void,
    source: *const c_void,
    size: usize,
) -> cnuasdev_status_t {
    call(|process| {
        let stream = process.streams.get(stream.addr())?;
        // SAFETY: The program asks for this copy.
        let sides = unsafe { sides(process, [destination, source], size) }?;
        sides.map_or(Ok(()), |[to, from]| copy::copy(&stream, &to, &from))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_fill_async(
    stream: cnuasdev_stream_t,
    destination: *mut c_void,
    pattern: u32,
    size: usize,
) -> cnuasdev_status_t {
    call(|process| {
        let stream = process.streams.get(stream.addr())?;
        // SAFETY: The program asks for this fill.
        let sides = unsafe { sides(process, [destination], size) }?;
        sides.map_or(Ok(()), |[to]| copy::fill(&stream, &to, pattern))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_launch(
    stream: cnuasdev_stream_t,
    kernel: u32,
    arguments: *const c_void,
    size: usize,
    result: *mut u64,
) -> cnuasdev_status_t {
    call(|process| {
        let stream = process.streams.get(stream.addr())?;
        require(!arguments.is_null() && size <= CNUASGPU_MAX_ARGUMENTS as usize)?;
        // SAFETY: The program passes `size` bytes, and the kernels' structures have no padding.
        let arguments = unsafe { slice::from_raw_parts(arguments.cast::<u8>(), size) };
        let mut work = rings::work(CNUASGPU_OP_LAUNCH, arguments)?;
        work.kernel = kernel;
        if result.is_null() {
            return stream.submit(&work, None).map(drop);
        }
        let value = stream.run(&work)?;
        // SAFETY: `result` is a result.
        unsafe { result.write(value) };
        Ok(())
    })
}
