// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The adapter's event queues, and where their events go.

use crate::{
    abstractions::auxiliary::RdmaClient,
    common::{
        abi::{self, cnuas_eqe},
        event_queue::{EventQueue, EventSink},
        irq::Vectors,
    },
    device::Device,
    service_requests::ServiceRequest,
    vectors,
};
use kernel::{prelude::*, sync::Arc};

/// All event queues of the adapter, by number: the asynchronous one, then those for completions.
pub(crate) struct EventQueues(KVec<EventQueue<Device, EventRouter>>);

impl EventQueues {
    /// Creates as many queues as both the device and its vectors allow.
    pub(crate) fn new(
        vectors: &Vectors<'_>,
        device: &Arc<Device>,
        client: &Arc<RdmaClient>,
        info: &abi::cnuas_device_info,
    ) -> Result<Self> {
        let mut queues = KVec::new();
        for (eqn, vector) in (0..info.max_eq).zip(vectors::EVENT_QUEUES) {
            let router = EventRouter {
                device: device.clone(),
                client: client.clone(),
            };
            let queue = EventQueue::new(device, eqn, vectors, vector, router)?;
            queues.push(queue, GFP_KERNEL)?;
        }
        Ok(Self(queues))
    }

    /// How many of the queues are for completions.
    pub(crate) fn completion_vectors(&self) -> u32 {
        (self.0.len() as u32).saturating_sub(abi::CNUAS_EQ_ASYNC + 1)
    }

    /// Empties the queues, and creates them again in a device that has been reset.
    pub(crate) fn restart(&mut self, device: &Device) -> Result {
        self.0
            .iter_mut()
            .try_for_each(|queue| queue.restart(device))
    }
}

/// Sends the port's events to the service, and all others to the RDMA driver.
struct EventRouter {
    device: Arc<Device>,
    client: Arc<RdmaClient>,
}

impl EventSink for EventRouter {
    fn event(&self, eqn: u32, event: &cnuas_eqe) {
        if event.event == abi::CNUAS_EVENT_PORT_CHANGE {
            self.device.service().request(ServiceRequest::QueryPort);
        } else {
            self.client.event(eqn, event);
        }
    }

    fn ring_doorbell(&self, eqn: u32) {
        self.device
            .registers()
            .ring::<{ abi::CNUAS_REG_EQ_DOORBELL }>(eqn);
    }
}
