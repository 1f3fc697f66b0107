// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand packets in the Extensible Record Format (ERF).
//!
//! pcapng also has a link type for bare InfiniBand packets. But Wireshark does not read that type,
//! and it could not distinguish flow control packets from data.

use std::time::Duration;

use cnuas_wire::{Frame, Kind};

const HEADER_BYTES: u16 = 16;
const TYPE_INFINIBAND: u8 = 21;
const TYPE_INFINIBAND_LINK: u8 = 25;
const FLAG_VARYING_LENGTH: u8 = 1 << 2;

/// Padding for a flow control packet. Wireshark also parses such a packet as if it began with an
/// LRH, and calls it malformed unless there is room for the header that its second byte seems to
/// announce. 0xff is neither an opcode nor the number of a next header, so Wireshark stops there.
const FLOW_CONTROL_PADDING: [u8; 58] = [0xff; 58];

/// Returns `frame` as a record, unless it is an Ethernet frame, which needs none.
pub fn record(frame: &Frame, time: Duration) -> Option<Vec<u8>> {
    let (kind, padding): (_, &[u8]) = match frame.kind() {
        Kind::Ethernet => return None,
        Kind::InfiniBand => (TYPE_INFINIBAND, &[]),
        Kind::FlowControl => (TYPE_INFINIBAND_LINK, &FLOW_CONTROL_PADDING),
    };
    let len = u16::try_from(frame.len() + padding.len()).ok()?;
    // ERF's time is seconds in 32.32 fixed point. Round up, so that a reader which truncates gets
    // the original nanoseconds back.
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
