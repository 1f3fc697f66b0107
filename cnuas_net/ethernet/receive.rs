// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The receive path, from the device to the stack.

use super::{
    buffer_queue::{Buffer, BufferQueue, StartedRings},
    EthernetPort, FRAME_OVERHEAD,
};
use crate::{
    abstractions::{
        napi::PollContext,
        netdev::Netdev,
        skb::{AllocationContext, ReceiveBuffer, ReceivedFrame},
    },
    common::{abi::cnuas_eth_buffer, dma::DmaBuffer, ring::Entry},
    limits::ETHERNET_ENTRIES,
};
use kernel::{
    device::{Bound, Device},
    prelude::*,
};

/// The ring is long because a frame that finds no buffer is lost, and a guest may have to wait a
/// whole time slice of the host before it can add buffers.
pub(super) const ENTRIES: u32 = ETHERNET_ENTRIES;

/// Frames up to this long are copied, so that an acknowledgement does not tie up a jumbo buffer.
const COPY_BREAK: u32 = 256;

impl Buffer for ReceiveBuffer {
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

/// Makes a queue that is full of buffers for `mtu`. [`complete`] keeps it full.
pub(super) fn allocate(
    netdev: &Netdev<EthernetPort>,
    parent: &Device<Bound>,
    mtu: u32,
    started: StartedRings,
) -> Result<BufferQueue<ReceiveBuffer>> {
    let mut queue = BufferQueue::new(parent, ENTRIES, started)?;
    while queue.room() != 0 {
        let buffer = ReceiveBuffer::allocate(
            netdev,
            parent,
            mtu + FRAME_OVERHEAD,
            AllocationContext::Process,
        )?;
        queue.push(buffer).ok_or(ENOSPC)?;
    }
    queue.publish_quietly();
    Ok(queue)
}

/// Gives the stack the frame in the oldest buffer, and adds a buffer in its place. `length` is
/// `None` if the device has reported an error.
///
/// If memory has run out, the frame is dropped and its buffer is used again. So the queue never
/// runs empty.
pub(super) fn complete(
    queue: &mut BufferQueue<ReceiveBuffer>,
    netdev: &Netdev<EthernetPort>,
    context: &PollContext<'_, EthernetPort>,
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

/// Takes the frame out of `buffer`, and leaves `buffer` ready for another frame.
fn take_frame(
    buffer: &mut ReceiveBuffer,
    netdev: &Netdev<EthernetPort>,
    parent: &Device<Bound>,
    length: u32,
) -> Result<ReceivedFrame> {
    if length <= COPY_BREAK {
        return buffer.copy_frame(netdev, length);
    }
    let fresh =
        ReceiveBuffer::allocate(netdev, parent, buffer.length(), AllocationContext::Atomic)?;
    core::mem::replace(buffer, fresh).into_frame(length)
}
