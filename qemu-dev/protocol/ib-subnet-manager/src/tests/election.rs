// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests of elections and handovers between several managers in one subnet.

use std::collections::BTreeSet;

use cnuas_ib_agents::Outcome;
use cnuas_ib_mad::{Datagram, SmControl, SmInfo, SmState, Smp, Status};

use super::network::{guid, off, priority, Network};
use crate::ElectionState;

fn settled(priorities: &[u8]) -> Network {
    let settings: Vec<_> = priorities.iter().copied().map(priority).collect();
    let mut network = Network::chain(&settings);
    network.run(2000);
    network
}

#[test]
fn the_highest_priority_wins_and_then_the_lowest_guid() {
    let network = settled(&[1, 5, 5]);
    network.assert_run_by(1);
    assert_eq!(
        network.states(),
        [
            ElectionState::Standby,
            ElectionState::Master,
            ElectionState::Standby
        ]
    );
    let master = network.report(0).master.unwrap();
    assert_eq!(
        (master.guid, master.lid, master.priority),
        (guid(1), network.lid(1), 5)
    );
}

#[test]
fn a_standby_takes_over_and_hands_back_with_every_lid_kept() {
    let mut network = settled(&[5, 1]);
    let lids = network.lids();
    network.has_reregistered(2);

    network.configure(0, off());
    network.run(1200);
    network.assert_run_by(1);
    assert!(network.has_reregistered(2));

    network.configure(0, priority(5));
    network.run(500);
    network.assert_run_by(0);
    assert!(network.has_reregistered(2));
    assert_eq!(network.lids(), lids);
}

#[test]
fn a_change_of_either_priority_moves_the_mastership() {
    let mut network = settled(&[5, 1]);
    network.configure(1, priority(9));
    network.run(1500);
    network.assert_run_by(1);
    network.configure(1, priority(0));
    network.run(500);
    network.assert_run_by(0);
}

#[test]
fn a_master_that_hangs_is_replaced_within_five_seconds_and_may_return() {
    let mut network = settled(&[5, 1]);
    network.node_mut(0).is_frozen = true;
    network.run(5000);
    assert_eq!(
        network.node(3).agent.port_info().master_sm_lid,
        network.lid(1)
    );
    network.node_mut(0).is_frozen = false;
    network.run(6000);
    network.assert_run_by(0);
}

#[test]
fn two_subnets_merge_under_one_master_which_keeps_its_lids() {
    let mut network = Network::chain(&[priority(1), priority(2)]);
    network.disconnect((0, 1));
    network.run(200);
    assert_eq!(network.lids(), [1, 1, 2, 2]);
    network.connect((0, 1), (1, 2));
    network.run(2000);
    network.assert_run_by(1);
    assert_eq!([1, 3].map(|node| network.lid(node).0), [1, 2]);
    assert_eq!(BTreeSet::from_iter(network.lids()).len(), 4);
}

#[test]
fn an_election_over_lossy_links_ends_with_one_master() {
    for seed in 0..3 {
        let mut network = Network::chain(&[priority(1), priority(2)]);
        network.cables().random.seed(seed);
        network.cables().loss = 0.4;
        network.run(20_000);
        network.cables().loss = 0.0;
        network.run(12_000);
        network.assert_run_by(1);
    }
}

#[test]
fn only_a_master_can_disable_a_standby_and_bring_it_back() {
    let mut network = settled(&[5, 1]);
    let mut tell = |control: SmControl, state| {
        let sender = SmInfo {
            state,
            ..SmInfo::default()
        };
        let datagram = Datagram::new(network.lid(2), network.lid(1), Smp::set(control.0, &sender));
        network.act(2, Outcome::Route(datagram));
        network.run(200);
        let answer = network.node_mut(2).inbox.pop_front().unwrap();
        assert_eq!(answer.smp().data::<SmInfo>().sm_key, 1);
        (answer.mad.status, network.states()[1])
    };
    let refused = |state| (Status::INVALID_VALUE, state);
    assert_eq!(
        tell(SmControl::DISABLE, SmState::STANDBY),
        refused(ElectionState::Standby)
    );
    assert_eq!(
        tell(SmControl(9), SmState::MASTER),
        refused(ElectionState::Standby)
    );
    assert_eq!(
        tell(SmControl::DISABLE, SmState::MASTER),
        (Status::OK, ElectionState::NotActive)
    );
    assert_eq!(
        tell(SmControl::HANDOVER, SmState::MASTER),
        refused(ElectionState::NotActive)
    );
    assert_eq!(
        tell(SmControl::STANDBY, SmState::MASTER),
        (Status::OK, ElectionState::Standby)
    );
}
