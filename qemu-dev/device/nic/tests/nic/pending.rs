// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! While the machine has a payload pending, nothing tells anyone that it has arrived.

use crate::verbs::*;
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::{Arm, Memory};

/// `a` has sent "code" to `b`, whose machine has left that write pending.
fn sent() -> (Verbs, Qp, Verbs, Qp) {
    let (mut a, mut b) = (Verbs::open(1), Verbs::open(2));
    let (mut ours, mut theirs) = (a.rc(2, 0, b.address()), b.rc(2, 0, a.address()));
    b.receive(&mut theirs, 7, &[sge(0, 4)]);
    b.driver.machine.delay_payloads();
    a.region.write_bytes(START, b"code");
    a.send(&mut ours, 1, wqe(CNUAS_WR_SEND), &[sge(0, 4)]);
    a.driver.exchange(&mut b.driver);
    (a, ours, b, theirs)
}

#[test]
fn the_completion_its_event_and_the_ack_wait_for_the_data() {
    let (mut a, mut ours, mut b, mut theirs) = sent();
    assert_eq!((a.poll(&mut ours), b.poll(&mut theirs)), (vec![], vec![]));
    assert!(!b.driver.nic.can_receive());
    b.cq.arm(Arm::Next);
    assert_eq!(b.driver.events(), []);

    b.driver.machine.land_payloads();
    a.driver.exchange(&mut b.driver);
    assert_eq!(b.region.bytes(START..START + 4), b"code");
    assert_eq!(b.poll(&mut theirs), [(7, OK)]);
    assert_eq!(b.driver.events(), [event(CNUAS_EVENT_COMPLETION, CQN)]);
    assert_eq!(a.poll(&mut ours), [(1, OK)]);
    assert!(b.driver.nic.can_receive());
}

#[test]
fn a_command_waits_for_the_data() {
    let (_, _, mut b, _) = sent();
    assert_eq!(b.driver.submit(CNUAS_CMD_STOP_RDMA, &[], 0), None);
}

#[test]
fn a_reset_completes_once_the_data_has_landed() {
    let (_, _, mut b, mut theirs) = sent();
    let before = b.driver.read_register(CNUAS_REG_RESET);
    b.driver.write_register(CNUAS_REG_RESET, 0);
    b.driver.drain();
    assert_eq!(b.driver.read_register(CNUAS_REG_RESET), before);

    b.driver.machine.land_payloads();
    b.driver.drain();
    assert_eq!(b.driver.read_register(CNUAS_REG_RESET), before + 1);
    assert_eq!(b.poll(&mut theirs), []);
}
