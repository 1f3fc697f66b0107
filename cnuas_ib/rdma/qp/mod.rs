// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs.

mod attributes;

pub(crate) use attributes::{Attributes, Capabilities, Change, Service, State, Transition};

use super::{
    bindings, cq,
    device::{Device, Driver},
    event::{new_event, EventTarget},
    pd, srq,
    udata::{Udata, User},
    wq,
    wr::{ReceiveList, SendList},
    xrcd, Object,
};
use crate::common::error::not_supported;
use core::ptr::NonNull;
use kernel::{error::from_result, prelude::*, sync::Arc};

/// A queue pair. Dropping it must remove its completions from the kernel's CQs.
pub(crate) trait Operations<T: Driver>: Send + Sync + Sized {
    /// Creates a queue pair for `user`, or for the kernel. For an XRC target `user` is `None`, even
    /// though a program has asked for it.
    fn create(device: &Device<T>, init: Init<'_, T>, user: Option<User<'_, T>>) -> Result<Self>;

    /// The queue pair's number on the wire.
    fn number(&self) -> u32;

    /// The real sizes of the queues and requests, which are at least what was asked for.
    fn capabilities(&self) -> Capabilities;

    /// Changes its state or attributes, for the program that sent `udata` or for the kernel.
    fn modify(&self, change: &Change<'_>, udata: Option<&Udata>) -> Result;

    /// Its state and attributes.
    fn query(&self) -> Result<Attributes>;

    /// Adds a UD queue pair to a multicast group. The core counts every call, even a repeated one.
    fn attach(&self, group: Group) -> Result;

    /// Undoes one [`Self::attach`]. Until all are undone, the queue pair cannot be destroyed.
    fn detach(&self, group: Group) -> Result;

    /// Posts a kernel consumer's send requests. It may not sleep.
    fn post_send(&self, requests: &mut SendList<'_, T>) -> Result;

    /// Posts a kernel consumer's receive requests. It may not sleep.
    fn post_receive(&self, requests: &mut ReceiveList<'_>) -> Result;
}

/// What a queue pair is made with.
pub(crate) struct Init<'a, T: Driver> {
    pub(crate) service: Service,
    pub(crate) domain: Domain<'a, T>,
    /// Present if the service sends.
    pub(crate) send_cq: Option<&'a T::Cq>,
    /// Present if the service has a receive queue, its own or a shared one.
    pub(crate) receive_cq: Option<&'a T::Cq>,
    pub(crate) srq: Option<&'a T::Srq>,
    /// The numbers of the work queues over which a raw packet queue pair spreads its frames. Such a
    /// queue pair has no queue of its own.
    pub(crate) indirection: Option<KVVec<u32>>,
    pub(crate) capabilities: Capabilities,
    /// Every send request makes a completion.
    pub(crate) signal_all: bool,
    pub(crate) handle: QpHandle,
}

/// A multicast group.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Group {
    pub(crate) gid: [u8; 16],
    /// The multicast LID. The core has checked it on InfiniBand, and on RoCE it means nothing.
    pub(crate) lid: u16,
}

/// What a queue pair belongs to.
pub(crate) enum Domain<'a, T: Driver> {
    Protection(&'a T::Pd),
    /// For an XRC target.
    Xrc(&'a T::Xrcd),
}

/// An asynchronous event of a queue pair.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Event {
    /// The queue pair has failed in a way that no completion can report.
    Fatal = bindings::IB_EVENT_QP_FATAL,
    /// The responder got an invalid request.
    RequestError = bindings::IB_EVENT_QP_REQ_ERR,
    /// The responder refused an access.
    AccessError = bindings::IB_EVENT_QP_ACCESS_ERR,
    /// The first packet arrived while the queue pair was in the RTR state.
    CommunicationEstablished = bindings::IB_EVENT_COMM_EST,
    /// The requests that the send queue had started have completed.
    SendQueueDrained = bindings::IB_EVENT_SQ_DRAINED,
    /// The queue pair has failed, and will complete no more requests of its shared receive queue.
    LastWqeReached = bindings::IB_EVENT_QP_LAST_WQE_REACHED,
}

/// Refers to a queue pair, in its completions and its events.
///
/// Destroying the queue pair revokes the handle. Events and completions that come later are
/// discarded, so a consumer is never given a pointer to a queue pair that it has destroyed.
#[derive(Clone)]
pub(crate) struct QpHandle(Arc<EventTarget<bindings::ib_qp>>);

impl QpHandle {
    /// The pointer for a completion, unless the handle has been revoked.
    #[inline]
    pub(super) fn as_raw(&self) -> Option<NonNull<bindings::ib_qp>> {
        self.0.peek()
    }

    /// Calls the consumer's event handler. The handler may call verbs, so a verb must not call
    /// this.
    pub(crate) fn raise(&self, event: Event) {
        // SAFETY: The queue pair is valid meanwhile, and its handler takes this context.
        self.0.deliver(|qp| unsafe {
            if let Some(handler) = (*qp).event_handler {
                let mut raw = new_event((*qp).device, event as u32);
                raw.element.qp = qp;
                handler(&mut raw, (*qp).qp_context);
            }
        });
    }
}

struct QueuePair<T: Driver> {
    data: T::Qp,
    service: Service,
    signaling: bindings::ib_sig_type,
    handle: QpHandle,
}

/// # Safety
///
/// `raw` must be a queue pair of a device of `T`, and exist for `'a`.
unsafe fn queue_pair<'a, T: Driver>(raw: *mut bindings::ib_qp) -> &'a QueuePair<T> {
    // SAFETY: `create_qp` initialised the data as a `QueuePair<T>`.
    unsafe { Object::data(raw) }
}

/// The queue pair's data and its service.
///
/// # Safety
///
/// As for [`queue_pair`].
pub(super) unsafe fn parts<'a, T: Driver>(raw: *mut bindings::ib_qp) -> (&'a T::Qp, Service) {
    // SAFETY: By the caller's promise.
    let qp = unsafe { queue_pair::<T>(raw) };
    (&qp.data, qp.service)
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_qp = Object::<bindings::ib_qp, QueuePair<T>>::SIZE;
    ops.create_qp = Some(create_qp::<T>);
    ops.destroy_qp = Some(destroy_qp::<T>);
    ops.modify_qp = Some(modify_qp::<T>);
    ops.query_qp = Some(query_qp::<T>);
    ops.attach_mcast = Some(attach_mcast::<T>);
    ops.detach_mcast = Some(detach_mcast::<T>);
    ops.post_send = Some(post_send::<T>);
    ops.post_recv = Some(post_recv::<T>);
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn create_qp<T: Driver>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the queue pair's device, lends us the attributes, and passes its
    // request.
    let (device, attributes, user) = unsafe {
        (
            Device::<T>::from_raw((*raw).device),
            &mut *attributes,
            User::<T>::from_raw(udata),
        )
    };
    from_result(|| {
        let service = Service::from_raw(attributes.qp_type)?;
        let table = attributes.rwq_ind_tbl;
        let only_spreads = service == Service::RawPacket && attributes.cap.max_send_wr == 0;
        if attributes.create_flags != 0 || !(table.is_null() || only_spreads) {
            return Err(not_supported());
        }
        let sends = service != Service::XrcTarget && table.is_null();
        let receives = sends && service != Service::XrcInitiator;
        let shares = receives && !attributes.srq.is_null();
        // SAFETY: The service has this kind of domain, which outlives the queue pair.
        let domain = unsafe {
            match service {
                Service::XrcTarget => {
                    Domain::Xrc(xrcd::data(device, attributes.xrcd).ok_or(EINVAL)?)
                }
                _ => Domain::Protection(pd::parts::<T>((*raw).pd).1),
            }
        };
        // SAFETY: The CQs that a queue pair is given outlive it.
        let cq = |raw| unsafe { cq::data(device, raw) }.ok_or(EINVAL);
        // SAFETY: The shared receive queue that a queue pair is given outlives it.
        let srq = || unsafe { srq::data(device, attributes.srq) }.ok_or(EINVAL);
        let signaling = attributes.sq_sig_type;
        let handle = QpHandle(Arc::pin_init(EventTarget::new(), GFP_KERNEL)?);
        let init = Init {
            service,
            domain,
            send_cq: sends.then(|| cq(attributes.send_cq)).transpose()?,
            receive_cq: receives.then(|| cq(attributes.recv_cq)).transpose()?,
            srq: shares.then(srq).transpose()?,
            indirection: (!table.is_null())
                // SAFETY: The core holds the table, which is of the same context.
                .then(|| unsafe { wq::numbers::<T>(table) })
                .transpose()?,
            capabilities: Capabilities::from_raw(&attributes.cap),
            signal_all: signaling == bindings::IB_SIGNAL_ALL_WR,
            handle: handle.clone(),
        };
        let data = T::Qp::create(device, init, user)?;
        data.capabilities().fill(&mut attributes.cap);
        // SAFETY: The queue pair is ours until we return, the core allocated the size that
        // `install` gave, and `destroy_qp` detaches.
        unsafe {
            (*raw).qp_num = data.number();
            Object::init(
                raw,
                QueuePair::<T> {
                    data,
                    service,
                    signaling,
                    handle,
                },
            );
            queue_pair::<T>(raw).handle.0.attach(raw);
        }
        Ok(0)
    })
}

/// # Safety
///
/// As for [`create_qp`].
unsafe extern "C" fn destroy_qp<T: Driver>(
    raw: *mut bindings::ib_qp,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes a live queue pair, whose handler may use it until it is detached.
    unsafe { queue_pair::<T>(raw) }.handle.0.detach();
    // SAFETY: The core frees the queue pair next.
    drop(unsafe { Object::<_, QueuePair<T>>::take(raw) });
    0
}

/// # Safety
///
/// As for [`create_qp`].
unsafe extern "C" fn modify_qp<T: Driver>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_attr,
    mask: c_int,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes a live queue pair, its new attributes and its request.
    let (qp, raw, udata) = unsafe { (queue_pair::<T>(raw), &*attributes, Udata::from_raw(udata)) };
    from_result(|| {
        // SAFETY: The core has passed the address to this operation.
        let address = || unsafe { super::ah::Address::resolve(&raw.ah_attr) };
        qp.data.modify(
            &Change {
                raw,
                mask: mask as u32,
                service: qp.service,
                address: (mask as u32 & bindings::IB_QP_AV != 0).then(address),
            },
            udata,
        )?;
        Ok(0)
    })
}

/// # Safety
///
/// As for [`create_qp`].
unsafe extern "C" fn query_qp<T: Driver>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_attr,
    _mask: c_int,
    init: *mut bindings::ib_qp_init_attr,
) -> c_int {
    // SAFETY: The core passes a live queue pair and room for both answers. That room is
    // uninitialised and goes to user space, so all of it is zeroed first.
    let (qp, attributes, init) = unsafe {
        attributes.write_bytes(0, 1);
        init.write_bytes(0, 1);
        (*init).qp_context = (*raw).qp_context;
        (*init).send_cq = (*raw).send_cq;
        (*init).recv_cq = (*raw).recv_cq;
        (*init).srq = (*raw).srq;
        (queue_pair::<T>(raw), &mut *attributes, &mut *init)
    };
    from_result(|| {
        qp.data.query()?.fill(attributes);
        qp.data.capabilities().fill(&mut attributes.cap);
        init.cap = attributes.cap;
        init.qp_type = qp.service as u32;
        init.sq_sig_type = qp.signaling;
        Ok(0)
    })
}

/// # Safety
///
/// As for [`create_qp`].
unsafe extern "C" fn attach_mcast<T: Driver>(
    raw: *mut bindings::ib_qp,
    group: *mut bindings::ib_gid,
    lid: u16,
) -> c_int {
    // SAFETY: The core passes a live queue pair and a GID, which need not be aligned.
    let (qp, gid) = unsafe { (queue_pair::<T>(raw), *group.cast::<[u8; 16]>()) };
    from_result(|| qp.data.attach(Group { gid, lid }).map(|()| 0))
}

/// # Safety
///
/// As for [`create_qp`].
unsafe extern "C" fn detach_mcast<T: Driver>(
    raw: *mut bindings::ib_qp,
    group: *mut bindings::ib_gid,
    lid: u16,
) -> c_int {
    // SAFETY: As in `attach_mcast`.
    let (qp, gid) = unsafe { (queue_pair::<T>(raw), *group.cast::<[u8; 16]>()) };
    from_result(|| qp.data.detach(Group { gid, lid }).map(|()| 0))
}

/// # Safety
///
/// As for [`create_qp`].
unsafe extern "C" fn post_send<T: Driver>(
    raw: *mut bindings::ib_qp,
    first: *const bindings::ib_send_wr,
    refused: *mut *const bindings::ib_send_wr,
) -> c_int {
    // SAFETY: The consumer passes a live queue pair, and lends us requests that suit it.
    let (qp, mut requests) = unsafe {
        let qp = queue_pair::<T>(raw);
        (
            qp,
            SendList::new(Device::from_raw((*raw).device), qp.service, first),
        )
    };
    let Err(error) = qp.data.post_send(&mut requests) else {
        return 0;
    };
    // SAFETY: `ib_post_send` always passes room for this.
    unsafe { refused.write(requests.rest()) };
    error.to_errno()
}

/// # Safety
///
/// As for [`create_qp`].
unsafe extern "C" fn post_recv<T: Driver>(
    raw: *mut bindings::ib_qp,
    first: *const bindings::ib_recv_wr,
    refused: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: The consumer passes a live queue pair and lends us the requests, and `ib_post_recv`
    // always passes room for the refused one.
    unsafe {
        ReceiveList::post(first, refused, |requests| {
            queue_pair::<T>(raw).data.post_receive(requests)
        })
    }
}
