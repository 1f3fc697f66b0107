// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A shared receive queue.

use super::abi::cnuas_sge;
use super::{work_queue::write_receive, Geometry, Memory, PostError, Producer};
use core::ops::DerefMut;

/// The state of one tag of a [`SharedQueue`]: free, or standing for a posted request.
#[derive(Clone, Copy, Debug)]
pub struct Tag(State);

#[derive(Clone, Copy, Debug)]
enum State {
    Free { next: u32 },
    Posted { wr_id: u64 },
}

impl Default for Tag {
    fn default() -> Self {
        Self(State::Free { next: 0 })
    }
}

/// A shared receive queue. The device takes requests in order, but completes them in any order. So
/// a request's tag cannot be its index in the ring, and comes from a free list instead.
pub struct SharedQueue<M, S> {
    ring: Producer<M>,
    tags: S,
    /// The first tag of the free list. The list has at least one tag for each free entry of the
    /// ring.
    free: u32,
}

impl<M: Memory, S: DerefMut<Target = [Tag]>> SharedQueue<M, S> {
    /// Takes over a zeroed ring. `tags` has an element for each of its entries.
    pub fn new(memory: M, geometry: Geometry, mut tags: S) -> Self {
        for (tag, next) in tags.iter_mut().zip(1..) {
            *tag = Tag(State::Free { next });
        }
        Self {
            ring: Producer::new(memory, geometry),
            tags,
            free: 0,
        }
    }

    /// The ring under the queue.
    pub fn ring(&self) -> &Producer<M> {
        &self.ring
    }

    /// Adds a receive request, and shows it to the device, which needs no doorbell for that.
    #[inline]
    pub fn post_receive(
        &mut self,
        wr_id: u64,
        sges: impl IntoIterator<Item = cnuas_sge>,
    ) -> Result<(), PostError> {
        let (Some(mut entry), Some(tag)) =
            (self.ring.entry(), self.tags.get_mut(self.free as usize))
        else {
            return Err(PostError::Full);
        };
        let State::Free { next } = tag.0 else {
            return Err(PostError::Full);
        };
        write_receive(&mut entry, self.free, sges).ok_or(PostError::TooLarge)?;
        entry.commit();
        (tag.0, self.free) = (State::Posted { wr_id }, next);
        self.ring.publish_quietly();
        Ok(())
    }

    /// How many tags the queue has. A resize never takes any away, because they may be in use.
    pub fn tag_count(&self) -> usize {
        self.tags.len()
    }

    /// Goes on in `ring`, which [`Producer::copy_to`] has made and the device has moved to. `tags`
    /// is at least as long as that ring and as [`Self::tag_count`].
    pub fn move_to(&mut self, ring: Producer<M>, mut tags: S) {
        // The old free list ends at the first new tag, so the new tags only have to follow each
        // other.
        let mut old = self.tags.iter();
        for (tag, next) in tags.iter_mut().zip(1..) {
            *tag = old.next().copied().unwrap_or(Tag(State::Free { next }));
        }
        (self.ring, self.tags) = (ring, tags);
    }

    /// The tag that the next request will get.
    pub fn next_tag(&self) -> u32 {
        self.free
    }

    /// The `wr_id` of the outstanding request that has this tag.
    pub fn wr_id(&self, tag: u32) -> Option<u64> {
        match self.tags.get(tag as usize)?.0 {
            State::Posted { wr_id } => Some(wr_id),
            State::Free { .. } => None,
        }
    }

    /// Retires the request that a completion names. Call it for a discarded completion too, or the
    /// tag is lost.
    ///
    /// Returns its `wr_id`, or `None` if no outstanding request has that tag.
    #[inline]
    pub fn complete(&mut self, tag: u32) -> Option<u64> {
        let state = &mut self.tags.get_mut(tag as usize)?.0;
        let State::Posted { wr_id } = *state else {
            return None;
        };
        (*state, self.free) = (State::Free { next: self.free }, tag);
        // Free the ring's oldest entry. It may belong to another request, but the device reads
        // entries in order, and so has read that one by now.
        self.ring.retire(self.ring.oldest()?).then_some(wr_id)
    }
}
