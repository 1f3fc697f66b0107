// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand's packets in the Extensible Record Format. pcapng has a link type for bare ones too,
//! but Wireshark does not read that, and it could not tell flow control from data.

use std::time::Duration;

use cnuas_wire::{Frame, Kind};

const HEADER_BYTES: u16 = 16;
const TYPE_INFINIBAND: u8 = 21;
const TYPE_INFINIBAND_LINK: u8 = 25;
const FLAG_VARYING_LENGTH: u8 = 1 << 2;

/// Wireshark also reads a flow control packet as if it began with an LRH, and calls it malformed
/// unless there is room for the header that its second byte seems to announce. These bytes are
/// neither an opcode nor the number of a next header, so it reads no further.
const FLOW_CONTROL_PADDING: [u8; 58] = [0xff; 58];

/// Returns `frame` as a record, unless it is an Ethernet frame, which needs none.
pub fn record(frame: &Frame, time: Duration) -> Option<Vec<u8>> {
    let (kind, padding): (_, &[u8]) = match frame.kind() {
        Kind::Ethernet => return None,
        Kind::InfiniBand => (TYPE_INFINIBAND, &[]),
        Kind::FlowControl => (TYPE_INFINIBAND_LINK, &FLOW_CONTROL_PADDING),
    };
    let len = u16::try_from(frame.len() + padding.len()).ok()?;
    // Seconds in fixed point, rounded up so that a reader who cuts off gets our nanoseconds back.
    let fraction = (u64::from(time.subsec_nanos()) << 32).div_ceil(1_000_000_000);
    let timestamp = (time.as_secs() << 32) | fraction;
    let loss_counter = [0, 0];
    let parts: [&[u8]; 7] = [
        &timestamp.to_le_bytes(),
        &[kind, FLAG_VARYING_LENGTH],
        &(HEADER_BYTES + len).to_be_bytes(),
        &loss_counter,
        &len.to_be_bytes(),
        frame,
        padding,
    ];
    Some(parts.concat())
}
