// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Ethernet loops.

use cnuas_switch::{PeerKind, PortId, BLOCK_TIME, PROBE_INTERVAL};
use cnuas_wire::Layer;
use serde_json::json;

use crate::frames::Flow;
use crate::net::{Net, NetPort, MS, PORTS};

/// Switches with a host on port 0 of each, and these links.
fn mesh(guids: &[u64], links: &[Vec<NetPort>]) -> Net {
    let mut net = Net::of(guids.iter().copied());
    (0..guids.len()).for_each(|switch| net.add_host((switch, 0), Layer::Ethernet));
    links
        .iter()
        .for_each(|link| net.join(link, Layer::Ethernet));
    net.run(10 * MS);
    net
}

fn triangle() -> Net {
    let links = [
        vec![(0, 1), (1, 1)],
        vec![(1, 2), (2, 1)],
        vec![(2, 2), (0, 2)],
    ];
    mesh(&[1, 2, 3], &links)
}

fn blocked(net: &Net) -> Vec<NetPort> {
    let plugs = (0..net.switch_count()).flat_map(|it| (0..PORTS).map(move |port| (it, port)));
    plugs
        .filter(|&(it, port)| net.switch(it).status(PortId(port)).blocked)
        .collect()
}

#[track_caller]
fn assert_is_a_tree(net: &mut Net, story: &str) {
    for sender in net.hosts() {
        net.host_mut(sender).send(Flow::broadcast(sender), 1);
        net.run(MS);
        for receiver in net.hosts() {
            let copies = net.host_mut(receiver).serials().len();
            assert_eq!(
                copies,
                usize::from(receiver != sender),
                "{story}: {sender} to {receiver}"
            );
        }
    }
}

#[test]
fn the_lowest_switch_blocks_one_port_and_keeps_it_so() {
    let mut net = triangle();
    assert_eq!(blocked(&net), [(0, 2)]);
    net.run(3 * BLOCK_TIME);
    assert_is_a_tree(&mut net, "later");
    net.now += 3 * BLOCK_TIME;
    let now = net.now;
    net.switch_mut(0).service(now);
    assert_eq!(blocked(&net), [(0, 2)], "the switch itself has stalled");
}

#[test]
fn a_blocked_link_takes_over_from_one_that_fails() {
    for (cut, time) in [((0, 1), MS), ((1, 2), BLOCK_TIME + 2 * PROBE_INTERVAL)] {
        let mut net = triangle();
        assert_is_a_tree(&mut net, "whole");
        net.configure_at(cut, json!({"fault": {"down": true}}));
        net.run(time);
        net.send(2, 0, 1);
        net.run(MS);
        assert_eq!(net.host_mut(0).serials(), [0], "the old way is forgotten");
        net.host_mut(1).inbox.clear();
        assert_is_a_tree(&mut net, "cut");
        net.configure_at(cut, json!({"fault": {}}));
        net.run(MS);
        assert_is_a_tree(&mut net, "mended");
    }
}

#[test]
fn a_broadcast_that_is_sent_as_a_loop_closes_dies_out() {
    let mut net = mesh(&[2, 1], &[vec![(0, 1), (1, 1)]]);
    for port in 2..6 {
        net.join(&[(0, port), (1, port)], Layer::Ethernet);
    }
    net.host_mut(0).send(Flow::broadcast(0), 1);
    net.run(10 * MS);
    assert!(net
        .hosts()
        .all(|host| net.host_mut(host).serials().len() <= 5 * 4));
    assert_is_a_tree(&mut net, "closed");
}

#[test]
fn probes_pass_a_lossy_link() {
    let mut net = triangle();
    net.configure_at((1, 2), json!({"fault": {"loss": "100%"}}));
    net.run(3 * BLOCK_TIME);
    assert_eq!(blocked(&net), [(0, 2)]);
}

#[test]
fn a_switch_that_cannot_be_in_a_loop_sends_no_probe() {
    let mut net = Net::star(Layer::Ethernet, 2);
    net.plug_in((0, 8), PeerKind::Bare, Layer::Ethernet);
    net.plug_in((0, 9), PeerKind::Adapter, Layer::Ethernet);
    assert!(!net.switch(0).has_frames(PortId(8)));
    assert_eq!(net.deadline(), None);
}

#[test]
fn any_mesh_of_switches_and_plain_bridges_becomes_a_tree() {
    for seed in 0..25 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut guids: Vec<u64> = (1..=random.u64(1..=5)).collect();
        random.shuffle(&mut guids);
        let mut links: Vec<Vec<usize>> = (1..guids.len())
            .map(|it| vec![it, random.usize(..it)])
            .collect();
        for _ in 0..random.usize(1..=3) {
            let ends = 0..random.usize(2..=3);
            links.push(ends.map(|_| random.usize(..guids.len())).collect());
        }
        random.shuffle(&mut links);
        let mut used = vec![0; guids.len()];
        let mut plug = |switch: usize| {
            used[switch] += 1;
            (switch, used[switch])
        };
        let links: Vec<_> = links
            .into_iter()
            .map(|it| it.into_iter().map(&mut plug).collect())
            .collect();
        assert_is_a_tree(&mut mesh(&guids, &links), &format!("seed {seed}"));
    }
}
