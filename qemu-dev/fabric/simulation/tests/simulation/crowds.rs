// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! No queue pair starves: neither among thousands, nor beside a huge message.

use std::collections::HashMap;
use std::time::Duration;

use cnuas_simulation::addressing::Addressing;
use cnuas_simulation::connection::Path;
use cnuas_simulation::fabric::Fabric;
use cnuas_simulation::machine::PAGE;
use cnuas_simulation::verbs::*;
use cnuas_uapi::abi::*;
use cnuas_wire::{Layer, Service, Time};
use serde_json::json;

use crate::LAYERS;

const OPCODES: [u32; 2] = [CNUAS_WR_RDMA_WRITE, CNUAS_WR_RDMA_READ];
/// A message of one packet.
const PACKET: u32 = 4096;

fn connect(fabric: &mut Fabric) -> Qp {
    let path = Path::new(Addressing::on(fabric.layer)[0]);
    let [qp, _] = fabric.connect([0, 1], Service::Rc, &path);
    qp
}

/// How many packets both hosts have sent, and how many of those were retransmissions.
fn packets(fabric: &Fabric) -> (u64, u64) {
    let [a, b] = [0, 1].map(|host| fabric.host(host).driver.nic.summary().counters);
    (
        a.packets_sent + b.packets_sent,
        a.retransmissions + b.retransmissions,
    )
}

struct Busy {
    qp: Qp,
    completed: u32,
    last: Time,
}

/// Keeps `count` queue pairs full of writes or reads, until each has completed three queues' worth.
fn crowd(layer: Layer, count: u64, delay: Option<&str>) {
    const DEPTH: u32 = 8;
    let mut fabric = Fabric::new(layer, &[2]);
    fabric.configure(
        fabric.host_ports[1],
        json!({ "shaping": { "delay": delay } }),
    );
    let qps = Vec::from_iter((0..count).map(|_| connect(&mut fabric)));
    let post = |host: &mut Verbs, qp: &mut Qp| {
        let opcode = OPCODES[qp.qpn as usize / 2 % 2];
        host.send(qp, 0, wqe(opcode), &[sge(0, PACKET)]);
    };
    let mut crowd = HashMap::new();
    for mut qp in qps {
        (0..DEPTH).for_each(|_| post(fabric.host_mut(0), &mut qp));
        let (completed, last) = (0, fabric.now());
        crowd.insert(
            qp.qpn,
            Busy {
                qp,
                completed,
                last,
            },
        );
    }

    let (mut behind, mut longest_wait) = (count, Duration::ZERO);
    let is_done = fabric.run_until(Duration::from_secs(20), |fabric| {
        let (now, host) = (fabric.now(), fabric.host_mut(0));
        while let Some(cqe) = host.cq.pop() {
            let busy = crowd.get_mut(&cqe.qpn).unwrap();
            assert_eq!((cqe.status, busy.qp.send.complete(cqe.tag)), (OK, Some(0)));
            longest_wait = longest_wait.max(now - std::mem::replace(&mut busy.last, now));
            busy.completed += 1;
            behind -= u64::from(busy.completed == 3 * DEPTH);
            post(host, &mut busy.qp);
        }
        behind == 0
    });
    assert!(is_done, "{behind} queue pairs are starved");
    let most = crowd.values().map(|busy| busy.completed).max().unwrap();
    println!(
        "{layer:?}, {count} queue pairs, delay {delay:?}: each has completed {} to {most} \
         requests, and waited at most {longest_wait:?} for one",
        3 * DEPTH
    );
    assert!(most <= 3 * 3 * DEPTH);
    assert_eq!(packets(&fabric).1, 0, "load alone has caused a retry");
}

#[test]
fn busy_queue_pairs_all_make_progress() {
    crowd(Layer::Ethernet, 32, None);
}

#[test]
#[cfg(feature = "slow")]
fn thousands_of_busy_queue_pairs_all_make_progress() {
    for layer in LAYERS {
        crowd(layer, 4096, None);
        crowd(layer, 4096, Some("5ms"));
    }
}

/// Registers a region of `length` bytes at address zero. All of its pages are the same physical
/// page.
fn register(host: &mut Verbs, key: u32, length: u32) {
    let pages = vec![host.driver.machine.allocate(PAGE); length as usize / PAGE];
    let pieces = pages.chunks(CNUAS_MAX_LOAD_PAGES as usize);
    let region = cnuas_create_mr {
        key,
        pd: PD,
        access: CNUAS_ACCESS_LOCAL_WRITE | CNUAS_ACCESS_REMOTE_WRITE | CNUAS_ACCESS_REMOTE_READ,
        list: pieces.fold(0, |list, pages| {
            host.driver.load_pages(list, pages).unwrap()
        }),
        length: length.into(),
        ..Default::default()
    };
    host.driver.run(CNUAS_CMD_CREATE_MR, region).unwrap();
}

/// Sends pings, one after another, while another queue pair's message of `length` bytes is under
/// way.
fn ping_beside(layer: Layer, opcode: u32, length: u32) {
    const HUGE: u32 = KEY + 0x100;
    let mut fabric = Fabric::new(layer, &[2]);
    // A guest can post only between the daemon's turns. With short turns, the delay that remains is
    // the adapter's own.
    fabric.daemon.rounds = 1;
    (0..2).for_each(|host| register(fabric.host_mut(host), HUGE, length));
    let (mut bulk, mut ping) = (connect(&mut fabric), connect(&mut fabric));
    let request = cnuas_send_wqe {
        remote_address: 0,
        rkey: HUGE,
        ..wqe(opcode)
    };
    let all = cnuas_sge {
        address: 0,
        length,
        lkey: HUGE,
    };
    fabric.host_mut(0).send(&mut bulk, 0, request, &[all]);

    let (mut is_under_way, mut pings, mut most) = (true, 0, 0);
    while is_under_way {
        let before = packets(&fabric).0;
        fabric
            .host_mut(0)
            .send(&mut ping, 0, wqe(OPCODES[pings % 2]), &[sge(0, 8)]);
        assert!(fabric.run_until(Duration::from_secs(1), |fabric| {
            while let Some(cqe) = fabric.host_mut(0).cq.pop() {
                assert_eq!(cqe.status, OK);
                is_under_way &= cqe.qpn != bulk.qpn;
                if cqe.qpn == ping.qpn {
                    ping.send.complete(cqe.tag).unwrap();
                }
            }
            ping.send.ring().outstanding() == 0
        }));
        (pings, most) = (pings + 1, most.max(packets(&fabric).0 - before - 2));
    }
    println!(
        "{layer:?}, opcode {opcode}, {length} bytes: none of {pings} pings has taken longer than \
         {most} other packets"
    );
    assert!(most <= 16);
}

#[test]
fn a_long_message_delays_a_ping_by_a_few_packets() {
    for (layer, opcode) in LAYERS.into_iter().zip(OPCODES) {
        ping_beside(layer, opcode, 1 << 20);
    }
}

#[test]
#[cfg(feature = "slow")]
fn a_gibibyte_delays_a_ping_by_a_few_packets() {
    for layer in LAYERS {
        for opcode in OPCODES {
            ping_beside(layer, opcode, 1 << 30);
        }
    }
}
