// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What raw packet queue pairs need besides their queues: rules, work queues and indirection
//! tables.

mod flow;
mod wq;

pub(crate) use flow::Flow;
pub(crate) use wq::Wq;

use crate::{
    adapter::Adapter,
    common::{abi, command::Channel},
    rdma::udata::Udata,
};
use kernel::{prelude::*, transmute::AsBytes};

/// Gives the queue pair `qpn` its indirection table, and the hash that the program's request has.
pub(crate) fn set_rss(adapter: &Adapter, qpn: u32, queues: &[u32], udata: &Udata) -> Result {
    let header = abi::cnuas_set_rss {
        qpn,
        entries: queues.len().try_into()?,
        hash: udata.request()?,
    };
    let mut request = KVVec::new();
    request.extend_from_slice(header.as_bytes(), GFP_KERNEL)?;
    request.extend_from_slice(queues.as_bytes(), GFP_KERNEL)?;
    adapter
        .hardware
        .execute(abi::CNUAS_CMD_SET_RSS, &request, &mut [])
}
