// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Registers the provider with libibverbs, and tells it which devices the provider drives.

use super::{context, object::Object, pointer, process, sys};
use crate::{errno::Errno, release};
use cnuas_uapi::abi;
use std::ffi::{c_void, CStr, OsStr};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::{mem::MaybeUninit, path::Path, ptr};

pub const PATH_MAX: usize = libc::PATH_MAX as usize;

type Device = Object<sys::verbs_device, ()>;

unsafe extern "C" {
    #[link_name = concat!("verbs_register_driver_", env!("IBVERBS_PABI_VERSION"))]
    fn verbs_register_driver(ops: *const sys::verbs_device_ops);
}

/// Runs when libibverbs loads the library, which therefore exports no symbol.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = register;

struct Driver(sys::verbs_device_ops);

// SAFETY: Its pointers lead to constants and functions.
unsafe impl Sync for Driver {}

static DRIVER: Driver = Driver(sys::verbs_device_ops {
    name: c"cnuas".as_ptr(),
    match_min_abi_version: abi::CNUAS_ABI_VERSION,
    match_max_abi_version: abi::CNUAS_ABI_VERSION,
    // The driver id comes by netlink. Without that, libibverbs reads the PCI id from sysfs.
    match_table: [
        rule(sys::VERBS_MATCH_DRIVER_ID),
        rule(sys::VERBS_MATCH_PCI),
        rule(sys::VERBS_MATCH_SENTINEL),
    ]
    .as_ptr(),
    static_providers: ptr::null_mut(),
    match_device: None,
    alloc_context: Some(context::alloc_context),
    import_context: Some(context::import_context),
    alloc_device: Some(alloc_device),
    uninit_device: Some(uninit_device),
});

/// Makes an entry of the match table. `kind` says whether the driver id or the PCI id is compared.
#[expect(clippy::cast_possible_truncation, reason = "C types constants as int")]
const fn rule(kind: u32) -> sys::verbs_match_ent {
    sys::verbs_match_ent {
        driver_data: ptr::null_mut(),
        u: sys::verbs_match_ent__bindgen_ty_1 {
            driver_id: abi::CNUAS_DRIVER_ID as u64,
        },
        vendor: abi::CNUAS_PCI_VENDOR as u16,
        device: abi::CNUAS_PCI_DEVICE as u16,
        kind: kind as u8,
    }
}

/// Registers the provider, unless libibverbs is from another release. In that case even the layout
/// of the registration is unknown.
extern "C" fn register() {
    if let Err(Errno(errno)) = process::count_forks() {
        return drop(writeln!(
            io::stderr(),
            "libcnuas: pthread_atfork failed with error {errno}"
        ));
    }
    let mut room = [0; PATH_MAX];
    match release::check(loaded_library(&mut room).unwrap_or(Path::new("libibverbs"))) {
        // SAFETY: The table is static, and has the layout of the library's own release.
        Ok(()) => unsafe { verbs_register_driver(&DRIVER.0) },
        Err(message) => drop(writeln!(io::stderr(), "{message}")),
    }
}

/// The file that libibverbs was loaded from, with links resolved.
pub fn loaded_library(room: &mut [u8; PATH_MAX]) -> Option<&Path> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address, and `info` has room for its answer.
    if unsafe { libc::dladdr(verbs_register_driver as *const c_void, info.as_mut_ptr()) } == 0 {
        return None;
    }
    // SAFETY: `dladdr` has filled `info`, whose name lasts as long as the library is loaded. `room`
    // holds any path.
    if unsafe { libc::realpath(info.assume_init().dli_fname, room.as_mut_ptr().cast()) }.is_null() {
        return None;
    }
    let name = CStr::from_bytes_until_nul(room).ok()?;
    Some(Path::new(OsStr::from_bytes(name.to_bytes())))
}

extern "C" fn alloc_device(_: *mut sys::verbs_sysfs_dev) -> *mut sys::verbs_device {
    pointer(Device::create(|_| Ok(())))
}

unsafe extern "C" fn uninit_device(device: *mut sys::verbs_device) {
    // SAFETY: libibverbs has dropped its last reference to what `alloc_device` made.
    unsafe { Device::free(device) }
}
