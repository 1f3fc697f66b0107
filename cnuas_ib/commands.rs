// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands of the RDMA driver. `uapi/cnuas-hw.h` describes each.

use crate::common::{
    abi::*,
    command::{commands, object},
    loan::ObjectCommand,
};

commands! {
    CNUAS_CMD_QUERY_PORT: QueryPort -> cnuas_port_info;
    CNUAS_CMD_QUERY_RDMA_COUNTERS: QueryRdmaCounters -> cnuas_rdma_counters;
    CNUAS_CMD_START_RDMA: StartRdma(cnuas_start_rdma) -> cnuas_object;
    CNUAS_CMD_STOP_RDMA: StopRdma;
    CNUAS_CMD_SET_GID: SetGid(cnuas_set_gid);
    CNUAS_CMD_CLEAR_GID: ClearGid(cnuas_object);
    CNUAS_CMD_ATTACH_MULTICAST: AttachMulticast(cnuas_multicast);
    CNUAS_CMD_DETACH_MULTICAST: DetachMulticast(cnuas_multicast);
    CNUAS_CMD_PROCESS_MAD: ProcessMad(cnuas_local_mad) -> cnuas_mad_answer;
    CNUAS_CMD_MODIFY_PORT: ModifyPort(cnuas_modify_port);
    CNUAS_CMD_SET_DESCRIPTION: SetDescription(cnuas_description);
    CNUAS_CMD_OPEN_CONTEXT: OpenContext(cnuas_open_context);
    CNUAS_CMD_CLOSE_CONTEXT: CloseContext(cnuas_close_context);
    CNUAS_CMD_CREATE_MR: CreateMr(cnuas_create_mr);
    CNUAS_CMD_DESTROY_MR: DestroyMr(cnuas_object);
    CNUAS_CMD_REVOKE_MR: RevokeMr(cnuas_object);
    CNUAS_CMD_MODIFY_MR: ModifyMr(cnuas_modify_mr);
    CNUAS_CMD_CREATE_KEY: CreateKey(cnuas_create_key);
    CNUAS_CMD_TAKE_PAGE_FAULT: TakePageFault -> cnuas_page_fault;
    CNUAS_CMD_CREATE_CQ: CreateCq(cnuas_create_cq);
    CNUAS_CMD_DESTROY_CQ: DestroyCq(cnuas_object);
    CNUAS_CMD_RESIZE_CQ: ResizeCq(cnuas_resize_cq);
    CNUAS_CMD_CREATE_QP: CreateQp(cnuas_create_qp);
    CNUAS_CMD_DESTROY_QP: DestroyQp(cnuas_object);
    CNUAS_CMD_MODIFY_QP: ModifyQp(cnuas_modify_qp);
    CNUAS_CMD_QUERY_QP: QueryQp(cnuas_object) -> cnuas_qp_attributes;
    CNUAS_CMD_CREATE_SRQ: CreateSrq(cnuas_create_srq);
    CNUAS_CMD_DESTROY_SRQ: DestroySrq(cnuas_object);
    CNUAS_CMD_MODIFY_SRQ: ModifySrq(cnuas_srq_limit);
    CNUAS_CMD_QUERY_SRQ: QuerySrq(cnuas_object) -> cnuas_srq_limit;
    CNUAS_CMD_RESIZE_SRQ: ResizeSrq(cnuas_resize_srq);
    CNUAS_CMD_CREATE_DM: CreateDm(cnuas_dm_range);
    CNUAS_CMD_DESTROY_DM: DestroyDm(cnuas_object);
    CNUAS_CMD_WRITE_DM: WriteDm(cnuas_write_dm);
    CNUAS_CMD_READ_DM: ReadDm(cnuas_dm_range) -> cnuas_dm_data;
    CNUAS_CMD_CREATE_FLOW: CreateFlow(cnuas_create_flow);
    CNUAS_CMD_DESTROY_FLOW: DestroyFlow(cnuas_object);
}

/// Returns `bit` if `set`, and otherwise zero, for building a word of flags.
pub(crate) fn flag(set: bool, bit: u32) -> u32 {
    if set {
        bit
    } else {
        0
    }
}

// SAFETY: `STOP_RDMA` makes the device forget the table of address handles and the status page.
unsafe impl ObjectCommand for StartRdma {
    type Destroy = StopRdma;

    fn destroy(&self) -> StopRdma {
        StopRdma
    }
}

// SAFETY: `REVOKE_MR` destroys the region, even if a window is bound to it.
unsafe impl ObjectCommand for CreateMr {
    type Destroy = RevokeMr;

    fn destroy(&self) -> RevokeMr {
        RevokeMr(object(self.0.key))
    }
}

// SAFETY: `REVOKE_MR` destroys a key of any kind.
unsafe impl ObjectCommand for CreateKey {
    type Destroy = RevokeMr;

    fn destroy(&self) -> RevokeMr {
        RevokeMr(object(self.0.key))
    }
}

// SAFETY: The region keeps its key. With `CNUAS_MR_TRANSLATION`, it gives up its old pages.
unsafe impl ObjectCommand for ModifyMr {
    type Destroy = RevokeMr;

    fn destroy(&self) -> RevokeMr {
        RevokeMr(object(self.0.region.key))
    }

    fn releases_memory(&self) -> bool {
        self.0.flags & CNUAS_MR_TRANSLATION != 0
    }
}

// SAFETY: A region that has been destroyed uses no memory.
unsafe impl ObjectCommand for DestroyMr {
    type Destroy = RevokeMr;

    const DESTROYS: bool = true;

    fn destroy(&self) -> RevokeMr {
        RevokeMr(self.0)
    }
}

// SAFETY: `DESTROY_CQ` makes the device forget the ring.
unsafe impl ObjectCommand for CreateCq {
    type Destroy = DestroyCq;

    fn destroy(&self) -> DestroyCq {
        DestroyCq(object(self.0.cqn))
    }
}

// SAFETY: The CQ keeps its number, and gives up its old ring.
unsafe impl ObjectCommand for ResizeCq {
    type Destroy = DestroyCq;

    fn destroy(&self) -> DestroyCq {
        DestroyCq(object(self.0.cqn))
    }
}

// SAFETY: `DESTROY_QP` makes the device forget both rings.
unsafe impl ObjectCommand for CreateQp {
    type Destroy = DestroyQp;

    fn destroy(&self) -> DestroyQp {
        DestroyQp(object(self.0.qpn))
    }
}

// SAFETY: `DESTROY_SRQ` makes the device forget the ring.
unsafe impl ObjectCommand for CreateSrq {
    type Destroy = DestroySrq;

    fn destroy(&self) -> DestroySrq {
        DestroySrq(object(self.0.srqn))
    }
}

// SAFETY: The queue keeps its number, and gives up its old ring.
unsafe impl ObjectCommand for ResizeSrq {
    type Destroy = DestroySrq;

    fn destroy(&self) -> DestroySrq {
        DestroySrq(object(self.0.srqn))
    }
}

// SAFETY: The command names no memory.
unsafe impl ObjectCommand for CreateDm {
    type Destroy = DestroyDm;

    fn destroy(&self) -> DestroyDm {
        DestroyDm(object(self.0.dm))
    }
}

// SAFETY: The command names no memory.
unsafe impl ObjectCommand for CreateFlow {
    type Destroy = DestroyFlow;

    fn destroy(&self) -> DestroyFlow {
        DestroyFlow(object(self.0.number))
    }
}
