// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests of how a master discovers and configures a subnet.

use cnuas_ib_agents::{Agent, PortChanges};
use cnuas_ib_mad::{NodeDescription, PortState};
use cnuas_wire::Pkey;

use super::network::{guid, off, partitioned, priority, Network};
use crate::ElectionState;

#[test]
fn one_sweep_brings_a_subnet_up() {
    let mut network = Network::star(3, priority(1));
    network.assert_run_by(0);
    assert_eq!(network.lids(), [1, 2, 3, 4]);
    let report = network.report(0);
    assert!(report.ports.iter().all(|port| port.is_active) && !report.is_sweeping);
    assert_eq!(
        (report.counters.smps_resent, report.counters.dropped),
        (0, 0)
    );
    assert!(network.has_reregistered(1));
}

#[test]
fn without_a_manager_ports_stay_in_init() {
    let mut network = Network::star(2, off());
    assert_eq!(
        (network.state(1), network.cables().packets),
        (PortState::INIT, 0)
    );
    assert_eq!(network.manager(0).deadline(), None);
}

#[test]
fn without_a_link_it_sleeps() {
    let mut network = Network::star(0, priority(1));
    assert_eq!(network.states(), [ElectionState::Discovering]);
    assert_eq!(network.manager(0).deadline(), None);
    network.add_adapter((0, 1));
    network.run(100);
    network.assert_run_by(0);
    network.disconnect((0, 1));
    network.run(100);
    assert_eq!(network.manager(0).deadline(), None);
}

#[test]
fn a_quiet_subnet_costs_one_packet_for_each_switch() {
    let mut network = Network::star(2, priority(1));
    let before = network.report(0);
    network.run(60_000);
    let after = network.report(0);
    assert_eq!(after.sweeps, before.sweeps);
    assert_eq!(after.counters.smps_sent - before.counters.smps_sent, 6);
}

#[test]
fn a_sweep_on_request_disturbs_no_port() {
    let mut network = Network::star(2, priority(1));
    network.has_reregistered(1);
    let sweeps = network.report(0).sweeps;
    network.manager(0).sweep();
    assert!(network.report(0).is_sweeping);
    network.run(100);
    assert_eq!(network.report(0).sweeps, sweeps + 1);
    assert!(PortChanges::LANES.contains(network.node(1).changes));
}

#[test]
fn a_lid_waits_for_its_port_even_if_that_forgets_it() {
    let mut network = Network::star(2, priority(1));
    network.disconnect((0, 1));
    network.node_mut(1).agent = Agent::adapter(guid(1));
    network.add_adapter((0, 3));
    network.run(100);
    network.connect((0, 1), (1, 1));
    network.run(100);
    network.assert_run_by(0);
    assert_eq!(network.lids(), [1, 2, 3, 4]);
}

#[test]
fn traps_tell_of_a_far_link_and_of_a_new_name() {
    let mut network = Network::chain(&[priority(1), off()]);
    network.run(200);
    network.disconnect((1, 3));
    network.run(100);
    assert_eq!(network.report(0).ports.len(), 3);
    network.connect((1, 3), (3, 1));
    network.run(100);
    network.assert_run_by(0);

    let agent = &mut network.node_mut(3).agent;
    agent.set_description(NodeDescription::new("vm-b"));
    network.run(100);
    assert_eq!(network.report(0).ports[3].description, "vm-b");
    assert!(network.nodes().all(|node| node.agent.deadline().is_none()));
}

#[test]
fn a_ring_is_routed_by_shortest_paths_and_around_a_break() {
    let mut network = Network::chain(&[priority(1), off(), off(), off()]);
    network.connect((3, 1), (0, 2));
    network.run(200);
    network.assert_run_by(0);
    let links = |network: &Network| [5, 6, 7].map(|to| network.trace(4, network.lid(to))[0].1);
    assert_eq!(links(&network), [3, 4, 3]);
    network.disconnect((3, 1));
    network.run(200);
    network.assert_run_by(0);
    assert_eq!(links(&network), [3, 4, 5]);
}

#[test]
fn a_cable_between_two_ports_of_one_switch_does_no_harm() {
    let mut network = Network::chain(&[priority(1)]);
    network.connect((0, 1), (0, 2));
    network.run(200);
    network.assert_run_by(0);
}

#[test]
fn lossy_links_only_slow_it_down() {
    for seed in 0..3 {
        let mut network = Network::chain(&[priority(1), off()]);
        network.cables().random.seed(seed);
        network.cables().loss = 0.2;
        network.run(30_000);
        network.cables().loss = 0.0;
        network.run(8000);
        network.assert_run_by(0);
        assert!(network.report(0).counters.smps_resent > 0);
    }
}

#[test]
fn a_port_that_does_not_answer_holds_up_no_other_and_is_tried_again() {
    let mut network = Network::chain(&[priority(1)]);
    let mute = network.add_adapter((0, 1));
    network.node_mut(mute).is_frozen = true;
    network.run(2000);
    assert_eq!(
        [1, mute].map(|node| network.state(node)),
        [PortState::ACTIVE, PortState::INIT]
    );
    network.node_mut(mute).is_frozen = false;
    network.run(2000);
    network.assert_run_by(0);
}

#[test]
fn a_second_port_with_one_guid_is_left_out() {
    let mut network = Network::star(1, priority(1));
    let twin = network.add_adapter((0, 2));
    network.node_mut(twin).agent = Agent::adapter(guid(1));
    network.node_mut(twin).agent.set_link(1, true);
    network.run(200);
    assert_eq!(
        [1, twin].map(|node| network.state(node)),
        [PortState::ACTIVE, PortState::INIT]
    );
}

#[test]
fn partitions_reach_the_ports_and_can_be_changed() {
    let settings = partitioned(&[("1", &[1], &[2]), ("2", &[2], &[]), ("0x7fff", &[3], &[])]);
    let mut network = Network::star(4, settings);
    let keys = |network: &Network, node: usize| {
        let keys = network.node(node).agent.end_port().pkeys();
        [keys[0], keys[1], keys[2]].map(|Pkey(key)| key)
    };
    assert_eq!(keys(&network, 0), [0xffff, 0x8001, 0x8002]);
    assert_eq!(keys(&network, 1), [0x8001, 0x7fff, 0]);
    assert_eq!(keys(&network, 2), [0x0001, 0x8002, 0x7fff]);
    assert_eq!([3, 4].map(|node| keys(&network, node)), [[0xffff, 0, 0]; 2]);
    assert_eq!(network.report(0).groups.len(), 3);

    network.configure(0, priority(1));
    network.run(100);
    assert_eq!(keys(&network, 2), [0xffff, 0, 0]);
    assert_eq!(network.report(0).groups.len(), 1);
}
