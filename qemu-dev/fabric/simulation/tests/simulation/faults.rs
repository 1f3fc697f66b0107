// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! RC over links that lose, duplicate, reorder and corrupt frames, or go down.

use std::iter;
use std::time::Duration;

use cnuas_simulation::addressing::Addressing;
use cnuas_simulation::connection::Path;
use cnuas_simulation::fabric::Fabric;
use cnuas_simulation::verbs::*;
use cnuas_switch::DropReason;
use cnuas_uapi::{abi::*, ring::Memory};
use cnuas_wire::{Layer, Service};
use serde_json::json;

use crate::LAYERS;

const MESSAGES: usize = 60;
const MESSAGE: usize = 6000;
const LIMIT: Duration = Duration::from_secs(10);

/// Sends messages across an uplink with every fault, checks them, and returns when each arrived.
fn send_through_faults(layer: Layer, seed: u64) -> Vec<u64> {
    let mut fabric = Fabric::new(layer, &[1, 1]);
    let uplink = fabric.uplinks().next().unwrap();
    let fault =
        json!({ "loss": "1%", "duplicate": "1%", "reorder": "1%", "corrupt": "1%", "seed": seed });
    fabric.configure(uplink, json!({ "fault": fault }));
    let mut path = Path::new(Addressing::on(layer)[0]);
    path.attributes.path_mtu = 1024;
    let [mut sender, mut receiver] = fabric.connect([0, 1], Service::Rc, &path);

    let mut data = vec![0; MESSAGES * MESSAGE];
    fastrand::Rng::with_seed(0).fill(&mut data);
    fabric.host_mut(0).region.write_bytes(START, &data);
    for id in 0..MESSAGES as u64 {
        let buffer = [sge(id * MESSAGE as u64, MESSAGE as u32)];
        fabric.host_mut(1).receive(&mut receiver, id, &buffer);
        fabric
            .host_mut(0)
            .send(&mut sender, id, wqe(CNUAS_WR_SEND), &buffer);
    }
    // One spare receive, which a message that arrived twice would consume.
    fabric
        .host_mut(1)
        .receive(&mut receiver, 0, &[sge(0, MESSAGE as u32)]);
    fabric.run(LIMIT);

    let all = Vec::from_iter((0..MESSAGES as u64).map(|id| (id, OK)));
    assert_eq!(fabric.host_mut(0).poll(&mut sender), all);
    let arrivals = Vec::from_iter(iter::from_fn(|| fabric.host_mut(1).cq.pop()));
    assert!(arrivals
        .iter()
        .map(|cqe| (cqe.tag.into(), cqe.status))
        .eq(all));
    assert!(fabric.host(1).region.bytes(START..START + data.len()) == data);

    let link = fabric.counters(uplink);
    let struck = [
        link.drops(DropReason::FaultLoss),
        link.duplicated,
        link.reordered,
        link.corrupted,
    ];
    let resent = fabric.host(0).driver.nic.summary().counters.retransmissions;
    println!("{layer:?}: {struck:?} lost, doubled, reordered, corrupted; {resent} sent again");
    assert!(!struck.contains(&0) && resent > 0);
    arrivals.iter().map(|cqe| cqe.timestamp).collect()
}

#[test]
fn every_byte_arrives_once_and_in_order_and_a_seed_repeats_the_run() {
    for layer in LAYERS {
        let [first, again, other] = [7, 7, 8].map(|seed| send_through_faults(layer, seed));
        assert_eq!(first, again);
        assert_ne!(first, other);
    }
}

#[test]
fn a_dead_link_exceeds_the_retries_in_time_and_works_when_it_returns() {
    let write = |fabric: &mut Fabric, qp: &mut Qp| {
        fabric
            .host_mut(0)
            .send(qp, 0, wqe(CNUAS_WR_RDMA_WRITE), &[sge(0, 100)]);
        assert!(fabric.run_until(LIMIT, |fabric| fabric.host(0).cq.pending() > 0));
        fabric.host_mut(0).poll(qp)[0].1
    };
    for (layer, pulled) in LAYERS
        .into_iter()
        .flat_map(|layer| [(layer, 0), (layer, 1)])
    {
        let mut fabric = Fabric::new(layer, &[2]);
        let path = Path::new(Addressing::on(layer)[0]);
        let [[mut doomed, _], [mut idle, _]] =
            [(); 2].map(|()| fabric.connect([0, 1], Service::Rc, &path));
        fabric.configure(
            fabric.host_ports[pulled],
            json!({ "fault": { "down": true } }),
        );
        let start = fabric.now();
        assert_eq!(write(&mut fabric, &mut doomed), CNUAS_WC_RETRY_EXC_ERR);
        let implied = 8 * Duration::from_nanos(4096 << path.attributes.timeout);
        assert!((implied..implied.mul_f64(1.01)).contains(&(fabric.now() - start)));

        fabric.configure(fabric.host_ports[pulled], json!({ "fault": {} }));
        fabric.wait_for_ports();
        assert_eq!(write(&mut fabric, &mut idle), OK);
    }
}
