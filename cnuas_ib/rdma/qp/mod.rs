// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs.

mod attributes;

pub(crate) use attributes::{Attributes, Capabilities, Change, Service, State, Transition};

use super::{
    bindings, cq,
    device::{Device, Driver},
    event::{new_event, Target},
    pd,
    udata::{Udata, User},
    wr::{ReceiveList, SendList},
    Object,
};
use crate::common::error::EOPNOTSUPP;
use kernel::{error::from_result, prelude::*, sync::Arc};

/// A queue pair. Dropping it must remove its completions from the kernel's CQs.
pub(crate) trait Operations<T: Driver>: Send + Sync + Sized {
    /// Makes one for `user`, or for the kernel.
    fn create(device: &Device<T>, init: Init<'_, T>, user: Option<User<'_, T>>) -> Result<Self>;

    /// Its number on the wire.
    fn number(&self) -> u32;

    /// What it can really do, which is at least what was asked.
    fn capabilities(&self) -> Capabilities;

    /// Changes its state or attributes.
    fn modify(&self, change: &Change<'_>) -> Result;

    /// Its state and attributes.
    fn query(&self) -> Result<Attributes>;

    /// Posts a kernel consumer's send requests. It may not sleep.
    fn post_send(&self, requests: &mut SendList<'_, T>) -> Result;

    /// Posts a kernel consumer's receive requests. It may not sleep.
    fn post_receive(&self, requests: &mut ReceiveList<'_>) -> Result;
}

/// What a queue pair is made with.
pub(crate) struct Init<'a, T: Driver> {
    pub(crate) service: Service,
    pub(crate) pd: &'a T::Pd,
    pub(crate) send_cq: &'a T::Cq,
    pub(crate) receive_cq: &'a T::Cq,
    pub(crate) capabilities: Capabilities,
    /// Every send request makes a completion.
    pub(crate) signal_all: bool,
    pub(crate) identity: Identity,
    pub(crate) events: Events,
}

/// Names a queue pair in its completions.
#[derive(Clone, Copy)]
pub(crate) struct Identity(*mut bindings::ib_qp);

// SAFETY: The pointer is only handed back to the queue pair's consumer.
unsafe impl Send for Identity {}
// SAFETY: As above.
unsafe impl Sync for Identity {}

impl Identity {
    pub(super) fn as_raw(self) -> *mut bindings::ib_qp {
        self.0
    }
}

/// An asynchronous event of a queue pair.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Event {
    /// It failed, in a way that no completion can report.
    Fatal = bindings::IB_EVENT_QP_FATAL,
    /// Its responder got an invalid request.
    RequestError = bindings::IB_EVENT_QP_REQ_ERR,
    /// Its responder refused an access.
    AccessError = bindings::IB_EVENT_QP_ACCESS_ERR,
    /// Its first packet came while it was ready to receive only.
    CommunicationEstablished = bindings::IB_EVENT_COMM_EST,
}

/// Calls a queue pair's event handler. It does nothing once the queue pair is destroyed.
#[derive(Clone)]
pub(crate) struct Events(Arc<Target<bindings::ib_qp>>);

impl Events {
    /// Reports `event`, from any context but a verb.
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
    events: Events,
}

/// # Safety
///
/// `raw` must be a queue pair of a device of `T`, and exist for `'a`.
unsafe fn queue_pair<'a, T: Driver>(raw: *mut bindings::ib_qp) -> &'a QueuePair<T> {
    // SAFETY: `create_qp` initialised it as this type.
    unsafe { Object::data(raw) }
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_qp = Object::<bindings::ib_qp, QueuePair<T>>::SIZE;
    ops.create_qp = Some(create_qp::<T>);
    ops.destroy_qp = Some(destroy_qp::<T>);
    ops.modify_qp = Some(modify_qp::<T>);
    ops.query_qp = Some(query_qp::<T>);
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
    // SAFETY: The core lends us the attributes, and passes its request.
    let (attributes, user) = unsafe { (&mut *attributes, User::<T>::from_raw(udata)) };
    from_result(|| {
        let service = Service::from_raw(attributes.qp_type)?;
        if attributes.create_flags != 0
            || !attributes.srq.is_null()
            || !attributes.rwq_ind_tbl.is_null()
        {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: A queue pair of these services has a domain, which outlives it.
        let (device, pd) = unsafe { pd::parts::<T>((*raw).pd) };
        // SAFETY: So do the CQs that it is given.
        let cq = |raw| unsafe { cq::data(device, raw) }.ok_or(EINVAL);
        let signaling = attributes.sq_sig_type;
        let events = Events(Arc::pin_init(Target::new(), GFP_KERNEL)?);
        let init = Init {
            service,
            pd,
            send_cq: cq(attributes.send_cq)?,
            receive_cq: cq(attributes.recv_cq)?,
            capabilities: Capabilities::from_raw(&attributes.cap),
            signal_all: signaling == bindings::IB_SIGNAL_ALL_WR,
            identity: Identity(raw),
            events: events.clone(),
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
                    events,
                },
            );
            queue_pair::<T>(raw).events.0.attach(raw);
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
    unsafe { queue_pair::<T>(raw) }.events.0.detach();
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
        Udata::expect_nothing(udata)?;
        qp.data.modify(&Change {
            raw,
            mask: mask as u32,
            service: qp.service,
        })?;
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
    // SAFETY: The consumer passes a live queue pair, and lends us the requests.
    let (qp, mut requests) = unsafe { (queue_pair::<T>(raw), ReceiveList::new(first)) };
    let Err(error) = qp.data.post_receive(&mut requests) else {
        return 0;
    };
    // SAFETY: `ib_post_recv` always passes room for this.
    unsafe { refused.write(requests.rest()) };
    error.to_errno()
}
