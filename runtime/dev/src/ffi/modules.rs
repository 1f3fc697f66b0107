// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Loadable kernels.

use std::ffi::{c_char, c_void, CStr};
use std::ptr::without_provenance_mut as handle;
use std::slice;

use cnuasdev_sys::{
    cnuasdev_function_t, cnuasdev_grid_t, cnuasdev_module_t, cnuasdev_status_t, cnuasdev_stream_t,
    cnuasdev_t,
};

use super::{call, context, produce};
use crate::error::{require, Error};
use crate::process::Process;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_module_load(
    device: cnuasdev_t,
    object: *const c_void,
    size: usize,
    module: *mut cnuasdev_module_t,
) -> cnuasdev_status_t {
    let body = |process: &Process| {
        require(!object.is_null() && isize::try_from(size).is_ok())?;
        // SAFETY: The program passes `size` bytes.
        let object = unsafe { slice::from_raw_parts(object.cast(), size) };
        (process.modules.load(context(process, device)?, object)).map(handle)
    };
    // SAFETY: `module` is a result.
    unsafe { produce(module, body) }
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_module_unload(module: cnuasdev_module_t) -> cnuasdev_status_t {
    call(|process| process.modules.unload(module.addr()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_module_get_function(
    module: cnuasdev_module_t,
    name: *const c_char,
    function: *mut cnuasdev_function_t,
) -> cnuasdev_status_t {
    let body = |process: &Process| {
        require(!name.is_null())?;
        // SAFETY: The program passes a string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        process.modules.find(module.addr(), &name).map(handle)
    };
    // SAFETY: `function` is a result.
    unsafe { produce(function, body) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_launch_grid(
    stream: cnuasdev_stream_t,
    function: cnuasdev_function_t,
    grid: Option<&cnuasdev_grid_t>,
    arguments: *const *const c_void,
) -> cnuasdev_status_t {
    call(|process| {
        let stream = process.streams.get(stream.addr())?;
        let function = process.modules.function(function.addr())?;
        let read_argument = |index, value: &mut [u8]| {
            require(!arguments.is_null())?;
            // SAFETY: The program passes a pointer for each of the kernel's parameters.
            let source = unsafe { arguments.add(index).read() };
            let is_on_device = process
                .memory
                .find(source.addr())
                .is_some_and(|it| it.is_on_device());
            if source.is_null() || is_on_device {
                let cause = format!("argument {index} must point to its value, in host memory");
                return Err(Error::InvalidValue.because(cause));
            }
            // SAFETY: The pointer leads to a value of the parameter's type, which has this size.
            unsafe { value.as_mut_ptr().copy_from(source.cast(), value.len()) };
            Ok(())
        };
        function.launch(&stream, grid.ok_or(Error::InvalidValue)?, read_argument)
    })
}
