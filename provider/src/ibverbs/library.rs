// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A loaded libibverbs: its release, and its functions for providers.
//!
//! The provider is not linked with libibverbs. A link would tie it to one version of the private
//! interface, and to the system's copy of the library, although a program may bring its own.

use super::{measure, sys};
use crate::release::{Release, RELEASES};
use std::ffi::{c_int, c_void};
use std::io::Write;
use std::mem::transmute;
use std::ops::Deref;
use std::ptr::{self, NonNull};

/// `verbs_register_driver`.
type Register = unsafe extern "C" fn(*const sys::verbs_device_ops);

/// A libibverbs of a known release. It dereferences to the functions that all releases declare
/// alike, and has methods for the four that they do not.
pub struct Library {
    /// The run of releases that it belongs to.
    pub release: &'static Release,
    /// The size of its `ibv_qp_ex`, which is also the offset of `comp_mask` in `verbs_qp`.
    pub qp_ex_size: usize,
    /// Adds a provider to the library's list.
    pub register: Register,
    functions: sys::Functions,
}

impl Deref for Library {
    type Target = sys::Functions;

    fn deref(&self) -> &sys::Functions {
        &self.functions
    }
}

impl Library {
    /// Returns `None` unless the library has the layout of a known release. The file's name plays
    /// no part.
    ///
    /// # Safety
    ///
    /// `handle` is from `dlopen`, and is a libibverbs. This function takes the handle over.
    pub unsafe fn identify(handle: NonNull<c_void>) -> Option<Self> {
        // SAFETY: The caller's promise. No function is called before the version of the private
        // interface is known, and that version fixes the prototypes that are used here.
        unsafe {
            let (private_abi, register) = RELEASES.iter().find_map(|release| {
                let version = release.private_abi;
                Some((version, register_function(handle, version)?))
            })?;
            let library = libloading::os::unix::Library::from_raw(handle.as_ptr());
            let functions = sys::Functions::from_library(library).ok()?;
            let seen = measure::table_use(&functions);
            let mut candidates = RELEASES.iter().filter(|it| it.private_abi == private_abi);
            Some(Self {
                release: candidates.find(|release| release.fits(&seen))?,
                qp_ex_size: measure::qp_ex_size(&functions)?,
                register,
                functions,
            })
        }
    }

    /// Calls `ibv_cmd_get_context`. Each buffer comes with its size.
    ///
    /// # Safety
    ///
    /// As for that function.
    pub unsafe fn get_context(
        &self,
        context: *mut sys::verbs_context,
        (command, size): (*mut sys::ibv_get_context, usize),
        (reply, reply_size): (*mut sys::ib_uverbs_get_context_resp, usize),
    ) -> c_int {
        let function = self.functions.ibv_cmd_get_context as *const ();
        // SAFETY: The caller's promise, and the release says which prototype the function has.
        unsafe {
            if self.release.has_fd_arr() {
                let call: unsafe extern "C" fn(_, _, _, _, _, _) -> c_int = transmute(function);
                call(context, command, size, NONE, reply, reply_size)
            } else {
                let call: unsafe extern "C" fn(_, _, _, _, _) -> c_int = transmute(function);
                call(context, command, size, reply, reply_size)
            }
        }
    }

    /// Calls `ibv_cmd_create_cq_ex`. Each buffer comes with its size.
    ///
    /// # Safety
    ///
    /// As for that function.
    pub unsafe fn create_cq(
        &self,
        context: *mut sys::ibv_context,
        init: *const sys::ibv_cq_init_attr_ex,
        cq: *mut sys::verbs_cq,
        (command, size): (*mut sys::ibv_create_cq_ex, usize),
        (reply, reply_size): (*mut sys::ib_uverbs_ex_create_cq_resp, usize),
    ) -> c_int {
        let (function, flags) = (self.functions.ibv_cmd_create_cq_ex as *const (), 0u32);
        // SAFETY: The caller's promise, and the release says which prototype the function has.
        unsafe {
            if self.release.has_prov_attr() {
                let call: unsafe extern "C" fn(_, _, _, _, _, _, _, _, _) -> c_int =
                    transmute(function);
                call(
                    context, init, NONE, cq, command, size, reply, reply_size, flags,
                )
            } else {
                let call: unsafe extern "C" fn(_, _, _, _, _, _, _, _) -> c_int =
                    transmute(function);
                call(context, init, cq, command, size, reply, reply_size, flags)
            }
        }
    }

    /// Calls `ibv_cmd_create_qp_ex2`. Each buffer comes with its size.
    ///
    /// # Safety
    ///
    /// As for that function.
    pub unsafe fn create_qp_ex2(
        &self,
        context: *mut sys::ibv_context,
        qp: *mut sys::verbs_qp,
        init: *mut sys::ibv_qp_init_attr_ex,
        (command, size): (*mut sys::ibv_create_qp_ex, usize),
        (reply, reply_size): (*mut sys::ib_uverbs_ex_create_qp_resp, usize),
    ) -> c_int {
        let function = self.functions.ibv_cmd_create_qp_ex2 as *const ();
        // SAFETY: The caller's promise. Release 64 added the last parameter, which an older
        // function leaves unread, as for `reg_dmabuf_mr`.
        unsafe {
            let call: unsafe extern "C" fn(_, _, _, _, _, _, _, _) -> c_int = transmute(function);
            call(context, qp, init, command, size, reply, reply_size, NONE)
        }
    }

    /// Calls `ibv_cmd_reg_dmabuf_mr`.
    ///
    /// # Safety
    ///
    /// As for that function.
    pub unsafe fn reg_dmabuf_mr(
        &self,
        pd: *mut sys::ibv_pd,
        (file, offset, length): (c_int, u64, usize),
        iova: u64,
        access: c_int,
        mr: *mut sys::verbs_mr,
    ) -> c_int {
        let function = self.functions.ibv_cmd_reg_dmabuf_mr as *const ();
        // SAFETY: The caller's promise. Release 54 added the last parameter. In the System V calling
        // convention the caller removes the arguments, so an older function just leaves it unread.
        unsafe {
            let call: unsafe extern "C" fn(_, _, _, _, _, _, _, _) -> c_int = transmute(function);
            call(pd, offset, length, iova, file, access, mr, NONE)
        }
    }
}

/// The argument for a newer parameter, which this provider does not use.
const NONE: *const c_void = ptr::null();

/// Finds `verbs_register_driver`, whose name ends in the version of the private interface.
///
/// # Safety
///
/// `handle` is from `dlopen`.
unsafe fn register_function(handle: NonNull<c_void>, private_abi: u32) -> Option<Register> {
    let mut name = [0u8; 40];
    write!(name.as_mut_slice(), "verbs_register_driver_{private_abi}\0").ok()?;
    // SAFETY: The caller's promise, and the name ends in a null. A function of that name has this
    // prototype.
    unsafe {
        let address = libc::dlsym(handle.as_ptr(), name.as_ptr().cast());
        transmute::<*mut c_void, Option<Register>>(address)
    }
}
