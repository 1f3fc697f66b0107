// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Flow steering rules. The core lets only programs with `CAP_NET_RAW` make them.

use super::{
    bindings,
    device::{Device, Driver},
    qp,
    udata::Udata,
    Object,
};
use crate::common::error::not_supported;
use core::marker::PhantomData;
use kernel::prelude::*;

/// A rule. Its queue pair outlives it.
pub(crate) trait Operations<T: Driver>: Send + Sync + Sized {
    /// Steers the frames that match all of `specs` to `qp`.
    fn create(device: &Device<T>, qp: &T::Qp, rule: Rule, specs: Specs<'_>) -> Result<Self>;
}

/// What a rule does with the frames that it matches.
pub(crate) struct Rule {
    /// One of `IB_FLOW_ATTR_NORMAL` and so on, with its value in the user verbs ABI.
    pub(crate) kind: u32,
    pub(crate) priority: u16,
    /// Later rules see the frame too.
    pub(crate) passes_on: bool,
}

/// The bits of a header that must match: its value, and then its mask.
pub(crate) enum Spec {
    Ethernet([bindings::ib_flow_eth_filter; 2]),
    Ipv4([bindings::ib_flow_ipv4_filter; 2]),
    Ipv6([bindings::ib_flow_ipv6_filter; 2]),
    Tcp([bindings::ib_flow_tcp_udp_filter; 2]),
    Udp([bindings::ib_flow_tcp_udp_filter; 2]),
}

/// A rule's specifications. Any other kind than those of [`Spec`] is an error.
///
/// # Invariants
///
/// `next` starts `left` specifications that the core has packed one after the other, and that last
/// for `'a`.
pub(crate) struct Specs<'a> {
    next: *const bindings::ib_flow_spec,
    left: u8,
    rule: PhantomData<&'a bindings::ib_flow_attr>,
}

impl Iterator for Specs<'_> {
    type Item = Result<Spec>;

    fn next(&mut self) -> Option<Result<Spec>> {
        self.left = self.left.checked_sub(1)?;
        let raw = self.next;
        // SAFETY: By the invariant. Each starts with its type and its size, and the type says which
        // member it is. The core has allocated the size of the whole union for each.
        unsafe {
            let spec = raw.read_unaligned();
            self.next = raw.byte_add(spec.__bindgen_anon_1.size.into());
            Some(match spec.__bindgen_anon_1.type_ {
                bindings::IB_FLOW_SPEC_ETH => Ok(Spec::Ethernet([spec.eth.val, spec.eth.mask])),
                bindings::IB_FLOW_SPEC_IPV4 => Ok(Spec::Ipv4([spec.ipv4.val, spec.ipv4.mask])),
                bindings::IB_FLOW_SPEC_IPV6 => Ok(Spec::Ipv6([spec.ipv6.val, spec.ipv6.mask])),
                bindings::IB_FLOW_SPEC_TCP => Ok(Spec::Tcp([spec.tcp_udp.val, spec.tcp_udp.mask])),
                bindings::IB_FLOW_SPEC_UDP => Ok(Spec::Udp([spec.tcp_udp.val, spec.tcp_udp.mask])),
                _ => Err(not_supported()),
            })
        }
    }
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.create_flow = Some(create_flow::<T>);
    ops.destroy_flow = Some(destroy_flow::<T>);
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn create_flow<T: Driver>(
    qp: *mut bindings::ib_qp,
    raw: *mut bindings::ib_flow_attr,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_flow {
    // SAFETY: The core passes a live queue pair, the rule and its request.
    let (device, (qp, service), attributes, udata) = unsafe {
        (
            Device::from_raw((*qp).device),
            qp::parts::<T>(qp),
            &*raw,
            Udata::from_raw(udata),
        )
    };
    let create = || {
        Udata::expect_nothing(udata)?;
        if service != qp::Service::RawPacket
            || attributes.flags & !bindings::IB_FLOW_ATTR_FLAGS_DONT_TRAP != 0
        {
            return Err(not_supported());
        }
        let rule = Rule {
            kind: attributes.type_,
            priority: attributes.priority,
            passes_on: attributes.flags != 0,
        };
        // INVARIANT: The specifications follow the attributes.
        let specs = Specs {
            next: raw.wrapping_add(1).cast(),
            left: attributes.num_of_specs,
            rule: PhantomData,
        };
        Object::allocate(
            Default::default(),
            T::Flow::create(device, qp, rule, specs)?,
        )
    };
    create().unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// As for [`create_flow`].
unsafe extern "C" fn destroy_flow<T: Driver>(raw: *mut bindings::ib_flow) -> c_int {
    // SAFETY: The rule came from `create_flow`, and the core does not use it again.
    unsafe { Object::<_, T::Flow>::free(raw) };
    0
}
