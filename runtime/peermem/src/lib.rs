// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! libcnuaspeermem: registers GPU memory with an RDMA adapter. `cnuaspeermem.h` documents each
//! function.

#![allow(unsafe_code)]

mod gpu;
mod verbs;

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, IntoRawFd};
use std::ptr::{null_mut, NonNull};

use cnuasdev_client::Output;

use gpu::{Dmabuf, TrialPage};
use verbs::{MemoryRegion, ProtectionDomain};

/// A value of `errno`.
type Errno = c_int;
type Result<T = ()> = std::result::Result<T, Errno>;

const ACCESS_LOCAL_WRITE: c_int = 1;

fn status(result: Result) -> Errno {
    result.err().unwrap_or(0)
}

/// The region holds its own reference to the dma-buf, so the descriptor is closed at once.
fn register(
    pd: &ProtectionDomain,
    pointer: *mut c_void,
    size: usize,
    access: c_int,
) -> Result<NonNull<MemoryRegion>> {
    let Dmabuf { file, offset } = Dmabuf::export(pointer, size)?;
    pd.register(file.as_fd(), offset, pointer, size, access)
}

#[unsafe(no_mangle)]
extern "C" fn cnuaspeermem_reg_mr(
    pd: Option<&ProtectionDomain>,
    pointer: *mut c_void,
    size: usize,
    access: c_int,
) -> *mut MemoryRegion {
    let pd = pd.ok_or(libc::EINVAL);
    match pd.and_then(|pd| register(pd, pointer, size, access)) {
        Ok(region) => region.as_ptr(),
        Err(errno) => {
            // SAFETY: The C library gives the address of this thread's `errno`.
            unsafe { *libc::__errno_location() = errno };
            null_mut()
        }
    }
}

/// # Safety
///
/// `region` is null, or is a region that the program will not use again.
#[unsafe(no_mangle)]
unsafe extern "C" fn cnuaspeermem_dereg_mr(region: Option<NonNull<MemoryRegion>>) -> Errno {
    // SAFETY: The caller's promise.
    region.map_or(libc::EINVAL, |it| status(unsafe { verbs::deregister(it) }))
}

#[unsafe(no_mangle)]
extern "C" fn cnuaspeermem_get_dmabuf(
    pointer: *mut c_void,
    size: usize,
    fd: Output<c_int>,
    offset: Output<u64>,
) -> Errno {
    let (Some(fd), Some(offset)) = (fd, offset) else {
        return libc::EINVAL;
    };
    status(Dmabuf::export(pointer, size).map(|dmabuf| {
        fd.write(dmabuf.file.into_raw_fd());
        offset.write(dmabuf.offset);
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cnuaspeermem_probe(pd: Option<&ProtectionDomain>, device: c_int) -> Errno {
    status(TrialPage::allocate(device).and_then(|page| {
        let Some(pd) = pd else {
            return Dmabuf::export(page.pointer(), TrialPage::SIZE).map(drop);
        };
        let region = register(pd, page.pointer(), TrialPage::SIZE, ACCESS_LOCAL_WRITE)?;
        // SAFETY: The region was just made, and nothing else has it.
        unsafe { verbs::deregister(region) }
    }))
}
