// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Address handles.

use super::{
    bindings,
    device::{Device, Driver},
    pd, port,
    udata::Udata,
    Object,
};
use core::net::Ipv6Addr;
use kernel::{
    error::{from_err_ptr, from_result},
    prelude::*,
    sync::rcu,
};

/// An address handle. The kernel's consumers may create and drop one in atomic context, so neither
/// may sleep.
pub(crate) trait Operations<T: Driver>: Send + Sync + Sized {
    /// Creates a handle for the program that sent `udata`, or for the kernel.
    fn create(
        device: &Device<T>,
        pd: &T::Pd,
        address: &Address,
        udata: Option<&Udata>,
    ) -> Result<Self>;
}

/// Where packets go. The core has checked the source GID.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub(crate) hop: Hop,
    /// Always present on RoCE.
    pub(crate) route: Option<GlobalRoute>,
    pub(crate) sl: u8,
    /// One of `IB_RATE_*`.
    pub(crate) static_rate: u8,
}

/// The destination on the link layer.
#[derive(Clone, Copy)]
pub(crate) enum Hop {
    /// The MAC address that the core has resolved.
    Ethernet([u8; 6]),
    InfiniBand {
        dlid: u16,
        /// The low bits of the source LID.
        path_bits: u8,
    },
}

/// The fields of a global route header, or on RoCE those of the IP header.
#[derive(Clone, Copy)]
pub(crate) struct GlobalRoute {
    pub(crate) dgid: [u8; 16],
    pub(crate) sgid_index: u8,
    pub(crate) flow_label: u32,
    pub(crate) hop_limit: u8,
    pub(crate) traffic_class: u8,
}

impl Address {
    pub(super) fn from_raw(raw: &bindings::rdma_ah_attr) -> Self {
        // SAFETY: The core fills the member that the type names, and both hold only integers.
        let hop = unsafe {
            match raw.type_ {
                bindings::RDMA_AH_ATTR_TYPE_ROCE => Hop::Ethernet(raw.__bindgen_anon_1.roce.dmac),
                _ => Hop::InfiniBand {
                    dlid: raw.__bindgen_anon_1.ib.dlid,
                    path_bits: raw.__bindgen_anon_1.ib.src_path_bits,
                },
            }
        };
        let is_global = u32::from(raw.ah_flags) & bindings::IB_AH_GRH != 0;
        let route = is_global.then_some(GlobalRoute {
            // SAFETY: Any bytes are a GID.
            dgid: unsafe { raw.grh.dgid.raw },
            sgid_index: raw.grh.sgid_index,
            flow_label: raw.grh.flow_label,
            hop_limit: raw.grh.hop_limit,
            traffic_class: raw.grh.traffic_class,
        });
        Self {
            hop,
            route,
            sl: raw.sl,
            static_rate: raw.static_rate,
        }
    }

    /// Like [`Address::from_raw`], but takes a missing MAC address from the ARP table.
    ///
    /// An SMC-R client tells its server its MAC address only if its adapter also has RoCEv1. Over
    /// RoCEv2 alone, the server therefore connects its queue pair to an address of zeros. The two
    /// have just talked by TCP, so the table knows the client.
    ///
    /// # Safety
    ///
    /// The core must have passed `raw` to an operation that is still running.
    pub(super) unsafe fn resolve(raw: &bindings::rdma_ah_attr) -> Self {
        let mut address = Self::from_raw(raw);
        if let (Hop::Ethernet(mac @ [0, 0, 0, 0, 0, 0]), Some(route)) =
            (&mut address.hop, address.route)
        {
            // SAFETY: The core holds the source GID of a global route during the operation.
            *mac = unsafe { neighbour_mac(raw.grh.sgid_attr, route.dgid) }.unwrap_or_default();
        }
        address
    }

    pub(super) fn to_raw(self) -> bindings::rdma_ah_attr {
        let mut raw = bindings::rdma_ah_attr {
            port_num: port::NUMBER,
            sl: self.sl,
            static_rate: self.static_rate,
            ..Default::default()
        };
        match self.hop {
            Hop::Ethernet(dmac) => {
                raw.type_ = bindings::RDMA_AH_ATTR_TYPE_ROCE;
                raw.__bindgen_anon_1.roce.dmac = dmac;
            }
            Hop::InfiniBand { dlid, path_bits } => {
                raw.type_ = bindings::RDMA_AH_ATTR_TYPE_IB;
                raw.__bindgen_anon_1.ib.dlid = dlid;
                raw.__bindgen_anon_1.ib.src_path_bits = path_bits;
            }
        }
        if let Some(route) = self.route {
            raw.ah_flags = bindings::IB_AH_GRH as u8;
            raw.grh.dgid.raw = route.dgid;
            raw.grh.sgid_index = route.sgid_index;
            raw.grh.flow_label = route.flow_label;
            raw.grh.hop_limit = route.hop_limit;
            raw.grh.traffic_class = route.traffic_class;
        }
        raw
    }
}

/// The MAC address of `dgid`, if that is the IPv4 address of a neighbour on the netdev of `source`.
///
/// # Safety
///
/// `source` must be a valid entry of a RoCE port's GID table.
unsafe fn neighbour_mac(source: *const bindings::ib_gid_attr, dgid: [u8; 16]) -> Option<[u8; 6]> {
    let key = u32::from_ne_bytes(Ipv6Addr::from(dgid).to_ipv4_mapped()?.octets());
    let _guard = rcu::read_lock();
    // SAFETY: `source` is valid, and the RCU read lock is held.
    let netdev = from_err_ptr(unsafe { bindings::rdma_read_gid_attr_ndev_rcu(source) }).ok()?;
    // SAFETY: The lock keeps the netdev alive.
    let neighbour = unsafe { bindings::ipv4_neigh_lookup_noref(netdev, key) };
    if neighbour.is_null() {
        return None;
    }
    // Room for the address of any netdev (`MAX_ADDR_LEN`).
    let mut address = [0; 32];
    // SAFETY: The lock keeps the neighbour and the netdev alive, and `address` is long enough.
    unsafe { bindings::neigh_ha_snapshot(address.as_mut_ptr(), neighbour, netdev) };
    address.first_chunk().copied()
}

struct Handle<T: Driver> {
    data: T::Ah,
    /// Kept for `query_ah`, which the core calls to match a management response to its request.
    address: Address,
}

/// # Safety
///
/// `raw` must be a handle of a device of `T`, and exist for `'a`.
unsafe fn handle<'a, T: Driver>(raw: *mut bindings::ib_ah) -> &'a Handle<T> {
    // SAFETY: `create_ah` initialised the data as a `Handle<T>`.
    unsafe { Object::data(raw) }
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
    // SAFETY: The handle is valid, and is only used as `T`'s if it is on `T`'s device.
    unsafe { (!raw.is_null() && (*raw).device == device.as_raw()).then(|| &handle::<T>(raw).data) }
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ah = Object::<bindings::ib_ah, Handle<T>>::SIZE;
    ops.create_ah = Some(create_ah::<T>);
    ops.create_user_ah = Some(create_ah::<T>);
    ops.query_ah = Some(query_ah::<T>);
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
        let address = Address::from_raw(attributes);
        let data = T::Ah::create(device, pd, &address, udata)?;
        // SAFETY: The core allocated the size that `install` gave.
        unsafe { Object::init(raw, Handle::<T> { data, address }) };
        Ok(0)
    })
}

/// # Safety
///
/// As for [`create_ah`].
unsafe extern "C" fn query_ah<T: Driver>(
    raw: *mut bindings::ib_ah,
    room: *mut bindings::rdma_ah_attr,
) -> c_int {
    // SAFETY: The core passes a live handle, and room for the answer.
    unsafe { room.write(handle::<T>(raw).address.to_raw()) };
    0
}

/// # Safety
///
/// As for [`create_ah`].
unsafe extern "C" fn destroy_ah<T: Driver>(raw: *mut bindings::ib_ah, _flags: u32) -> c_int {
    // SAFETY: The core frees the handle next.
    drop(unsafe { Object::<_, Handle<T>>::take(raw) });
    0
}
