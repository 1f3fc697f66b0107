// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A method that a driver adds to one of the core's uverbs objects.
//!
//! C header: `include/rdma/uverbs_ioctl.h`

use super::bindings;
use crate::common::Plain;
use core::ptr;
use kernel::{error::to_result, prelude::*, types::Opaque};

/// The numbers of a method that takes one object and one request.
pub(crate) struct MethodIds {
    pub(crate) method: u16,
    /// The attribute that has the object's handle.
    pub(crate) handle: u16,
    /// The attribute that has the request.
    pub(crate) request: u16,
}

/// The tables that C drivers make with `DECLARE_UVERBS_NAMED_METHOD` and its relatives. They point
/// into each other.
#[derive(Default)]
struct Tables {
    attributes: [bindings::uverbs_attr_def; 2],
    attribute_list: Pointers<bindings::uverbs_attr_def, 2>,
    method: bindings::uverbs_method_def,
    method_list: Pointers<bindings::uverbs_method_def, 1>,
    object: bindings::uverbs_object_def,
    /// An entry of zeroes ends the list.
    definitions: [bindings::uapi_definition; 2],
}

#[repr(transparent)]
struct Pointers<T, const N: usize>([*const T; N]);

impl<T, const N: usize> Default for Pointers<T, N> {
    fn default() -> Self {
        Self([ptr::null(); N])
    }
}

/// Describes a method for `ib_device::driver_def`. It must outlive the device's registration.
pub(super) struct MethodDefinition(KBox<Opaque<Tables>>);

impl MethodDefinition {
    /// Defines a method of `object` whose request is an `R`.
    pub(super) fn new<R>(
        object: bindings::uverbs_default_objects,
        ids: &MethodIds,
        handler: unsafe extern "C" fn(*mut bindings::uverbs_attr_bundle) -> c_int,
    ) -> Result<Self> {
        let (object, length) = (object.try_into()?, size_of::<R>().try_into()?);
        let mut tables = Tables::default();
        let [handle, request] = &mut tables.attributes;
        (handle.id, request.id) = (ids.handle, ids.request);
        handle.attr.type_ = bindings::UVERBS_ATTR_TYPE_IDR as u8;
        handle.attr.u.obj.obj_type = object;
        handle.attr.u.obj.access = bindings::UVERBS_ACCESS_READ as u8;
        handle.attr.set_mandatory(1);
        request.attr.type_ = bindings::UVERBS_ATTR_TYPE_PTR_IN as u8;
        request.attr.u.ptr.len = length;
        request.attr.set_zero_trailing(1);
        request.attr.set_mandatory(1);
        (tables.method.id, tables.method.num_attrs) = (ids.method, tables.attributes.len());
        tables.method.handler = Some(handler);
        (tables.object.id, tables.object.num_methods) = (object, 1);
        tables.definitions[0].kind = bindings::UAPI_DEF_CHAIN_OBJ_TREE as u8;
        tables.definitions[0]
            .__bindgen_anon_1
            .object_start
            .object_id = object;

        let definition = Self(KBox::new(Opaque::new(tables), GFP_KERNEL)?);
        let tables = definition.0.get();
        // SAFETY: The tables are ours alone, and stay at this address until they are dropped.
        unsafe {
            (*tables).attribute_list.0 = [0, 1].map(|index| &raw const (*tables).attributes[index]);
            (*tables).method.attrs = (&raw const (*tables).attribute_list).cast();
            (*tables).method_list.0 = [&raw const (*tables).method];
            (*tables).object.methods = (&raw const (*tables).method_list).cast();
            (*tables).definitions[0].__bindgen_anon_2.chain_obj_tree = &raw const (*tables).object;
        }
        Ok(definition)
    }

    pub(super) fn as_raw(&self) -> *const bindings::uapi_definition {
        // SAFETY: The tables are allocated.
        unsafe { (&raw const (*self.0.get()).definitions).cast() }
    }
}

/// The object and the request of a call.
///
/// # Safety
///
/// The core must have passed `bundle` to the handler of a method with these `ids`. It keeps the
/// object until that returns.
pub(super) unsafe fn arguments<R: Plain>(
    bundle: *mut bindings::uverbs_attr_bundle,
    ids: &MethodIds,
) -> Result<(*mut c_void, R)> {
    let mut request = R::default();
    let room = request.as_bytes_mut();
    // SAFETY: Both attributes are mandatory, and so present. The room has the length given.
    unsafe {
        to_result(bindings::uverbs_copy_from_or_zero(
            room.as_mut_ptr().cast(),
            bundle,
            ids.request,
            room.len(),
        ))?;
        Ok((bindings::uverbs_attr_get_obj(bundle, ids.handle), request))
    }
}
