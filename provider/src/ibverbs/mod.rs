// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The boundary with libibverbs and with shared memory, and all the `unsafe` code.
//!
//! Each verbs object has a file here with the functions that libibverbs calls and an `install` that
//! names them. A function turns pointers into safe types, and passes the kernel's command to the
//! safe object as a closure. What no file installs, libibverbs answers with `EOPNOTSUPP`.
//!
//! # Safety
//!
//! Each `extern "C"` function relies on *the verbs' contract*: a pointer to a verbs object came
//! from this provider and is not destroyed during or before the call, and every other pointer is
//! valid as the verb's manual page says. A panic in one would abort; it cannot unwind into C.

mod ah;
mod context;
mod cq;
mod cq_ex;
mod driver;
mod heap;
mod mr;
mod mw;
mod object;
mod objects;
mod pages;
mod pd;
mod process;
mod qp;
mod qp_ex;
mod request;
mod section;
mod srq;
#[cfg(test)]
pub mod testing;
mod xrcd;

pub use cq::KernelCq;
pub use heap::Heap;
pub use objects::Objects;
pub use pages::{Pages, Protection};
pub use process::Creator;
pub use request::{ReceiveRequest, SendRequest};

use crate::errno::{Errno, Result};
use cnuas_uapi::Capabilities;
use std::{ffi::c_int, ptr};

/// libibverbs' `driver.h` and all that it includes.
#[allow(warnings, clippy::all, clippy::pedantic, clippy::restriction)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/driver.rs"));
}

/// The verbs that this provider has for a `device`.
fn operations(device: Capabilities) -> sys::verbs_context_ops {
    let always = Capabilities::empty();
    let groups: [(_, fn(&mut _)); 12] = [
        (always, context::install),
        (always, pd::install),
        (always, mr::install),
        (always, cq::install),
        (always, qp::install),
        (always, ah::install),
        (Capabilities::SRQ, srq::install),
        (Capabilities::XRC, xrcd::install),
        (Capabilities::MEMORY_WINDOW, mw::install),
        (Capabilities::TIMESTAMP, context::install_clock),
        (Capabilities::RESIZE_CQ, cq::install_resize),
        (Capabilities::MULTICAST, qp::install_multicast),
    ];
    let mut ops = sys::verbs_context_ops::default();
    for (needed, install) in groups {
        if device.contains(needed) {
            install(&mut ops);
        }
    }
    ops
}

/// Fails if a program's mask asks for more than what is `supported`.
fn only(mask: impl Into<u64>, supported: u32) -> Result {
    match mask.into() & !u64::from(supported) {
        0 => Ok(()),
        _ => Err(Errno::UNSUPPORTED),
    }
}

/// A uverbs request or response with the driver's part behind it, as libibverbs expects them.
#[repr(C)]
#[derive(Default)]
struct Extended<C, D> {
    core: C,
    driver: D,
}

impl<C: Default, D> Extended<C, D> {
    const SIZE: usize = {
        assert!(size_of::<Self>() == size_of::<C>() + size_of::<D>());
        size_of::<Self>()
    };

    fn new(driver: D) -> Self {
        let core = C::default();
        Self { core, driver }
    }

    /// A pointer that is good for both parts, and their size.
    fn raw(&mut self) -> (*mut C, usize) {
        (ptr::from_mut(self).cast(), Self::SIZE)
    }
}

/// The return value of a verb that gives zero or an error number.
#[inline]
fn status(result: Result) -> c_int {
    result.map_or_else(report, |()| 0)
}

/// The return value of a verb that gives an object or null.
fn pointer<C>(result: Result<*mut C>) -> *mut C {
    result.unwrap_or_else(|errno| {
        report(errno);
        ptr::null_mut()
    })
}

/// Sets `errno`, which programs print after any verb.
#[cold]
fn report(Errno(errno): Errno) -> c_int {
    // SAFETY: The C library returns this thread's own variable.
    unsafe { *libc::__errno_location() = errno };
    errno
}
