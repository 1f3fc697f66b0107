// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A machine that reports pages as not present.

use crate::machine::PAGE;
use crate::verbs::*;
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::Memory;
use std::time::Duration;

/// A message this long starts in the region's first page, and ends in its second.
const MESSAGE: usize = PAGE + 500;

fn page_out_second_page(verbs: &Verbs) {
    let machine = &verbs.driver.machine;
    machine.set_absent_pages(&verbs.region.pages[1..2]);
}

#[test]
fn each_operation_waits_for_a_page_at_either_end_and_then_delivers_its_data() {
    let message: Vec<u8> = (1..=251).cycle().take(MESSAGE).collect();
    for opcode in [CNUAS_WR_SEND, CNUAS_WR_RDMA_WRITE, CNUAS_WR_RDMA_READ] {
        for absent_at in 0..2 {
            let mut ends = [Verbs::open(1), Verbs::open(2)];
            let source = usize::from(opcode == CNUAS_WR_RDMA_READ);
            ends[source].region.write_bytes(START, &message);
            page_out_second_page(&ends[absent_at]);
            let [a, b] = &mut ends;
            let (mut ours, mut theirs) = (a.rc(2, 0, b.address()), b.rc(2, 0, a.address()));
            b.receive(&mut theirs, 7, &[sge(0, MESSAGE as u32)]);
            a.send(&mut ours, 1, wqe(opcode), &[sge(0, MESSAGE as u32)]);
            a.driver.exchange(&mut b.driver);
            assert_eq!((a.poll(&mut ours), b.poll(&mut theirs)), (vec![], vec![]));

            ends[absent_at].driver.machine.set_absent_pages(&[]);
            ends[absent_at].driver.nic.pages_arrived();
            let [a, b] = &mut ends;
            // The requester's RNR wait.
            a.driver.now += Duration::from_millis(1);
            a.driver.exchange(&mut b.driver);
            assert_eq!(a.poll(&mut ours), [(1, OK)]);
            assert!(ends[1 - source].region.bytes(START..START + MESSAGE) == message);
        }
    }
}

#[test]
fn a_parked_queue_pair_keeps_the_adapter_neither_busy_nor_from_other_work() {
    let (mut verbs, mut parked) = looped(0);
    let mut other = verbs.rc(3, 0, verbs.address());
    page_out_second_page(&verbs);
    let write = wqe(CNUAS_WR_RDMA_WRITE);
    verbs.send(&mut parked, 1, write, &[sge(PAGE as u64, 8)]);
    verbs.driver.drain();
    assert_eq!(verbs.driver.nic.deadline(), None);

    verbs.send(&mut other, 2, write, &[sge(8, 8)]);
    verbs.driver.drain();
    assert_eq!(verbs.poll(&mut other), [(2, OK)]);

    verbs.driver.run_on(CNUAS_CMD_DESTROY_MR, KEY).unwrap();
    verbs.driver.drain();
    assert_eq!(verbs.poll(&mut parked), [(1, CNUAS_WC_LOC_PROT_ERR)]);
}
