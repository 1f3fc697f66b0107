// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The provider without a guest: each test plays program, kernel and device.

#![allow(clippy::arithmetic_side_effects)]

mod completions;
mod objects;
mod operations;
mod requests;
mod resizing;
mod shared;

use crate::context::Context;
use crate::errno::{Errno, Result};
use crate::ibverbs::testing::{Ring, TestCq, TestQp};
use crate::ibverbs::{sys, Pages, Protection, RingHeap};
use crate::{qp::Attributes, service::Service};
use cnuas_uapi::abi::{self, cnuas_alloc_context_response, cnuas_cqe};
use cnuas_uapi::ring::{control, Memory};
use cnuas_uapi::Plain;

pub const QPN: u32 = 7;
pub const SEND_HEADER: usize = size_of::<abi::cnuas_send_wqe>();
pub const DEPTH: u32 = 4;
pub const SMALL: sys::ibv_qp_cap = sys::ibv_qp_cap {
    max_send_wr: DEPTH,
    max_recv_wr: DEPTH,
    max_send_sge: 2,
    max_recv_sge: 2,
    max_inline_data: 32,
};

/// An open device with one CQ.
pub struct TestDevice {
    pub context: Context,
    pub status: Pages,
    pub cq: TestCq,
}

impl TestDevice {
    pub fn new() -> Self {
        let response = cnuas_alloc_context_response {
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

    pub fn attributes(&self, qp_type: u32, capabilities: sys::ibv_qp_cap) -> Attributes<'_> {
        Attributes {
            service: Service::new(qp_type).unwrap(),
            srq: None,
            heap: RingHeap::default(),
            capabilities,
            send_cq: Some(self.cq.state()),
            receive_cq: Some(self.cq.state()),
        }
    }

    pub fn create(&self, qpn: u32, qp_type: u32, capabilities: sys::ibv_qp_cap) -> Result<TestQp> {
        TestQp::new(&self.context, qpn, &self.attributes(qp_type, capabilities))
    }

    /// A small queue pair that is ready to send.
    pub fn ready(&self, qpn: u32, qp_type: u32) -> TestQp {
        let qp = self.create(qpn, qp_type, SMALL).unwrap();
        qp.enter(sys::IBV_QPS_RTS);
        qp
    }

    pub fn rc(&self, qpn: u32) -> TestQp {
        self.ready(qpn, sys::IBV_QPT_RC)
    }

    pub fn kill_device(&self) {
        self.status.clone().store(0, 0);
    }

    /// The number that was written to the doorbell `register` since the last call, if any.
    pub fn take_doorbell(&self, register: u32) -> Option<u32> {
        let mut page = self.context.doorbell.clone();
        let qpn = page.load(register as usize);
        page.store(register as usize, 0);
        (qpn != 0).then_some(qpn)
    }
}

impl Ring {
    pub fn driver_index(&self) -> u32 {
        self.memory.load(control::DRIVER_INDEX)
    }

    /// What the entry `index` holds at `offset`.
    pub fn entry<T: Plain>(&self, index: u32, offset: usize) -> T {
        self.memory.read(self.geometry.offset(index) + offset)
    }

    pub fn ask_for_doorbell(&self) {
        let word = self.memory.load(control::RING_ME);
        self.memory.clone().store(control::RING_ME, word + 1);
    }
}

impl TestCq {
    pub fn push(&self, cqe: cnuas_cqe) {
        let mut memory = self.ring.memory.clone();
        let index = memory.load(control::DEVICE_INDEX);
        assert!(index - self.ring.driver_index() < self.ring.geometry.entries());
        memory.write(self.ring.geometry.offset(index), &cqe);
        memory.store(control::DEVICE_INDEX, index + 1);
    }

    /// Polls until the CQ is empty, and returns the `wr_id`s.
    pub fn drain(&self) -> Vec<u64> {
        let completions = self.poll(64).unwrap();
        completions.iter().map(|wc| wc.wr_id).collect()
    }
}

impl TestQp {
    pub fn enter(&self, state: sys::ibv_qp_state) {
        self.state().modify(Some(state), || Ok(())).unwrap();
    }

    /// Posts one empty send.
    pub fn send(&self, wr_id: u64) -> Result {
        let posted = self.post_send(&mut [send(wr_id)]);
        posted.map_err(|(_, errno)| errno)
    }

    /// Posts one empty receive.
    pub fn receive(&self, wr_id: u64) -> Result {
        let posted = self.post_receive(&mut [receive(wr_id)]);
        posted.map_err(|(_, errno)| errno)
    }

    /// The device's report that the send `tag` is done.
    pub fn sent(&self, tag: u32) -> cnuas_cqe {
        cnuas_cqe {
            qpn: self.qpn,
            tag,
            opcode: abi::CNUAS_WC_SEND,
            ..Default::default()
        }
    }

    /// The device's report that the receive `tag` is done.
    pub fn received(&self, tag: u32) -> cnuas_cqe {
        cnuas_cqe {
            opcode: abi::CNUAS_WC_RECV,
            ..self.sent(tag)
        }
    }
}

pub fn send(wr_id: u64) -> sys::ibv_send_wr {
    sys::ibv_send_wr {
        wr_id,
        opcode: sys::IBV_WR_SEND,
        ..Default::default()
    }
}

pub fn receive(wr_id: u64) -> sys::ibv_recv_wr {
    sys::ibv_recv_wr {
        wr_id,
        ..Default::default()
    }
}

/// The segment that binds [`window`] to [`range`] with the next tag, which wraps around.
pub const BINDING: abi::cnuas_bind_segment = abi::cnuas_bind_segment {
    address: 0x1000,
    length: 64,
    window_key: 0x2ff,
    new_key: 0x200,
    region_key: 0x101,
    access: abi::CNUAS_ACCESS_REMOTE_READ,
};

pub fn region() -> sys::ibv_mr {
    sys::ibv_mr {
        lkey: BINDING.region_key,
        ..Default::default()
    }
}

pub fn window(type_: sys::ibv_mw_type) -> sys::ibv_mw {
    sys::ibv_mw {
        rkey: BINDING.window_key,
        type_,
        ..Default::default()
    }
}

pub fn range(mr: &mut sys::ibv_mr) -> sys::ibv_mw_bind_info {
    sys::ibv_mw_bind_info {
        mr,
        addr: BINDING.address,
        length: BINDING.length,
        mw_access_flags: sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_RELAXED_ORDERING,
    }
}
