// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Work queues. To the device, each is a queue pair that has only a receive queue.

use crate::{
    adapter::{Adapter, AdapterObject},
    commands::{CreateQp, DestroyQp, QueryQp},
    common::{
        abi,
        command::{object, Channel},
        loan::DeviceObject,
    },
    numbers::{ObjectNumber, Owner},
    qp::{set_state, QpRecord},
    rdma::{
        device::Device,
        srq::Capacity,
        udata::User,
        wq::{Init, Operations, State},
    },
    srq::user_ring,
};
use kernel::{prelude::*, sync::Arc};

pub(crate) struct Wq {
    adapter: Arc<Adapter>,
    capacity: Capacity,
    object: AdapterObject<DestroyQp, ObjectNumber<QpRecord>>,
}

impl Operations<Adapter> for Wq {
    fn create(
        device: &Device<Adapter>,
        init: Init<'_, Adapter>,
        user: User<'_, Adapter>,
    ) -> Result<Self> {
        let adapter = device.data().clone();
        let (ring, capacity) = user_ring(&adapter, init.capacity, user.udata)?;
        let number = adapter
            .qps
            .allocate(Owner::User, QpRecord::WorkQueue(init.events))?;
        let (qpn, cookie, list) = (number.get(), number.cookie(), ring.pin(device)?);
        let object = DeviceObject::create(&adapter.hardware, number, |loan| {
            CreateQp(abi::cnuas_create_qp {
                qpn,
                service: abi::CNUAS_QP_WORK_QUEUE,
                pd: init.pd.number(),
                context: user.context.number(),
                receive_cqn: init.cq.number(),
                cookie,
                receive: list.lend_ring(ring.geometry, loan),
                ..Default::default()
            })
        })?;
        Ok(Self {
            adapter,
            capacity,
            object,
        })
    }

    fn number(&self) -> u32 {
        self.object.get()
    }

    fn capacity(&self) -> Capacity {
        self.capacity
    }

    fn enter(&self, state: State) -> Result {
        let (hardware, qpn) = (&self.adapter.hardware, self.number());
        let steps: &[u32] = match state {
            State::Reset => &[abi::CNUAS_QPS_RESET],
            State::Error => &[abi::CNUAS_QPS_ERROR],
            State::Ready => match hardware.run(QueryQp(object(qpn)))?.state {
                abi::CNUAS_QPS_RTR => &[],
                _ => &[abi::CNUAS_QPS_INIT, abi::CNUAS_QPS_RTR],
            },
        };
        steps
            .iter()
            .try_for_each(|&step| set_state(&self.adapter, qpn, step))
    }
}
