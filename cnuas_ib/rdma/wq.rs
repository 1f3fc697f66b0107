// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Work queues, and the indirection tables that list them for receive-side scaling.

use super::{
    bindings, cq,
    device::{Device, Driver},
    event::{new_event, EventTarget},
    pd,
    srq::Capacity,
    udata::{Udata, User},
    Object,
};
use crate::common::error::not_supported;
use kernel::{error::from_result, prelude::*, sync::Arc};

/// A program's receive queue for Ethernet frames. It outlives the tables that list it.
pub(crate) trait Operations<T: Driver>: Send + Sync + Sized {
    fn create(device: &Device<T>, init: Init<'_, T>, user: User<'_, T>) -> Result<Self>;

    /// The number in its completions.
    fn number(&self) -> u32;

    /// The real size of the queue, which is at least what was asked for.
    fn capacity(&self) -> Capacity;

    fn enter(&self, state: State) -> Result;
}

/// What a work queue is made with.
pub(crate) struct Init<'a, T: Driver> {
    pub(crate) pd: &'a T::Pd,
    pub(crate) cq: &'a T::Cq,
    pub(crate) capacity: Capacity,
    pub(crate) events: Events,
}

#[derive(Clone, Copy)]
pub(crate) enum State {
    Reset,
    Ready,
    Error,
}

/// Calls a work queue's event handler. It does nothing once the queue is destroyed.
#[derive(Clone)]
pub(crate) struct Events(Arc<EventTarget<bindings::ib_wq>>);

impl Events {
    /// Reports that the queue has failed. The handler may call verbs, so a verb must not call this.
    pub(crate) fn fatal(&self) {
        // SAFETY: The queue is valid meanwhile, and its handler takes this context.
        self.0.deliver(|wq| unsafe {
            if let Some(handler) = (*wq).event_handler {
                let mut raw = new_event((*wq).device, bindings::IB_EVENT_WQ_FATAL);
                raw.element.wq = wq;
                handler(&mut raw, (*wq).wq_context);
            }
        });
    }
}

struct Queue<T: Driver> {
    data: T::Wq,
    events: Events,
}

/// # Safety
///
/// `raw` must be a work queue of a device of `T`, and exist for `'a`.
unsafe fn queue<'a, T: Driver>(raw: *mut bindings::ib_wq) -> &'a Queue<T> {
    // SAFETY: `create_wq` initialised the data as a `Queue<T>`.
    unsafe { Object::data(raw) }
}

/// The numbers of the work queues in an indirection table. There is a power of two of them.
///
/// # Safety
///
/// `raw` must be a live table of a device of `T`.
pub(super) unsafe fn numbers<T: Driver>(
    raw: *mut bindings::ib_rwq_ind_table,
) -> Result<KVVec<u32>> {
    // SAFETY: The table has this many entries, each of which it keeps alive.
    let queues =
        unsafe { core::slice::from_raw_parts((*raw).ind_tbl, 1 << (*raw).log_ind_tbl_size) };
    let mut numbers = KVVec::with_capacity(queues.len(), GFP_KERNEL)?;
    for &raw in queues {
        // SAFETY: As above, and all are of the table's own device.
        numbers.push(unsafe { queue::<T>(raw) }.data.number(), GFP_KERNEL)?;
    }
    Ok(numbers)
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.create_wq = Some(create_wq::<T>);
    ops.modify_wq = Some(modify_wq::<T>);
    ops.destroy_wq = Some(destroy_wq::<T>);
    ops.size_ib_rwq_ind_table = size_of::<bindings::ib_rwq_ind_table>();
    ops.create_rwq_ind_table = Some(create_rwq_ind_table::<T>);
    ops.destroy_rwq_ind_table = Some(destroy_rwq_ind_table);
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn create_wq<T: Driver>(
    pd: *mut bindings::ib_pd,
    attributes: *mut bindings::ib_wq_init_attr,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_wq {
    // SAFETY: The core passes a live domain and its request, and lends us the attributes.
    let ((device, pd), attributes, user) = unsafe {
        (
            pd::parts::<T>(pd),
            &mut *attributes,
            User::<T>::from_raw(udata),
        )
    };
    let create = || {
        if attributes.wq_type != bindings::IB_WQT_RQ || attributes.create_flags != 0 {
            return Err(not_supported());
        }
        let events = Events(Arc::pin_init(EventTarget::new(), GFP_KERNEL)?);
        let init = Init {
            pd,
            // SAFETY: The CQ that a work queue is given outlives it.
            cq: unsafe { cq::data(device, attributes.cq) }.ok_or(EINVAL)?,
            capacity: Capacity {
                requests: attributes.max_wr,
                sges: attributes.max_sge,
            },
            events: events.clone(),
        };
        let data = T::Wq::create(device, init, user.ok_or_else(not_supported)?)?;
        (attributes.max_wr, attributes.max_sge) = (data.capacity().requests, data.capacity().sges);
        // The core fills in the rest only after we return. Until then the queue is in the reset
        // state, in which it has no events.
        let raw = bindings::ib_wq {
            device: device.as_raw(),
            wq_num: data.number(),
            event_handler: attributes.event_handler,
            ..Default::default()
        };
        let raw = Object::allocate(raw, Queue::<T> { data, events })?;
        // SAFETY: The queue is new, and `destroy_wq` detaches.
        unsafe { queue::<T>(raw).events.0.attach(raw) };
        Ok(raw)
    };
    create().unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// As for [`create_wq`].
unsafe extern "C" fn modify_wq<T: Driver>(
    raw: *mut bindings::ib_wq,
    attributes: *mut bindings::ib_wq_attr,
    mask: u32,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes a live queue, its new attributes and its request.
    let (queue, attributes, udata) =
        unsafe { (queue::<T>(raw), &*attributes, Udata::from_raw(udata)) };
    from_result(|| {
        Udata::expect_nothing(udata)?;
        if attributes.flags & attributes.flags_mask != 0 {
            return Err(not_supported());
        }
        if mask & bindings::IB_WQ_STATE != 0 {
            queue.data.enter(match attributes.wq_state {
                bindings::IB_WQS_RESET => State::Reset,
                bindings::IB_WQS_RDY => State::Ready,
                _ => State::Error,
            })?;
        }
        Ok(0)
    })
}

/// # Safety
///
/// As for [`create_wq`].
unsafe extern "C" fn destroy_wq<T: Driver>(
    raw: *mut bindings::ib_wq,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The queue came from `create_wq`. Once its handler is detached, nobody uses it again.
    unsafe {
        queue::<T>(raw).events.0.detach();
        Object::<_, Queue<T>>::free(raw);
    }
    0
}

/// The core keeps the table. The device learns of it only as part of a queue pair.
///
/// # Safety
///
/// As for [`create_wq`].
unsafe extern "C" fn create_rwq_ind_table<T: Driver>(
    raw: *mut bindings::ib_rwq_ind_table,
    _: *mut bindings::ib_rwq_ind_table_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the table's device and size, and passes its request.
    let (device, log_size, udata) = unsafe {
        (
            Device::<T>::from_raw((*raw).device),
            (*raw).log_ind_tbl_size,
            Udata::from_raw(udata),
        )
    };
    from_result(|| {
        Udata::expect_nothing(udata)?;
        let most = device.data().attributes().max_rss_entries;
        most.checked_shr(log_size)
            .filter(|&it| it != 0)
            .map(|_| 0)
            .ok_or(EINVAL)
    })
}

extern "C" fn destroy_rwq_ind_table(_: *mut bindings::ib_rwq_ind_table) -> c_int {
    0
}
