// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Importing a dma-buf that its exporter can revoke.
//!
//! A pinned dma-buf never moves, so `move_notify` means that its memory is going away, as when a
//! GPU is reset. The core's `ib_umem_dmabuf_get_pinned` ignores that call, which would leave the
//! device with access to memory that gets a new owner.
//!
//! C header: `include/rdma/ib_umem.h`

use super::{
    bindings,
    device::{Device, Driver},
    mr::{Access, Range},
    umem::{RawUmem, Umem},
};
use crate::common::dma_resv::with_reservation;
use core::ptr;
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// The driver's object through which a device uses a dma-buf.
pub(crate) trait Revoke: Send + Unpin + 'static {
    /// Ends the device's access, and drops all references to the [`Umem`]. The dma-buf stays mapped
    /// if any is left. It may sleep, and may be called more than once.
    fn revoke(&mut self);
}

/// A range of a dma-buf that is pinned and mapped for a device, and the `T` that uses it.
///
/// # Invariants
///
/// `memory` is part of an `ib_umem_dmabuf`. That structure's `private` points to `user`, and
/// changes only with the dma-buf's reservation locked.
pub(crate) struct Import<T: Revoke> {
    user: Pin<KBox<Mutex<User<T>>>>,
    /// Releasing the umem locks the reservation. This reference ensures that no other one, which
    /// may be dropped with the reservation locked, is the last.
    memory: Arc<RawUmem>,
}

struct User<T> {
    object: T,
    /// `None` once the dma-buf has been revoked.
    pages: Option<Arc<Umem>>,
}

impl<T: Revoke> Import<T> {
    const OPERATIONS: &'static bindings::dma_buf_attach_ops = &bindings::dma_buf_attach_ops {
        allow_peer2peer: true,
        move_notify: Some(Self::move_notify),
    };

    /// Maps `range` of the dma-buf that the current process has open as `fd`, in the largest pages
    /// that `page_sizes` allows. `create` gives those pages to the device. The exporter cannot
    /// revoke them until it has returned.
    pub(crate) fn new<D: Driver>(
        device: &Device<D>,
        fd: c_int,
        range: Range,
        access: Access,
        page_sizes: u64,
        create: impl FnOnce(&Arc<Umem>) -> Result<T>,
    ) -> Result<Self> {
        let (offset, length) = (range.address.try_into()?, range.length.try_into()?);
        let (ib_device, access) = (device.as_raw(), access.bits() as c_int);
        // SAFETY: The device is valid, and the call checks the descriptor and the range. It leaves
        // `private` null.
        let raw = from_err_ptr(unsafe {
            bindings::ib_umem_dmabuf_get(ib_device, offset, length, fd, access, Self::OPERATIONS)
        })?;
        // SAFETY: The umem is new, and ours.
        let memory = unsafe { RawUmem::new(device, &raw mut (*raw).umem) }?;
        let map = || -> Result<_> {
            // SAFETY: `memory` keeps `raw`, and the reservation is locked. Releasing the umem
            // undoes both calls. Before that, only `revoke` unmaps it, once the `Umem` is gone.
            let pages = unsafe {
                to_result(bindings::dma_buf_pin((*raw).attach))?;
                (*raw).set_pinned(1);
                to_result(bindings::ib_umem_dmabuf_map_pages(raw))?;
                Umem::divide(memory.clone(), page_sizes)
            };
            let pages = Arc::new(pages?, GFP_KERNEL)?;
            let user = User {
                object: create(&pages)?,
                pages: Some(pages),
            };
            let user: Pin<KBox<Mutex<User<T>>>> = KBox::pin_init(new_mutex!(user), GFP_KERNEL)?;
            // SAFETY: `raw` is valid, and the reservation is locked.
            unsafe { (*raw).private = ptr::from_ref(&*user).cast_mut().cast() };
            Ok(user)
        };
        // SAFETY: `memory` keeps the attachment, and so the dma-buf.
        let user = unsafe { with_reservation((*(*raw).attach).dmabuf, map) }?;
        Ok(Self { user, memory })
    }

    /// Calls `work` with the driver's object, which may have been revoked.
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        work(&mut self.user.lock().object)
    }

    /// # Safety
    ///
    /// Only the dma-buf core may call this, for an attachment with [`Self::OPERATIONS`].
    unsafe extern "C" fn move_notify(attachment: *mut bindings::dma_buf_attachment) {
        // SAFETY: The core has locked the reservation. `ib_umem_dmabuf_get` has made the umem the
        // attachment's data, and it is detached before it is freed.
        unsafe { Self::revoke((*attachment).importer_priv.cast()) }
    }

    /// # Safety
    ///
    /// `raw` must come from [`Self::new`] and be valid, and its reservation must be locked.
    unsafe fn revoke(raw: *mut bindings::ib_umem_dmabuf) {
        // SAFETY: By the invariant. The pointer is null before the import exists, and afterwards.
        let Some(user) = (unsafe { (*raw).private.cast::<Mutex<User<T>>>().as_ref() }) else {
            return;
        };
        let mut user = user.lock();
        user.object.revoke();
        let pages = user.pages.take();
        if pages.and_then(Arc::into_unique_or_drop).is_some() {
            // SAFETY: The reservation is locked. The `Umem` is gone, so no device has its pages.
            unsafe { bindings::ib_umem_dmabuf_unmap_pages(raw) };
        }
    }
}

impl<T: Revoke> Drop for Import<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the umem is in an `ib_umem_dmabuf`. `memory` keeps that and its
        // dma-buf, and the closure runs with the reservation locked.
        unsafe {
            let raw = kernel::container_of!(self.memory.as_raw(), bindings::ib_umem_dmabuf, umem);
            with_reservation((*(*raw).attach).dmabuf, || {
                Self::revoke(raw);
                (*raw).private = ptr::null_mut();
            });
        }
    }
}
