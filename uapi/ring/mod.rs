// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The driver's side of the rings, shared by both kernel modules and the provider.
//!
//! Kbuild has no Cargo, so this module needs only `core`, and is included with `#[path]`. Its
//! parent module must supply two names: `abi`, the bindings of `cnuas-abi.h`; and `Plain`, a trait
//! for types that have no padding and for which any bytes are valid. Nothing here takes a lock, so
//! a ring must have one user at a time.
//!
//! `docs/hardware.md` explains the wake-up protocols and why each fence is where it is.

mod consumer;
mod geometry;
mod producer;
mod queue_id;
mod shared_queue;
mod work_queue;

pub use consumer::{Arm, Consumer};
pub use geometry::Geometry;
pub use producer::{Entry, Producer};
pub use queue_id::{QueueId, Side};
pub use shared_queue::{SharedQueue, Tag};
pub use work_queue::{PostError, WorkQueue};

use super::{abi, Plain};
use core::mem::offset_of;

/// Where the control words are in a ring's memory.
pub mod control {
    use super::{abi::cnuas_ring_control as Control, offset_of};

    /// How many entries the driver has produced or consumed.
    pub const DRIVER_INDEX: usize = offset_of!(Control, driver_index);
    /// The driver changes this word to ask for an event at the next completion.
    pub const ARM_NEXT: usize = offset_of!(Control, arm_next);
    /// The driver changes this word to ask for an event at the next solicited completion.
    pub const ARM_SOLICITED: usize = offset_of!(Control, arm_solicited);
    /// How many entries the device has produced.
    pub const DEVICE_INDEX: usize = offset_of!(Control, device_index);
    /// The device changes this word to ask for a doorbell.
    pub const RING_ME: usize = offset_of!(Control, ring_me);
    /// The size of all control words together, and so the offset of the first entry.
    pub const SIZE: usize = core::mem::size_of::<Control>();
}

/// The memory of one ring, which the device reads and writes at any time.
///
/// The memory starts out zeroed, and is at least [`Geometry::bytes`] long. Callers pass offsets
/// that are in range and aligned for their type. If an offset is out of range all the same, a write
/// does nothing and a read gives zeroes.
pub trait Memory {
    /// Reads a control word, before all later reads.
    fn load(&self, offset: usize) -> u32;

    /// Writes a control word, after all earlier reads and writes.
    fn store(&mut self, offset: usize, value: u32);

    /// Copies a value out.
    fn read<T: Plain>(&self, offset: usize) -> T;

    /// Copies a value in.
    fn write<T: Plain>(&mut self, offset: usize, value: &T);

    /// Copies bytes in.
    fn write_bytes(&mut self, offset: usize, bytes: &[u8]);

    /// Orders earlier writes before later reads, as the device sees them.
    ///
    /// On x86 this must be a literal `mfence`. With one vCPU, QEMU's emulation drops the barrier
    /// from locked instructions, which is how `smp_mb()` and Rust's sequentially consistent fence
    /// may be implemented.
    fn fence(&self);
}

/// Remembers the last value of a ring's `ring_me` word, so that the driver rings once for each time
/// that the device asks.
#[derive(Default)]
struct Wakeups {
    answered: u32,
}

impl Wakeups {
    /// Stores the driver's index, and says whether the device needs a doorbell to see it.
    #[inline]
    fn publish(&mut self, memory: &mut impl Memory, index: u32) -> bool {
        memory.store(control::DRIVER_INDEX, index);
        memory.fence();
        let request = memory.load(control::RING_ME);
        core::mem::replace(&mut self.answered, request) != request
    }
}
