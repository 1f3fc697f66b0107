// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What sets the adapter apart from other devices with the same control plane.

use crate::{
    common::{self, abi::*, adapter_table::MODULE_NAME, device::Model},
    service_requests::ServiceRequests,
};
use core::mem::offset_of;
use kernel::prelude::*;

/// One adapter.
pub(crate) type Device = common::device::Device<CnuasNic>;

pub(crate) struct CnuasNic;

impl Model for CnuasNic {
    const NAME: &'static CStr = MODULE_NAME;
    const HW_VERSION: u32 = CNUAS_HW_VERSION;

    type Service = ServiceRequests;

    fn new_service() -> impl PinInit<ServiceRequests> {
        ServiceRequests::new()
    }

    fn wake(service: &ServiceRequests) {
        service.run_soon();
    }

    fn list_offsets(opcode: u32, _: &[u8]) -> &'static [usize] {
        match opcode {
            CNUAS_CMD_CREATE_EQ => &[offset_of!(cnuas_create_eq, ring.list)],
            CNUAS_CMD_START_ETH => &[
                offset_of!(cnuas_start_eth, transmit.list),
                offset_of!(cnuas_start_eth, receive.list),
                offset_of!(cnuas_start_eth, completions.list),
            ],
            CNUAS_CMD_START_RDMA => &[
                offset_of!(cnuas_start_rdma, ah_list),
                offset_of!(cnuas_start_rdma, status_list),
            ],
            CNUAS_CMD_CREATE_MR => &[offset_of!(cnuas_create_mr, list)],
            CNUAS_CMD_MODIFY_MR => &[offset_of!(cnuas_modify_mr, region.list)],
            CNUAS_CMD_CREATE_CQ => &[offset_of!(cnuas_create_cq, ring.list)],
            CNUAS_CMD_RESIZE_CQ => &[offset_of!(cnuas_resize_cq, ring.list)],
            CNUAS_CMD_CREATE_SRQ => &[offset_of!(cnuas_create_srq, ring.list)],
            CNUAS_CMD_RESIZE_SRQ => &[offset_of!(cnuas_resize_srq, ring.list)],
            CNUAS_CMD_CREATE_QP => &[
                offset_of!(cnuas_create_qp, send.list),
                offset_of!(cnuas_create_qp, receive.list),
            ],
            _ => &[],
        }
    }
}
