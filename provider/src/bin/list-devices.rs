// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `list-devices LIBRARY` prints the name of each RDMA device that this libibverbs can open.
//!
//! `cnuas system health` runs it in a guest, to learn what a program would see. The guest's init
//! cannot do that itself, because it is linked statically. Reasons go to standard error, from
//! libibverbs, from the provider and from this program.

// Rust's own start-up code would need more of the C library.
#![no_main]
#![allow(unsafe_code)]

#[path = "../ibverbs/no_unwinding.rs"]
mod no_unwinding;

use libloading::os::unix::Library;
use std::error::Error;
use std::ffi::{c_char, c_int, c_void, CStr, OsStr};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::slice;

type Device = *mut c_void;
type GetDeviceList = unsafe extern "C" fn(*mut c_int) -> *const Device;
type GetDeviceName = unsafe extern "C" fn(Device) -> *const c_char;
type OpenDevice = unsafe extern "C" fn(Device) -> *mut c_void;

#[unsafe(no_mangle)]
unsafe extern "C" fn main(count: c_int, arguments: *const *const c_char) -> c_int {
    let outcome = match count {
        // SAFETY: The C library passes `count` strings. The user vouches for the library.
        2 => unsafe { list(CStr::from_ptr(*arguments.add(1))) },
        _ => Err("usage: list-devices LIBRARY".into()),
    };
    outcome.map_or_else(
        |error| {
            let _ = writeln!(io::stderr(), "{error}");
            libc::EXIT_FAILURE
        },
        |()| libc::EXIT_SUCCESS,
    )
}

/// # Safety
///
/// `path` names a libibverbs.
unsafe fn list(path: &CStr) -> Result<(), Box<dyn Error>> {
    // SAFETY: The caller's promise. These are the prototypes of the public interface, and the list
    // has `count` devices.
    unsafe {
        let library = Library::new(OsStr::from_bytes(path.to_bytes()))?;
        let get_list = library.get::<GetDeviceList>(b"ibv_get_device_list")?;
        let get_name = library.get::<GetDeviceName>(b"ibv_get_device_name")?;
        let open = library.get::<OpenDevice>(b"ibv_open_device")?;
        let mut count = 0;
        let first = get_list(&mut count);
        if first.is_null() {
            return Err(format!("cannot list devices: {}", io::Error::last_os_error()).into());
        }
        for &device in slice::from_raw_parts(first, count.try_into()?) {
            let name = CStr::from_ptr(get_name(device)).to_string_lossy();
            if open(device).is_null() {
                let error = io::Error::last_os_error();
                writeln!(io::stderr(), "cannot open {name}: {error}")?;
            } else {
                writeln!(io::stdout(), "{name}")?;
            }
        }
    }
    Ok(())
}
