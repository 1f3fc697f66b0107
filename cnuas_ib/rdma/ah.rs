// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Address handles.

use super::{
    bindings,
    device::{Device, Driver},
    pd, port,
    udata::Udata,
    Object,
};
use kernel::{error::from_result, prelude::*};

/// An address handle. Neither making nor dropping one for the kernel may sleep.
pub(crate) trait Operations<T: Driver>: Send + Sync + Sized {
    /// Makes one for the program that sent `udata`, or for the kernel.
    fn create(
        device: &Device<T>,
        pd: &T::Pd,
        address: &Address,
        udata: Option<&Udata>,
    ) -> Result<Self>;
}

/// Where RoCE packets go. The core has checked the source GID and resolved the destination's MAC.
#[derive(Clone, Copy, Default)]
pub(crate) struct Address {
    pub(crate) dgid: [u8; 16],
    pub(crate) dmac: [u8; 6],
    pub(crate) sgid_index: u8,
    pub(crate) flow_label: u32,
    pub(crate) hop_limit: u8,
    pub(crate) traffic_class: u8,
    pub(crate) sl: u8,
}

impl Address {
    pub(super) fn from_raw(raw: &bindings::rdma_ah_attr) -> Self {
        Self {
            // SAFETY: Any bytes are a GID.
            dgid: unsafe { raw.grh.dgid.raw },
            // SAFETY: Any bytes are a MAC address.
            dmac: unsafe { raw.__bindgen_anon_1.roce.dmac },
            sgid_index: raw.grh.sgid_index,
            flow_label: raw.grh.flow_label,
            hop_limit: raw.grh.hop_limit,
            traffic_class: raw.grh.traffic_class,
            sl: raw.sl,
        }
    }

    pub(super) fn to_raw(self) -> bindings::rdma_ah_attr {
        let mut raw = bindings::rdma_ah_attr {
            type_: bindings::RDMA_AH_ATTR_TYPE_ROCE,
            ah_flags: bindings::IB_AH_GRH as u8,
            port_num: port::NUMBER,
            sl: self.sl,
            ..Default::default()
        };
        raw.grh.dgid.raw = self.dgid;
        raw.__bindgen_anon_1.roce.dmac = self.dmac;
        raw.grh.sgid_index = self.sgid_index;
        raw.grh.flow_label = self.flow_label;
        raw.grh.hop_limit = self.hop_limit;
        raw.grh.traffic_class = self.traffic_class;
        raw
    }
}

/// The handle's data, unless the handle is null or another device's.
///
/// # Safety
///
/// `raw` must be null, or a handle that exists for `'a`.
pub(super) unsafe fn data<'a, T: Driver>(
    device: &Device<T>,
    raw: *mut bindings::ib_ah,
) -> Option<&'a T::Ah> {
    // SAFETY: The handle is valid, and if it is on this device `create_ah` gave it this type.
    unsafe { (!raw.is_null() && (*raw).device == device.as_raw()).then(|| Object::data(raw)) }
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ah = Object::<bindings::ib_ah, T::Ah>::SIZE;
    ops.create_ah = Some(create_ah::<T>);
    ops.create_user_ah = Some(create_ah::<T>);
    ops.destroy_ah = Some(destroy_ah::<T>);
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn create_ah<T: Driver>(
    raw: *mut bindings::ib_ah,
    init: *mut bindings::rdma_ah_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the handle's domain, and passes its attributes and request.
    let ((device, pd), attributes, udata) = unsafe {
        (
            pd::parts::<T>((*raw).pd),
            &*(*init).ah_attr,
            Udata::from_raw(udata),
        )
    };
    from_result(|| {
        Udata::expect_nothing(udata)?;
        let ah = T::Ah::create(device, pd, &Address::from_raw(attributes), udata)?;
        // SAFETY: The core allocated the size that `install` gave.
        unsafe { Object::init(raw, ah) };
        Ok(0)
    })
}

/// # Safety
///
/// As for [`create_ah`].
unsafe extern "C" fn destroy_ah<T: Driver>(raw: *mut bindings::ib_ah, _flags: u32) -> c_int {
    // SAFETY: The core frees the handle next.
    drop(unsafe { Object::<_, T::Ah>::take(raw) });
    0
}
