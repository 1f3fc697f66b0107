// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The attributes of performance management: a port's counters. A counter stops at its maximum
//! instead of wrapping. A Set clears the counters whose select bits are set.

use crate::layout;

/// The value of `port_select` that asks for the sum over all of a node's ports.
pub const ALL_PORTS: u8 = 0xff;

layout! {
    /// A port's error counters, and its traffic counters in 32 bits.
    pub struct PortCounters[44] = 0x0012 {
        port_select: u8 = (8, 8),
        /// Selects the counters that a Set clears. Bit 0 is `symbol_errors`, and the others follow
        /// in order, up to bit 15 for `rcv_packets`.
        counter_select: u16 = (16, 16),
        symbol_errors: u16 = (32, 16),
        link_error_recoveries: u8 = (48, 8),
        link_downed: u8 = (56, 8),
        rcv_errors: u16 = (64, 16),
        rcv_remote_physical_errors: u16 = (80, 16),
        rcv_switch_relay_errors: u16 = (96, 16),
        xmit_discards: u16 = (112, 16),
        xmit_constraint_errors: u8 = (128, 8),
        rcv_constraint_errors: u8 = (136, 8),
        /// Selects more counters: bit 0 is `xmit_wait`, and bit 1 is `qp1_dropped`.
        counter_select2: u8 = (144, 8),
        local_link_integrity_errors: u8 = (152, 4),
        excessive_buffer_overruns: u8 = (156, 4),
        qp1_dropped: u16 = (160, 16),
        vl15_dropped: u16 = (176, 16),
        /// The data sent, in 4-byte words. Each packet counts from its LRH to its ICRC.
        xmit_data: u32 = (192, 32),
        rcv_data: u32 = (224, 32),
        xmit_packets: u32 = (256, 32),
        rcv_packets: u32 = (288, 32),
        xmit_wait: u32 = (320, 32),
    }

    /// A port's traffic and error counters, all in 64 bits.
    pub struct PortCountersExtended[184] = 0x001d {
        port_select: u8 = (8, 8),
        /// Selects the traffic counters that a Set clears. Bit 0 is `xmit_data`, and the others
        /// follow in order.
        counter_select: u16 = (16, 16),
        /// Selects the error counters that a Set clears, in order from `symbol_errors`.
        counter_select2: u32 = (32, 32),
        /// The data sent, in 4-byte words. Each packet counts from its LRH to its ICRC.
        xmit_data: u64 = (64, 64),
        rcv_data: u64 = (128, 64),
        xmit_packets: u64 = (192, 64),
        rcv_packets: u64 = (256, 64),
        unicast_xmit_packets: u64 = (320, 64),
        unicast_rcv_packets: u64 = (384, 64),
        multicast_xmit_packets: u64 = (448, 64),
        multicast_rcv_packets: u64 = (512, 64),
        symbol_errors: u64 = (576, 64),
        link_error_recoveries: u64 = (640, 64),
        link_downed: u64 = (704, 64),
        rcv_errors: u64 = (768, 64),
        rcv_remote_physical_errors: u64 = (832, 64),
        rcv_switch_relay_errors: u64 = (896, 64),
        xmit_discards: u64 = (960, 64),
        xmit_constraint_errors: u64 = (1024, 64),
        rcv_constraint_errors: u64 = (1088, 64),
        local_link_integrity_errors: u64 = (1152, 64),
        excessive_buffer_overruns: u64 = (1216, 64),
        vl15_dropped: u64 = (1280, 64),
        xmit_wait: u64 = (1344, 64),
        qp1_dropped: u64 = (1408, 64),
    }
}
