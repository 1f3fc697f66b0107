// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The record of what differs between releases of rdma-core.
//!
//! libibverbs' interface for providers is private. It has a version, as in `rdmav34`, but releases
//! that share a version can still differ. So the provider measures the library that has loaded it,
//! and looks for the release in this record that fits. `docs/libibverbs.md` says how to add one.

use crate::ibverbs::sys;
use std::mem::offset_of;

/// The releases that the record covers, for messages.
pub const KNOWN: &str = "39 to 65";

/// The most slots that a table of operations may have.
pub const MAX_SLOTS: usize = 128;

/// A run of releases that look the same to this provider.
#[derive(Debug, PartialEq, Eq)]
pub struct Release {
    /// The first release of the run.
    pub first: u32,
    /// The version of the private interface.
    pub private_abi: u32,
    /// The offset of `ibv_context` in `verbs_context`, which grows at its start.
    pub context_offset: usize,
}

const fn release(first: u32, private_abi: u32, context_offset: usize) -> Release {
    Release {
        first,
        private_abi,
        context_offset,
    }
}

/// Every known layout, oldest first.
pub static RELEASES: [Release; 6] = [
    release(36, 34, 320),
    release(57, 57, 320),
    release(59, 59, 344),
    release(62, 59, 352),
    release(64, 64, 368),
    release(65, 65, 368),
];

/// One slot of `verbs_context_ops`.
struct Slot {
    name: &'static str,
    /// The release that added the slot, or 0 if all known releases have it.
    since: u32,
    /// Reads the address of the provider's function for this slot, or 0.
    function: fn(&sys::verbs_context_ops) -> usize,
}

macro_rules! slots {
    ($($name:ident $(since $release:literal)?),* $(,)?) => {
        [$(slots!(@one $name $($release)?)),*]
    };
    (@one $name:ident) => {
        Slot {
            name: stringify!($name),
            since: 0,
            function: |ops| ops.$name.map_or(0, |function| function as usize),
        }
    };
    // The provider has none of the newer operations.
    (@one $name:ident $release:literal) => {
        Slot {
            name: stringify!($name),
            since: $release,
            function: |_| 0,
        }
    };
}

/// The slots of the newest release. rdma-core keeps them roughly sorted, so each new one moves
/// those behind it.
static SLOTS: &[Slot] = &slots! {
    advise_mr, alloc_buf since 64, alloc_dm, alloc_dmah since 59, alloc_mw, alloc_null_mr,
    alloc_parent_domain, alloc_pd, alloc_td, async_event, attach_counters_point_flow, attach_mcast,
    bind_mw, close_xrcd, cq_event, create_ah, create_comp_cntr since 65, create_counters, create_cq,
    create_cq_ex, create_flow, create_flow_action_esp, create_qp, create_qp_ex,
    create_rwq_ind_table, create_srq, create_srq_ex, create_wq, dealloc_dmah since 59, dealloc_mw,
    dealloc_pd, dealloc_td, dereg_mr, destroy_ah, destroy_comp_cntr since 65, destroy_counters,
    destroy_cq, destroy_flow, destroy_flow_action, destroy_qp, destroy_rwq_ind_table, destroy_srq,
    destroy_wq, detach_mcast, dm_export_dmabuf_fd since 62, free_buf since 64, free_context,
    free_dm, get_srq_num, import_dm, import_mr, import_pd, inc_comp_cntr since 65,
    inc_err_comp_cntr since 65, modify_cq, modify_flow_action_esp, modify_qp, modify_qp_rate_limit,
    modify_srq, modify_wq, open_qp, open_xrcd, poll_cq, post_recv, post_send, post_srq_ops,
    post_srq_recv, qp_attach_comp_cntr since 65, query_comp_cntr_caps since 65, query_device_ex,
    query_ece, query_port, query_port_speed since 62, query_qp, query_qp_data_in_order,
    query_rt_values, query_srq, read_comp_cntr since 65, read_counters, read_err_comp_cntr since 65,
    reg_dm_mr, reg_dmabuf_mr, reg_mr, reg_mr_ex since 59, req_notify_cq, rereg_mr, resize_cq,
    set_comp_cntr since 65, set_ece, set_err_comp_cntr since 65, unimport_dm, unimport_mr,
    unimport_pd,
};

/// What a library was seen to do with a table of operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableUse {
    /// How many slots it read.
    pub slots: usize,
    /// The offset in `verbs_context` to which it copied each slot, if it copied the slot there.
    pub copies: [Option<usize>; MAX_SLOTS],
}

impl Release {
    /// Whether `ibv_cmd_get_context` has the parameter `fd_arr`.
    pub fn has_fd_arr(&self) -> bool {
        self.first >= 57
    }

    /// Whether `ibv_cmd_create_cq_ex` has the parameter `prov_attr`.
    pub fn has_prov_attr(&self) -> bool {
        self.first >= 59
    }

    /// The names of the slots of this release's `verbs_context_ops`, in order.
    pub fn slot_names(&self) -> impl Iterator<Item = &'static str> {
        self.slots().map(|slot| slot.name)
    }

    /// Lays `operations` out as this release's `verbs_context_ops`.
    pub fn table(&self, operations: &sys::verbs_context_ops) -> [usize; MAX_SLOTS] {
        let mut table = [0; MAX_SLOTS];
        for (entry, slot) in table.iter_mut().zip(self.slots()) {
            *entry = (slot.function)(operations);
        }
        table
    }

    /// Whether a library that uses a table as `seen` has this release's layout. It must have as
    /// many slots, and must put those that programs call directly where programs look for them.
    pub fn fits(&self, seen: &TableUse) -> bool {
        let direct = [
            ("alloc_mw", offset_of!(sys::ibv_context, ops.alloc_mw)),
            ("dealloc_mw", offset_of!(sys::ibv_context, ops.dealloc_mw)),
            ("poll_cq", offset_of!(sys::ibv_context, ops.poll_cq)),
            (
                "req_notify_cq",
                offset_of!(sys::ibv_context, ops.req_notify_cq),
            ),
        ];
        let is_in_place = |(wanted, offset): (&str, usize)| {
            let place = self.context_offset.checked_add(offset);
            let mut copies = self.slot_names().zip(seen.copies);
            copies.any(|copy| copy == (wanted, place))
        };
        self.slots().count() == seen.slots && direct.into_iter().all(is_in_place)
    }

    fn slots(&self) -> impl Iterator<Item = &'static Slot> {
        SLOTS.iter().filter(|slot| slot.since <= self.first)
    }
}
