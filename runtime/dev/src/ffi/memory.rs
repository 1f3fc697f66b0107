// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Allocating, pinning, mapping and exporting memory.

use std::ffi::{c_int, c_void};
use std::os::fd::IntoRawFd;
use std::ptr::{with_exposed_provenance_mut as pointer_to, NonNull};

use cnuasdev_sys::{self as sys, cnuasdev_pointer_info_t, cnuasdev_status_t, cnuasdev_t};

use super::{call, context, produce};
use crate::error::Error;
use crate::memory::Backing;
use crate::pages::HostMemory;
use crate::process::Process;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_alloc(
    device: cnuasdev_t,
    size: usize,
    pointer: *mut *mut c_void,
) -> cnuasdev_status_t {
    let body = |process: &Process| {
        process
            .memory
            .allocate(context(process, device)?, size)
            .map(pointer_to)
    };
    // SAFETY: `pointer` is a result.
    unsafe { produce(pointer, body) }
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_free(pointer: *mut c_void) -> cnuasdev_status_t {
    call(|process| process.memory.free(pointer.addr()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_host_alloc(
    device: cnuasdev_t,
    size: usize,
    pointer: *mut *mut c_void,
) -> cnuasdev_status_t {
    let body = |process: &Process| {
        let context = context(process, device)?;
        process.memory.allocate_host(&context, size).map(pointer_to)
    };
    // SAFETY: `pointer` is a result.
    unsafe { produce(pointer, body) }
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_host_free(pointer: *mut c_void) -> cnuasdev_status_t {
    call(|process| process.memory.free_host(pointer.addr()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_host_register(
    device: cnuasdev_t,
    pointer: *mut c_void,
    size: usize,
) -> cnuasdev_status_t {
    call(|process| {
        // SAFETY: The program keeps the memory for as long as it is registered.
        let memory = unsafe { HostMemory::from_program(pointer, size) }?;
        process.memory.register(&context(process, device)?, memory)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_host_unregister(pointer: *mut c_void) -> cnuasdev_status_t {
    call(|process| process.memory.unregister(pointer.addr()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_query_pointer(
    pointer: *const c_void,
    info: *mut cnuasdev_pointer_info_t,
) -> cnuasdev_status_t {
    let body = |process: &Process| {
        let found = process.memory.find(pointer.addr());
        let Some(allocation) = found.filter(|it| it.holds(pointer.addr(), 1)) else {
            return Ok(Default::default());
        };
        Ok(cnuasdev_pointer_info_t {
            kind: match allocation.backing {
                Backing::Device(_) => sys::CNUASDEV_MEMORY_DEVICE,
                Backing::Pinned(_) => sys::CNUASDEV_MEMORY_HOST,
            },
            index: allocation.index.try_into().unwrap_or(c_int::MAX),
            base: pointer_to(allocation.base),
            size: allocation.size,
            id: allocation.id,
        })
    };
    // SAFETY: `info` is a result.
    unsafe { produce(info, body) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_mmap(
    pointer: *mut c_void,
    size: usize,
    mapping: *mut *mut c_void,
) -> cnuasdev_status_t {
    let body = |process: &Process| {
        process
            .memory
            .map_for_cpu(pointer.addr(), size)
            .map(pointer_to)
    };
    // SAFETY: `mapping` is a result.
    unsafe { produce(mapping, body) }
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_munmap(mapping: *mut c_void) -> cnuasdev_status_t {
    call(|process| process.memory.unmap_for_cpu(mapping.addr()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_export_dmabuf(
    pointer: *mut c_void,
    size: usize,
    fd: *mut c_int,
    offset: *mut u64,
) -> cnuasdev_status_t {
    let body = |process: &Process| {
        let offset = NonNull::new(offset).ok_or(Error::InvalidValue)?;
        let (file, offset_in_file) = process.memory.export(pointer.addr(), size)?;
        // SAFETY: `offset` is a result.
        unsafe { offset.write(offset_in_file) };
        Ok(file.into_raw_fd())
    };
    // SAFETY: `fd` is a result.
    unsafe { produce(fd, body) }
}
