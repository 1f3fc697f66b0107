// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a pointer points to. As in HIP 5, ordinary host memory gives `hipErrorInvalidValue`.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

use cnuasdev_client::{store_bytes, Allocation, Output};

use crate::error::{api, check_value, query, Error, Result};
use crate::resources::{self, Memory};

const MEMORY_TYPE_HOST: c_uint = 0;
const MEMORY_TYPE_DEVICE: c_uint = 1;

const MEMORY_TYPE: c_uint = 2;
const DEVICE_POINTER: c_uint = 3;
const HOST_POINTER: c_uint = 4;
const BUFFER_ID: c_uint = 7;
const IS_MANAGED: c_uint = 8;
const DEVICE_ORDINAL: c_uint = 9;
const RANGE_START_ADDR: c_uint = 11;
const RANGE_SIZE: c_uint = 12;
const LAST_ATTRIBUTE: c_uint = 17;

/// `hipPointerAttribute_t`.
#[repr(C)]
struct Attributes {
    memory_type: c_uint,
    device: c_int,
    device_pointer: *mut c_void,
    host_pointer: *mut c_void,
    is_managed: c_int,
    allocation_flags: c_uint,
}

fn allocation(pointer: *const c_void) -> Result<Allocation> {
    Allocation::containing(pointer).ok_or(Error::INVALID_VALUE)
}

fn attributes(pointer: *mut c_void) -> Result<Attributes> {
    let allocation = allocation(pointer)?;
    let (memory_type, host_pointer) = if allocation.is_on_device {
        (MEMORY_TYPE_DEVICE, null_mut())
    } else {
        (MEMORY_TYPE_HOST, pointer)
    };
    let record = [Memory::Pinned, Memory::Registered]
        .into_iter()
        .find_map(|kind| resources::find(kind.at(pointer)?));
    Ok(Attributes {
        memory_type,
        device: allocation.gpu.index(),
        device_pointer: pointer,
        host_pointer,
        is_managed: 0,
        allocation_flags: record.map_or(0, |it| it.flags),
    })
}

fn host_attributes(pointer: *mut c_void) -> Result<Attributes> {
    let attributes = attributes(pointer)?;
    check_value(attributes.memory_type == MEMORY_TYPE_HOST).map(|()| attributes)
}

fn attribute(pointer: *mut c_void, which: c_uint) -> Result<Vec<u8>> {
    let address = |pointer: *mut c_void| pointer.expose_provenance().to_ne_bytes().into();
    let (all, allocation) = (attributes(pointer)?, allocation(pointer)?);
    Ok(match which {
        MEMORY_TYPE => all.memory_type.to_ne_bytes().into(),
        DEVICE_POINTER => address(all.device_pointer),
        HOST_POINTER => address(host_attributes(pointer)?.host_pointer),
        // HIP stores 32 bits here, and CUDA 64.
        BUFFER_ID => allocation.id.to_le_bytes().into_iter().take(4).collect(),
        // Programs pass a `bool` or a zeroed integer.
        IS_MANAGED => vec![false.into()],
        DEVICE_ORDINAL => all.device.to_ne_bytes().into(),
        RANGE_START_ADDR => address(allocation.base),
        RANGE_SIZE => allocation.size.to_ne_bytes().into(),
        1..=LAST_ATTRIBUTE => return Err(Error::NOT_SUPPORTED),
        _ => return Err(Error::INVALID_VALUE),
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipPointerGetAttributes(output: Output<Attributes>, pointer: *mut c_void) -> Error {
    query(output, || attributes(pointer))
}

/// # Safety
///
/// `output` has room for the attribute's type.
#[unsafe(no_mangle)]
unsafe extern "C" fn hipPointerGetAttribute(
    output: *mut c_void,
    which: c_uint,
    pointer: *mut c_void,
) -> Error {
    // SAFETY: The caller's promise.
    api(|| Ok(unsafe { store_bytes(output, &attribute(pointer, which)?) }?))
}

#[unsafe(no_mangle)]
extern "C" fn hipMemGetAddressRange(
    base: Output<*mut c_void>,
    size: Output<usize>,
    pointer: *mut c_void,
) -> Error {
    api(|| {
        let allocation = allocation(pointer)?;
        if let Some(base) = base {
            base.write(allocation.base);
        }
        if let Some(size) = size {
            size.write(allocation.size);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMemPtrGetInfo(pointer: *mut c_void, output: Output<usize>) -> Error {
    query(output, || Ok(allocation(pointer)?.size))
}

#[unsafe(no_mangle)]
extern "C" fn hipHostGetDevicePointer(
    output: Output<*mut c_void>,
    pointer: *mut c_void,
    flags: c_uint,
) -> Error {
    query(output, || {
        check_value(flags == 0)?;
        Ok(host_attributes(pointer)?.device_pointer)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipHostGetFlags(output: Output<c_uint>, pointer: *mut c_void) -> Error {
    query(output, || Ok(host_attributes(pointer)?.allocation_flags))
}
