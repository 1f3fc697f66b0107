// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Frames on their way to a device, and the offloads that they ask for.
//!
//! C headers: `include/linux/skbuff.h`, `include/linux/dma-mapping.h`

use super::skb::SkBuff;
use crate::common::bindings::{self, raw_device};
use kernel::{
    device::{Bound, Device},
    dma::DmaAddress,
    error::to_result,
    prelude::*,
    sync::aref::ARef,
};

const TO_DEVICE: bindings::dma_data_direction = bindings::dma_data_direction_DMA_TO_DEVICE;

/// The most pieces of a frame: its linear part, and its fragments.
pub(crate) const MAX_PIECES: usize = 1 + bindings::MAX_SKB_FRAGS as usize;

/// A run of bytes that is mapped for the device to read.
#[derive(Clone, Copy, Default)]
pub(crate) struct DmaPiece {
    pub(crate) address: DmaAddress,
    pub(crate) length: u32,
}

/// # Invariants
///
/// The first `count` pieces are live mappings. The very first came from `dma_map_single`, and the
/// others are mappings of pages.
struct Mappings {
    device: ARef<Device>,
    pieces: [DmaPiece; MAX_PIECES],
    count: usize,
}

impl Mappings {
    /// # Safety
    ///
    /// `address` and `length` are those of a failed mapping, or of a live one of the kind that the
    /// invariant demands for the next piece.
    unsafe fn push(&mut self, address: DmaAddress, length: u32) -> Result {
        // SAFETY: The device is valid.
        to_result(unsafe { bindings::dma_mapping_error(raw_device(&self.device), address) })?;
        *self.pieces.get_mut(self.count).ok_or(E2BIG)? = DmaPiece { address, length };
        self.count += 1;
        Ok(())
    }

    fn live(&self) -> &[DmaPiece] {
        self.pieces.get(..self.count).unwrap_or_default()
    }
}

impl Drop for Mappings {
    fn drop(&mut self) {
        let device = raw_device(&self.device);
        for (index, piece) in self.live().iter().enumerate() {
            let unmap = match index {
                0 => bindings::dma_unmap_single,
                _ => bindings::dma_unmap_page,
            };
            // SAFETY: By the invariant.
            unsafe { unmap(device, piece.address, piece.length as usize, TO_DEVICE) }
        }
    }
}

/// A checksum that the device must complete. It covers all bytes from `start` on, and is stored at
/// `start + offset`.
pub(crate) struct Checksum {
    pub(crate) start: u16,
    pub(crate) offset: u16,
}

/// How to cut a long TCP segment. Positions count from the frame's first byte.
pub(crate) struct Segments {
    pub(crate) network_start: u16,
    pub(crate) payload_start: u16,
    pub(crate) size: u16,
    pub(crate) count: u16,
}

/// A frame that the device may read.
pub(crate) struct TransmitFrame {
    // Dropped first, since the buffer must outlive its mappings.
    mappings: Mappings,
    skb: SkBuff,
    pub(crate) checksum: Option<Checksum>,
    pub(crate) segments: Option<Segments>,
}

impl TransmitFrame {
    /// Maps a buffer that the stack has given to `ndo_start_xmit`.
    pub(crate) fn map(device: &Device<Bound>, skb: SkBuff) -> Result<Self> {
        let mut mappings = Mappings {
            device: device.into(),
            pieces: [DmaPiece::default(); MAX_PIECES],
            count: 0,
        };
        let (device, raw) = (raw_device(device), skb.as_raw());
        // SAFETY: The device is bound. The buffer is valid, has `nr_frags` fragments behind its
        // linear part, and is dropped after `mappings` on each path.
        unsafe {
            let length = bindings::skb_headlen(raw);
            let head =
                bindings::dma_map_single(device, skb.data().cast(), length as usize, TO_DEVICE);
            mappings.push(head, length)?;
            let shared = bindings::skb_shinfo(raw);
            for fragment in (*shared).frags.iter().take((*shared).nr_frags.into()) {
                let address = bindings::skb_frag_dma_map(device, fragment);
                mappings.push(address, bindings::skb_frag_size(fragment))?;
            }
            bindings::skb_tx_timestamp(raw);
        }
        Ok(Self {
            checksum: checksum(&skb)?,
            segments: segments(&skb)?,
            mappings,
            skb,
        })
    }

    /// The frame's bytes, in order.
    pub(crate) fn pieces(&self) -> &[DmaPiece] {
        self.mappings.live()
    }

    /// Frees a frame that has been sent.
    pub(crate) fn consume(self) {
        drop(self.mappings);
        // SAFETY: The buffer is valid, and its reference is given up.
        unsafe { bindings::dev_consume_skb_any(self.skb.into_raw()) }
    }
}

fn checksum(skb: &SkBuff) -> Result<Option<Checksum>> {
    let skb = skb.as_raw();
    // SAFETY: The buffer is valid.
    unsafe {
        if bindings::skb_ip_summed(skb) != bindings::CHECKSUM_PARTIAL {
            return Ok(None);
        }
        Ok(Some(Checksum {
            start: bindings::skb_checksum_start_offset(skb).try_into()?,
            offset: bindings::skb_csum_offset(skb),
        }))
    }
}

fn segments(skb: &SkBuff) -> Result<Option<Segments>> {
    let skb = skb.as_raw();
    // SAFETY: The buffer is valid. The device takes no long segment but TCP's, whose headers the
    // stack has put in the linear part.
    unsafe {
        let shared = bindings::skb_shinfo(skb);
        if (*shared).gso_size == 0 {
            return Ok(None);
        }
        Ok(Some(Segments {
            network_start: bindings::skb_network_offset(skb).try_into()?,
            payload_start: bindings::skb_tcp_all_headers(skb).try_into()?,
            size: (*shared).gso_size,
            count: (*shared).gso_segs,
        }))
    }
}
