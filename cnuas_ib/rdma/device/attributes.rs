// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The attributes that a device reports.

use crate::rdma::{bindings, int};
use kernel::prelude::*;

/// Optional behaviour that a device announces in [`Attributes::flags`].
pub(crate) mod flags {
    use super::{bindings, c_ulong};

    /// The device counts packets with a bad P_Key.
    pub(crate) const BAD_PKEY_COUNTER: c_ulong = bindings::IB_DEVICE_BAD_PKEY_CNTR;
    /// The device counts packets with a bad Q_Key.
    pub(crate) const BAD_QKEY_COUNTER: c_ulong = bindings::IB_DEVICE_BAD_QKEY_CNTR;
    /// Modifying a queue pair may name its current state.
    pub(crate) const CURRENT_QP_STATE: c_ulong = bindings::IB_DEVICE_CURR_QP_STATE_MOD;
    /// The device sends an RNR NAK when a send finds no receive request.
    pub(crate) const RNR_NAK: c_ulong = bindings::IB_DEVICE_RC_RNR_NAK_GEN;
    /// Fast registration, local invalidation, and sends that invalidate.
    pub(crate) const MEMORY_MANAGEMENT: c_ulong = bindings::IB_DEVICE_MEM_MGT_EXTENSIONS;
    /// Memory windows of type 1.
    pub(crate) const WINDOWS: c_ulong = bindings::IB_DEVICE_MEM_WINDOW;
    /// Memory windows of type 2B.
    pub(crate) const WINDOWS_2B: c_ulong = bindings::IB_DEVICE_MEM_WINDOW_TYPE_2B;
    /// The extended reliable connection service.
    pub(crate) const XRC: c_ulong = bindings::IB_DEVICE_XRC;
    /// Peers can flush a region to global visibility.
    pub(crate) const FLUSH_GLOBAL: c_ulong = bindings::IB_DEVICE_FLUSH_GLOBAL;
    /// Peers can write 8 bytes of a region atomically.
    pub(crate) const ATOMIC_WRITE: c_ulong = bindings::IB_DEVICE_ATOMIC_WRITE;
    /// A program can resize a shared receive queue.
    pub(crate) const RESIZE_SRQ: c_ulong = bindings::IB_DEVICE_SRQ_RESIZE;
}

/// A device's identity and limits. What is not here is reported as absent.
pub(crate) struct Attributes {
    pub(crate) description: &'static CStr,
    pub(crate) guid: [u8; 8],
    /// Major, minor and patch.
    pub(crate) firmware: [u16; 3],
    pub(crate) vendor_id: u32,
    pub(crate) part_id: u32,
    pub(crate) hardware_version: u32,
    /// Any of [`flags`].
    pub(crate) flags: c_ulong,
    /// With this lkey a kernel consumer names memory by its bus address.
    pub(crate) local_dma_lkey: u32,
    pub(crate) completion_vectors: u32,
    /// A bit for each size of page that a region can have.
    pub(crate) page_sizes: u64,
    pub(crate) max_mr_size: u64,
    pub(crate) max_pd: u32,
    pub(crate) max_mr: u32,
    pub(crate) max_mw: u32,
    pub(crate) max_fast_reg_pages: u32,
    pub(crate) max_ah: u32,
    pub(crate) max_cq: u32,
    pub(crate) max_cqe: u32,
    pub(crate) max_qp: u32,
    pub(crate) max_srq: u32,
    /// The most requests in a work queue, shared or not.
    pub(crate) max_wr: u32,
    pub(crate) max_sge: u32,
    /// Reads and atomics in flight on a queue pair, each way.
    pub(crate) max_rd_atomic: u32,
    pub(crate) max_multicast_groups: u32,
    /// The most queue pairs in one group.
    pub(crate) max_multicast_qps: u32,
    /// The bytes of device memory.
    pub(crate) max_dm_size: u64,
    /// The most queue pairs with an indirection table, and the most entries in such a table.
    pub(crate) max_rss: u32,
    pub(crate) max_rss_entries: u32,
    /// The rate of the 64-bit clock that stamps its completions.
    pub(crate) clock_khz: u64,
    /// An acknowledgement is sent within 4.096 µs times two to this power.
    pub(crate) ack_delay: u8,
}

impl Attributes {
    pub(super) fn fill(&self, raw: &mut bindings::ib_device_attr) {
        let [major, minor, patch] = self.firmware.map(u64::from);
        raw.fw_ver = (major << 32) | (minor << 16) | patch;
        raw.sys_image_guid = u64::from_ne_bytes(self.guid);
        raw.vendor_id = self.vendor_id;
        raw.vendor_part_id = self.part_id;
        raw.hw_ver = self.hardware_version;
        raw.device_cap_flags = (self.flags
            | bindings::IB_DEVICE_SYS_IMAGE_GUID
            | bindings::IB_DEVICE_PORT_ACTIVE_EVENT) as u64;
        raw.kernel_cap_flags = bindings::IBK_LOCAL_DMA_LKEY.into();
        raw.page_size_cap = self.page_sizes;
        raw.max_mr_size = self.max_mr_size;
        raw.max_pd = int(self.max_pd);
        raw.max_mr = int(self.max_mr);
        raw.max_mw = int(self.max_mw);
        raw.max_fast_reg_page_list_len = self.max_fast_reg_pages;
        raw.max_ah = int(self.max_ah);
        raw.max_cq = int(self.max_cq);
        raw.max_cqe = int(self.max_cqe);
        raw.max_qp = int(self.max_qp);
        raw.max_qp_wr = int(self.max_wr);
        raw.max_send_sge = int(self.max_sge);
        raw.max_recv_sge = int(self.max_sge);
        raw.max_sge_rd = int(self.max_sge);
        raw.max_qp_rd_atom = int(self.max_rd_atomic);
        raw.max_qp_init_rd_atom = int(self.max_rd_atomic);
        raw.max_res_rd_atom = int(self.max_rd_atomic.saturating_mul(self.max_qp));
        raw.max_srq = int(self.max_srq);
        raw.max_srq_wr = int(self.max_wr);
        raw.max_srq_sge = int(self.max_sge);
        raw.max_mcast_grp = int(self.max_multicast_groups);
        raw.max_mcast_qp_attach = int(self.max_multicast_qps);
        raw.max_total_mcast_qp_attach = raw.max_mcast_grp.saturating_mul(raw.max_mcast_qp_attach);
        raw.atomic_cap = bindings::IB_ATOMIC_HCA;
        (raw.hca_core_clock, raw.timestamp_mask) = (self.clock_khz, u64::MAX);
        raw.local_ca_ack_delay = self.ack_delay;
        raw.max_dm_size = self.max_dm_size;
    }

    /// Adds what only an Ethernet port has: flow steering, work queues and receive-side scaling.
    pub(super) fn fill_raw_packets(&self, raw: &mut bindings::ib_device_attr) {
        raw.device_cap_flags |= bindings::IB_DEVICE_MANAGED_FLOW_STEERING as u64;
        raw.max_wq_type_rq = self.max_qp;
        raw.rss_caps = bindings::ib_rss_caps {
            supported_qpts: 1 << bindings::IB_QPT_RAW_PACKET,
            max_rwq_indirection_tables: self.max_rss,
            max_rwq_indirection_table_size: self.max_rss_entries,
        };
    }
}
