// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The verbs of address handles.

use super::{library, object::Object, pointer, sys, Extended};
use crate::{ah::Ah, errno::Errno};
use cnuas_uapi::abi::cnuas_create_ah_response;
use std::ffi::c_int;

pub type AhObject = Object<sys::ibv_ah, Ah>;

pub fn install(ops: &mut sys::verbs_context_ops) {
    ops.create_ah = Some(create_ah);
    ops.destroy_ah = Some(destroy_ah);
}

unsafe extern "C" fn create_ah(
    pd: *mut sys::ibv_pd,
    attributes: *mut sys::ibv_ah_attr,
) -> *mut sys::ibv_ah {
    pointer(AhObject::create(|ah| {
        let mut response = Extended::new(cnuas_create_ah_response::default());
        let (reply, size) = response.raw();
        // SAFETY: The verbs' contract; `ah` is new, and the buffer has the size given.
        Errno::check(unsafe {
            library((*pd).context).ibv_cmd_create_ah(pd, ah, attributes, reply, size)
        })?;
        Ok(response.driver.into())
    }))
}

unsafe extern "C" fn destroy_ah(ah: *mut sys::ibv_ah) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe { AhObject::destroy(ah, library((*ah).context).ibv_cmd_destroy_ah(ah)) }
}
