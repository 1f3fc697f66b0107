// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions.

use super::{
    bindings,
    device::{Device, Driver},
    dm, pd,
    udata::Udata,
    Object,
};
use crate::common::error::not_supported;
use kernel::{error::from_result, prelude::*};

/// A memory region.
pub(crate) trait Operations<T: Driver>: Send + Sync + Sized {
    /// Registers a program's memory.
    fn register(device: &Device<T>, pd: &T::Pd, range: Range, access: Access) -> Result<Self>;

    /// Registers `bytes` of a block of device memory. They are within the block, and
    /// the region is zero-based.
    fn over_device_memory(
        device: &Device<T>,
        pd: &T::Pd,
        block: &T::Dm,
        bytes: core::ops::Range<u64>,
        access: Access,
    ) -> Result<Self>;

    /// Makes a region through which the kernel names all memory by bus address.
    fn all_memory(device: &Device<T>, pd: &T::Pd, access: Access) -> Result<Self>;

    /// Makes a region for a kernel consumer to register by work request, with up to `pages` pages.
    fn for_fast_registration(device: &Device<T>, pd: &T::Pd, pages: u32) -> Result<Self>;

    /// The keys that the region was created with.
    fn keys(&self) -> Keys;

    /// Moves a program's region to `pd`, and changes its range and its rights if they are given.
    /// Its keys stay the same.
    fn reregister(
        &mut self,
        device: &Device<T>,
        pd: &T::Pd,
        range: Option<Range>,
        access: Option<Access>,
    ) -> Result;

    /// Sets a page of the next fast registration, or fails if there is no room. It may not sleep.
    fn set_page(&mut self, index: u32, address: u64) -> Result;

    /// Is called before the region is dropped. It may refuse only while a window is bound to the
    /// region.
    ///
    /// The call is skipped when the core undoes a registration that has failed late, because that
    /// cannot be refused. The program may have bound a window to the region in the meantime, so
    /// dropping must cope with a bound window.
    fn deregister(&mut self, device: &Device<T>) -> Result;
}

/// The memory to register. The values come from the program, unchecked.
#[derive(Clone, Copy)]
pub(crate) struct Range {
    pub(crate) source: Source,
    /// The address or offset of the first byte in `source`.
    pub(crate) address: u64,
    /// The address by which work requests name the first byte.
    pub(crate) iova: u64,
    pub(crate) length: u64,
}

/// What a [`Range`] is a part of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// The current process's address space.
    Process,
    /// The dma-buf that the current process has open as `fd`.
    DmaBuf { fd: c_int },
}

/// The keys by which work requests name a region.
pub(crate) struct Keys {
    pub(crate) lkey: u32,
    pub(crate) rkey: u32,
}

/// A set of `IB_ACCESS_*` flags.
#[derive(Clone, Copy)]
pub(crate) struct Access(u32);

impl Access {
    /// The device may write.
    pub(crate) const LOCAL_WRITE: Self = Self(bindings::IB_ACCESS_LOCAL_WRITE);

    /// Leaves out the flags that are only hints, which a device may ignore.
    pub(super) fn required(flags: c_int) -> Self {
        Self(flags as u32 & !(bindings::IB_ACCESS_OPTIONAL | bindings::IB_ACCESS_HUGETLB))
    }

    /// The flags, with their values in the user verbs ABI.
    pub(crate) fn bits(self) -> u32 {
        self.0
    }

    /// Whether the region's pages are to be made present when the device needs them, and not
    /// pinned.
    pub(crate) fn is_on_demand(self) -> bool {
        self.0 & bindings::IB_ACCESS_ON_DEMAND != 0
    }

    /// Whether requests name the region's first byte by the address 0.
    pub(crate) fn is_zero_based(self) -> bool {
        self.0 & bindings::IB_ZERO_BASED != 0
    }

    /// Whether memory must be pinned for writing to be given these rights.
    pub(crate) fn may_write(self) -> bool {
        // SAFETY: The function only computes a value.
        unsafe { bindings::ib_access_writable(self.0 as c_int) }
    }
}

/// A fast registration request. It registers the pages that [`Operations::set_page`] last set.
pub(crate) struct FastRegistration<'a, T: Driver> {
    pub(crate) region: &'a T::Mr,
    /// The region's new key.
    pub(crate) key: u32,
    pub(crate) access: Access,
    /// The address by which work requests name the first byte. It has the same offset within a page
    /// as that byte.
    pub(crate) iova: u64,
    pub(crate) length: u64,
    pub(crate) pages: u32,
    pub(crate) page_size: u32,
}

impl<'a, T: Driver> FastRegistration<'a, T> {
    /// Fails if the request's region is null or another device's.
    ///
    /// # Safety
    ///
    /// The request's region must be null, or must exist and be neither mapped nor changed during
    /// `'a`.
    pub(super) unsafe fn from_raw(device: &Device<T>, raw: &bindings::ib_reg_wr) -> Result<Self> {
        // SAFETY: By the caller's promise.
        let mr = unsafe { raw.mr.as_ref() };
        let mr = mr.filter(|mr| mr.device == device.as_raw()).ok_or(EINVAL)?;
        // SAFETY: A region of this device came from `publish`.
        let region: &Region<T> = unsafe { Object::data(raw.mr) };
        Ok(Self {
            region: &region.data,
            key: raw.key,
            access: Access::required(raw.access),
            iova: mr.iova,
            length: mr.length,
            pages: region.pages,
            page_size: mr.page_size,
        })
    }
}

struct Region<T: Driver> {
    data: T::Mr,
    /// How many pages the last mapping has set.
    pages: u32,
}

/// A region is allocated by the driver.
type Allocation<T> = Object<bindings::ib_mr, Region<T>>;

/// # Safety
///
/// `raw` must be a region of a device of `T`, which nobody else uses during `'a`.
unsafe fn region<'a, T: Driver>(raw: *mut bindings::ib_mr) -> &'a mut Region<T> {
    // SAFETY: The region came from `publish`, and is ours alone.
    unsafe { &mut (*raw.cast::<Allocation<T>>()).data }
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.reg_user_mr = Some(reg_user_mr::<T>);
    ops.reg_user_mr_dmabuf = Some(reg_user_mr_dmabuf::<T>);
    ops.reg_dm_mr = Some(reg_dm_mr::<T>);
    ops.rereg_user_mr = Some(rereg_user_mr::<T>);
    ops.get_dma_mr = Some(get_dma_mr::<T>);
    ops.alloc_mr = Some(alloc_mr::<T>);
    ops.map_mr_sg = Some(map_mr_sg::<T>);
    ops.dereg_mr = Some(dereg_mr::<T>);
}

/// Hands the core the region that `make` returns, or an error pointer.
fn publish<T: Driver>(
    device: &Device<T>,
    (iova, length): (u64, u64),
    make: impl FnOnce() -> Result<T::Mr>,
) -> *mut bindings::ib_mr {
    let allocate = || {
        let data = make()?;
        let Keys { lkey, rkey } = data.keys();
        let raw = bindings::ib_mr {
            device: device.as_raw(),
            lkey,
            rkey,
            iova,
            length,
            ..Default::default()
        };
        Allocation::<T>::allocate(raw, Region { data, pages: 0 })
    };
    allocate().unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// `pd` and `udata` must be what the core passed to an operation of `T` that is still running.
unsafe fn register<T: Driver>(
    pd: *mut bindings::ib_pd,
    range: Range,
    access: c_int,
    dma_handle: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    // SAFETY: The core passes a live domain, and its request.
    let ((device, pd), udata) = unsafe { (pd::parts::<T>(pd), Udata::from_raw(udata)) };
    publish(device, (range.iova, range.length), || {
        Udata::expect_nothing(udata)?;
        if !dma_handle.is_null() {
            return Err(not_supported());
        }
        T::Mr::register(device, pd, range, Access::required(access))
    })
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn reg_user_mr<T: Driver>(
    pd: *mut bindings::ib_pd,
    address: u64,
    length: u64,
    iova: u64,
    access: c_int,
    dma_handle: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    let range = Range {
        source: Source::Process,
        address,
        iova,
        length,
    };
    // SAFETY: The core has passed both.
    unsafe { register::<T>(pd, range, access, dma_handle, udata) }
}

/// # Safety
///
/// As for [`reg_user_mr`].
unsafe extern "C" fn reg_user_mr_dmabuf<T: Driver>(
    pd: *mut bindings::ib_pd,
    address: u64,
    length: u64,
    iova: u64,
    fd: c_int,
    access: c_int,
    dma_handle: *mut bindings::ib_dmah,
    _: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_mr {
    let range = Range {
        source: Source::DmaBuf { fd },
        address,
        iova,
        length,
    };
    // SAFETY: The core has passed the domain, and this method has no request of the driver's.
    unsafe { register::<T>(pd, range, access, dma_handle, core::ptr::null_mut()) }
}

/// # Safety
///
/// As for [`reg_user_mr`].
unsafe extern "C" fn reg_dm_mr<T: Driver>(
    pd: *mut bindings::ib_pd,
    block: *mut bindings::ib_dm,
    wanted: *mut bindings::ib_dm_mr_attr,
    _: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_mr {
    // SAFETY: The core passes a live domain and a live block of one context, and the attributes.
    let ((device, pd), block, wanted) =
        unsafe { (pd::parts::<T>(pd), dm::data::<T>(block), &*wanted) };
    let bytes = wanted.offset..wanted.offset.saturating_add(wanted.length);
    publish(device, (0, wanted.length), || {
        T::Mr::over_device_memory(
            device,
            pd,
            block,
            bytes,
            Access::required(wanted.access_flags as c_int),
        )
    })
}

/// Returns null for success: the region has changed in place.
///
/// # Safety
///
/// As for [`reg_user_mr`].
unsafe extern "C" fn rereg_user_mr<T: Driver>(
    raw: *mut bindings::ib_mr,
    flags: c_int,
    address: u64,
    length: u64,
    iova: u64,
    access: c_int,
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    // SAFETY: The core has locked the region for us, and passes the region's new domain and the
    // request.
    let (region, (device, pd), udata) =
        unsafe { (region::<T>(raw), pd::parts::<T>(pd), Udata::from_raw(udata)) };
    let changes = |flag| flags as u32 & flag != 0;
    let range = changes(bindings::IB_MR_REREG_TRANS).then_some(Range {
        source: Source::Process,
        address,
        iova,
        length,
    });
    let access = changes(bindings::IB_MR_REREG_ACCESS).then_some(Access::required(access));
    Udata::expect_nothing(udata)
        .and_then(|()| region.data.reregister(device, pd, range, access))
        .map_or_else(Error::to_ptr, |()| core::ptr::null_mut())
}

/// # Safety
///
/// As for [`reg_user_mr`].
unsafe extern "C" fn get_dma_mr<T: Driver>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    // SAFETY: The core passes a live domain.
    let (device, pd) = unsafe { pd::parts::<T>(pd) };
    publish(device, (0, 0), || {
        T::Mr::all_memory(device, pd, Access::required(access))
    })
}

/// # Safety
///
/// As for [`reg_user_mr`].
unsafe extern "C" fn alloc_mr<T: Driver>(
    pd: *mut bindings::ib_pd,
    kind: bindings::ib_mr_type,
    pages: u32,
) -> *mut bindings::ib_mr {
    // SAFETY: The core passes a live domain.
    let (device, pd) = unsafe { pd::parts::<T>(pd) };
    publish(device, (0, 0), || match kind {
        bindings::IB_MR_TYPE_MEM_REG => T::Mr::for_fast_registration(device, pd, pages),
        _ => Err(not_supported()),
    })
}

/// # Safety
///
/// As for [`reg_user_mr`].
unsafe extern "C" fn map_mr_sg<T: Driver>(
    raw: *mut bindings::ib_mr,
    list: *mut bindings::scatterlist,
    entries: c_int,
    offset: *mut c_uint,
) -> c_int {
    // SAFETY: A consumer does nothing else with a region while it maps it, and passes a list that
    // is mapped for DMA.
    unsafe {
        region::<T>(raw).pages = 0;
        bindings::ib_sg_to_pages(raw, list, entries, offset, Some(set_page::<T>))
    }
}

/// # Safety
///
/// Only `ib_sg_to_pages` may call this, on behalf of [`map_mr_sg`].
unsafe extern "C" fn set_page<T: Driver>(raw: *mut bindings::ib_mr, address: u64) -> c_int {
    // SAFETY: As in `map_mr_sg`, which holds no reference meanwhile.
    let region = unsafe { region::<T>(raw) };
    from_result(|| {
        region.data.set_page(region.pages, address)?;
        region.pages += 1;
        Ok(0)
    })
}

/// Whether the core is undoing a program's registration that failed after the region was made. The
/// sign of that is a handle which is on no list: the core lists it only after success.
///
/// # Safety
///
/// `raw` must be a live region.
unsafe fn is_aborted(raw: *mut bindings::ib_mr) -> bool {
    // SAFETY: In a region of this type the union holds a handle, which is null or valid.
    unsafe {
        let handle = (*raw).__bindgen_anon_1.uobject;
        let has_handle = (*raw).type_ == bindings::IB_MR_TYPE_USER && !handle.is_null();
        has_handle && bindings::list_empty(&raw const (*handle).list)
    }
}

/// # Safety
///
/// As for [`reg_user_mr`].
unsafe extern "C" fn dereg_mr<T: Driver>(
    raw: *mut bindings::ib_mr,
    _: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The core passes a live region.
        if !unsafe { is_aborted(raw) } {
            // SAFETY: `publish` has set the region's device, and nobody else uses a region that is
            // being deregistered.
            let (device, region) = unsafe { (Device::from_raw((*raw).device), region::<T>(raw)) };
            region.data.deregister(device)?;
        }
        // SAFETY: The region came from `publish`, and the core does not use it again.
        unsafe { Allocation::<T>::free(raw) };
        Ok(0)
    })
}
