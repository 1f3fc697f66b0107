// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding, describing and opening GPUs.

use std::ffi::{c_char, c_int};
use std::ptr;

use cnuasdev_sys::{
    cnuasdev_info_t, cnuasdev_process_t, cnuasdev_status_t, cnuasdev_t, cnuasdev_usage_t,
};

use super::{call, context, produce};
use crate::driver::Device;
use crate::error::{describe, last_message, require, Error, Result};
use crate::process::Process;

const NAME: &[u8; 8] = b"CnuasGPU";

pub(super) fn index_of(index: c_int) -> Result<usize> {
    index.try_into().map_err(|_| Error::InvalidDevice)
}

/// A C string of `text`, which is cut short if it does not fit.
fn c_string<const N: usize>(text: &[u8]) -> [c_char; N] {
    let mut string = [0; N];
    let letters = string.iter_mut().take(N - 1).zip(text);
    letters.for_each(|(to, from)| *to = from.cast_signed());
    string
}

fn describe_device(device: &Device) -> Result<cnuasdev_info_t> {
    let info = device.open()?.info()?;
    let is_in_process = matches!(device, Device::InProcess(_));
    let [.., bus, slot] = info.pci_address.to_be_bytes();
    let pci_bus_id = match is_in_process {
        true => String::new(),
        false => format!(
            "{:04x}:{bus:02x}:{:02x}.{}",
            info.pci_domain,
            slot >> 3,
            slot & 7
        ),
    };
    let uuid = (u128::from(u64::from_be_bytes(*NAME)) << 64) | u128::from(info.gpu_id);
    Ok(cnuasdev_info_t {
        name: c_string(NAME),
        pci_bus_id: c_string(pci_bus_id.as_bytes()),
        uuid: uuid.to_be_bytes(),
        memory_size: info.memory_size,
        gpu_id: info.gpu_id,
        sm_count: info.sm_count,
        in_process: is_in_process.into(),
        ..Default::default()
    })
}

fn list_processes(device: &Device) -> Result<Vec<cnuasdev_process_t>> {
    let (driver, mut all, mut next) = (device.open()?, Vec::new(), Some(0));
    while let Some(lowest) = next
        && let Some(process) = driver.process(lowest)?
    {
        all.push(cnuasdev_process_t {
            memory_used: process.memory_used,
            pid: process.pid,
            name: c_string(&process.name),
        });
        next = process.context.max(lowest).checked_add(1);
    }
    Ok(all)
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_status_str(status: cnuasdev_status_t) -> *const c_char {
    describe(status).as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_last_message() -> *const c_char {
    last_message()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_get_device_count(count: *mut c_int) -> cnuasdev_status_t {
    let body = |process: &Process| Ok(process.devices()?.len().try_into().unwrap_or(c_int::MAX));
    // SAFETY: `count` is a result.
    unsafe { produce(count, body) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_query_info(
    index: c_int,
    info: *mut cnuasdev_info_t,
) -> cnuasdev_status_t {
    let body = |process: &Process| describe_device(process.device(index_of(index)?)?);
    // SAFETY: `info` is a result.
    unsafe { produce(info, body) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_query_usage(
    index: c_int,
    usage: *mut cnuasdev_usage_t,
) -> cnuasdev_status_t {
    let body = |process: &Process| {
        let usage = process.device(index_of(index)?)?.open()?.usage()?;
        Ok(cnuasdev_usage_t {
            memory_used: usage.memory_used,
            bytes_to_device: usage.bytes_to_device,
            bytes_to_host: usage.bytes_to_host,
            launches: usage.launches,
            utilization: usage.utilization,
            ..Default::default()
        })
    };
    // SAFETY: `usage` is a result.
    unsafe { produce(usage, body) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_query_processes(
    index: c_int,
    processes: *mut cnuasdev_process_t,
    capacity: usize,
    count: *mut usize,
) -> cnuasdev_status_t {
    let body = |process: &Process| {
        require(capacity == 0 || !processes.is_null())?;
        let all = list_processes(process.device(index_of(index)?)?)?;
        for (slot, entry) in all.iter().take(capacity).enumerate() {
            // SAFETY: The program has room for `capacity` entries.
            unsafe { processes.add(slot).write(*entry) };
        }
        Ok(all.len())
    };
    // SAFETY: `count` is a result.
    unsafe { produce(count, body) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_open(index: c_int, device: *mut cnuasdev_t) -> cnuasdev_status_t {
    let body = |process: &Process| {
        process
            .open(index_of(index)?)
            .map(ptr::without_provenance_mut)
    };
    // SAFETY: `device` is a result.
    unsafe { produce(device, body) }
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_close(device: cnuasdev_t) -> cnuasdev_status_t {
    call(|process| process.close(device.addr()))
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_synchronize(device: cnuasdev_t) -> cnuasdev_status_t {
    call(|process| context(process, device)?.synchronize())
}
