// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The adapter's side: calls into the libibverbs that a verbs object comes from.
//!
//! A process can have several copies of libibverbs, under any names and outside the global scope,
//! since Python wheels bundle their own. Each copy understands only its own objects. The structures
//! here are the leading fields of those in `<infiniband/verbs.h>`, whose layout never changes.

use std::ffi::{c_int, c_void, CStr};
use std::mem::{transmute, MaybeUninit};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::NonNull;

use crate::Result;

/// A `struct ibv_context` is the last field of a `struct verbs_context`. The field `create_cq_ex`
/// lies this many pointers before it. libibverbs points that field at a private function of its
/// own, so the address tells which copy opened the context.
const CREATE_CQ_EX_DISTANCE: usize = 15;

type RegDmabufMr = unsafe extern "C" fn(
    pd: *const ProtectionDomain,
    offset: u64,
    length: usize,
    iova: u64,
    fd: c_int,
    access: c_int,
) -> Option<NonNull<MemoryRegion>>;
type DeregMr = unsafe extern "C" fn(region: NonNull<MemoryRegion>) -> c_int;

/// A pointer to an open `struct ibv_context`. Only libibverbs makes one.
#[repr(transparent)]
struct Context(*const *const c_void);

impl Context {
    /// The address of a function of the libibverbs that opened this context.
    fn function(&self, name: &CStr) -> Result<NonNull<c_void>> {
        let mut object = MaybeUninit::uninit();
        // SAFETY: Since rdma-core 17, every context is part of a `struct verbs_context`. `dladdr`
        // takes any address, and fills in `object` if it succeeds. The open context keeps its
        // library loaded, so the name and the function stay valid without our handle.
        unsafe {
            let landmark = self.0.sub(CREATE_CQ_EX_DISTANCE).read();
            if libc::dladdr(landmark, object.as_mut_ptr()) == 0 {
                return Err(libc::EOPNOTSUPP);
            }
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
            let library = libc::dlopen(object.assume_init().dli_fname, flags);
            if library.is_null() {
                return Err(libc::EOPNOTSUPP);
            }
            let function = libc::dlsym(library, name.as_ptr());
            libc::dlclose(library);
            NonNull::new(function).ok_or(libc::EOPNOTSUPP)
        }
    }
}

/// `struct ibv_pd`.
#[repr(C)]
pub struct ProtectionDomain {
    context: Context,
}

/// `struct ibv_mr`.
#[repr(C)]
pub struct MemoryRegion {
    context: Context,
    pd: *const ProtectionDomain,
    address: *mut c_void,
}

impl ProtectionDomain {
    /// Registers `size` bytes of a dma-buf from `offset` on, for requests to find at `address`.
    pub fn register(
        &self,
        dmabuf: BorrowedFd,
        offset: u64,
        address: *mut c_void,
        size: usize,
        access: c_int,
    ) -> Result<NonNull<MemoryRegion>> {
        let function = self.context.function(c"ibv_reg_dmabuf_mr")?;
        let (iova, fd) = (address.addr() as u64, dmabuf.as_raw_fd());
        // SAFETY: That is the function's prototype, and the domain is from its library.
        let region = unsafe {
            transmute::<NonNull<c_void>, RegDmabufMr>(function)(
                self, offset, size, iova, fd, access,
            )
        };
        let mut region = region.ok_or_else(|| {
            match std::io::Error::last_os_error().raw_os_error() {
                // The kernel's answer for a driver that lacks the method, as Soft-RoCE does.
                Some(libc::EPROTONOSUPPORT) | None => libc::EOPNOTSUPP,
                Some(errno) => errno,
            }
        })?;
        // libibverbs leaves the offset in this field. Programs take the field for the address to
        // give to their peer, and librdmacm's helpers check requests against it.
        // SAFETY: The region was just made, and nothing else has it.
        unsafe { region.as_mut().address = address };
        Ok(region)
    }
}

/// # Safety
///
/// `region` is from libibverbs, and is not used again if this succeeds.
pub unsafe fn deregister(region: NonNull<MemoryRegion>) -> Result {
    // SAFETY: The caller's promise. That is the function's prototype, and the region is from its
    // library.
    let errno = unsafe {
        let function = region.as_ref().context.function(c"ibv_dereg_mr")?;
        transmute::<NonNull<c_void>, DeregMr>(function)(region)
    };
    (errno == 0).then_some(()).ok_or(errno)
}
