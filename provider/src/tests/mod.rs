// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The provider without a guest: each test plays program, kernel and device.

#![allow(clippy::arithmetic_side_effects)]

mod completions;
mod objects;
mod requests;

use crate::context::Context;
use crate::errno::{Errno, Result};
use crate::ibverbs::testing::{Ring, TestCq, TestQp};
use crate::ibverbs::{sys, Heap, Pages, Protection};
use crate::{qp::Attributes, service::Service};
use cnuas_uapi::abi::{self, cnuas_alloc_context_response, cnuas_cqe};
use cnuas_uapi::ring::{control, Memory};
use cnuas_uapi::{Capabilities, Plain};

const QPN: u32 = 7;
const DEPTH: u32 = 4;
const SMALL: sys::ibv_qp_cap = sys::ibv_qp_cap {
    max_send_wr: DEPTH,
    max_recv_wr: DEPTH,
    max_send_sge: 2,
    max_recv_sge: 2,
    max_inline_data: 32,
};

/// An open device with one CQ.
struct Bench {
    context: Context,
    status: Pages,
    cq: TestCq,
}

impl Bench {
    fn new() -> Self {
        Self::with(Capabilities::all())
    }

    fn with(device: Capabilities) -> Self {
        let response = cnuas_alloc_context_response {
            capabilities: device.bits(),
            max_wr: 16_384,
            max_cqe: 262_144,
            max_sge: 16,
            max_inline: 256,
            ..Default::default()
        };
        let mut status = Pages::zeroed(1).unwrap();
        status.store(0, 1);
        let context = Context::new(&response, |_, protection| match protection {
            Protection::ReadOnly => Ok(status.clone()),
            Protection::ReadWrite => Pages::zeroed(1),
        })
        .unwrap();
        let cq = TestCq::new(&context, 16).unwrap();
        Self {
            context,
            status,
            cq,
        }
    }

    fn attributes(&self, qp_type: u32, capabilities: sys::ibv_qp_cap) -> Attributes<'_> {
        Attributes {
            service: Service::new(qp_type, self.context.capabilities).unwrap(),
            srq: None,
            heap: Heap::default(),
            capabilities,
            send_cq: Some(self.cq.state()),
            receive_cq: Some(self.cq.state()),
        }
    }

    fn create(&self, qpn: u32, qp_type: u32, capabilities: sys::ibv_qp_cap) -> Result<TestQp> {
        TestQp::new(&self.context, qpn, &self.attributes(qp_type, capabilities))
    }

    /// A small queue pair that is ready to send.
    fn ready(&self, qpn: u32, qp_type: u32) -> TestQp {
        let qp = self.create(qpn, qp_type, SMALL).unwrap();
        qp.enter(sys::IBV_QPS_RTS);
        qp
    }

    fn rc(&self, qpn: u32) -> TestQp {
        self.ready(qpn, sys::IBV_QPT_RC)
    }

    fn kill_device(&self) {
        self.status.clone().store(0, 0);
    }

    /// The queue pair that was rung for at `register` since the last look.
    fn take_doorbell(&self, register: u32) -> Option<u32> {
        let mut page = self.context.doorbell.clone();
        let qpn = page.load(register as usize);
        page.store(register as usize, 0);
        (qpn != 0).then_some(qpn)
    }
}

impl Ring {
    fn driver_index(&self) -> u32 {
        self.memory.load(control::DRIVER_INDEX)
    }

    /// What the entry `index` holds at `offset`.
    fn entry<T: Plain>(&self, index: u32, offset: usize) -> T {
        self.memory.read(self.geometry.offset(index) + offset)
    }

    fn ask_for_doorbell(&self) {
        let word = self.memory.load(control::RING_ME);
        self.memory.clone().store(control::RING_ME, word + 1);
    }
}

impl TestCq {
    fn push(&self, cqe: cnuas_cqe) {
        let mut memory = self.ring.memory.clone();
        let index = memory.load(control::DEVICE_INDEX);
        assert!(index - self.ring.driver_index() < self.ring.geometry.entries());
        memory.write(self.ring.geometry.offset(index), &cqe);
        memory.store(control::DEVICE_INDEX, index + 1);
    }

    /// The `wr_id`s of all that waits.
    fn drain(&self) -> Vec<u64> {
        let completions = self.poll(64).unwrap();
        completions.iter().map(|wc| wc.wr_id).collect()
    }
}

impl TestQp {
    fn enter(&self, state: sys::ibv_qp_state) {
        self.state().modify(Some(state), || Ok(())).unwrap();
    }

    /// Posts one empty send.
    fn send(&self, wr_id: u64) -> Result {
        let posted = self.post_send(&mut [send(wr_id)]);
        posted.map_err(|(_, errno)| errno)
    }

    /// Posts one empty receive.
    fn receive(&self, wr_id: u64) -> Result {
        let posted = self.post_receive(&mut [receive(wr_id)]);
        posted.map_err(|(_, errno)| errno)
    }

    /// The device's report that the send `tag` is done.
    fn sent(&self, tag: u32) -> cnuas_cqe {
        cnuas_cqe {
            qpn: self.qpn,
            tag,
            opcode: abi::CNUAS_WC_SEND,
            ..Default::default()
        }
    }

    /// The device's report that the receive `tag` is done.
    fn received(&self, tag: u32) -> cnuas_cqe {
        cnuas_cqe {
            opcode: abi::CNUAS_WC_RECV,
            ..self.sent(tag)
        }
    }
}

fn send(wr_id: u64) -> sys::ibv_send_wr {
    sys::ibv_send_wr {
        wr_id,
        opcode: sys::IBV_WR_SEND,
        ..Default::default()
    }
}

fn receive(wr_id: u64) -> sys::ibv_recv_wr {
    sys::ibv_recv_wr {
        wr_id,
        ..Default::default()
    }
}
