// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Passes the device's events on to consumers. The events of a RoCE port do not come this way: they
//! follow from the netdev's carrier.

use crate::{
    adapter::Adapter,
    common::{abi, adapter_handle::EventHandler},
    qp::QpRecord,
    rdma::{qp::Event, srq},
};
use kernel::prelude::*;

impl EventHandler for Adapter {
    /// An event that matches no object is for one that has just been destroyed, and is ignored.
    fn event(&self, event: &abi::cnuas_eqe) {
        if event.event == abi::CNUAS_EVENT_PAGE_FAULT {
            return self.paging.wake();
        }
        let cq = || self.cqs.find(event.object, event.cookie);
        let raise = |kind| {
            self.qps
                .find(event.object, event.cookie)
                .map(|qp| qp.raise(kind))
        };
        let srq = || self.srqs.find(event.object, event.cookie);
        match event.event {
            abi::CNUAS_EVENT_COMPLETION => cq().map(|cq| cq.completion()),
            abi::CNUAS_EVENT_CQ_ERROR => cq().map(|cq| cq.error()),
            abi::CNUAS_EVENT_QP_FATAL => raise(Event::Fatal),
            abi::CNUAS_EVENT_QP_REQUEST_ERROR => raise(Event::RequestError),
            abi::CNUAS_EVENT_QP_ACCESS_ERROR => raise(Event::AccessError),
            abi::CNUAS_EVENT_COMM_ESTABLISHED => raise(Event::CommunicationEstablished),
            abi::CNUAS_EVENT_SQ_DRAINED => raise(Event::SendQueueDrained),
            abi::CNUAS_EVENT_LAST_WQE_REACHED => raise(Event::LastWqeReached),
            abi::CNUAS_EVENT_SRQ_ERROR => srq().map(|srq| srq.raise(srq::Event::Error)),
            abi::CNUAS_EVENT_SRQ_LIMIT => srq().map(|srq| srq.raise(srq::Event::LimitReached)),
            _ => None,
        };
    }

    fn port_changed(&self) -> Result {
        self.port_watcher.update(&self.hardware, &self.events)
    }

    /// From now on, polling flushes the work queues in software. So every CQ gets a completion
    /// event, which wakes the consumers that wait.
    fn died(&self, of_reset: bool) {
        self.status.set_dead();
        self.events.fatal();
        if of_reset {
            self.port_watcher.leave_subnet();
        } else {
            // This cannot fail, because the port of a dead device simply counts as down.
            let _ = self.port_changed();
        }
        self.cqs.iter().for_each(|(_, cq)| cq.completion());
        // Consumers wait for this event before they destroy a queue pair that uses a shared receive
        // queue.
        let sharers = self
            .qps
            .iter()
            .filter(|(_, qp)| matches!(qp, QpRecord::QueuePair { has_srq: true, .. }));
        sharers.for_each(|(_, qp)| qp.raise(Event::LastWqeReached));
    }
}
