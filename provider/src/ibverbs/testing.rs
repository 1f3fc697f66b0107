// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A program that calls the provider through its table of operations, as libibverbs does, and the
//! device's view of the rings. Closures stand in for the kernel.

use super::{cq::CqObject, object::Object, operations, qp::QpObject, sys, Pages};
use crate::{ah::Ah, context::Context, cq::Cq, errno::Errno, errno::Result, qp};
use cnuas_uapi::abi::cnuas_user_ring;
use cnuas_uapi::ring::Geometry;
use std::{ffi::c_int, marker::PhantomData, ptr, sync::Arc};

pub use super::driver::loaded_library;

/// A ring as the device reaches it, by its address.
pub struct Ring {
    pub memory: Pages,
    pub geometry: Geometry,
}

impl Ring {
    fn new(ring: cnuas_user_ring) -> Self {
        let geometry = Geometry::new(ring.entries, ring.entry_size).unwrap();
        // SAFETY: The object that owns the ring also owns this view, and frees the ring last.
        let memory = unsafe { Pages::borrowed(ring.address, geometry.bytes()) };
        Self { memory, geometry }
    }
}

/// An object that a program points at. Dropping it does what a successful destroy does.
struct Handle<C, T: Send + Sync>(*mut C, PhantomData<T>);

// SAFETY: The verbs may be called from any thread.
unsafe impl<C, T: Send + Sync> Sync for Handle<C, T> {}

impl<C, T: Send + Sync> Handle<C, T> {
    fn new(state: T) -> Self {
        let core = Object::create(|_| Ok(state)).unwrap();
        Self(core, PhantomData)
    }
}

impl<C, T: Send + Sync> Drop for Handle<C, T> {
    fn drop(&mut self) {
        // SAFETY: `new` made it, and this is its only owner.
        unsafe { Object::<C, T>::free(self.0) }
    }
}

pub struct TestAh(Handle<sys::ibv_ah, Ah>);

impl TestAh {
    pub fn new(index: u32) -> Self {
        Self(Handle::new(Ah { index }))
    }

    pub fn raw(&self) -> *mut sys::ibv_ah {
        self.0 .0
    }
}

/// Whether an object is gone after a destroy to which the kernel answered `errno`, and what the
/// verb returned.
pub fn destroy_with(errno: c_int) -> (bool, c_int) {
    let witness = Arc::new(());
    let handle = Handle::<sys::ibv_pd, _>::new(witness.clone());
    // SAFETY: The handle is forgotten if the object was freed.
    let returned = unsafe { Object::<_, Arc<()>>::destroy(handle.0, errno) };
    let freed = Arc::strong_count(&witness) == 1;
    if freed {
        std::mem::forget(handle);
    }
    (freed, returned)
}

pub struct TestCq {
    pub ring: Ring,
    handle: Handle<sys::ibv_cq, Cq>,
}

impl TestCq {
    pub fn new(context: &Context, entries: u32) -> Result<Self> {
        let mut ring = cnuas_user_ring::default();
        let cq = Cq::new(context, entries, |request| {
            ring = request.ring;
            Ok(())
        })?;
        let (ring, handle) = (Ring::new(ring), Handle::new(cq));
        Ok(Self { ring, handle })
    }

    pub fn state(&self) -> &Cq {
        // SAFETY: The handle keeps the object.
        unsafe { CqObject::state(self.handle.0) }
    }

    /// Polls for at most `room` completions.
    pub fn poll(&self, room: c_int) -> Result<Vec<sys::ibv_wc>, c_int> {
        let mut completions = vec![sys::ibv_wc::default(); room.try_into().unwrap_or(0)];
        let poll = operations().poll_cq.unwrap();
        // SAFETY: The CQ lives, and the array has room.
        let count = unsafe { poll(self.handle.0, room, completions.as_mut_ptr()) };
        completions.truncate(count.try_into().map_err(|_| count)?);
        Ok(completions)
    }

    pub fn notify(&self, solicited_only: bool) -> c_int {
        // SAFETY: The CQ lives.
        unsafe { operations().req_notify_cq.unwrap()(self.handle.0, solicited_only.into()) }
    }
}

pub fn immediate(completion: &sys::ibv_wc) -> u32 {
    // SAFETY: Both members are integers of one size.
    unsafe { completion.__bindgen_anon_1.imm_data }
}

pub struct TestQp {
    pub qpn: u32,
    pub sends: Ring,
    pub receives: Ring,
    handle: Handle<sys::verbs_qp, qp::Qp>,
}

/// Which request of a list was refused, and why.
pub type Posted = Result<(), (usize, Errno)>;

impl TestQp {
    pub fn new(context: &Context, qpn: u32, attributes: &qp::Attributes<'_>) -> Result<Self> {
        let mut rings = Default::default();
        let handle: Handle<sys::verbs_qp, _> =
            Handle::new(qp::Qp::new(context, attributes, |request, _| {
                rings = request;
                Ok(qpn)
            })?);
        // SAFETY: The object is new, and starts with an `ibv_qp`.
        unsafe { (*handle.0.cast::<sys::ibv_qp>()).qp_type = attributes.qp_type };
        Ok(Self {
            qpn,
            sends: Ring::new(rings.send),
            receives: Ring::new(rings.receive),
            handle,
        })
    }

    pub fn state(&self) -> &qp::Qp {
        // SAFETY: The handle keeps the object.
        unsafe { QpObject::state(self.handle.0) }
    }

    /// Links and posts `list`, whose scatter lists and address handles the test keeps alive.
    pub fn post_send(&self, list: &mut [sys::ibv_send_wr]) -> Posted {
        self.post(operations().post_send.unwrap(), list, |wr| &mut wr.next)
    }

    /// As `post_send`.
    pub fn post_receive(&self, list: &mut [sys::ibv_recv_wr]) -> Posted {
        self.post(operations().post_recv.unwrap(), list, |wr| &mut wr.next)
    }

    fn post<W>(
        &self,
        verb: unsafe extern "C" fn(*mut sys::ibv_qp, *mut W, *mut *mut W) -> c_int,
        list: &mut [W],
        next: fn(&mut W) -> &mut *mut W,
    ) -> Posted {
        let (mut first, mut bad) = (ptr::null_mut(), ptr::null_mut());
        for wr in list.iter_mut().rev() {
            *next(wr) = first;
            first = wr;
        }
        // SAFETY: The queue pair lives, and the list is linked.
        Errno::check(unsafe { verb(self.handle.0.cast(), first, &mut bad) }).map_err(|errno| {
            assert_eq!(Errno::last(), errno);
            (list.iter().position(|wr| ptr::eq(wr, bad)).unwrap(), errno)
        })
    }
}
