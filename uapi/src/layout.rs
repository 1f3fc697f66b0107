// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The record of ABI 1: each structure's size and each field's offset. A change that moves one
//! does not compile.

use crate::abi;
use memoffset::offset_of;
use static_assertions::const_assert_eq;

macro_rules! layouts {
    ($($name:ident: $size:literal { $($field:ident: $offset:literal,)* })*) => {$(
        const_assert_eq!(size_of::<abi::$name>(), $size);
        $(const_assert_eq!(offset_of!(abi::$name, $field), $offset);)*
    )*};
}

layouts! {
    cnuas_ring_control: 128 {
        driver_index: 0,
        arm_next: 4,
        arm_solicited: 8,
        driver_reserved: 12,
        device_index: 64,
        ring_me: 68,
        device_reserved: 72,
    }
    cnuas_user_ring: 16 {
        address: 0,
        entries: 8,
        entry_size: 12,
    }
    cnuas_status_page: 64 {
        alive: 0,
        reserved: 4,
    }
    cnuas_sge: 16 {
        address: 0,
        length: 8,
        lkey: 12,
    }
    cnuas_send_wqe: 64 {
        opcode: 0,
        flags: 4,
        num_sge: 8,
        inline_length: 10,
        immediate: 12,
        remote_address: 16,
        rkey: 24,
        ah: 28,
        remote_qpn: 32,
        remote_qkey: 36,
        swap_add: 40,
        compare: 48,
        pkey_index: 56,
        reserved: 58,
    }
    cnuas_bind_segment: 32 {
        address: 0,
        length: 8,
        window_key: 16,
        new_key: 20,
        region_key: 24,
        access: 28,
    }
    cnuas_flush_segment: 16 {
        length: 0,
        placement: 8,
        selectivity: 12,
    }
    cnuas_receive_wqe: 16 {
        tag: 0,
        num_sge: 4,
        reserved: 6,
    }
    cnuas_cqe: 64 {
        qpn: 0,
        srqn: 4,
        tag: 8,
        opcode: 12,
        status: 16,
        flags: 20,
        byte_length: 24,
        immediate: 28,
        timestamp: 32,
        source_qpn: 40,
        pkey_index: 44,
        slid: 46,
        vlan_id: 48,
        source_mac: 50,
        sl: 56,
        dlid_path_bits: 57,
        vendor_error: 58,
        reserved: 60,
    }
    cnuas_alloc_context_response: 64 {
        capabilities: 0,
        doorbell_offset: 8,
        status_offset: 16,
        max_wr: 24,
        max_cqe: 28,
        max_sge: 32,
        max_inline: 36,
        reserved: 40,
    }
    cnuas_create_cq_request: 32 {
        ring: 0,
        reserved: 16,
    }
    cnuas_create_cq_response: 8 {
        cqn: 0,
        reserved: 4,
    }
    cnuas_create_qp_request: 48 {
        send: 0,
        receive: 16,
        reserved: 32,
    }
    cnuas_create_srq_request: 32 {
        ring: 0,
        reserved: 16,
    }
    cnuas_create_srq_response: 8 {
        srqn: 0,
        reserved: 4,
    }
    cnuas_create_ah_response: 8 {
        ah: 0,
        reserved: 4,
    }
}
