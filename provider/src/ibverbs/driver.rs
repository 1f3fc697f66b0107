// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Registers the provider with libibverbs, and tells it which devices the provider drives.

use super::loaded::{LoadedLibrary, PATH_MAX};
use super::{context, library::Library, object::Object, pointer, process, sys};
use crate::errno::{Errno, Result};
use crate::release;
use cnuas_uapi::abi;
use std::io::{self, Write};
use std::{fmt::Arguments, path::Path, ptr};

type Device = Object<sys::verbs_device, ()>;

/// What one libibverbs has been given as this provider. It is never freed.
type Registration = Object<sys::verbs_device_ops, Library>;

/// Runs when libibverbs loads the library, which therefore exports no symbol.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

const DRIVER: sys::verbs_device_ops = sys::verbs_device_ops {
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
};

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

extern "C" fn start() {
    if let Err(Errno(errno)) = process::count_forks() {
        return decline(format_args!("pthread_atfork failed with error {errno}"));
    }
    // No libibverbs has loaded the tests.
    if cfg!(not(test)) {
        register_with_all();
    }
}

/// Registers the provider with each libibverbs of this process, or says in one line why not.
fn register_with_all() {
    if LoadedLibrary::all().next().is_none() {
        decline(format_args!("no loaded library is named libibverbs*"));
    }
    for loaded in LoadedLibrary::all() {
        // SAFETY: The handle is that of a libibverbs, and is not used again.
        let Some(library) = (unsafe { Library::identify(loaded.handle) }) else {
            let mut room = [0; PATH_MAX];
            let path = loaded.path(&mut room).unwrap_or(Path::new("libibverbs"));
            decline(format_args!(
                "{} is from none of the rdma-core releases that the provider knows ({})",
                path.display(),
                release::KNOWN
            ));
            continue;
        };
        if register(library).is_err() {
            decline(format_args!("out of memory"));
        }
    }
}

fn decline(reason: Arguments<'_>) {
    let _ = writeln!(
        io::stderr(),
        "cnuas: CnuasNIC adapters stay hidden: {reason}"
    );
}

fn register(library: Library) -> Result {
    let register = library.register;
    let registration = Registration::create(|_| Ok(library))?;
    // SAFETY: The object is new and lasts for ever. All known releases have this layout.
    unsafe {
        registration.write(DRIVER);
        register(registration);
    }
    Ok(())
}

/// The libibverbs that has opened `context`.
///
/// # Safety
///
/// `context` is one of this provider's.
pub unsafe fn library(context: *mut sys::ibv_context) -> &'static Library {
    // SAFETY: The caller's promise, and a context keeps its device.
    unsafe { library_of_device((*context).device) }
}

/// The libibverbs that has listed `device`.
///
/// # Safety
///
/// `device` is one of this provider's.
pub unsafe fn library_of_device(device: *mut sys::ibv_device) -> &'static Library {
    // SAFETY: An `ibv_device` starts a `verbs_device`, in which libibverbs has put the pointer that
    // `register` gave it.
    unsafe { Registration::state((*device.cast::<sys::verbs_device>()).ops.cast_mut()) }
}

extern "C" fn alloc_device(_: *mut sys::verbs_sysfs_dev) -> *mut sys::verbs_device {
    pointer(Device::create(|_| Ok(())))
}

unsafe extern "C" fn uninit_device(device: *mut sys::verbs_device) {
    // SAFETY: libibverbs has dropped its last reference to what `alloc_device` made.
    unsafe { Device::free(device) }
}
