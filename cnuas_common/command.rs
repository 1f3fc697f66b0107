// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The device's commands. Each is a type that knows its opcode and its reply.

use super::{abi::*, error::EOPNOTSUPP, Plain};
use kernel::prelude::*;

/// A request to the device.
pub trait Command {
    /// One of `CNUAS_CMD_*`.
    const OPCODE: u32;

    /// What the device answers.
    type Reply: Plain;

    /// The request's bytes.
    fn request(&self) -> &[u8];
}

/// A way to the command queue. All of it may sleep.
pub trait Channel {
    /// Runs one command. `ENODEV` means that the device is dead and will touch no memory again.
    fn execute(&self, opcode: u32, request: &[u8], reply: &mut [u8]) -> Result;

    /// Gives the device up for dead. Afterwards it touches no memory.
    fn kill(&self);

    /// Runs `command`. The reply is the device's word, so check it.
    fn run<C: Command>(&self, command: C) -> Result<C::Reply> {
        let mut reply = C::Reply::zeroed();
        self.execute(C::OPCODE, command.request(), reply.as_bytes_mut())?;
        Ok(reply)
    }

    /// Runs a destroy or a stop that the device has no right to refuse, and kills it if it does.
    /// Either way, the object's memory may then be freed.
    fn tear_down<C: Command<Reply = ()>>(&self, command: C) {
        if self.run(command).is_err() {
            self.kill();
        }
    }
}

/// The meaning of a command's status.
pub fn status_to_result(status: u32) -> Result {
    match status {
        CNUAS_STATUS_OK => Ok(()),
        CNUAS_STATUS_UNSUPPORTED => Err(EOPNOTSUPP),
        CNUAS_STATUS_INVALID => Err(EINVAL),
        CNUAS_STATUS_NO_OBJECT => Err(ENOENT),
        CNUAS_STATUS_IN_USE => Err(EBUSY),
        CNUAS_STATUS_NO_RESOURCES => Err(ENOMEM),
        CNUAS_STATUS_BAD_ADDRESS => Err(EFAULT),
        _ => Err(EIO),
    }
}

/// The request that names one object.
pub fn object(number: u32) -> cnuas_object {
    cnuas_object {
        number,
        reserved: 0,
    }
}

/// `bit` if it is `set`, for a word of flags.
pub fn flag(set: bool, bit: u32) -> u32 {
    if set {
        bit
    } else {
        0
    }
}

macro_rules! commands {
    ($($opcode:ident: $name:ident $(($request:ty))? -> $reply:ty;)*) => {$(
        #[doc = concat!("`", stringify!($opcode), "`.")]
        pub struct $name $((pub $request))?;

        impl Command for $name {
            const OPCODE: u32 = $opcode;
            type Reply = $reply;

            fn request(&self) -> &[u8] {
                commands!(@bytes self $($request)?)
            }
        }
    )*};
    (@bytes $command:ident) => { &[] };
    (@bytes $command:ident $request:ty) => { $command.0.as_bytes() };
}

// `LOAD_PAGES` has no fixed length: `PageList` sends it.
commands! {
    CNUAS_CMD_QUERY_DEVICE: QueryDevice -> cnuas_device_info;
    CNUAS_CMD_QUERY_PORT: QueryPort -> cnuas_port_info;
    CNUAS_CMD_QUERY_ETH_COUNTERS: QueryEthCounters -> cnuas_eth_counters;
    CNUAS_CMD_QUERY_RDMA_COUNTERS: QueryRdmaCounters -> cnuas_rdma_counters;
    CNUAS_CMD_DROP_PAGES: DropPages(cnuas_object) -> ();
    CNUAS_CMD_CREATE_EQ: CreateEq(cnuas_create_eq) -> ();
    CNUAS_CMD_DESTROY_EQ: DestroyEq(cnuas_object) -> ();
    CNUAS_CMD_SET_ETH_PORT: SetEthPort(cnuas_eth_port) -> ();
    CNUAS_CMD_SET_ETH_FILTER: SetEthFilter(cnuas_eth_filter) -> ();
    CNUAS_CMD_START_ETH: StartEth(cnuas_start_eth) -> ();
    CNUAS_CMD_STOP_ETH: StopEth -> ();
    CNUAS_CMD_QUERY_PFC: QueryPfc -> cnuas_pfc;
    CNUAS_CMD_SET_PFC: SetPfc(cnuas_pfc) -> ();
    CNUAS_CMD_QUERY_ETS: QueryEts -> cnuas_ets;
    CNUAS_CMD_SET_ETS: SetEts(cnuas_ets) -> ();
    CNUAS_CMD_START_RDMA: StartRdma(cnuas_start_rdma) -> cnuas_object;
    CNUAS_CMD_STOP_RDMA: StopRdma -> ();
    CNUAS_CMD_SET_GID: SetGid(cnuas_set_gid) -> ();
    CNUAS_CMD_CLEAR_GID: ClearGid(cnuas_object) -> ();
    CNUAS_CMD_ATTACH_MULTICAST: AttachMulticast(cnuas_multicast) -> ();
    CNUAS_CMD_DETACH_MULTICAST: DetachMulticast(cnuas_multicast) -> ();
    CNUAS_CMD_PROCESS_MAD: ProcessMad(cnuas_local_mad) -> cnuas_mad_answer;
    CNUAS_CMD_MODIFY_PORT: ModifyPort(cnuas_modify_port) -> ();
    CNUAS_CMD_SET_DESCRIPTION: SetDescription(cnuas_description) -> ();
    CNUAS_CMD_CREATE_MR: CreateMr(cnuas_create_mr) -> ();
    CNUAS_CMD_DESTROY_MR: DestroyMr(cnuas_object) -> ();
    CNUAS_CMD_REVOKE_MR: RevokeMr(cnuas_object) -> ();
    CNUAS_CMD_MODIFY_MR: ModifyMr(cnuas_modify_mr) -> ();
    CNUAS_CMD_CREATE_KEY: CreateKey(cnuas_create_key) -> ();
    CNUAS_CMD_CREATE_CQ: CreateCq(cnuas_create_cq) -> ();
    CNUAS_CMD_DESTROY_CQ: DestroyCq(cnuas_object) -> ();
    CNUAS_CMD_RESIZE_CQ: ResizeCq(cnuas_resize_cq) -> ();
    CNUAS_CMD_CREATE_QP: CreateQp(cnuas_create_qp) -> ();
    CNUAS_CMD_DESTROY_QP: DestroyQp(cnuas_object) -> ();
    CNUAS_CMD_MODIFY_QP: ModifyQp(cnuas_modify_qp) -> ();
    CNUAS_CMD_QUERY_QP: QueryQp(cnuas_object) -> cnuas_qp_attributes;
    CNUAS_CMD_CREATE_SRQ: CreateSrq(cnuas_create_srq) -> ();
    CNUAS_CMD_DESTROY_SRQ: DestroySrq(cnuas_object) -> ();
    CNUAS_CMD_MODIFY_SRQ: ModifySrq(cnuas_srq_limit) -> ();
    CNUAS_CMD_QUERY_SRQ: QuerySrq(cnuas_object) -> cnuas_srq_limit;
}
