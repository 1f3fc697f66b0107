// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Turns one entry of the transmit ring into frames, with checksum and TCP segmentation offload.

use cnuas_pci::bus::Bus;
use cnuas_pci::ring::InboundRing;
use cnuas_uapi::abi::{self, cnuas_eth_buffer, cnuas_eth_send};
use cnuas_wire::tcp::{self, Segmentation, Segmenter};
use cnuas_wire::{checksum, EthernetHeader, Frame};
use zerocopy::{FromZeros, IntoBytes};

const CHECKSUM: u32 = abi::CNUAS_ETH_SEND_CHECKSUM;
const SEGMENTS: u32 = abi::CNUAS_ETH_SEND_CHECKSUM | abi::CNUAS_ETH_SEND_SEGMENTS;

/// The part of an entry's buffers that has not been read yet.
struct GatherList {
    buffers: [cnuas_eth_buffer; abi::CNUAS_ETH_MAX_BUFFERS as usize],
    current: usize,
}

impl GatherList {
    fn read(&mut self, bus: &impl Bus, mut data: &mut [u8]) -> Option<()> {
        while !data.is_empty() {
            let buffer = self.buffers.get_mut(self.current)?;
            let length = buffer.length.min(data.len().try_into().ok()?);
            let (piece, rest) = data.split_at_mut_checked(length as usize)?;
            bus.read(buffer.address, piece).ok()?;
            buffer.address = buffer.address.checked_add(length.into())?;
            buffer.length -= length;
            self.current += usize::from(buffer.length == 0);
            data = rest;
        }
        Some(())
    }

    fn read_frame(&mut self, bus: &impl Bus, length: usize) -> Option<Frame> {
        let mut frame =
            Frame::unfilled(length).filter(|_| length >= EthernetHeader::UNTAGGED_LEN)?;
        self.read(bus, &mut frame).map(|()| frame)
    }
}

enum PendingFrames {
    One(Option<Frame>),
    Segments(Segmenter),
}

pub struct TransmitEntry {
    source: GatherList,
    frames: PendingFrames,
    /// The length of all buffers together.
    pub length: usize,
}

impl TransmitEntry {
    /// Starts sending entry `index` of `ring`, whose header is `send`. Returns `None` if the entry
    /// is invalid.
    pub fn new(
        bus: &impl Bus,
        ring: &InboundRing<cnuas_eth_send>,
        index: u32,
        send: &cnuas_eth_send,
    ) -> Option<Self> {
        let mut source = GatherList {
            buffers: FromZeros::new_zeroed(),
            current: 0,
        };
        let buffers = source.buffers.get_mut(..send.num_buffers.into())?;
        ring.read_payload(bus, index, buffers.as_mut_bytes())?;
        let length: u64 = buffers.iter().map(|it| u64::from(it.length)).sum();
        let is_valid = send.reserved == 0
            && buffers.iter().all(|it| it.reserved == 0)
            && length <= abi::CNUAS_ETH_MAX_SEND.into();
        let length = usize::try_from(length).ok().filter(|_| is_valid)?;

        let (transport_start, field) = (send.transport_start.into(), send.checksum_offset.into());
        let frames = match u32::from(send.flags) {
            0 => PendingFrames::One(Some(source.read_frame(bus, length)?)),
            CHECKSUM => {
                let mut frame = source.read_frame(bus, length)?;
                checksum::complete(frame.get_mut(transport_start..)?, field)?;
                PendingFrames::One(Some(frame))
            }
            SEGMENTS if field == tcp::CHECKSUM => {
                let cut = Segmentation {
                    network_start: send.network_start.into(),
                    transport_start,
                    payload_len: length.checked_sub(send.payload_start.into())?,
                    segment_size: send.segment_size.into(),
                };
                let headers = source.read_frame(bus, send.payload_start.into())?;
                PendingFrames::Segments(Segmenter::new(headers, cut)?)
            }
            _ => return None,
        };
        Some(Self {
            source,
            frames,
            length,
        })
    }

    /// Builds the next frame. Returns `None` if a buffer cannot be read.
    pub fn next_frame(&mut self, bus: &impl Bus) -> Option<Frame> {
        match &mut self.frames {
            PendingFrames::One(frame) => frame.take(),
            PendingFrames::Segments(all) => {
                all.next_frame(|payload| self.source.read(bus, payload))
            }
        }
    }

    /// Whether the last frame has been made.
    pub fn is_done(&self) -> bool {
        match &self.frames {
            PendingFrames::One(frame) => frame.is_none(),
            PendingFrames::Segments(all) => all.is_done(),
        }
    }
}
