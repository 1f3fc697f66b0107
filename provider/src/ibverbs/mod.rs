// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The boundary with libibverbs and with shared memory, and all the `unsafe` code.
//!
//! Each verbs object has a file here. The file holds the functions that libibverbs calls, and an
//! `install` that enters them in the table of operations. Each function turns pointers into safe
//! types, and passes the kernel's command to the safe object as a closure. libibverbs answers
//! `EOPNOTSUPP` for the verbs that no file installs.
//!
//! # Safety
//!
//! Each `extern "C"` function relies on *the verbs' contract*: a pointer to a verbs object came
//! from this provider and is not destroyed during or before the call, and every other pointer is
//! valid as the verb's manual page says. A panic in one would abort; it cannot unwind into C.

mod ah;
mod attributes;
mod context;
mod cq;
mod cq_ex;
mod dm;
mod driver;
mod ece;
mod heap;
mod held_lock;
mod library;
mod loaded;
mod measure;
mod mr;
mod mw;
#[cfg(not(test))]
mod no_unwinding;
mod object;
mod objects;
mod pages;
mod pd;
mod placement;
mod process;
mod qp;
mod qp_ex;
mod raw_packet;
mod request;
mod srq;
#[cfg(test)]
pub mod testing;
mod xrcd;

pub use cq::KernelCq;
pub use heap::RingHeap;
pub use objects::ObjectList;
pub use pages::{Pages, Protection};
pub use process::{locked_memory_limit, read_own_memory, CreatorProcess};
pub use request::{ReceiveRequest, SendRequest};

use crate::errno::{Errno, Result};
use driver::library;
use std::{ffi::c_int, ptr};

/// libibverbs' `driver.h` and all that it includes. Do not rely on the layout of
/// `verbs_context_ops`, `verbs_context` or `verbs_qp`: theirs [depends on the release](crate::release).
#[allow(warnings, clippy::all, clippy::pedantic, clippy::restriction)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/driver.rs"));
}

/// The table of verbs that libibverbs calls.
fn operations() -> sys::verbs_context_ops {
    let mut ops = sys::verbs_context_ops::default();
    context::install(&mut ops);
    pd::install(&mut ops);
    mr::install(&mut ops);
    mw::install(&mut ops);
    cq::install(&mut ops);
    srq::install(&mut ops);
    qp::install(&mut ops);
    ah::install(&mut ops);
    xrcd::install(&mut ops);
    dm::install(&mut ops);
    raw_packet::install(&mut ops);
    ece::install(&mut ops);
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

    /// Returns a pointer that is valid for both parts, and their total size.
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
