// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Pauses, and how the adapter's priorities share its link.

use crate::verbs::*;
use cnuas_flow_control::QUANTUM;
use cnuas_uapi::abi::*;
use cnuas_wire::dcb::{priority_of, Pause};
use cnuas_wire::{Frame, MacAddr, PerPriority, Priorities, Time};

pub fn pause(priorities: u8, quanta: u16) -> Frame {
    let pause = Pause {
        priorities: Priorities(priorities),
        quanta: PerPriority([quanta; 8]),
    };
    pause.frame(MacAddr([2; 6])).unwrap()
}

/// An adapter that has 64 packets to send at each of `priorities`.
fn busy(priorities: &[u8]) -> Verbs {
    let (mut verbs, peer) = (Verbs::open(1), Verbs::open(2).address());
    let connect = |(qpn, &priority): (u32, &u8)| {
        verbs.rc(
            qpn,
            0,
            cnuas_address_vector {
                traffic_class: priority << 5,
                ..peer
            },
        )
    };
    let qps: Vec<Qp> = (2..).zip(priorities).map(connect).collect();
    for mut qp in qps {
        for wr_id in 0..4 {
            verbs.send(
                &mut qp,
                wr_id,
                wqe(CNUAS_WR_RDMA_WRITE),
                &[sge(0, 16 * 1024)],
            );
        }
    }
    verbs
}

/// How many of the next `most` frames have each priority.
fn shares(verbs: &mut Verbs, most: usize) -> [u8; 8] {
    let (mut counts, driver) = (PerPriority([0; 8]), &mut verbs.driver);
    driver.nic.service(driver.now);
    for frame in std::iter::from_fn(|| driver.nic.transmit(driver.now)).take(most) {
        counts[priority_of(&frame)] += 1;
    }
    counts.0
}

#[test]
fn a_pause_holds_its_priority_until_it_ends_and_runs_no_timer() {
    let mut verbs = busy(&[3]);
    verbs.driver.nic.receive(&pause(1 << 3, 1000), Time::ZERO);
    assert_eq!(shares(&mut verbs, 100), [0; 8]);
    assert!(!verbs.driver.nic.has_frames());
    verbs.driver.now = verbs.driver.nic.deadline().unwrap();
    assert_eq!(verbs.driver.now - Time::ZERO, 1000 * QUANTUM);
    assert_eq!(shares(&mut verbs, 100)[3], 64);
}

#[test]
fn other_priorities_pass_a_pause_and_each_way_out_of_it_works() {
    let ways: [fn(&mut Verbs); 3] = [
        |verbs| verbs.driver.nic.receive(&pause(1 << 3, 0), Time::ZERO),
        |verbs| {
            verbs
                .driver
                .run(CNUAS_CMD_SET_PFC, cnuas_pfc::default())
                .unwrap()
        },
        |verbs| {
            [false, true]
                .into_iter()
                .for_each(|up| verbs.driver.nic.set_link(up))
        },
    ];
    for way_out in ways {
        let mut verbs = busy(&[0, 3]);
        verbs.driver.nic.receive(&pause(1 << 3, 1000), Time::ZERO);
        assert_eq!(shares(&mut verbs, 200), [64, 0, 0, 0, 0, 0, 0, 0]);
        way_out(&mut verbs);
        assert_eq!(shares(&mut verbs, 200), [0, 0, 0, 64, 0, 0, 0, 0]);
        let pfc: cnuas_pfc = verbs.driver.query(CNUAS_CMD_QUERY_PFC, ()).unwrap();
        assert_eq!(pfc.indications, [0, 0, 0, 1, 0, 0, 0, 0]);
    }
}

const ETS: cnuas_ets = cnuas_ets {
    priority_class: [0, 1, 1, 0, 0, 0, 0, 2],
    algorithm: [2, 2, 0, 2, 2, 2, 2, 2],
    bandwidth: [20, 80, 0, 0, 0, 0, 0, 0],
};

#[test]
fn a_strict_class_goes_first_and_the_others_share_by_class() {
    let mut verbs = busy(&[0, 1, 2, 7]);
    verbs.driver.run(CNUAS_CMD_SET_ETS, ETS).unwrap();
    assert_eq!(shares(&mut verbs, 64)[7], 64);
    let shares = shares(&mut verbs, 100);
    for (found, due) in shares.into_iter().zip([20, 40, 40]) {
        assert!(found.abs_diff(due) <= 1, "{shares:?}");
    }
}

#[test]
fn bad_settings_change_nothing_and_a_reset_restores_the_defaults() {
    let mut driver = Verbs::open(1).driver;
    let default: cnuas_ets = driver.query(CNUAS_CMD_QUERY_ETS, ()).unwrap();
    for good in [default, ETS] {
        driver.run(CNUAS_CMD_SET_ETS, good).unwrap();
    }
    for (bad, status) in [
        (
            cnuas_ets {
                priority_class: [8; 8],
                ..ETS
            },
            CNUAS_STATUS_INVALID,
        ),
        (
            cnuas_ets {
                bandwidth: [0; 8],
                ..ETS
            },
            CNUAS_STATUS_INVALID,
        ),
        (
            cnuas_ets {
                bandwidth: [255, 101, 0, 0, 0, 0, 0, 0],
                ..ETS
            },
            CNUAS_STATUS_INVALID,
        ),
        (
            cnuas_ets {
                algorithm: [1; 8],
                ..ETS
            },
            CNUAS_STATUS_UNSUPPORTED,
        ),
    ] {
        assert_eq!(driver.run(CNUAS_CMD_SET_ETS, bad), Err(status));
        assert_eq!(driver.query(CNUAS_CMD_QUERY_ETS, ()), Ok(ETS));
    }
    driver.write_register(CNUAS_REG_RESET, 0);
    driver.attach_command_queue();
    assert_eq!(driver.query(CNUAS_CMD_QUERY_ETS, ()), Ok(default));
}
