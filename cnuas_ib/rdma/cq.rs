// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queues.

use super::{
    bindings,
    device::{Device, Driver},
    event::{new_event, EventTarget},
    int, port, qp,
    udata::{Udata, User},
    Object,
};
use crate::common::error::not_supported;
use core::{
    mem::MaybeUninit,
    ptr::NonNull,
    sync::atomic::{AtomicBool, AtomicI32, Ordering},
};
use kernel::{
    error::from_result,
    prelude::*,
    sync::Arc,
    workqueue::{self, impl_has_work, new_work, Work, WorkItem},
};

/// A completion queue. It outlives the queue pairs that complete on it.
pub(crate) trait Operations<T: Driver>: Send + Sync + Sized {
    /// Makes a queue of at least `entries` for `user`, or for the kernel.
    fn create(
        device: &Device<T>,
        entries: u32,
        vector: u32,
        events: Events,
        user: Option<User<'_, T>>,
    ) -> Result<Self>;

    /// How many entries the queue holds, which is at least what was asked for.
    fn capacity(&self) -> u32;

    /// Gives a program's queue room for at least `entries`.
    fn resize(&self, device: &Device<T>, entries: u32, udata: &Udata) -> Result;

    /// Moves completions to `out`, until `out` is full or the queue is empty. It may not sleep.
    fn poll(&self, out: &mut Completions<'_>) -> Result;

    /// Asks for one call of [`Events::completion`], and returns whether completions are waiting
    /// already. It may not sleep.
    fn arm(&self, solicited_only: bool) -> Result<bool>;
}

/// A work completion. The opcode and the status have their values from the user verbs ABI.
pub(crate) struct Completion<'a> {
    pub(crate) qp: &'a qp::QpHandle,
    pub(crate) wr_id: u64,
    pub(crate) opcode: u32,
    pub(crate) status: u32,
    pub(crate) vendor_error: u32,
    pub(crate) byte_length: u32,
    /// In the wire's byte order.
    pub(crate) immediate: Option<u32>,
    /// The key that the received message has invalidated.
    pub(crate) invalidated: Option<u32>,
    /// The receive buffer starts with a network header.
    pub(crate) has_grh: bool,
    pub(crate) source: Source,
}

/// Where a received message came from, and by which way.
pub(crate) struct Source {
    pub(crate) qpn: u32,
    pub(crate) pkey_index: u16,
    pub(crate) sl: u8,
    pub(crate) lid: u16,
    /// The low bits of the LID to which the message was sent.
    pub(crate) dlid_path_bits: u8,
    pub(crate) roce: Option<RoceSource>,
}

/// The details that only a datagram over Ethernet has.
pub(crate) struct RoceSource {
    pub(crate) mac: [u8; 6],
    pub(crate) vlan_id: Option<u16>,
    pub(crate) header: NetworkHeader,
}

/// The header at the start of such a datagram's buffer.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum NetworkHeader {
    /// The GRH of RoCEv1.
    Grh = bindings::RDMA_NETWORK_ROCE_V1,
    Ipv4 = bindings::RDMA_NETWORK_IPV4,
    Ipv6 = bindings::RDMA_NETWORK_IPV6,
}

impl Completion<'_> {
    /// The opcode of a fast registration, which the user verbs lack.
    pub(crate) const FAST_REGISTRATION: u32 = bindings::IB_WC_REG_MR;

    fn to_raw(&self, qp: NonNull<bindings::ib_qp>) -> bindings::ib_wc {
        let mut raw = bindings::ib_wc::default();
        let mut flags = 0;
        raw.__bindgen_anon_1.wr_id = self.wr_id;
        raw.qp = qp.as_ptr();
        raw.opcode = self.opcode;
        raw.status = self.status;
        raw.vendor_err = self.vendor_error;
        raw.byte_len = self.byte_length;
        raw.port_num = port::NUMBER;
        if let Some(immediate) = self.immediate {
            flags |= bindings::IB_WC_WITH_IMM;
            raw.ex.imm_data = immediate;
        }
        if let Some(key) = self.invalidated {
            flags |= bindings::IB_WC_WITH_INVALIDATE;
            raw.ex.invalidate_rkey = key;
        }
        if self.has_grh {
            flags |= bindings::IB_WC_GRH;
        }
        raw.src_qp = self.source.qpn;
        raw.pkey_index = self.source.pkey_index;
        raw.sl = self.source.sl;
        raw.slid = self.source.lid.into();
        raw.dlid_path_bits = self.source.dlid_path_bits;
        if let Some(roce) = &self.source.roce {
            flags |= bindings::IB_WC_WITH_SMAC | bindings::IB_WC_WITH_NETWORK_HDR_TYPE;
            raw.smac = roce.mac;
            raw.network_hdr_type = roce.header as u8;
            if let Some(vlan_id) = roce.vlan_id {
                flags |= bindings::IB_WC_WITH_VLAN;
                raw.vlan_id = vlan_id;
            }
        }
        raw.wc_flags = int(flags);
        raw
    }
}

/// The array into which a consumer polls completions.
pub(crate) struct Completions<'a> {
    room: &'a mut [MaybeUninit<bindings::ib_wc>],
    filled: u32,
}

impl Completions<'_> {
    /// Calls `next` for completions until it returns `None` or the array is full. Completions of a
    /// queue pair that is being destroyed are discarded.
    pub(crate) fn fill<'a>(&mut self, mut next: impl FnMut() -> Option<Completion<'a>>) {
        while let Some(slot) = self.room.get_mut(self.filled as usize) {
            let Some(completion) = next() else { break };
            if let Some(qp) = completion.qp.as_raw() {
                slot.write(completion.to_raw(qp));
                self.filled += 1;
            }
        }
    }
}

/// Calls a CQ's handlers, from any context. It does nothing once the CQ is destroyed.
#[derive(Clone)]
pub(crate) struct Events(Arc<Handlers>);

#[pin_data]
struct Handlers {
    #[pin]
    target: EventTarget<bindings::ib_cq>,
    #[pin]
    wake: Work<Handlers>,
    /// Whether the completion handler may be called. A kernel consumer is not ready for that until
    /// it first arms the queue.
    listening: AtomicBool,
}

impl_has_work! {
    impl HasWork<Self> for Handlers { self.wake }
}

impl WorkItem for Handlers {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        Events(this).completion();
    }
}

impl Events {
    fn new(listening: bool) -> Result<Self> {
        let handlers = pin_init!(Handlers {
            target <- EventTarget::new(),
            wake <- new_work!("rdma::cq::wake"),
            listening: AtomicBool::new(listening),
        });
        Ok(Self(Arc::pin_init(handlers, GFP_KERNEL)?))
    }

    /// Calls the completion handler now. The handler may call verbs, so calling this from a verb
    /// could deadlock.
    pub(crate) fn completion(&self) {
        if !self.0.listening.load(Ordering::Acquire) {
            return;
        }
        // SAFETY: The queue is valid meanwhile, and its handler takes this context.
        self.0.target.deliver(|cq| unsafe {
            if let Some(handler) = (*cq).comp_handler {
                handler(cq, (*cq).cq_context);
            }
        });
    }

    /// Calls the completion handler soon, from a work queue. A verb may call this.
    pub(crate) fn wake(&self) {
        // This fails only if the work is queued already, and then that run will do.
        let _ = workqueue::system().enqueue(self.0.clone());
    }

    /// Reports that the queue has overrun.
    pub(crate) fn error(&self) {
        // SAFETY: The queue is valid meanwhile, and its handler takes this context.
        self.0.target.deliver(|cq| unsafe {
            if let Some(handler) = (*cq).event_handler {
                let mut event = new_event((*cq).device, bindings::IB_EVENT_CQ_ERR);
                event.element.cq = cq;
                handler(&mut event, (*cq).cq_context);
            }
        });
    }
}

struct Queue<T: Driver> {
    data: T::Cq,
    events: Events,
}

/// # Safety
///
/// `raw` must be a queue of a device of `T`, and exist for `'a`.
unsafe fn queue<'a, T: Driver>(raw: *mut bindings::ib_cq) -> &'a Queue<T> {
    // SAFETY: `create_cq` initialised the data as a `Queue<T>`.
    unsafe { Object::data(raw) }
}

/// The queue's data, unless the queue is null or another device's.
///
/// # Safety
///
/// `raw` must be null, or a queue that exists for `'a`.
pub(super) unsafe fn data<'a, T: Driver>(
    device: &Device<T>,
    raw: *mut bindings::ib_cq,
) -> Option<&'a T::Cq> {
    // SAFETY: The queue is valid, and is only used as `T`'s if it is on `T`'s device.
    unsafe { (!raw.is_null() && (*raw).device == device.as_raw()).then(|| &queue::<T>(raw).data) }
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_cq = Object::<bindings::ib_cq, Queue<T>>::SIZE;
    ops.create_cq = Some(create_cq::<T>);
    ops.resize_cq = Some(resize_cq::<T>);
    ops.pre_destroy_cq = Some(pre_destroy_cq::<T>);
    ops.destroy_cq = Some(destroy_cq::<T>);
    ops.poll_cq = Some(poll_cq::<T>);
    ops.req_notify_cq = Some(req_notify_cq::<T>);
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn create_cq<T: Driver>(
    raw: *mut bindings::ib_cq,
    init: *const bindings::ib_cq_init_attr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The core has set the queue's device, and passes its attributes and, for a program,
    // its command.
    let (device, init, user) = unsafe {
        let udata = (!bundle.is_null()).then(|| bindings::bundle_udata(bundle));
        let user = udata.and_then(|udata| User::<T>::from_raw(udata));
        (Device::<T>::from_raw((*raw).device), &*init, user)
    };
    from_result(|| {
        if init.flags & !bindings::IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION != 0 {
            return Err(not_supported());
        }
        let events = Events::new(user.is_some())?;
        let data = T::Cq::create(device, init.cqe, init.comp_vector, events.clone(), user)?;
        // SAFETY: The queue is ours until we return, the core allocated the size that `install`
        // gave, and `destroy_cq` detaches.
        unsafe {
            (*raw).cqe = int(data.capacity());
            events.0.target.attach(raw);
            Object::init(raw, Queue::<T> { data, events });
        }
        Ok(0)
    })
}

/// # Safety
///
/// As for [`create_cq`].
unsafe extern "C" fn resize_cq<T: Driver>(
    raw: *mut bindings::ib_cq,
    entries: c_int,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes a live queue, and its request.
    let (device, queue, udata) = unsafe {
        (
            Device::from_raw((*raw).device),
            queue::<T>(raw),
            Udata::from_raw(udata),
        )
    };
    from_result(|| {
        queue.data.resize(
            device,
            entries.try_into()?,
            udata.ok_or_else(not_supported)?,
        )?;
        // SAFETY: The field is valid and aligned. The core lets two threads resize at once.
        let size = unsafe { AtomicI32::from_ptr(&raw mut (*raw).cqe) };
        size.store(int(queue.data.capacity()), Ordering::Relaxed);
        Ok(0)
    })
}

/// Ends the calls of the handlers. `ib_free_cq` calls this before it stops its poller, which the
/// completion handler would otherwise start again.
///
/// # Safety
///
/// As for [`create_cq`].
unsafe extern "C" fn pre_destroy_cq<T: Driver>(raw: *mut bindings::ib_cq) -> c_int {
    // SAFETY: The core passes a live queue.
    unsafe { queue::<T>(raw) }.events.0.target.detach();
    0
}

/// # Safety
///
/// As for [`create_cq`].
unsafe extern "C" fn destroy_cq<T: Driver>(
    raw: *mut bindings::ib_cq,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes a live queue, whose handlers may use it until they are detached.
    unsafe { pre_destroy_cq::<T>(raw) };
    // SAFETY: The core frees the queue next.
    let Queue::<T> { data, events } = unsafe { Object::take(raw) };
    drop(data);
    // SAFETY: The work item is initialised. It must be flushed because it runs this module's code,
    // and the module may be unloaded next.
    unsafe { kernel::bindings::flush_work(Work::raw_get(&events.0.wake)) };
    0
}

/// # Safety
///
/// As for [`create_cq`].
unsafe extern "C" fn poll_cq<T: Driver>(
    raw: *mut bindings::ib_cq,
    count: c_int,
    room: *mut bindings::ib_wc,
) -> c_int {
    let Ok(count @ 1..) = usize::try_from(count) else {
        return 0;
    };
    // SAFETY: The consumer passes a live queue, and lends us room for `count` completions.
    let (queue, room) = unsafe {
        (
            queue::<T>(raw),
            core::slice::from_raw_parts_mut(room.cast(), count),
        )
    };
    let mut out = Completions { room, filled: 0 };
    from_result(|| queue.data.poll(&mut out).map(|()| int(out.filled)))
}

/// # Safety
///
/// As for [`create_cq`].
unsafe extern "C" fn req_notify_cq<T: Driver>(
    raw: *mut bindings::ib_cq,
    flags: bindings::ib_cq_notify_flags,
) -> c_int {
    // SAFETY: The consumer passes a live queue.
    let queue = unsafe { queue::<T>(raw) };
    queue.events.0.listening.store(true, Ordering::Release);
    let solicited_only = flags & bindings::IB_CQ_SOLICITED_MASK == bindings::IB_CQ_SOLICITED;
    from_result(|| {
        let missed = queue.data.arm(solicited_only)?;
        Ok((missed && flags & bindings::IB_CQ_REPORT_MISSED_EVENTS != 0).into())
    })
}
