// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a program can ask about a GPU. HIP can run no kernel here, so every limit of kernels is 0.

use std::ffi::{c_char, c_int, c_uint, c_void, CStr};
use std::mem::offset_of;

use cnuasdev_client::{store, store_bytes, text_array, Gpu, Output, PciAddress};

use crate::device::gpu;
use crate::error::{api, check_value, query, Error, Result};

const ASYNC_ENGINE_COUNT: c_uint = 2;
const CAN_MAP_HOST_MEMORY: c_uint = 3;
const CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM: c_uint = 4;
const MAX_PITCH: c_uint = 58;
const MULTIPROCESSOR_COUNT: c_uint = 63;
const PCI_BUS_ID: c_uint = 67;
const PCI_DEVICE_ID: c_uint = 68;
const PCI_DOMAIN_ID: c_uint = 69;
const TOTAL_GLOBAL_MEM: c_uint = 84;
const UNIFIED_ADDRESSING: c_uint = 85;
const LAST_COMMON_ATTRIBUTE: c_uint = 89;
const FIRST_AMD_ATTRIBUTE: c_uint = 10_000;
const LAST_AMD_ATTRIBUTE: c_uint = 10_017;

/// `hipDeviceProp_t`. A field that starts with `_` stands for several, which are all 0.
#[repr(C)]
struct Properties {
    name: [u8; 256],
    total_global_mem: u64,
    _kernel_limits: [u32; 18],
    multi_processor_count: u32,
    _kernel_features: [u32; 6],
    pci_domain_id: u32,
    pci_bus_id: u32,
    pci_device_id: u32,
    _shared_memory_and_board: [u32; 3],
    can_map_host_memory: u32,
    gcn_arch: u32,
    gcn_arch_name: [u8; 256],
    _textures_and_registers: [u32; 15],
    mem_pitch: u64,
    _managed_memory_and_others: [u32; 18],
}

const _: () = assert!(size_of::<Properties>() == 792 && offset_of!(Properties, mem_pitch) == 712);

fn properties(gpu: Gpu) -> Result<Properties> {
    let (info, name, address) = (gpu.info()?, gpu.name()?, gpu.pci_address()?);
    Ok(Properties {
        name: text_array(&name),
        total_global_mem: info.memory_size,
        _kernel_limits: [0; _],
        multi_processor_count: info.sm_count,
        _kernel_features: [0; _],
        pci_domain_id: address.domain.into(),
        pci_bus_id: address.bus.into(),
        pci_device_id: address.device.into(),
        _shared_memory_and_board: [0; _],
        can_map_host_memory: 1,
        gcn_arch: 0,
        gcn_arch_name: text_array(&name),
        _textures_and_registers: [0; _],
        mem_pitch: info.memory_size,
        _managed_memory_and_others: [0; _],
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDeviceProperties(output: Output<Properties>, ordinal: c_int) -> Error {
    query(output, || properties(gpu(ordinal)?))
}

/// A size that does not fit an `int` is given as the largest one.
#[unsafe(no_mangle)]
extern "C" fn hipDeviceGetAttribute(output: Output<c_int>, which: c_uint, ordinal: c_int) -> Error {
    query(output, || {
        let all = properties(gpu(ordinal)?)?;
        let value = match which {
            ASYNC_ENGINE_COUNT | CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM | UNIFIED_ADDRESSING => 1,
            CAN_MAP_HOST_MEMORY => all.can_map_host_memory.into(),
            MAX_PITCH => all.mem_pitch,
            MULTIPROCESSOR_COUNT => all.multi_processor_count.into(),
            PCI_BUS_ID => all.pci_bus_id.into(),
            PCI_DEVICE_ID => all.pci_device_id.into(),
            PCI_DOMAIN_ID => all.pci_domain_id.into(),
            TOTAL_GLOBAL_MEM => all.total_global_mem,
            0..=LAST_COMMON_ATTRIBUTE | FIRST_AMD_ATTRIBUTE..=LAST_AMD_ATTRIBUTE => 0,
            _ => return Err(Error::INVALID_VALUE),
        };
        Ok(value.try_into().unwrap_or(c_int::MAX))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceTotalMem(output: Output<u64>, ordinal: c_int) -> Error {
    query(output, || Ok(gpu(ordinal)?.info()?.memory_size))
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceGetUuid(output: Output<[u8; 16]>, ordinal: c_int) -> Error {
    query(output, || Ok(gpu(ordinal)?.info()?.uuid))
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceComputeCapability(
    major: Output<c_int>,
    minor: Output<c_int>,
    ordinal: c_int,
) -> Error {
    api(|| {
        gpu(ordinal)?;
        Ok(store(major, 0).and(store(minor, 0))?)
    })
}

/// Stores `text` as a C string, or refuses if it does not fit.
///
/// # Safety
///
/// `output` is NULL, or has `room` bytes.
unsafe fn store_text(output: *mut c_void, room: c_int, text: String) -> Result {
    let bytes = (text + "\0").into_bytes();
    check_value(usize::try_from(room).is_ok_and(|room| bytes.len() <= room))?;
    // SAFETY: The caller's promise.
    Ok(unsafe { store_bytes(output, &bytes) }?)
}

/// # Safety
///
/// `output` has `room` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn hipDeviceGetName(output: *mut c_void, room: c_int, ordinal: c_int) -> Error {
    // SAFETY: The caller's promise.
    api(|| unsafe { store_text(output, room, gpu(ordinal)?.name()?) })
}

/// # Safety
///
/// `output` has `room` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn hipDeviceGetPCIBusId(
    output: *mut c_void,
    room: c_int,
    ordinal: c_int,
) -> Error {
    // SAFETY: The caller's promise.
    api(|| unsafe { store_text(output, room, gpu(ordinal)?.pci_address()?.to_string()) })
}

/// # Safety
///
/// `text` is NULL or a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn hipDeviceGetByPCIBusId(output: Output<c_int>, text: *const c_char) -> Error {
    query(output, || {
        check_value(!text.is_null())?;
        // SAFETY: The caller's promise.
        let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
        let wanted = PciAddress::parse(&text).ok_or(Error::INVALID_VALUE)?;
        let found = Gpu::all()?.find(|gpu| gpu.pci_address() == Ok(wanted));
        found.map(Gpu::index).ok_or(Error::INVALID_VALUE)
    })
}
