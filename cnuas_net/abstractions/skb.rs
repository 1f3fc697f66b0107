// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Socket buffers, and frames on their way from a device.
//!
//! C headers: `include/linux/skbuff.h`, `include/linux/dma-mapping.h`

use super::{netdev::Netdev, operations::Operations};
use crate::common::bindings::{self, raw_device};
use core::{mem::ManuallyDrop, ptr, ptr::NonNull};
use kernel::{
    device::{Bound, Device},
    dma::DmaAddress,
    error::to_result,
    prelude::*,
    sync::aref::ARef,
};

const FROM_DEVICE: bindings::dma_data_direction = bindings::dma_data_direction_DMA_FROM_DEVICE;

/// An owned socket buffer. Dropping it counts as a lost packet.
///
/// # Invariants
///
/// The pointer is valid, and this holds a reference to the buffer.
pub(crate) struct SkBuff(NonNull<bindings::sk_buff>);

// SAFETY: A socket buffer may be used and freed on any CPU.
unsafe impl Send for SkBuff {}

impl SkBuff {
    /// # Safety
    ///
    /// `skb` is valid, and the caller gives its reference up.
    pub(super) unsafe fn from_raw(skb: *mut bindings::sk_buff) -> Self {
        // SAFETY: A valid pointer is not null.
        Self(unsafe { NonNull::new_unchecked(skb) })
    }

    pub(super) fn as_raw(&self) -> *mut bindings::sk_buff {
        self.0.as_ptr()
    }

    pub(super) fn into_raw(self) -> *mut bindings::sk_buff {
        ManuallyDrop::new(self).0.as_ptr()
    }

    /// Allocates an empty, linear buffer with room for `size` bytes.
    fn allocate<T: Operations>(
        netdev: &Netdev<T>,
        size: u32,
        context: AllocationContext,
    ) -> Result<Self> {
        let flags = match context {
            AllocationContext::Process => bindings::GFP_KERNEL_MAY_FAIL,
            AllocationContext::Atomic => bindings::GFP_ATOMIC_QUIET,
        };
        // SAFETY: The device is valid.
        let skb = unsafe { bindings::__netdev_alloc_skb_ip_align(netdev.as_raw(), size, flags) };
        NonNull::new(skb).map(Self).ok_or(ENOMEM)
    }

    pub(super) fn data(&self) -> *mut u8 {
        // SAFETY: By the invariant.
        unsafe { (*self.0.as_ptr()).data }
    }
}

impl Drop for SkBuff {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::dev_kfree_skb_any(self.0.as_ptr()) }
    }
}

/// Whether an allocation may sleep. Either kind fails quietly, and never calls the OOM killer.
#[derive(Clone, Copy)]
pub(crate) enum AllocationContext {
    Process,
    Atomic,
}

/// A DMA mapping that lets the device write the bytes at a buffer's `data`.
///
/// # Invariants
///
/// The fields are those of a live mapping.
struct Mapping {
    device: ARef<Device>,
    address: DmaAddress,
    length: u32,
}

impl Mapping {
    /// # Safety
    ///
    /// `skb` has `length` bytes at its `data`, and outlives the mapping.
    unsafe fn new(device: &Device<Bound>, skb: &SkBuff, length: u32) -> Result<Self> {
        let raw = raw_device(device);
        // SAFETY: The device is bound, and the caller vouches for the memory.
        let address = unsafe {
            bindings::dma_map_single(raw, skb.data().cast(), length as usize, FROM_DEVICE)
        };
        // SAFETY: The device is valid.
        to_result(unsafe { bindings::dma_mapping_error(raw, address) })?;
        Ok(Self {
            device: device.into(),
            address,
            length,
        })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let (device, length) = (raw_device(&self.device), self.length as usize);
        // SAFETY: By the invariant.
        unsafe { bindings::dma_unmap_single(device, self.address, length, FROM_DEVICE) }
    }
}

/// An empty buffer that is mapped for the device to write a frame into.
///
/// # Invariants
///
/// `skb` is empty, linear and not shared, and has room for `mapping.length` bytes.
pub(crate) struct ReceiveBuffer {
    // Dropped first, as `Mapping::new` requires.
    mapping: Mapping,
    skb: SkBuff,
}

impl ReceiveBuffer {
    /// Allocates and maps room for `size` bytes.
    pub(crate) fn allocate<T: Operations>(
        netdev: &Netdev<T>,
        device: &Device<Bound>,
        size: u32,
        context: AllocationContext,
    ) -> Result<Self> {
        let skb = SkBuff::allocate(netdev, size, context)?;
        // SAFETY: The buffer has this much room, and is dropped last.
        let mapping = unsafe { Mapping::new(device, &skb, size) }?;
        Ok(Self { mapping, skb })
    }

    /// The bus address of the buffer's first byte.
    pub(crate) fn address(&self) -> DmaAddress {
        self.mapping.address
    }

    /// How many bytes the device may write.
    pub(crate) fn length(&self) -> u32 {
        self.mapping.length
    }

    /// Whether a frame of `length` bytes has an Ethernet header and fits.
    pub(crate) fn holds(&self, length: u32) -> bool {
        (bindings::ETH_HLEN..=self.mapping.length).contains(&length)
    }

    /// Unmaps the buffer, and returns the frame of `length` bytes that the device has written into
    /// it.
    pub(crate) fn into_frame(self, length: u32) -> Result<ReceivedFrame> {
        if !self.holds(length) {
            return Err(EINVAL);
        }
        drop(self.mapping);
        // SAFETY: By the invariant, there is room.
        unsafe { bindings::skb_put(self.skb.0.as_ptr(), length) };
        Ok(ReceivedFrame(self.skb))
    }

    /// Copies the frame out, so that the device can have the buffer again. It never sleeps.
    pub(crate) fn copy_frame<T: Operations>(
        &self,
        netdev: &Netdev<T>,
        length: u32,
    ) -> Result<ReceivedFrame> {
        if !self.holds(length) {
            return Err(EINVAL);
        }
        let copy = SkBuff::allocate(netdev, length, AllocationContext::Atomic)?;
        let (device, address) = (raw_device(&self.mapping.device), self.mapping.address);
        // SAFETY: The mapping is live, and both buffers have room for `length` bytes.
        unsafe {
            bindings::dma_sync_single_for_cpu(device, address, length as usize, FROM_DEVICE);
            let target = bindings::skb_put(copy.0.as_ptr(), length);
            ptr::copy_nonoverlapping(self.skb.data(), target.cast(), length as usize);
            bindings::dma_sync_single_for_device(device, address, length as usize, FROM_DEVICE);
        }
        Ok(ReceivedFrame(copy))
    }
}

/// A frame that has arrived.
///
/// # Invariants
///
/// The buffer is linear and not shared, and starts with a whole Ethernet header.
pub(crate) struct ReceivedFrame(SkBuff);

impl ReceivedFrame {
    /// Whether the frame is a multicast. A broadcast does not count.
    pub(crate) fn is_multicast(&self) -> bool {
        // SAFETY: By the invariant.
        let destination = unsafe { self.0.data().cast::<[u8; 6]>().read() };
        destination[0] & 1 != 0 && destination != [0xff; 6]
    }

    pub(super) fn into_raw(self) -> *mut bindings::sk_buff {
        self.0.into_raw()
    }
}
