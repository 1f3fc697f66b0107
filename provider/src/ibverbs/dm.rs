// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Device memory. Copies go through a method of the driver's own, which libibverbs has no command
//! for.

use super::{context, library, mr::MrObject, object::Object, only, pointer, status, sys};
use crate::errno::{Errno, Result};
use cnuas_uapi::abi::{self, cnuas_copy_dm_request};
use std::ffi::{c_int, c_uint, c_void};
use std::{mem::offset_of, ptr};

/// A `verbs_dm` starts with its `ibv_dm`.
type DmObject = Object<sys::verbs_dm, ()>;

pub fn install(ops: &mut sys::verbs_context_ops) {
    ops.alloc_dm = Some(alloc_dm);
    ops.free_dm = Some(free_dm);
    ops.import_dm = Some(import_dm);
    ops.unimport_dm = Some(unimport_dm);
    ops.reg_dm_mr = Some(reg_dm_mr);
}

fn block(context: *mut sys::ibv_context, handle: u32) -> sys::verbs_dm {
    let dm = sys::ibv_dm {
        context,
        memcpy_to_dm: Some(memcpy_to_dm),
        memcpy_from_dm: Some(memcpy_from_dm),
        comp_mask: sys::IBV_DM_MASK_HANDLE,
        handle,
    };
    sys::verbs_dm { dm, handle }
}

unsafe extern "C" fn alloc_dm(
    context: *mut sys::ibv_context,
    wanted: *mut sys::ibv_alloc_dm_attr,
) -> *mut sys::ibv_dm {
    // SAFETY: The verbs' contract, and `dm` is new.
    let dm = DmObject::create(|dm| unsafe {
        only((*wanted).comp_mask, 0)?;
        Errno::check(library(context).ibv_cmd_alloc_dm(context, wanted, dm, ptr::null_mut()))?;
        dm.write(block(context, (*dm).handle));
        Ok(())
    });
    pointer(dm).cast()
}

unsafe extern "C" fn free_dm(dm: *mut sys::ibv_dm) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe {
        DmObject::destroy(dm.cast(), 0, || {
            library((*dm).context).ibv_cmd_free_dm(dm.cast())
        })
    }
}

/// The kernel checks the bounds of each copy, so an importer needs to know only that the block
/// exists.
unsafe extern "C" fn import_dm(context: *mut sys::ibv_context, handle: u32) -> *mut sys::ibv_dm {
    // SAFETY: The verbs' contract, and `dm` is new. A copy of no bytes touches no memory.
    let dm = DmObject::create(|dm| unsafe {
        context::state(context).require(abi::CNUAS_CAP_DEVICE_MEMORY)?;
        dm.write(block(context, handle));
        copy(dm.cast(), abi::CNUAS_COPY_FROM_DEVICE, ptr::null(), 0, 0)
    });
    pointer(dm).cast()
}

unsafe extern "C" fn unimport_dm(dm: *mut sys::ibv_dm) {
    // SAFETY: The verbs' contract.
    unsafe { DmObject::free(dm.cast()) }
}

unsafe extern "C" fn reg_dm_mr(
    pd: *mut sys::ibv_pd,
    dm: *mut sys::ibv_dm,
    offset: u64,
    length: usize,
    access: c_uint,
) -> *mut sys::ibv_mr {
    // SAFETY: The verbs' contract, and `mr` is new.
    unsafe {
        let context = (*pd).context;
        let create = || {
            MrObject::create(|mr| {
                let link = ptr::null_mut();
                Errno::check(library(context).ibv_cmd_reg_dm_mr(
                    pd,
                    dm.cast(),
                    offset,
                    length,
                    access,
                    mr,
                    link,
                ))
            })
        };
        MrObject::make(context, abi::CNUAS_VERB_REG_MR, create, |_| None).cast()
    }
}

unsafe extern "C" fn memcpy_to_dm(
    dm: *mut sys::ibv_dm,
    offset: u64,
    from: *const c_void,
    length: usize,
) -> c_int {
    // SAFETY: The verbs' contract.
    status(unsafe { copy(dm, abi::CNUAS_COPY_TO_DEVICE, from, offset, length) })
}

unsafe extern "C" fn memcpy_from_dm(
    to: *mut c_void,
    dm: *mut sys::ibv_dm,
    offset: u64,
    length: usize,
) -> c_int {
    // SAFETY: The verbs' contract.
    status(unsafe { copy(dm, abi::CNUAS_COPY_FROM_DEVICE, to, offset, length) })
}

/// An ioctl of uverbs with two attributes. The kernel's ABI fixes this layout, whatever the release
/// of libibverbs.
#[repr(C)]
struct CopyCommand {
    header: sys::ib_uverbs_ioctl_hdr,
    attributes: [sys::ib_uverbs_attr; 2],
}

const _: () = assert!(offset_of!(CopyCommand, attributes) == size_of::<sys::ib_uverbs_ioctl_hdr>());

/// `RDMA_VERBS_IOCTL`.
const VERBS_IOCTL: libc::Ioctl = libc::_IOWR::<sys::ib_uverbs_ioctl_hdr>(0x1b, 1);

/// # Safety
///
/// `dm` is one of this provider's. For a copy from the device, `memory` may be written.
#[expect(clippy::cast_possible_truncation, reason = "C types constants as int")]
unsafe fn copy(
    dm: *mut sys::ibv_dm,
    direction: u32,
    memory: *const c_void,
    offset: u64,
    length: usize,
) -> Result {
    let (address, length) = (memory as u64, length as u64);
    let request = cnuas_copy_dm_request {
        address,
        offset,
        length,
        direction,
        reserved: 0,
    };
    let attribute = |id: u32, len: usize, data| sys::ib_uverbs_attr {
        attr_id: id as u16,
        len: len as u16,
        flags: sys::UVERBS_ATTR_F_MANDATORY as u16,
        __bindgen_anon_1: sys::ib_uverbs_attr__bindgen_ty_2 { data },
        ..Default::default()
    };
    // SAFETY: The caller's promise.
    let (file, handle) = unsafe { ((*(*dm).context).cmd_fd, (*dm).handle) };
    let mut command = CopyCommand {
        header: sys::ib_uverbs_ioctl_hdr {
            length: size_of::<CopyCommand>() as u16,
            object_id: sys::UVERBS_OBJECT_DM as u16,
            method_id: abi::CNUAS_METHOD_COPY_DM as u16,
            num_attrs: 2,
            driver_id: abi::CNUAS_DRIVER_ID,
            ..Default::default()
        },
        attributes: [
            attribute(abi::CNUAS_COPY_DM_HANDLE, 0, handle.into()),
            attribute(
                abi::CNUAS_COPY_DM_REQUEST,
                size_of_val(&request),
                ptr::from_ref(&request) as u64,
            ),
        ],
    };
    // SAFETY: The command and its request are whole, and the caller vouches for the memory.
    match unsafe { libc::ioctl(file, VERBS_IOCTL, &raw mut command) } {
        0 => Ok(()),
        _ => Err(Errno::last()),
    }
}
