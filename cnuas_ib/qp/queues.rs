// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A queue pair's rings. The provider allocates those of a program, and this file those of a kernel
//! consumer.

use crate::{
    adapter::Adapter,
    common::{
        abi::{self, cnuas_receive_wqe, cnuas_send_wqe, cnuas_user_ring},
        adapter_handle::AdapterHandle,
        loan::Loan,
        page_list::PageList,
        ring::{Geometry, QueueId, Side},
    },
    cq::CqAttachment,
    rdma::{
        device::Device,
        qp::{Capabilities, Init, State},
        srq::Capacity,
        udata::Udata,
    },
    user_ring::UserRing,
    work_queue::WorkQueue,
};
use kernel::{prelude::*, transmute::AsBytes};

pub(super) enum Queues {
    /// The kernel has no part in them: they are a program's, or an XRC target has none.
    None,
    Kernel {
        send: WorkQueue,
        receive: Receives,
    },
}

/// Where a kernel queue pair's receive requests come from.
pub(super) enum Receives {
    Own(WorkQueue),
    Shared(CqAttachment),
}

impl Queues {
    /// Updates the queues after the device has moved the queue pair to `state`.
    pub(super) fn enter(&self, state: State) {
        let Self::Kernel { send, receive } = self else {
            return;
        };
        send.enter(state);
        match receive {
            Receives::Own(queue) => queue.enter(state),
            Receives::Shared(cq) if state == State::Reset => cq.purge(),
            Receives::Shared(_) => {}
        }
    }
}

/// A ring whose pages the device knows.
type LoadedRing<'a> = (PageList<'a, AdapterHandle>, Geometry);

/// Describes a ring for `CREATE_QP`. All zeroes stand for a ring that the queue pair lacks.
pub(super) fn lend_ring(ring: Option<LoadedRing<'_>>, loan: &mut Loan) -> abi::cnuas_ring {
    ring.map(|(list, geometry)| list.lend_ring(geometry, loan))
        .unwrap_or_default()
}

/// A queue pair's queues, ready for `CREATE_QP`.
pub(super) struct NewQueues<'a> {
    pub(super) queues: Queues,
    pub(super) capabilities: Capabilities,
    pub(super) send: Option<LoadedRing<'a>>,
    pub(super) receive: Option<LoadedRing<'a>>,
}

impl<'a> NewQueues<'a> {
    pub(super) fn none() -> Self {
        Self {
            queues: Queues::None,
            capabilities: Capabilities::default(),
            send: None,
            receive: None,
        }
    }

    /// Pins the rings that the provider has made.
    pub(super) fn user(
        device: &'a Device<Adapter>,
        init: &Init<'_, Adapter>,
        udata: &Udata,
    ) -> Result<Self> {
        let info = &device.data().info;
        let request: abi::cnuas_create_qp_request = udata.request()?;
        let receives = init.receive_cq.is_some() && init.srq.is_none();
        let offers_ring = request.receive.as_bytes() != cnuas_user_ring::default().as_bytes();
        if request.reserved != [0; 2] || offers_ring != receives {
            return Err(EINVAL);
        }
        let send = UserRing::check::<cnuas_send_wqe>(&request.send, info.max_wr)?;
        let check = || UserRing::check::<cnuas_receive_wqe>(&request.receive, info.max_wr);
        let receive = receives.then(check).transpose()?;
        let geometry = receive.as_ref().map(|ring| ring.geometry);
        let capabilities = grant(info, init.capabilities, send.geometry, geometry)?;
        let pin = |ring: UserRing| ring.pin(device).map(|list| (list, ring.geometry));
        Ok(Self {
            queues: Queues::None,
            capabilities,
            send: Some(pin(send)?),
            receive: receive.map(pin).transpose()?,
        })
    }

    /// Allocates the smallest rings that hold what a kernel consumer has asked for.
    pub(super) fn kernel(
        device: &'a Device<Adapter>,
        init: &Init<'_, Adapter>,
        qpn: u32,
    ) -> Result<Self> {
        let asked = init.capabilities;
        let (send_cq, receive_cq) = init.send_cq.zip(init.receive_cq).ok_or(EINVAL)?;
        let send =
            Geometry::send_queue(asked.send_wr, asked.send_sge, asked.inline).ok_or(EINVAL)?;
        let own = || Geometry::receive_queue(asked.receive_wr, asked.receive_sge).ok_or(EINVAL);
        let geometry = init.srq.is_none().then(own).transpose()?;
        let capabilities = grant(&device.data().info, asked, send, geometry)?;
        let queue = |side, geometry, cq| {
            let id = QueueId { number: qpn, side };
            WorkQueue::new(device, id, init.handle.clone(), geometry, cq)
        };
        let (send_queue, send_list) = queue(Side::Send, send, send_cq)?;
        let (receives, receive) = match (geometry, init.srq) {
            (Some(geometry), _) => {
                let (queue, list) = queue(Side::Receive, geometry, receive_cq)?;
                (Receives::Own(queue), Some((list, geometry)))
            }
            (None, srq) => {
                let cq = srq
                    .ok_or(EINVAL)?
                    .serve(qpn, init.handle.clone(), receive_cq)?;
                (Receives::Shared(cq), None)
            }
        };
        Ok(Self {
            queues: Queues::Kernel {
                send: send_queue,
                receive: receives,
            },
            capabilities,
            send: Some((send_list, send)),
            receive,
        })
    }
}

/// What the device can do with rings of these shapes. Fails if that is less than was `asked`.
fn grant(
    info: &abi::cnuas_device_info,
    asked: Capabilities,
    send: Geometry,
    receive: Option<Geometry>,
) -> Result<Capabilities> {
    let capacity = Capacity {
        requests: asked.receive_wr,
        sges: asked.receive_sge,
    };
    let receive = receive.map(|ring| grant_receive(info, capacity, ring));
    let receive = receive.transpose()?.unwrap_or_default();
    let (sges, inline) = (
        send.max_sge::<cnuas_send_wqe>(),
        send.max_inline::<cnuas_send_wqe>(),
    );
    Ok(Capabilities {
        send_wr: at_least(asked.send_wr, send.entries().min(info.max_wr))?,
        receive_wr: receive.requests,
        send_sge: at_least(asked.send_sge, sges.min(info.max_sge))?,
        receive_sge: receive.sges,
        inline: at_least(asked.inline, inline.min(info.max_inline))?,
    })
}

/// Like [`grant`], for one receive ring, shared or not.
pub(crate) fn grant_receive(
    info: &abi::cnuas_device_info,
    asked: Capacity,
    ring: Geometry,
) -> Result<Capacity> {
    let sges = ring.max_sge::<cnuas_receive_wqe>();
    Ok(Capacity {
        requests: at_least(asked.requests, ring.entries().min(info.max_wr))?,
        sges: at_least(asked.sges, sges.min(info.max_sge))?,
    })
}

fn at_least(asked: u32, real: u32) -> Result<u32> {
    (real >= asked).then_some(real).ok_or(EINVAL)
}
