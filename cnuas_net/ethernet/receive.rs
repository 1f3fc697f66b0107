// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! From the device to the stack.

use super::{
    buffer_queue::{Buffer, BufferQueue},
    Port, FRAME_OVERHEAD,
};
use crate::{
    abstractions::{
        napi::PollContext,
        netdev::Netdev,
        skb::{Context, Frame, Incoming},
    },
    common::{abi::cnuas_eth_buffer, dma::DmaBuffer, reports::ETHERNET_ENTRIES, ring::Entry},
};
use kernel::{
    device::{Bound, Device},
    prelude::*,
};

/// A frame that finds no buffer is lost, and a guest may wait a whole time slice for its CPU.
pub(super) const ENTRIES: u32 = ETHERNET_ENTRIES;

/// Frames up to this long are copied, so that an acknowledgement does not tie up a jumbo buffer.
const COPY_BREAK: u32 = 256;

impl Buffer for Incoming {
    type Entry = cnuas_eth_buffer;

    fn describe(&self, entry: &mut Entry<'_, DmaBuffer>) -> Option<()> {
        let buffer = cnuas_eth_buffer {
            address: self.address(),
            length: self.length(),
            reserved: 0,
        };
        entry.write(0, &buffer)
    }
}

/// Makes a queue that is full of buffers for `mtu`. It stays full: see [`complete`].
pub(super) fn allocate(
    netdev: &Netdev<Port>,
    parent: &Device<Bound>,
    mtu: u32,
) -> Result<BufferQueue<Incoming>> {
    let mut queue = BufferQueue::new(parent, ENTRIES)?;
    while queue.room() != 0 {
        let buffer = Incoming::allocate(netdev, parent, mtu + FRAME_OVERHEAD, Context::Process)?;
        queue.push(buffer).ok_or(ENOSPC)?;
    }
    queue.publish_quietly();
    Ok(queue)
}

/// Passes on the frame in the oldest buffer, if the device gave a `length`, and adds a buffer.
///
/// Without memory the frame is dropped and its buffer used again, so the queue cannot run dry.
pub(super) fn complete(
    queue: &mut BufferQueue<Incoming>,
    netdev: &Netdev<Port>,
    context: &PollContext<'_, Port>,
    length: Option<u32>,
    sum: [u8; 2],
) {
    let counters = &netdev.counters;
    let Some(mut buffer) = queue.pop() else {
        return counters.bad_completions.add(1);
    };
    match length.filter(|&length| buffer.holds(length)) {
        None => counters.rx_errors.add(1),
        Some(length) => match take_frame(&mut buffer, netdev, context.parent(), length) {
            Err(_) => counters.rx_no_memory.add(1),
            Ok(frame) => {
                counters.rx_packets.add(1);
                counters.rx_bytes.add(length);
                if frame.is_multicast() {
                    counters.rx_multicast.add(1);
                }
                context.receive(frame, sum);
            }
        },
    }
    queue.push(buffer);
}

/// Takes the frame out of `buffer`, which is ready for another afterwards.
fn take_frame(
    buffer: &mut Incoming,
    netdev: &Netdev<Port>,
    parent: &Device<Bound>,
    length: u32,
) -> Result<Frame> {
    if length <= COPY_BREAK {
        return buffer.copy_frame(netdev, length);
    }
    let fresh = Incoming::allocate(netdev, parent, buffer.length(), Context::Atomic)?;
    core::mem::replace(buffer, fresh).into_frame(length)
}
