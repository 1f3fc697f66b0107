// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The exported functions that work, with their C signatures.
//!
//! Each entry starts with the release of CUDA that introduced it. If one version of a function is
//! here, all its later versions up to [`driver::VERSION`] must be too. Otherwise [`lookup`] would
//! answer a request for a later signature with the earlier one.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;

use cnuasdev_client::Output as Out;

use crate::arguments::{array, store_text, text, Address, Store};
use crate::device::Device;
use crate::driver::device;
use crate::error::{require, Error, Result, Words};
use crate::handle::Handle;
use crate::lookup::Function;
use crate::memory::Kind;
use crate::transfer::{copy, memset, Side};
use crate::{context, driver, error, event, lookup, memory, pointer, stream};

pub const FUNCTIONS: &[&[Function]] = &[BEFORE_INIT, DEVICES, CONTEXTS, MEMORY, OBJECTS, WORK];

/// Exports one function, and evaluates to its address. `$check` runs before the body.
macro_rules! export {
    ($symbol:expr, $check:expr, ($($argument:ident: $type:ty),*), $body:expr) => {{
        #[unsafe(export_name = $symbol)]
        #[allow(unused_unsafe, clippy::redundant_closure_call)]
        unsafe extern "C" fn function($($argument: $type),*) -> c_uint {
            // SAFETY: A body hands its arguments to unsafe functions only where cuda.h asks the
            // same of the program as those functions ask of us.
            error::code($check.and_then(|_| (|| -> Result { unsafe { $body } })()))
        }
        function as *const c_void
    }};
}

/// Functions that do not depend on the default stream. They fail if `$check` does.
macro_rules! functions {
    ($check:expr; $($since:literal $name:ident $arguments:tt => $body:expr;)*) => {
        &[$(Function {
            symbol: stringify!($name),
            since: $since,
            address: export!(stringify!($name), $check, $arguments, $body),
            per_thread: None,
        }),*]
    };
}

/// Functions that also have a variant for per-thread default streams, whose name ends in `$suffix`.
/// In a body, `$get` turns a stream's handle into the stream, as that variant understands it.
macro_rules! stream_functions {
    ($get:ident; $($since:literal $name:ident $suffix:ident $arguments:tt => $body:expr;)*) => {
        &[$(Function {
            symbol: stringify!($name),
            since: $since,
            address: export!(stringify!($name), driver::devices(), $arguments, {
                let $get = |handle: Handle| stream::get(handle.or(stream::LEGACY));
                $body
            }),
            per_thread: Some(export!(
                concat!(stringify!($name), stringify!($suffix)), driver::devices(), $arguments, {
                    let $get = |handle: Handle| stream::get(handle.or(stream::PER_THREAD));
                    $body
                }
            )),
        }),*]
    };
}

const BEFORE_INIT: &[Function] = functions! {
    Ok(());
    2000 cuInit(flags: c_uint) => driver::init(flags);
    2020 cuDriverGetVersion(version: Out<c_int>) => version.set(driver::VERSION);
    6000 cuGetErrorName(code: c_uint, text: Out<*const c_char>) =>
        describe(code, text, |words| words.name);
    6000 cuGetErrorString(code: c_uint, text: Out<*const c_char>) =>
        describe(code, text, |words| words.description);
    11030 cuGetProcAddress(
        name: *const c_char, function: Out<*const c_void>, release: c_int, flags: u64
    ) => {
        let address = lookup::find(text(name)?, release, flags)?.address();
        function.set(address)?;
        require(!address.is_null(), Error::NOT_FOUND)
    };
    12000 cuGetProcAddress_v2(
        name: *const c_char, function: Out<*const c_void>, release: c_int, flags: u64,
        status: Out<c_uint>
    ) => {
        let answer = lookup::find(text(name)?, release, flags)?;
        status.set_if_wanted(answer.status());
        function.set(answer.address())
    };
};

/// An unknown code is an error, and also sets the text to NULL.
fn describe(code: c_uint, text: Out<*const c_char>, pick: fn(Words) -> *const c_char) -> Result {
    let found = error::words(code).map(pick);
    text.set(found.unwrap_or(ptr::null()))?;
    require(found.is_some(), Error::INVALID_VALUE)
}

const DEVICES: &[Function] = functions! {
    driver::devices();
    2000 cuDeviceGetCount(count: Out<c_int>) =>
        count.set(driver::devices()?.last().map_or(0, |last| last.gpu.index() + 1));
    2000 cuDeviceGet(found: Out<c_int>, index: c_int) => found.set(device(index)?.gpu.index());
    2000 cuDeviceGetName(name: *mut c_char, capacity: c_int, index: c_int) =>
        store_text(&device(index)?.gpu.name()?, name, capacity);
    9020 cuDeviceGetUuid(uuid: Out<[u8; 16]>, index: c_int) => uuid.set(device(index)?.info.uuid);
    11040 cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, index: c_int) =>
        uuid.set(device(index)?.info.uuid);
    3020 cuDeviceTotalMem_v2(size: Out<u64>, index: c_int) =>
        size.set(device(index)?.info.memory_size);
    2000 cuDeviceGetAttribute(value: Out<c_int>, attribute: c_int, index: c_int) =>
        value.set(device(index)?.attribute(attribute)?);
    4010 cuDeviceGetPCIBusId(id: *mut c_char, capacity: c_int, index: c_int) =>
        store_text(&device(index)?.pci_bus_id()?, id, capacity);
    4010 cuDeviceGetByPCIBusId(found: Out<c_int>, id: *const c_char) =>
        found.set(Device::with_pci_bus_id(text(id)?)?.gpu.index());
    // Peer access is for kernels. Copies between GPUs work without it.
    4000 cuDeviceCanAccessPeer(can: Out<c_int>, index: c_int, peer: c_int) =>
        device(index).and(device(peer)).and_then(|_| can.set(0));
};

const CONTEXTS: &[Function] = functions! {
    driver::devices();
    7000 cuDevicePrimaryCtxRetain(handle: Out<Handle>, index: c_int) =>
        handle.fill(|| device(index)?.primary.retain());
    7000 cuDevicePrimaryCtxRelease(index: c_int) => device(index)?.primary.release();
    11000 cuDevicePrimaryCtxRelease_v2(index: c_int) => device(index)?.primary.release();
    7000 cuDevicePrimaryCtxReset(index: c_int) => device(index)?.primary.reset();
    11000 cuDevicePrimaryCtxReset_v2(index: c_int) => device(index)?.primary.reset();
    7000 cuDevicePrimaryCtxSetFlags(index: c_int, flags: c_uint) =>
        device(index)?.primary.set_flags(flags);
    11000 cuDevicePrimaryCtxSetFlags_v2(index: c_int, flags: c_uint) =>
        device(index)?.primary.set_flags(flags);
    7000 cuDevicePrimaryCtxGetState(index: c_int, flags: Out<c_uint>, is_active: Out<c_int>) => {
        let primary = &device(index)?.primary;
        flags.set(primary.flags())?;
        is_active.set(primary.is_active().into())
    };

    3020 cuCtxCreate_v2(handle: Out<Handle>, flags: c_uint, index: c_int) =>
        handle.fill(|| context::create(flags, device(index)?.gpu));
    11040 cuCtxCreate_v3(
        handle: Out<Handle>, _affinities: *const c_void, count: c_int, flags: c_uint, index: c_int
    ) => {
        require(count == 0, Error::NOT_SUPPORTED)?;
        handle.fill(|| context::create(flags, device(index)?.gpu))
    };
    12050 cuCtxCreate_v4(
        handle: Out<Handle>, parameters: Option<&context::Parameters>, flags: c_uint, index: c_int
    ) => {
        require(parameters.is_none_or(|it| it.asks_for_nothing()), Error::NOT_SUPPORTED)?;
        handle.fill(|| context::create(flags, device(index)?.gpu))
    };
    4000 cuCtxDestroy_v2(handle: Handle) => context::destroy(handle);

    4000 cuCtxPushCurrent_v2(handle: Handle) => context::push(handle);
    4000 cuCtxPopCurrent_v2(handle: Out<Handle>) =>
        context::pop().map(|top| handle.set_if_wanted(top));
    4000 cuCtxSetCurrent(handle: Handle) => context::set_current(handle);
    4000 cuCtxGetCurrent(handle: Out<Handle>) => handle.fill(context::current_handle);

    2000 cuCtxGetDevice(index: Out<c_int>) => index.set(context::current()?.gpu.index());
    13000 cuCtxGetDevice_v2(index: Out<c_int>, handle: Handle) =>
        index.set(context::get_or_current(handle)?.gpu.index());
    7000 cuCtxGetFlags(flags: Out<c_uint>) => flags.set(context::current()?.flags);
    // 3.2 is the release that gave contexts their present form.
    3020 cuCtxGetApiVersion(handle: Handle, version: Out<c_uint>) =>
        context::get_or_current(handle).and_then(|_| version.set(3020));
    5050 cuCtxGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) => {
        context::current()?;
        least.set_if_wanted(0);
        greatest.set_if_wanted(0);
        Ok(())
    };
    2000 cuCtxSynchronize() => Ok(context::current()?.gpu.synchronize()?);
    13000 cuCtxSynchronize_v2(handle: Handle) =>
        Ok(context::get_or_current(handle)?.gpu.synchronize()?);
};

const MEMORY: &[Function] = functions! {
    driver::devices();
    3020 cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) => {
        let gpu = context::current()?.gpu;
        free.set_if_wanted(gpu.free_memory()?);
        total.set_if_wanted(gpu.info()?.memory_size);
        Ok(())
    };
    3020 cuMemAlloc_v2(address: Out<Address>, size: usize) =>
        address.fill(|| memory::allocate(size));
    3020 cuMemFree_v2(address: Address) => memory::free(Kind::Device, address);
    3020 cuMemGetAddressRange_v2(base: Out<Address>, size: Out<usize>, address: Address) => {
        let allocation = memory::find(address).or(Err(Error::NOT_FOUND))?;
        base.set_if_wanted(allocation.base);
        size.set_if_wanted(allocation.size);
        Ok(())
    };
    11070 cuMemGetHandleForAddressRange(
        fd: Out<c_int>, address: Address, size: usize, handle_type: c_uint, flags: u64
    ) => fd.fill(|| memory::export(address, size, handle_type, flags));

    3020 cuMemAllocHost_v2(address: Out<Address>, size: usize) =>
        address.fill(|| memory::allocate_host(size, 0));
    2020 cuMemHostAlloc(address: Out<Address>, size: usize, flags: c_uint) =>
        address.fill(|| memory::allocate_host(size, flags));
    2000 cuMemFreeHost(address: Address) => memory::free(Kind::Host, address);
    6050 cuMemHostRegister_v2(address: Address, size: usize, flags: c_uint) =>
        memory::register_host(address, size, flags);
    4000 cuMemHostUnregister(address: Address) => memory::free(Kind::Registered, address);
    2030 cuMemHostGetFlags(flags: Out<c_uint>, address: Address) =>
        flags.set(memory::host_flags(address)?);
    3020 cuMemHostGetDevicePointer_v2(on_device: Out<Address>, address: Address, flags: c_uint) => {
        require(flags == 0, Error::INVALID_VALUE)?;
        memory::find_on_host(address)?;
        on_device.set(address)
    };

    4000 cuPointerGetAttribute(value: *mut c_void, attribute: c_int, address: Address) =>
        pointer::attribute(attribute, address)?.store(value);
    7000 cuPointerGetAttributes(
        count: c_uint, attributes: *const c_int, values: *const *mut c_void, address: Address
    ) => {
        let count = count as usize;
        for (&attribute, &value) in array(attributes, count)?.iter().zip(array(values, count)?) {
            pointer::attribute_or_zero(attribute, address)?.store(value)?;
        }
        Ok(())
    };
    6000 cuPointerSetAttribute(value: *const c_void, attribute: c_int, address: Address) => {
        require(!value.is_null(), Error::INVALID_VALUE)?;
        pointer::set_attribute(attribute, address)
    };
};

const OBJECTS: &[Function] = functions! {
    driver::devices();
    2000 cuStreamCreate(handle: Out<Handle>, flags: c_uint) =>
        handle.fill(|| stream::create(flags));
    // CUDA clamps a priority to the device's range, which here holds only 0.
    5050 cuStreamCreateWithPriority(handle: Out<Handle>, flags: c_uint, _priority: c_int) =>
        handle.fill(|| stream::create(flags));
    4000 cuStreamDestroy_v2(handle: Handle) => stream::destroy(handle);

    2000 cuEventCreate(handle: Out<Handle>, flags: c_uint) => handle.fill(|| event::create(flags));
    4000 cuEventDestroy_v2(handle: Handle) => event::destroy(handle);
    2000 cuEventQuery(handle: Handle) => event::query(handle);
    2000 cuEventSynchronize(handle: Handle) => event::synchronize(handle);
    2000 cuEventElapsedTime(time: Out<f32>, start: Handle, end: Handle) =>
        time.set(event::milliseconds_between(start, end)?);
    12080 cuEventElapsedTime_v2(time: Out<f32>, start: Handle, end: Handle) =>
        time.set(event::milliseconds_between(start, end)?);
};

const WORK: &[Function] = stream_functions! {
    stream;
    2000 cuStreamQuery _ptsz (handle: Handle) => Ok(stream(handle)?.queue.query()?);
    2000 cuStreamSynchronize _ptsz (handle: Handle) => Ok(stream(handle)?.queue.synchronize()?);
    3020 cuStreamWaitEvent _ptsz (handle: Handle, event: Handle, flags: c_uint) =>
        event::wait_on(stream(handle)?, event, flags);
    5050 cuStreamGetFlags _ptsz (handle: Handle, flags: Out<c_uint>) =>
        flags.set(stream(handle)?.flags);
    5050 cuStreamGetPriority _ptsz (handle: Handle, priority: Out<c_int>) =>
        stream(handle).and_then(|_| priority.set(0));
    10000 cuStreamIsCapturing _ptsz (handle: Handle, status: Out<c_uint>) =>
        stream(handle).and_then(|_| status.set(0));
    12080 cuStreamGetDevice _ptsz (handle: Handle, index: Out<c_int>) =>
        index.set(stream(handle)?.context.gpu.index());
    9020 cuStreamGetCtx _ptsz (handle: Handle, owner: Out<Handle>) =>
        owner.set(stream(handle)?.context.handle);
    12050 cuStreamGetCtx_v2 _ptsz (handle: Handle, owner: Out<Handle>, green: Out<Handle>) => {
        owner.set_if_wanted(stream(handle)?.context.handle);
        green.set_if_wanted(Handle::NULL);
        Ok(())
    };
    2000 cuEventRecord _ptsz (event: Handle, on: Handle) => event::record(event, stream(on)?, 0);
    11010 cuEventRecordWithFlags _ptsz (event: Handle, on: Handle, flags: c_uint) =>
        event::record(event, stream(on)?, flags);

    4000 cuMemcpy _ptds (to: Address, from: Address, size: usize) =>
        copy(Side::Any(to), Side::Any(from), size)?.run(stream(Handle::NULL)?);
    3020 cuMemcpyHtoD_v2 _ptds (to: Address, from: Address, size: usize) =>
        copy(Side::Device(to), Side::Any(from), size)?.run(stream(Handle::NULL)?);
    3020 cuMemcpyDtoH_v2 _ptds (to: Address, from: Address, size: usize) =>
        copy(Side::Any(to), Side::Device(from), size)?.run(stream(Handle::NULL)?);
    3020 cuMemcpyDtoD_v2 _ptds (to: Address, from: Address, size: usize) =>
        copy(Side::Device(to), Side::Device(from), size)?.run(stream(Handle::NULL)?);
    4000 cuMemcpyPeer _ptds (
        to: Address, to_context: Handle, from: Address, from_context: Handle, size: usize
    ) => copy(Side::Peer(to, to_context), Side::Peer(from, from_context), size)?
        .run(stream(Handle::NULL)?);

    4000 cuMemcpyAsync _ptsz (to: Address, from: Address, size: usize, on: Handle) =>
        copy(Side::Any(to), Side::Any(from), size)?.start(stream(on)?);
    3020 cuMemcpyHtoDAsync_v2 _ptsz (to: Address, from: Address, size: usize, on: Handle) =>
        copy(Side::Device(to), Side::Any(from), size)?.start(stream(on)?);
    3020 cuMemcpyDtoHAsync_v2 _ptsz (to: Address, from: Address, size: usize, on: Handle) =>
        copy(Side::Any(to), Side::Device(from), size)?.start(stream(on)?);
    3020 cuMemcpyDtoDAsync_v2 _ptsz (to: Address, from: Address, size: usize, on: Handle) =>
        copy(Side::Device(to), Side::Device(from), size)?.start(stream(on)?);
    4000 cuMemcpyPeerAsync _ptsz (
        to: Address, to_context: Handle, from: Address, from_context: Handle, size: usize,
        on: Handle
    ) => copy(Side::Peer(to, to_context), Side::Peer(from, from_context), size)?.start(stream(on)?);

    3020 cuMemsetD8_v2 _ptds (to: Address, element: u8, count: usize) =>
        memset(to, element, count)?.run(stream(Handle::NULL)?);
    3020 cuMemsetD16_v2 _ptds (to: Address, element: u16, count: usize) =>
        memset(to, element, count)?.run(stream(Handle::NULL)?);
    3020 cuMemsetD32_v2 _ptds (to: Address, element: u32, count: usize) =>
        memset(to, element, count)?.run(stream(Handle::NULL)?);
    3020 cuMemsetD8Async _ptsz (to: Address, element: u8, count: usize, on: Handle) =>
        memset(to, element, count)?.start(stream(on)?);
    3020 cuMemsetD16Async _ptsz (to: Address, element: u16, count: usize, on: Handle) =>
        memset(to, element, count)?.start(stream(on)?);
    3020 cuMemsetD32Async _ptsz (to: Address, element: u32, count: usize, on: Handle) =>
        memset(to, element, count)?.start(stream(on)?);
};
