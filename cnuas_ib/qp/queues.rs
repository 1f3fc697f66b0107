// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A queue pair's two rings: who chooses their shapes, and who owns their memory.

use crate::{
    adapter::Adapter,
    common::{
        abi::{self, cnuas_receive_wqe, cnuas_send_wqe},
        ring::Geometry,
    },
    cq::Cq,
    rdma::{
        device::Device,
        qp::{Capabilities, Init},
        udata::Udata,
        umem::Umem,
    },
    user_ring::UserRing,
    work_queue::{QueueId, Side, WorkQueue},
};
use kernel::prelude::*;

pub(super) enum Queues {
    User { _send: Umem, _receive: Umem },
    Kernel { send: WorkQueue, receive: WorkQueue },
}

/// Queues whose page lists wait for `CREATE_QP`, which must be the next thing to happen to them.
pub(super) struct Prepared {
    pub(super) queues: Queues,
    pub(super) capabilities: Capabilities,
    pub(super) send: abi::cnuas_ring,
    pub(super) receive: abi::cnuas_ring,
}

impl Prepared {
    /// Pins the rings that the provider has made.
    pub(super) fn user(
        device: &Device<Adapter>,
        init: &Init<'_, Adapter>,
        udata: &Udata,
    ) -> Result<Self> {
        let info = &device.data().info;
        let request: abi::cnuas_create_qp_request = udata.request()?;
        if request.reserved != [0; 2] {
            return Err(EINVAL);
        }
        let send = UserRing::check::<cnuas_send_wqe>(&request.send, info.max_wr)?;
        let receive = UserRing::check::<cnuas_receive_wqe>(&request.receive, info.max_wr)?;
        let capabilities = grant(info, init.capabilities, send.geometry, receive.geometry)?;
        let (send_memory, send_list) = send.pin(device)?;
        let (receive_memory, receive_list) = receive.pin(device)?;
        Ok(Self {
            queues: Queues::User {
                _send: send_memory,
                _receive: receive_memory,
            },
            capabilities,
            send: send_list.into_ring(send.geometry),
            receive: receive_list.into_ring(receive.geometry),
        })
    }

    /// Makes the smallest rings that will do.
    pub(super) fn kernel(adapter: &Adapter, init: &Init<'_, Adapter>, qpn: u32) -> Result<Self> {
        let asked = init.capabilities;
        let send = Geometry::send_queue(asked.send_wr, asked.send_sge, asked.inline);
        let receive = Geometry::receive_queue(asked.receive_wr, asked.receive_sge);
        let (send, receive) = send.zip(receive).ok_or(EINVAL)?;
        let capabilities = grant(&adapter.info, asked, send, receive)?;
        let queue = |side, geometry, cq: &Cq| {
            let id = QueueId { qpn, side };
            WorkQueue::new(&adapter.link, id, init.identity, geometry, cq.kernel()?)
        };
        let (send_queue, send_list) = queue(Side::Send, send, init.send_cq)?;
        let (receive_queue, receive_list) = queue(Side::Receive, receive, init.receive_cq)?;
        Ok(Self {
            queues: Queues::Kernel {
                send: send_queue,
                receive: receive_queue,
            },
            capabilities,
            send: send_list.into_ring(send),
            receive: receive_list.into_ring(receive),
        })
    }
}

/// What the device can do with rings of these shapes. Fails if that is less than was `asked`.
fn grant(
    info: &abi::cnuas_device_info,
    asked: Capabilities,
    send: Geometry,
    receive: Geometry,
) -> Result<Capabilities> {
    let grant = |asked: u32, ring: u32, device: u32| {
        Some(ring.min(device))
            .filter(|real| *real >= asked)
            .ok_or(EINVAL)
    };
    let receive_sge = receive.max_sge::<cnuas_receive_wqe>();
    Ok(Capabilities {
        send_wr: grant(asked.send_wr, send.entries(), info.max_wr)?,
        receive_wr: grant(asked.receive_wr, receive.entries(), info.max_wr)?,
        send_sge: grant(
            asked.send_sge,
            send.max_sge::<cnuas_send_wqe>(),
            info.max_sge,
        )?,
        receive_sge: grant(asked.receive_sge, receive_sge, info.max_sge)?,
        inline: grant(
            asked.inline,
            send.max_inline::<cnuas_send_wqe>(),
            info.max_inline,
        )?,
    })
}
