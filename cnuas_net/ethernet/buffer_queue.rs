// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A ring of buffers that the device holds, and hands back in order.

use crate::{
    commands::StopEth,
    common::{
        dma::DmaBuffer,
        loan::DeviceObject,
        ring::{Entry, Geometry, Producer},
    },
    device,
};
use kernel::{
    device::{Bound, Device},
    prelude::*,
    sync::{Arc, Mutex},
};

/// The device's use of a transmit, a receive and a completion ring, from `START_ETH` to `STOP_ETH`.
/// It is `None` before and after. Both [`BufferQueue`]s share it.
pub(super) type StartedRings = Arc<Mutex<Option<DeviceObject<device::Device, StopEth>>>>;

/// Memory that an entry of a ring names.
pub(super) trait Buffer {
    /// A type that is as long as the longest ring entry for such a buffer.
    type Entry;

    /// Writes the ring entry that gives the device this buffer.
    fn describe(&self, entry: &mut Entry<'_, DmaBuffer>) -> Option<()>;
}

/// The transmit queue or the receive queue.
///
/// Dropping either queue stops all three rings in the device before any buffer is freed. It may
/// sleep.
pub(super) struct BufferQueue<B> {
    ring: Producer<DmaBuffer>,
    /// The buffer behind each outstanding entry. The device could change the ring, so addresses are
    /// never read back from there.
    buffers: KVVec<Option<B>>,
    started: StartedRings,
}

impl<B> Drop for BufferQueue<B> {
    fn drop(&mut self) {
        // `STOP_ETH` runs under the lock, so that dropping the other queue waits for it too.
        *self.started.lock() = None;
    }
}

impl<B: Buffer> BufferQueue<B> {
    pub(super) fn new(device: &Device<Bound>, entries: u32, started: StartedRings) -> Result<Self> {
        let geometry = Geometry::of::<B::Entry>(entries).ok_or(EINVAL)?;
        let mut buffers = KVVec::with_capacity(geometry.entries() as usize, GFP_KERNEL)?;
        for _ in 0..geometry.entries() {
            buffers.push(None, GFP_KERNEL)?;
        }
        let ring = Producer::new(DmaBuffer::new(device, geometry.bytes())?, geometry);
        Ok(Self {
            ring,
            buffers,
            started,
        })
    }

    pub(super) fn ring(&self) -> &Producer<DmaBuffer> {
        &self.ring
    }

    /// How many more buffers fit.
    pub(super) fn room(&self) -> u32 {
        self.ring.geometry().entries() - self.ring.outstanding()
    }

    /// Adds a buffer, which the next [`Self::publish`] shows the device. If the queue is full, the
    /// buffer is dropped and the result is `None`.
    pub(super) fn push(&mut self, buffer: B) -> Option<()> {
        let geometry = self.ring.geometry();
        let mut entry = self.ring.entry()?;
        buffer.describe(&mut entry)?;
        *self.buffers.get_mut(geometry.slot(entry.index()))? = Some(buffer);
        entry.commit();
        Some(())
    }

    /// Shows the device the new buffers, and calls `doorbell` if it has asked for one.
    pub(super) fn publish(&mut self, doorbell: impl FnOnce()) {
        self.ring.publish(doorbell);
    }

    /// Like [`Self::publish`], for the receive queue. That needs no doorbell, because the device
    /// looks at it whenever a frame arrives.
    pub(super) fn publish_quietly(&mut self) {
        self.ring.publish_quietly();
    }

    /// Takes back the oldest buffer, for which a completion has come.
    pub(super) fn pop(&mut self) -> Option<B> {
        let index = self.ring.oldest()?;
        let slot = self.buffers.get_mut(self.ring.geometry().slot(index))?;
        self.ring.retire(index).then(|| slot.take())?
    }
}
