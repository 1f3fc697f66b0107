// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An RDMA device and its registration.

mod attributes;

pub(crate) use attributes::{flags, Attributes};

use super::{
    ah, bindings, context,
    counters::{self, Counter},
    cq, dm,
    event::{new_event, EventTarget},
    flow, int,
    ioctl::MethodDefinition,
    mr, mw, paging, pd, port, qp, srq,
    udata::Udata,
    wq, xrcd, Object,
};
use crate::common::{
    adapter_handle::Netdev, bindings::raw_device, error::not_supported, on_unbind,
};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{
    auxiliary,
    device::{self, Bound},
    error::{from_result, to_result},
    prelude::*,
    str::CString,
    sync::{aref::ARef, Arc},
    types::Opaque,
};

/// The driver of an RDMA device. The implementing type is the driver's data for one device. It has
/// the port operations of both link layers, and each device uses one set.
pub(crate) trait Driver:
    port::agents::Operations
    + port::roce::Operations
    + port::infiniband::Operations
    + paging::Operations<Self>
    + Send
    + Sync
    + Sized
    + 'static
{
    /// Tells user space which provider to use.
    const ID: u32;
    /// The version of the driver's part of the uverbs commands.
    const ABI_VERSION: u32;
    /// The port's hardware counters.
    const COUNTERS: &'static [Counter];

    /// The data of a user context.
    type Context: context::Operations<Self>;
    /// The data of a protection domain.
    type Pd: pd::Operations<Self>;
    /// The data of an XRC domain.
    type Xrcd: xrcd::Operations<Self>;
    /// The data of an address handle.
    type Ah: ah::Operations<Self>;
    /// The data of a memory region.
    type Mr: mr::Operations<Self>;
    /// The data of a memory window.
    type Mw: mw::Operations<Self>;
    /// The data of a completion queue.
    type Cq: cq::Operations<Self>;
    /// The data of a shared receive queue.
    type Srq: srq::Operations<Self>;
    /// The data of a queue pair.
    type Qp: qp::Operations<Self>;
    /// The data of a block of device memory.
    type Dm: dm::Operations<Self>;
    /// The data of a work queue.
    type Wq: wq::Operations<Self>;
    /// The data of a flow steering rule.
    type Flow: flow::Operations<Self>;

    /// The device's identity and limits, which never change.
    fn attributes(&self) -> Attributes;

    /// Adds the driver's part to the answer of a program that queries the device.
    fn describe(&self, udata: &Udata) -> Result;

    /// The properties of the port that never change.
    fn port(&self) -> port::Properties;

    /// Reads a value for each of [`Self::COUNTERS`].
    fn read_counters(&self, values: &mut [u64]) -> Result;

    /// Sets the node's description. If this succeeds, sysfs shows the new description.
    fn set_description(&self, description: &Description) -> Result;
}

/// A node's description: text that zeros may follow.
pub(crate) type Description = [u8; bindings::IB_DEVICE_NODE_DESC_MAX as usize];

/// A `struct ib_device` that `T` drives.
///
/// # Invariants
///
/// It starts an initialised `Object<ib_device, Arc<T>>`.
#[repr(transparent)]
pub(crate) struct Device<T>(Opaque<bindings::ib_device>, PhantomData<T>);

impl<T: Driver> Device<T> {
    /// # Safety
    ///
    /// `raw` must belong to a [`Registration<T>`] that lasts for `'a`, as it does for any device
    /// that an operation of `T` is given.
    pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::ib_device) -> &'a Self {
        // SAFETY: The type is transparent, and a registration upholds its invariant.
        unsafe { &*raw.cast() }
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_device {
        self.0.get()
    }

    /// The driver's data.
    pub(crate) fn data(&self) -> &Arc<T> {
        // SAFETY: By the invariant.
        unsafe { Object::data(self.as_raw()) }
    }

    /// The device that this one is registered under, which is also the device for DMA.
    pub(crate) fn parent(&self) -> &device::Device<Bound> {
        // SAFETY: Operations run only once the parent is set, and `register` ends the registration
        // before the parent is unbound.
        unsafe { device::Device::from_raw((*self.as_raw()).dma_device.cast()) }
    }

    /// Returns a reference that keeps the `ib_device` allocated. It does not keep it registered.
    pub(super) fn hold(&self) -> ARef<device::Device> {
        // SAFETY: The embedded device is initialised, and its count is not zero while `self` lives.
        unsafe { device::Device::get_device(bindings::ib_device_dev(self.as_raw()).cast()) }
    }
}

/// Raises the events of a device and its port, from any context.
#[derive(Clone)]
pub(crate) struct Events(Arc<EventTarget<bindings::ib_device>>);

impl Events {
    /// Events are discarded until the result has been passed to [`register`].
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Arc::pin_init(EventTarget::new(), GFP_KERNEL)?))
    }

    /// Tells all consumers that the device is dead.
    pub(crate) fn fatal(&self) {
        self.0.deliver(|device| {
            let event = new_event(device, bindings::IB_EVENT_DEVICE_FATAL);
            // SAFETY: The device is registered; the core copies the event.
            unsafe { bindings::ib_dispatch_event(&event) };
        });
    }

    /// Tells the core and all consumers of a change of an InfiniBand port.
    pub(crate) fn port(&self, change: port::infiniband::Event) {
        self.0.deliver(|device| {
            let mut event = new_event(device, change as u32);
            event.element.port_num = port::NUMBER;
            // SAFETY: The device is registered; the core copies the event.
            unsafe { bindings::ib_dispatch_event(&event) };
        });
    }
}

/// An allocated device, registered or not.
///
/// # Invariants
///
/// The pointer owns an initialised `Object<ib_device, Arc<T>>` from `_ib_alloc_device`.
struct Allocation<T>(NonNull<bindings::ib_device>, PhantomData<Arc<T>>);

impl<T> Allocation<T> {
    fn new(data: Arc<T>) -> Result<Self> {
        let size = Object::<bindings::ib_device, Arc<T>>::SIZE;
        // SAFETY: The size covers a `struct ib_device`.
        let raw = NonNull::new(unsafe { bindings::ib_alloc_device(size) }).ok_or(ENOMEM)?;
        // SAFETY: The object has just been allocated with that size.
        unsafe { Object::init(raw.as_ptr(), data) };
        Ok(Self(raw, PhantomData))
    }
}

impl<T> Drop for Allocation<T> {
    fn drop(&mut self) {
        // SAFETY: The device is not registered, so no operation can run any more.
        drop(unsafe { Object::<_, Arc<T>>::take(self.0.as_ptr()) });
        // SAFETY: By the invariant the allocation is ours to release.
        unsafe { bindings::ib_dealloc_device(self.0.as_ptr()) };
    }
}

/// A registered device with one port.
///
/// Dropping it destroys every object on the device, those of running programs too.
struct Registration<T: Driver> {
    device: Allocation<T>,
    events: Events,
    _method: MethodDefinition,
}

// SAFETY: Any thread may unregister a device, and `T` is `Send` and `Sync`.
unsafe impl<T: Driver> Send for Registration<T> {}

/// Registers an RDMA device until `owner` is unbound. The core calls operations before this
/// returns.
///
/// The device is called `prefix` and the number of `owner`, as in `cnuas1`. If another device has
/// been given that name, the core chooses the lowest free number. The parent of `owner` does the
/// DMA. `netdev` matters only to a RoCE port.
pub(crate) fn register<T: Driver>(
    module: &'static ThisModule,
    prefix: &str,
    owner: &auxiliary::Device<Bound>,
    netdev: &Netdev,
    data: Arc<T>,
    events: Events,
) -> Result {
    let name = CString::try_from_fmt(fmt!("{prefix}{}", owner.id()))?;
    let fallback = CString::try_from_fmt(fmt!("{prefix}%d"))?;
    let names = [&*name, &*fallback];
    let registration = Registration::new(module, names, owner.parent(), netdev, data, events)?;
    on_unbind(owner.as_ref(), move || drop(registration))
}

impl<T: Driver> Registration<T> {
    fn new(
        module: &'static ThisModule,
        [name, fallback]: [&CStr; 2],
        parent: &device::Device<Bound>,
        netdev: &Netdev,
        data: Arc<T>,
        events: Events,
    ) -> Result<Self> {
        let attributes = data.attributes();
        let layer = data.port().layer;
        let mut description = [0; size_of::<Description>()];
        copy_string(&mut description, attributes.description);
        data.set_description(&description)?;
        let method = dm::copy_method::<T>()?;
        let device = Allocation::new(data)?;
        let raw = device.0.as_ptr();
        let parent = raw_device(parent);

        // SAFETY: Nobody else knows the device yet.
        let fields = unsafe { &mut *raw };
        fields.node_type = bindings::RDMA_NODE_IB_CA as u8;
        fields.phys_port_cnt = 1;
        fields.node_guid = u64::from_ne_bytes(attributes.guid);
        fields.local_dma_lkey = attributes.local_dma_lkey;
        fields.num_comp_vectors = int(attributes.completion_vectors);
        fields.node_desc = description;
        fields.uverbs_cmd_mask |= 1 << bindings::IB_USER_VERBS_CMD_REQ_NOTIFY_CQ;
        fields.driver_def = method.as_raw();
        fields.ops.owner = module.as_ptr().cast();
        install::<T>(&mut fields.ops, layer);

        // SAFETY: As above; registering takes a reference to the parent.
        unsafe { (*bindings::ib_device_dev(raw)).parent = parent };
        if layer == port::Layer::Ethernet {
            // SAFETY: Both devices are valid, and the core takes its own reference to the netdev.
            to_result(unsafe {
                bindings::ib_device_set_netdev(raw, netdev.as_raw().cast(), port::NUMBER)
            })?;
        }
        let register = |name: &CStr| {
            // SAFETY: The device is filled in, and its operations match the size of its objects.
            // The core refuses a taken name before it does anything else, so it can be called
            // again.
            unsafe { bindings::ib_register_device(raw, name.as_char_ptr(), parent) }
        };
        match to_result(register(name)) {
            Err(ENFILE) => to_result(register(fallback))?,
            result => result?,
        }
        // SAFETY: `drop` detaches before it unregisters.
        unsafe { events.0.attach(raw) };
        Ok(Self {
            device,
            events,
            _method: method,
        })
    }
}

impl<T: Driver> Drop for Registration<T> {
    fn drop(&mut self) {
        self.events.0.detach();
        // SAFETY: `new` registered the device.
        unsafe { bindings::ib_unregister_device(self.device.0.as_ptr()) };
    }
}

fn install<T: Driver>(ops: &mut bindings::ib_device_ops, layer: port::Layer) {
    ops.driver_id = T::ID;
    ops.uverbs_abi_ver = T::ABI_VERSION;
    ops.query_device = Some(query_device::<T>);
    ops.get_dev_fw_str = Some(get_dev_fw_str::<T>);
    ops.modify_device = Some(modify_device::<T>);
    port::install::<T>(ops, layer);
    counters::install::<T>(ops);
    context::install::<T>(ops);
    pd::install::<T>(ops);
    xrcd::install::<T>(ops);
    ah::install::<T>(ops);
    mr::install::<T>(ops);
    paging::install::<T>(ops);
    mw::install::<T>(ops);
    cq::install::<T>(ops);
    srq::install::<T>(ops);
    qp::install::<T>(ops);
    dm::install::<T>(ops);
    if layer == port::Layer::Ethernet {
        wq::install::<T>(ops);
        flow::install::<T>(ops);
    }
}

/// Fills `buffer` with as much of `string` as leaves room for a terminator.
fn copy_string(buffer: &mut [c_char], string: &CStr) {
    buffer.fill(0);
    let room = buffer.len().saturating_sub(1);
    for (to, from) in buffer.iter_mut().take(room).zip(string.to_bytes()) {
        *to = *from;
    }
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a [`Registration<T>`].
unsafe extern "C" fn query_device<T: Driver>(
    device: *mut bindings::ib_device,
    attributes: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes `T`'s device, zeroed attributes for us to fill, and a request.
    let (device, attributes, udata) = unsafe {
        (
            Device::<T>::from_raw(device),
            &mut *attributes,
            Udata::from_raw(udata),
        )
    };
    from_result(|| {
        Udata::expect_nothing(udata)?;
        let (own, port) = (device.data().attributes(), device.data().port());
        own.fill(attributes);
        if port.layer == port::Layer::Ethernet {
            own.fill_raw_packets(attributes);
        }
        paging::describe(attributes);
        attributes.max_pkeys = port.pkeys;
        udata.map_or(Ok(()), |udata| device.data().describe(udata))?;
        Ok(0)
    })
}

/// # Safety
///
/// As for [`query_device`].
unsafe extern "C" fn modify_device<T: Driver>(
    raw: *mut bindings::ib_device,
    mask: c_int,
    change: *mut bindings::ib_device_modify,
) -> c_int {
    if mask as u32 != bindings::IB_DEVICE_MODIFY_NODE_DESC {
        return not_supported().to_errno();
    }
    // SAFETY: The core passes `T`'s device and the change.
    let (device, description) = unsafe { (Device::<T>::from_raw(raw), (*change).node_desc) };
    from_result(|| {
        device.data().set_description(&description)?;
        // SAFETY: The field is the driver's to write. The core reads it with no lock, and copes
        // with any bytes.
        unsafe { (&raw mut (*raw).node_desc).write_volatile(description) };
        Ok(0)
    })
}

/// # Safety
///
/// As for [`query_device`].
unsafe extern "C" fn get_dev_fw_str<T: Driver>(
    device: *mut bindings::ib_device,
    buffer: *mut c_char,
) {
    // SAFETY: The core passes `T`'s device.
    let device = unsafe { Device::<T>::from_raw(device) };
    let [major, minor, patch] = device.data().attributes().firmware;
    let mut version = [0; bindings::IB_FW_VERSION_NAME_MAX as usize];
    if let Ok(string) = CString::try_from_fmt(fmt!("{major}.{minor}.{patch}")) {
        copy_string(&mut version, &string);
    }
    // SAFETY: The buffer has this length.
    unsafe { buffer.copy_from(version.as_ptr(), version.len()) };
}
