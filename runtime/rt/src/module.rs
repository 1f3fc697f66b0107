// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Loadable kernels.

use std::ffi::{c_char, c_uint, c_void, CStr, CString, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use cnuasdev_client::sys::{self, cnuasdev_function_t, cnuasdev_module_t};
use cnuasdev_client::{check, fetch, required, Output};
use cnuasgpu_uapi::abi::CNUASGPU_MAX_OBJECT_SIZE;

use crate::device;
use crate::error::{recorded, Error, Result};
use crate::stream::StreamOrNull;

/// `cnuasDim3`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Dimensions([c_uint; 3]);

impl Dimensions {
    /// C makes the members zero that an initializer leaves out, where CUDA's `dim3` makes them 1.
    fn sizes(self) -> [u32; 3] {
        let Self([x, y, z]) = self;
        [x, y.max(1), z.max(1)]
    }
}

/// Reads a byte more than an object may have, so that a larger file is refused as such.
fn read_object(path: &CStr) -> Result<Vec<u8>> {
    let (mut bytes, most) = (Vec::new(), u64::from(CNUASGPU_MAX_OBJECT_SIZE) + 1);
    let file = File::open(OsStr::from_bytes(path.to_bytes()));
    match file.and_then(|file| file.take(most).read_to_end(&mut bytes)) {
        Ok(_) => Ok(bytes),
        Err(cause) => {
            let message = CString::new(format!("cannot read {path:?}: {cause}"));
            Err(Error::FILE_NOT_FOUND.because(message.unwrap_or_default()))
        }
    }
}

/// # Safety
///
/// `object` is null, or has `size` bytes.
unsafe fn load(output: Output<cnuasdev_module_t>, object: *const c_void, size: usize) -> Result {
    let (output, device) = (required(output)?, device::current()?);
    // SAFETY: The caller's promise. libcnuasdev checks the handle, and `module` has room.
    output.write(fetch(|module| unsafe {
        sys::cnuasdev_module_load(device, object, size, module)
    })?);
    Ok(())
}

/// # Safety
///
/// `path` is null, or is a string.
#[unsafe(no_mangle)]
unsafe extern "C" fn cnuasModuleLoad(
    output: Output<cnuasdev_module_t>,
    path: *const c_char,
) -> Error {
    recorded(|| {
        if path.is_null() {
            return Err(Error::INVALID_VALUE);
        }
        // SAFETY: The caller's promise.
        let object = read_object(unsafe { CStr::from_ptr(path) })?;
        // SAFETY: The vector has that many bytes.
        unsafe { load(output, object.as_ptr().cast(), object.len()) }
    })
}

/// # Safety
///
/// As for [`load`].
#[unsafe(no_mangle)]
unsafe extern "C" fn cnuasModuleLoadData(
    output: Output<cnuasdev_module_t>,
    object: *const c_void,
    size: usize,
) -> Error {
    // SAFETY: The caller's promise.
    recorded(|| unsafe { load(output, object, size) })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasModuleUnload(module: cnuasdev_module_t) -> Error {
    // SAFETY: libcnuasdev checks the handle.
    recorded(|| Ok(check(unsafe { sys::cnuasdev_module_unload(module) })?))
}

/// # Safety
///
/// `output` is null or has room, and `name` is null or is a string.
#[unsafe(no_mangle)]
unsafe extern "C" fn cnuasModuleGetFunction(
    output: *mut cnuasdev_function_t,
    module: cnuasdev_module_t,
    name: *const c_char,
) -> Error {
    recorded(|| {
        // SAFETY: The caller's promise. libcnuasdev checks the handle.
        let status = unsafe { sys::cnuasdev_module_get_function(module, name, output) };
        Ok(check(status)?)
    })
}

/// # Safety
///
/// `arguments` has a pointer to the value of each of the kernel's parameters.
#[unsafe(no_mangle)]
unsafe extern "C" fn cnuasLaunchKernel(
    function: cnuasdev_function_t,
    blocks: Dimensions,
    threads: Dimensions,
    arguments: *const *mut c_void,
    shared_size: usize,
    stream: StreamOrNull,
) -> Error {
    recorded(|| {
        let grid = sys::cnuasdev_grid_t {
            blocks: blocks.sizes(),
            threads: threads.sizes(),
            shared_size,
        };
        let stream = stream.resolve()?.0;
        // SAFETY: The caller's promise. libcnuasdev checks the handles.
        Ok(check(unsafe {
            sys::cnuasdev_launch_grid(stream, function, &grid, arguments)
        })?)
    })
}
