// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A ring of buffers that the device holds, and hands back in order.

use crate::common::{
    dma::DmaBuffer,
    ring::{Entry, Geometry, Producer},
};
use kernel::{
    device::{Bound, Device},
    prelude::*,
};

/// Memory that an entry of a ring names.
pub(super) trait Buffer {
    /// A type as long as the longest entry.
    type Entry;

    /// Fills in the entry.
    fn describe(&self, entry: &mut Entry<'_, DmaBuffer>) -> Option<()>;
}

/// The transmit queue or the receive queue.
pub(super) struct BufferQueue<B> {
    ring: Producer<DmaBuffer>,
    /// What each outstanding entry of the ring names. The device's copy is never read back.
    buffers: KVVec<Option<B>>,
}

impl<B: Buffer> BufferQueue<B> {
    pub(super) fn new(device: &Device<Bound>, entries: u32) -> Result<Self> {
        let geometry = Geometry::of::<B::Entry>(entries).ok_or(EINVAL)?;
        let mut buffers = KVVec::with_capacity(geometry.entries() as usize, GFP_KERNEL)?;
        for _ in 0..geometry.entries() {
            buffers.push(None, GFP_KERNEL)?;
        }
        let ring = Producer::new(DmaBuffer::new(device, geometry.bytes())?, geometry);
        Ok(Self { ring, buffers })
    }

    pub(super) fn ring(&self) -> &Producer<DmaBuffer> {
        &self.ring
    }

    /// How many more buffers fit.
    pub(super) fn room(&self) -> u32 {
        self.ring.geometry().entries() - self.ring.outstanding()
    }

    /// Adds a buffer for the next [`Self::publish`]. If the queue is full, it drops it instead.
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

    /// Like [`Self::publish`], for the receive queue: the device looks at it when a frame comes.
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
