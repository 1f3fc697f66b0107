// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Real traffic with every kind of packet, as it enters and leaves a switch.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use cnuas_simulation::addressing::Addressing;
use cnuas_simulation::connection::{Path, XRC_SRQN};
use cnuas_simulation::fabric::Fabric;
use cnuas_simulation::verbs::*;
use cnuas_switch::FrameDirection;
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::{Geometry, Memory};
use cnuas_wire::{Frame, Layer, Service, Time};
use serde_json::json;

const MTU: u32 = 256;
/// A key that a peer may invalidate any number of times.
const FAST_KEY: u32 = 0x500;

/// Runs traffic of every kind, and returns each frame that the switch sent to a host or to its
/// manager.
pub fn record(layer: Layer, addressing: Addressing) -> Vec<(Time, Frame)> {
    let mut fabric = Fabric::new(layer, &[2]);
    let frames = Rc::new(RefCell::new(Vec::new()));
    let sink = Rc::clone(&frames);
    fabric.switch_mut(0).set_tap(Some(Box::new(move |seen| {
        if seen.way == FrameDirection::Out {
            sink.borrow_mut().push((seen.time, seen.frame.clone()));
        }
    })));
    // On InfiniBand, a flap makes the manager sweep and set the port up again.
    fabric.configure(fabric.host_ports[1], json!({ "fault": { "down": true } }));
    fabric.configure(fabric.host_ports[1], json!({ "fault": {} }));
    fabric.wait_for_ports();

    let mut path = Path::new(addressing);
    path.attributes.path_mtu = MTU;
    let mut speaker = Speaker::new(fabric, path);
    for service in [Service::Rc, Service::Xrc, Service::Uc, Service::Ud] {
        speaker.use_every_opcode(service);
    }
    if layer == Layer::Ethernet {
        speaker.congest();
    }
    frames.take()
}

/// Makes requests from host 0 to host 1.
struct Speaker {
    fabric: Fabric,
    path: Path,
    xrc_queue: Srq,
}

impl Speaker {
    fn new(mut fabric: Fabric, path: Path) -> Self {
        let geometry = Geometry::receive_queue(64, 1).unwrap();
        let xrc_queue = fabric
            .host_mut(1)
            .create_srq(XRC_SRQN, CNUAS_SRQ_XRC, geometry);
        let key = cnuas_create_key {
            key: FAST_KEY,
            pd: PD,
            kind: CNUAS_KEY_FAST_REGION,
            reserved: 0,
        };
        fabric
            .host_mut(1)
            .driver
            .run(CNUAS_CMD_CREATE_KEY, key)
            .unwrap();
        for host in 0..2 {
            fabric
                .host_mut(host)
                .region
                .write_bytes(START, &b"payload ".repeat(200));
        }
        Self {
            fabric,
            path,
            xrc_queue,
        }
    }

    fn use_every_opcode(&mut self, service: Service) {
        let (short, long) = (&[101][..], &[101, 2 * MTU + 50][..]);
        let requests = [
            (CNUAS_WR_SEND, long),
            (CNUAS_WR_SEND_WITH_IMM, long),
            (CNUAS_WR_RDMA_WRITE, long),
            (CNUAS_WR_RDMA_WRITE_WITH_IMM, long),
            (CNUAS_WR_SEND_WITH_INV, long),
            (CNUAS_WR_RDMA_READ, long),
            (CNUAS_WR_COMPARE_SWAP, &[8]),
            (CNUAS_WR_FETCH_ADD, &[8]),
            (CNUAS_WR_ATOMIC_WRITE, &[8]),
            (CNUAS_WR_FLUSH, short),
        ];
        let count = match service {
            Service::Ud => 2,
            Service::Uc => 5,
            _ => requests.len(),
        };
        let mut qps = self.fabric.connect([0, 1], service, &self.path);
        for &(opcode, lengths) in &requests[..count] {
            for &length in lengths {
                self.post(&mut qps, opcode, length);
                self.finish(&mut qps[0]);
            }
        }
    }

    /// Sends faster than the receiver's port can, which makes pauses, marks and CNPs.
    fn congest(&mut self) {
        let ecn = json!({ "priorities": [0], "min": "1KiB", "max": "2KiB" });
        let slow = json!({ "shaping": { "rate": "100Mbit", "buffer": "9KiB" }, "ecn": ecn });
        self.fabric.configure(self.fabric.host_ports[1], slow);
        self.fabric.configure_all(&json!({ "pfc": [0] }));
        let mut qps = self.fabric.connect([0, 1], Service::Rc, &self.path);
        self.post(&mut qps, CNUAS_WR_RDMA_WRITE, 24 * MTU);
        self.finish(&mut qps[0]);
    }

    fn post(&mut self, [ours, theirs]: &mut [Qp; 2], opcode: u32, length: u32) {
        let room = [sge(8192, 1024)];
        match theirs.service {
            CNUAS_QP_XRC_TARGET => self.xrc_queue.post_receive(0, room).unwrap(),
            _ => _ = self.fabric.host_mut(1).receive(theirs, 0, &room),
        }
        let mut request = cnuas_send_wqe {
            remote_address: IOVA + 3,
            immediate: 0x0102_0304,
            swap_add: 0x1122_3344_5566_7788,
            compare: 0x0a0b_0c0d,
            ..ours.aim(theirs.qpn, wqe(opcode))
        };
        if opcode == CNUAS_WR_SEND_WITH_INV {
            request.immediate = FAST_KEY;
        }
        let flush = cnuas_flush_segment {
            length: length.into(),
            placement: 1,
            selectivity: 0,
        };
        let posted = match opcode {
            CNUAS_WR_FLUSH => ours.send.post_segment(0, request, &flush),
            _ => ours.send.post_send(0, request, [sge(0, length)]),
        };
        posted.unwrap();
        self.fabric
            .host_mut(0)
            .publish(&mut ours.send, CNUAS_DOORBELL_SEND, ours.qpn);
    }

    fn finish(&mut self, qp: &mut Qp) {
        self.fabric.run(Duration::from_millis(50));
        assert_eq!(self.fabric.host_mut(0).poll(qp), [(0, OK)]);
    }
}
