// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests of the answers that span several datagrams, which RMPP carries.

use cnuas_ib_mad::{Method, Status};

use super::client::{ack, request_like, Spoil};
use super::network::{priority, Network};
use crate::administrator::format::{status, PathRecord, RmppStatus, RmppType, SaMad};

fn all_paths() -> SaMad {
    request_like(Method::GET_TABLE, 0, &PathRecord::default())
}

#[test]
fn a_table_that_fills_its_last_segment_arrives_whole_despite_loss() {
    let mut network = Network::star(4, priority(1));
    let paths = network.table(1, all_paths());
    assert_eq!(paths.len(), 25);
    network.cables().loss = 0.2;
    for _ in 0..5 {
        assert_eq!(network.table(1, all_paths()), paths);
        network.run(4000);
        network.received(1);
    }
}

#[test]
fn a_receiver_that_falls_silent_is_given_up() {
    let mut network = Network::star(1, priority(1));
    network.exchange(1, all_paths());
    network.run(5000);
    let repeats = network.received(1);
    let (abort, repeats) = repeats.split_last().unwrap();
    assert!(repeats.len() == 11 && repeats.iter().all(|segment| segment.is_first));
    assert_eq!(
        (abort.rmpp_type, abort.rmpp_status),
        (RmppType::ABORT, RmppStatus(126))
    );
}

#[test]
fn each_bad_ack_aborts_with_its_status() {
    let mut network = Network::star(1, priority(1));
    let cases: [(u8, Spoil); 5] = [
        (121, |ack| ack.rmpp_type = RmppType(9)),
        (122, |ack| ack.length_or_window = 0),
        (123, |ack| ack.segment = 2),
        (124, |ack| ack.rmpp_status = RmppStatus(1)),
        (125, |ack| ack.rmpp_version = 2),
    ];
    for (status, spoil) in cases {
        let good = ack(&network.exchange(1, all_paths())[0], 4);
        let mut bad = good;
        spoil(&mut bad);
        let abort = network.exchange(1, bad)[0];
        assert_eq!(
            (abort.rmpp_type, abort.rmpp_status),
            (RmppType::ABORT, RmppStatus(status))
        );
        assert!(abort.method.is_response() && network.exchange(1, good).is_empty());
    }
}

#[test]
fn one_port_cannot_take_all_transfers() {
    let mut network = Network::star(2, priority(1));
    let mut start = |node, transaction| {
        let request = SaMad {
            transaction,
            ..all_paths()
        };
        network.exchange(node, request)[0].status
    };
    assert!((0..16).all(|transaction| start(1, transaction) == Status::OK));
    assert_eq!(start(1, 16), status::NO_RESOURCES);
    assert_eq!([start(1, 0), start(2, 16)], [Status::OK; 2]);
}
