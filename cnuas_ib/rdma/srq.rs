// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared receive queues.

use super::{
    bindings, cq,
    device::{Device, Driver},
    event::{new_event, EventTarget},
    pd,
    udata::{Udata, User},
    wr::ReceiveList,
    xrcd, Object,
};
use crate::common::error::not_supported;
use kernel::{error::from_result, prelude::*, sync::Arc};

/// A shared receive queue. It outlives the queue pairs that name it.
pub(crate) trait Operations<T: Driver>: Send + Sync + Sized {
    /// Creates a queue for `user`, or for the kernel.
    fn create(device: &Device<T>, init: Init<'_, T>, user: Option<User<'_, T>>) -> Result<Self>;

    /// The number by which XRC initiators name the queue.
    fn number(&self) -> u32;

    /// The real size of the queue, which is at least what was asked for.
    fn capacity(&self) -> Capacity;

    /// Gives a program's queue room for at least `requests`.
    fn resize(&self, device: &Device<T>, requests: u32, udata: &Udata) -> Result;

    /// Asks for one [`Event::LimitReached`] when fewer than `limit` requests are left.
    fn set_limit(&self, limit: u32) -> Result;

    /// The limit, which is zero once its event has been raised.
    fn limit(&self) -> Result<u32>;

    /// Posts a kernel consumer's requests. It may not sleep.
    fn post(&self, requests: &mut ReceiveList<'_>) -> Result;
}

/// What a shared receive queue is made with.
pub(crate) struct Init<'a, T: Driver> {
    pub(crate) pd: &'a T::Pd,
    pub(crate) capacity: Capacity,
    pub(crate) xrc: Option<Xrc<'a, T>>,
    pub(crate) events: Events,
}

/// What a queue needs to serve XRC targets.
pub(crate) struct Xrc<'a, T: Driver> {
    pub(crate) domain: &'a T::Xrcd,
    pub(crate) cq: &'a T::Cq,
}

/// The size of a receive queue, and of its requests.
#[derive(Clone, Copy, Default)]
pub(crate) struct Capacity {
    pub(crate) requests: u32,
    pub(crate) sges: u32,
}

/// An asynchronous event of a shared receive queue.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Event {
    /// The queue has failed, and gives out no more requests.
    Error = bindings::IB_EVENT_SRQ_ERR,
    /// Fewer requests are left than the limit.
    LimitReached = bindings::IB_EVENT_SRQ_LIMIT_REACHED,
}

/// Calls a queue's event handler. It does nothing once the queue is destroyed.
#[derive(Clone)]
pub(crate) struct Events(Arc<EventTarget<bindings::ib_srq>>);

impl Events {
    /// Calls the consumer's event handler. The handler may call verbs, so a verb must not call
    /// this.
    pub(crate) fn raise(&self, event: Event) {
        // SAFETY: The queue is valid meanwhile, and its handler takes this context.
        self.0.deliver(|srq| unsafe {
            if let Some(handler) = (*srq).event_handler {
                let mut raw = new_event((*srq).device, event as u32);
                raw.element.srq = srq;
                handler(&mut raw, (*srq).srq_context);
            }
        });
    }
}

struct Queue<T: Driver> {
    data: T::Srq,
    events: Events,
}

/// # Safety
///
/// `raw` must be a queue of a device of `T`, and exist for `'a`.
unsafe fn queue<'a, T: Driver>(raw: *mut bindings::ib_srq) -> &'a Queue<T> {
    // SAFETY: `create_srq` initialised the data as a `Queue<T>`.
    unsafe { Object::data(raw) }
}

/// The queue's data, unless the queue is null or another device's.
///
/// # Safety
///
/// `raw` must be null, or a queue that exists for `'a`.
pub(super) unsafe fn data<'a, T: Driver>(
    device: &Device<T>,
    raw: *mut bindings::ib_srq,
) -> Option<&'a T::Srq> {
    // SAFETY: The queue is valid, and is only used as `T`'s if it is on `T`'s device.
    unsafe { (!raw.is_null() && (*raw).device == device.as_raw()).then(|| &queue::<T>(raw).data) }
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_srq = Object::<bindings::ib_srq, Queue<T>>::SIZE;
    ops.create_srq = Some(create_srq::<T>);
    ops.destroy_srq = Some(destroy_srq::<T>);
    ops.modify_srq = Some(modify_srq::<T>);
    ops.query_srq = Some(query_srq::<T>);
    ops.post_srq_recv = Some(post_srq_recv::<T>);
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn create_srq<T: Driver>(
    raw: *mut bindings::ib_srq,
    attributes: *mut bindings::ib_srq_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the queue's domain, lends us the attributes, and passes its request.
    let ((device, pd), attributes, user) = unsafe {
        (
            pd::parts::<T>((*raw).pd),
            &mut *attributes,
            User::<T>::from_raw(udata),
        )
    };
    from_result(|| {
        let extension = &attributes.ext;
        let xrc = match attributes.srq_type {
            bindings::IB_SRQT_BASIC => None,
            // SAFETY: This type uses these members, and the queue keeps both objects alive.
            bindings::IB_SRQT_XRC => Some(unsafe {
                Xrc {
                    domain: xrcd::data(device, extension.__bindgen_anon_1.xrc.xrcd)
                        .ok_or(EINVAL)?,
                    cq: cq::data(device, extension.cq).ok_or(EINVAL)?,
                }
            }),
            _ => return Err(not_supported()),
        };
        let events = Events(Arc::pin_init(EventTarget::new(), GFP_KERNEL)?);
        let init = Init {
            pd,
            capacity: Capacity {
                requests: attributes.attr.max_wr,
                sges: attributes.attr.max_sge,
            },
            xrc,
            events: events.clone(),
        };
        let data = T::Srq::create(device, init, user)?;
        let Capacity { requests, sges } = data.capacity();
        (attributes.attr.max_wr, attributes.attr.max_sge) = (requests, sges);
        // SAFETY: The queue is ours until we return, the core allocated the size that `install`
        // gave, and `destroy_srq` detaches.
        unsafe {
            (*raw).ext.__bindgen_anon_1.xrc.srq_num = data.number();
            Object::init(raw, Queue::<T> { data, events });
            queue::<T>(raw).events.0.attach(raw);
        }
        Ok(0)
    })
}

/// # Safety
///
/// As for [`create_srq`].
unsafe extern "C" fn destroy_srq<T: Driver>(
    raw: *mut bindings::ib_srq,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes a live queue, whose handler may use it until it is detached.
    unsafe { queue::<T>(raw) }.events.0.detach();
    // SAFETY: The core frees the queue next.
    drop(unsafe { Object::<_, Queue<T>>::take(raw) });
    0
}

/// # Safety
///
/// As for [`create_srq`].
unsafe extern "C" fn modify_srq<T: Driver>(
    raw: *mut bindings::ib_srq,
    attributes: *mut bindings::ib_srq_attr,
    mask: bindings::ib_srq_attr_mask,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes a live queue and its request. Only the attributes that the mask names
    // are initialised.
    let (device, queue, udata, requests, limit) = unsafe {
        (
            Device::from_raw((*raw).device),
            queue::<T>(raw),
            Udata::from_raw(udata),
            (mask & bindings::IB_SRQ_MAX_WR != 0).then(|| (*attributes).max_wr),
            (mask & bindings::IB_SRQ_LIMIT != 0).then(|| (*attributes).srq_limit),
        )
    };
    from_result(|| {
        // After a resize nothing may fail, or the provider could not tell which ring is in use. So
        // a call changes one attribute at most.
        match (requests, limit) {
            _ if mask & !(bindings::IB_SRQ_MAX_WR | bindings::IB_SRQ_LIMIT) != 0 => {
                return Err(not_supported())
            }
            (Some(requests), None) => {
                queue
                    .data
                    .resize(device, requests, udata.ok_or_else(not_supported)?)?
            }
            (Some(_), Some(_)) => return Err(not_supported()),
            (None, limit) => {
                Udata::expect_nothing(udata)?;
                limit.map_or(Ok(()), |limit| queue.data.set_limit(limit))?;
            }
        }
        Ok(0)
    })
}

/// # Safety
///
/// As for [`create_srq`].
unsafe extern "C" fn query_srq<T: Driver>(
    raw: *mut bindings::ib_srq,
    attributes: *mut bindings::ib_srq_attr,
) -> c_int {
    // SAFETY: The core passes a live queue.
    let data = &unsafe { queue::<T>(raw) }.data;
    from_result(|| {
        let answer = bindings::ib_srq_attr {
            max_wr: data.capacity().requests,
            max_sge: data.capacity().sges,
            srq_limit: data.limit()?,
        };
        // SAFETY: The core passes room for it.
        unsafe { attributes.write(answer) };
        Ok(0)
    })
}

/// # Safety
///
/// As for [`create_srq`].
unsafe extern "C" fn post_srq_recv<T: Driver>(
    raw: *mut bindings::ib_srq,
    first: *const bindings::ib_recv_wr,
    refused: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: The consumer passes a live queue and lends us the requests, and `ib_post_srq_recv`
    // always passes room for the refused one.
    unsafe {
        ReceiveList::post(first, refused, |requests| {
            queue::<T>(raw).data.post(requests)
        })
    }
}
