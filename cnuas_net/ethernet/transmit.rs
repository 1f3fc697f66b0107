// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The transmit path, from the stack to the device.

use super::{
    buffer_queue::{Buffer, BufferQueue},
    EthernetPort,
};
use crate::{
    abstractions::{
        netdev::Netdev,
        skb::SkBuff,
        transmit_frame::{TransmitFrame, MAX_PIECES},
    },
    common::{
        abi::{self, cnuas_eth_buffer, cnuas_eth_send},
        dma::DmaBuffer,
        ring::Entry,
        spinlock::{new_irq_spinlock, IrqSpinLock},
    },
};
use kernel::{
    device::{Bound, Device},
    prelude::*,
};

pub(super) const ENTRIES: u32 = 256;

/// A stopped queue is woken only when this many entries are free, so that it does not stop again at
/// once.
const WAKE_ROOM: u32 = ENTRIES / 4;

static_assert!(MAX_PIECES <= abi::CNUAS_ETH_MAX_BUFFERS as usize);

impl Buffer for TransmitFrame {
    type Entry = (cnuas_eth_send, [cnuas_eth_buffer; MAX_PIECES]);

    fn describe(&self, entry: &mut Entry<'_, DmaBuffer>) -> Option<()> {
        let mut send = cnuas_eth_send {
            num_buffers: self.pieces().len().try_into().ok()?,
            ..cnuas_eth_send::default()
        };
        if let Some(checksum) = &self.checksum {
            send.flags |= abi::CNUAS_ETH_SEND_CHECKSUM as u16;
            send.transport_start = checksum.start;
            send.checksum_offset = checksum.offset;
        }
        if let Some(segments) = &self.segments {
            send.flags |= abi::CNUAS_ETH_SEND_SEGMENTS as u16;
            send.network_start = segments.network_start;
            send.payload_start = segments.payload_start;
            send.segment_size = segments.size;
        }
        entry.write(0, &send)?;
        let offsets = (size_of::<cnuas_eth_send>()..).step_by(size_of::<cnuas_eth_buffer>());
        offsets.zip(self.pieces()).try_for_each(|(offset, piece)| {
            let buffer = cnuas_eth_buffer {
                address: piece.address,
                length: piece.length,
                reserved: 0,
            };
            entry.write(offset, &buffer)
        })
    }
}

/// How many frames and bytes `frame` has put on the link, after segmentation.
fn on_the_link(frame: &TransmitFrame) -> (u32, u32) {
    let bytes: u32 = frame.pieces().iter().map(|piece| piece.length).sum();
    frame.segments.as_ref().map_or((1, bytes), |segments| {
        let repeats = u32::from(segments.count.saturating_sub(1));
        let headers = repeats * u32::from(segments.payload_start);
        (1 + repeats, bytes.saturating_add(headers))
    })
}

/// The transmit queue, while the netdev is up.
///
/// The stack's queue is stopped and woken only under the lock. So the two cannot race, and leave it
/// stopped while there is room.
#[pin_data]
pub(super) struct Transmitter {
    #[pin]
    queue: IrqSpinLock<Option<BufferQueue<TransmitFrame>>>,
}

impl Transmitter {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            queue <- new_irq_spinlock!(None),
        })
    }

    /// Installs `new`, and drops the old queue and its frames outside the lock. It may sleep.
    pub(super) fn replace_queue(
        &self,
        netdev: &Netdev<EthernetPort>,
        new: Option<BufferQueue<TransmitFrame>>,
    ) {
        let old = self.queue.with(|queue| core::mem::replace(queue, new));
        if let Some(old) = old {
            netdev.counters.tx_dropped.add(old.ring().outstanding());
        }
    }

    pub(super) fn send(
        &self,
        netdev: &Netdev<EthernetPort>,
        parent: &Device<Bound>,
        skb: SkBuff,
        more: bool,
    ) {
        let counters = &netdev.counters;
        let frame = TransmitFrame::map(parent, skb).ok();
        self.queue.with(|queue| {
            let Some(queue) = queue else {
                return counters.tx_dropped.add(1);
            };
            if frame.and_then(|frame| queue.push(frame)).is_none() {
                counters.tx_dropped.add(1);
            }
            let full = queue.room() == 0;
            if full {
                netdev.stop_queue();
                counters.tx_queue_stops.add(1);
            }
            if full || !more {
                queue.publish(|| {
                    netdev
                        .device
                        .registers()
                        .ring::<{ abi::CNUAS_REG_ETH_DOORBELL }>(0);
                    counters.tx_doorbells.add(1);
                });
            }
        });
    }

    /// Frees the oldest frame, which the device has sent or refused.
    pub(super) fn complete(&self, netdev: &Netdev<EthernetPort>, sent: bool) {
        let frame = self.queue.with(|queue| {
            let queue = queue.as_mut()?;
            let frame = queue.pop()?;
            // Room grows one entry at a time, so a stopped queue passes through this value.
            if queue.room() == WAKE_ROOM {
                netdev.wake_queue();
            }
            Some(frame)
        });
        let counters = &netdev.counters;
        match frame {
            Some(frame) if sent => {
                let (packets, bytes) = on_the_link(&frame);
                counters.tx_packets.add(packets);
                counters.tx_bytes.add(bytes);
                frame.consume();
            }
            Some(_) => counters.tx_errors.add(1),
            None => counters.bad_completions.add(1),
        }
    }
}
