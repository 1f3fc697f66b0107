// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The port's management agents. On RoCE the core asks them only for the counters in sysfs.

use crate::rdma::{
    bindings,
    device::{Device, Driver},
};
use kernel::prelude::*;

/// A management datagram.
pub(crate) type Mad = [u8; bindings::IB_MGMT_MAD_SIZE as usize];

/// What the core asks of the agents.
pub(crate) trait Operations {
    /// Gives them a management packet that comes from this node itself. This may sleep.
    fn process(&self, request: &Request<'_>) -> Result<Outcome>;
}

/// A packet for the port's agents.
pub(crate) struct Request<'a> {
    pub(crate) mad: &'a Mad,
    /// Whether the packet comes from the kernel itself, which needs no M_Key.
    pub(crate) trusted: bool,
}

/// What the agents have done with a packet.
// The large variant is not boxed: the value only passes from a function to its caller, and
// allocating a box could fail.
#[allow(clippy::large_enum_variant)]
pub(crate) enum Outcome {
    /// The agents have answered with this packet.
    Reply(Mad),
    /// The agents have taken the packet, and give no answer.
    Consumed,
    /// The packet is for software, such as a subnet manager.
    Unhandled,
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.process_mad = Some(process_mad::<T>);
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn process_mad<T: Driver>(
    device: *mut bindings::ib_device,
    flags: c_int,
    _port: u32,
    _completion: *const bindings::ib_wc,
    grh: *const bindings::ib_grh,
    request: *const bindings::ib_mad,
    reply: *mut bindings::ib_mad,
    _reply_size: *mut usize,
    _reply_pkey_index: *mut u16,
) -> c_int {
    // Only a packet from the wire comes with `grh`. The device's agents have seen that packet
    // already, and have passed it on to software.
    if !grh.is_null() {
        return bindings::IB_MAD_RESULT_SUCCESS as c_int;
    }
    // SAFETY: The core passes `T`'s device, and a packet of the port's size.
    let (device, mad) = unsafe { (Device::<T>::from_raw(device), &*request.cast::<Mad>()) };
    let trusted = flags as u32 & bindings::IB_MAD_IGNORE_MKEY != 0;
    let result = match device.data().process(&Request { mad, trusted }) {
        Ok(Outcome::Reply(mad)) => {
            // SAFETY: The core passes room of that size too.
            unsafe { reply.cast::<Mad>().write(mad) };
            bindings::IB_MAD_RESULT_SUCCESS | bindings::IB_MAD_RESULT_REPLY
        }
        Ok(Outcome::Consumed) => bindings::IB_MAD_RESULT_SUCCESS | bindings::IB_MAD_RESULT_CONSUMED,
        Ok(Outcome::Unhandled) => bindings::IB_MAD_RESULT_SUCCESS,
        Err(_) => bindings::IB_MAD_RESULT_FAILURE,
    };
    result as c_int
}
