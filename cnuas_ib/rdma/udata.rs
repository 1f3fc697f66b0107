// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The driver's part of a command from user space.

use super::{bindings, context, device::Driver};
use crate::common::{error::not_supported, Plain};
use kernel::{error::to_result, prelude::*, types::Opaque, uaccess::UserSlice};

/// A request and the room for its response. Both may be shorter or longer than the driver expects.
///
/// # Invariants
///
/// It wraps a valid `struct ib_udata`, which does not change.
#[repr(transparent)]
pub(crate) struct Udata(Opaque<bindings::ib_udata>);

impl Udata {
    /// Gives `None` for the null pointer that kernel consumers pass.
    ///
    /// # Safety
    ///
    /// `raw` must be what the core passed to an operation that lasts for `'a`.
    pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::ib_udata) -> Option<&'a Self> {
        // SAFETY: The type is transparent, and the caller vouches for the pointer.
        unsafe { raw.cast::<Self>().as_ref() }
    }

    /// For a verb that takes no request of the driver's: fails if the program has sent one that is
    /// not all zeroes.
    pub(super) fn expect_nothing(udata: Option<&Self>) -> Result {
        udata.map_or(Ok(()), |udata| udata.request::<[u8; 0]>().map(drop))
    }

    fn raw(&self) -> &bindings::ib_udata {
        // SAFETY: By the invariant it is valid and does not change.
        unsafe { &*self.0.get() }
    }

    /// Copies the request in. If the program's request is shorter than a `T`, the rest counts as
    /// zero. If it is longer, the excess must be zero, since anything else asks for an unknown
    /// feature.
    pub(crate) fn request<T: Plain>(&self) -> Result<T> {
        let (start, length) = (
            UserPtr::from_ptr(self.raw().inbuf.cast_mut()),
            self.raw().inlen,
        );
        let mut request = T::default();
        let mut reader = UserSlice::new(start, length).reader();
        let known = reader.read_slice_partial(request.as_bytes_mut(), 0)?;
        let excess = start.wrapping_byte_add(known).as_const_ptr();
        // SAFETY: The call checks the address.
        let zeroed = unsafe { bindings::check_zeroed_user(excess, reader.len()) };
        to_result(zeroed)?;
        (zeroed != 0).then_some(request).ok_or_else(not_supported)
    }

    /// Copies out as much of `response` as there is room for, and zeroes the rest of the room.
    pub(crate) fn respond<T: Plain>(&self, response: &T) -> Result {
        let (start, length) = (UserPtr::from_ptr(self.raw().outbuf), self.raw().outlen);
        let mut writer = UserSlice::new(start, length).writer();
        let known = writer.write_slice_partial(response.as_bytes(), 0)?;
        let excess = start.wrapping_byte_add(known).as_mut_ptr();
        // SAFETY: The call checks the address.
        let missed = unsafe { bindings::clear_user(excess, writer.len()) };
        (missed == 0).then_some(()).ok_or(EFAULT)
    }
}

/// The program that asks for an object.
pub(crate) struct User<'a, T: Driver> {
    /// The program's request.
    pub(crate) udata: &'a Udata,
    /// The context that will own the object.
    pub(crate) context: &'a T::Context,
}

impl<'a, T: Driver> User<'a, T> {
    /// Gives `None` for a kernel consumer.
    ///
    /// # Safety
    ///
    /// `raw` must be what the core passed to a create operation of `T`, other than the context's
    /// own, that lasts for `'a`.
    pub(super) unsafe fn from_raw(raw: *mut bindings::ib_udata) -> Option<Self> {
        // SAFETY: The caller's promise covers this.
        let udata = unsafe { Udata::from_raw(raw) }?;
        // SAFETY: A command that creates an object holds its file's context, which is `T`'s.
        let context = unsafe { context::data::<T>(bindings::udata_context(raw)) };
        Some(Self { udata, context })
    }
}
