// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Regions that are paged on demand: faults, denials and fences.

use crate::machine::PAGE;
use crate::verbs::*;
use cnuas_simulation::pager::{take_faults, Pager, FIRST_PAGE};
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::Memory;
use std::time::Duration;

/// A message this long starts in the region's first page, and ends in its third.
const MESSAGE: usize = 2 * PAGE + 500;

/// An adapter whose queue pair 2 is its own peer, and whose region has only its first page.
fn paged() -> (Verbs, Qp, Pager) {
    let (mut verbs, qp) = looped(0);
    let mut pager = Pager::take_over(&mut verbs, LENGTH);
    pager.map(0..1, true);
    (verbs, qp, pager)
}

/// Writes 8 bytes from the region's page `from` to its start, and returns the faults that follow.
fn write_from(verbs: &mut Verbs, qp: &mut Qp, from: u64) -> Vec<cnuas_page_fault> {
    verbs.send(
        qp,
        from,
        wqe(CNUAS_WR_RDMA_WRITE),
        &[sge(from * PAGE as u64 + 8, 8)],
    );
    verbs.driver.drain();
    take_faults(verbs)
}

#[test]
fn each_operation_waits_for_its_pages_at_either_end_and_then_delivers_its_data() {
    let message: Vec<u8> = (1..=251).cycle().take(MESSAGE).collect();
    for opcode in [CNUAS_WR_SEND, CNUAS_WR_RDMA_WRITE, CNUAS_WR_RDMA_READ] {
        for paged in 0..2 {
            let mut ends = [Verbs::open(1), Verbs::open(2)];
            let source = usize::from(opcode == CNUAS_WR_RDMA_READ);
            ends[source].region.write_bytes(START, &message);
            let mut pager = Pager::take_over(&mut ends[paged], LENGTH);
            let [a, b] = &mut ends;
            let (mut ours, mut theirs) = (a.rc(2, 0, b.address()), b.rc(2, 0, a.address()));
            b.receive(&mut theirs, 7, &[sge(0, MESSAGE as u32)]);
            a.send(&mut ours, 1, wqe(opcode), &[sge(0, MESSAGE as u32)]);
            for page in 0..3 {
                let [a, b] = &mut ends;
                a.driver.exchange(&mut b.driver);
                assert_eq!(a.poll(&mut ours), []);
                let events = Vec::from_iter(ends[paged].driver.events().iter().map(|it| it.event));
                let [fault] = take_faults(&mut ends[paged])[..] else {
                    panic!()
                };
                assert_eq!(events, [CNUAS_EVENT_PAGE_FAULT]);
                assert_eq!(fault.page + u64::from(fault.needed) - 1, FIRST_PAGE + page);
                assert_eq!(fault.page + u64::from(fault.wanted), FIRST_PAGE + 3);
                assert_eq!(fault.flags == CNUAS_FAULT_WRITE, paged != source);
                pager.serve(&mut ends[paged], &fault);
                // The requester's RNR wait.
                ends.iter_mut()
                    .for_each(|it| it.driver.now += Duration::from_millis(1));
            }
            let [a, b] = &mut ends;
            a.driver.exchange(&mut b.driver);
            assert_eq!(a.poll(&mut ours), [(1, OK)]);
            assert!(ends[1 - source].region.bytes(START..START + MESSAGE) == message);
        }
    }
}

#[test]
fn a_parked_queue_pair_keeps_the_adapter_neither_busy_nor_from_other_work() {
    let (mut verbs, mut parked, mut pager) = paged();
    let mut other = verbs.rc(3, 0, verbs.address());
    write_from(&mut verbs, &mut parked, 1);
    assert_eq!(verbs.driver.nic.deadline(), None);

    let faults = write_from(&mut verbs, &mut other, 2);
    pager.serve(&mut verbs, &faults[0]);
    verbs.driver.drain();
    assert_eq!(verbs.poll(&mut other), [(2, OK)]);

    verbs.driver.run_on(CNUAS_CMD_DESTROY_MR, KEY).unwrap();
    verbs.driver.drain();
    assert_eq!(verbs.poll(&mut parked), [(1, CNUAS_WC_LOC_PROT_ERR)]);
}

#[test]
fn a_denied_fault_fails_its_own_request_and_no_other() {
    let (mut verbs, mut denied, mut pager) = paged();
    let mut other = verbs.rc(3, 0, verbs.address());
    let faults = [&mut denied, &mut other].map(|qp| write_from(&mut verbs, qp, 1)[0]);
    pager.holes = 1..2;
    pager.serve(&mut verbs, &faults[0]);
    verbs.driver.drain();
    assert_eq!(verbs.poll(&mut denied), [(1, CNUAS_WC_LOC_PROT_ERR)]);

    pager.holes = 0..0;
    pager.serve(&mut verbs, &faults[1]);
    verbs.driver.drain();
    assert_eq!(verbs.poll(&mut other), [(1, OK)]);
    let counters = verbs.driver.nic.summary().counters;
    assert_eq!((counters.page_faults, counters.page_faults_denied), (2, 1));
}

#[test]
fn a_peer_gets_an_access_error_for_a_page_that_is_not_mapped() {
    for opcode in [CNUAS_WR_RDMA_WRITE, CNUAS_WR_RDMA_READ, CNUAS_WR_FETCH_ADD] {
        let [mut a, mut b] = [1, 2].map(Verbs::open);
        let mut pager = Pager::take_over(&mut b, LENGTH);
        pager.holes = pager.pages();
        let (mut ours, _) = (a.rc(2, 0, b.address()), b.rc(2, 0, a.address()));
        let request = cnuas_send_wqe {
            remote_address: IOVA.next_multiple_of(8),
            ..wqe(opcode)
        };
        a.send(&mut ours, 1, request, &[sge(0, 8)]);
        a.driver.exchange(&mut b.driver);
        let faults = take_faults(&mut b);
        pager.serve(&mut b, &faults[0]);
        a.driver.now += Duration::from_millis(1);
        a.driver.exchange(&mut b.driver);
        assert_eq!(a.poll(&mut ours), [(1, CNUAS_WC_REM_ACCESS_ERR)]);
    }
}

#[test]
fn only_the_kernel_ends_a_fault_and_a_reset_forgets_it() {
    let (mut verbs, mut qp, _) = paged();
    let id = write_from(&mut verbs, &mut qp, 1)[0].id;
    verbs.doorbell(CONTEXT, CNUAS_DOORBELL_FAULT_DENIED, id);
    verbs.driver.drain();
    assert_eq!(verbs.poll(&mut qp), []);

    verbs
        .modify(2, CNUAS_QPS_RESET, 0, Default::default())
        .unwrap();
    verbs.doorbell(0, CNUAS_DOORBELL_FAULT_DENIED, id);
    assert_eq!(verbs.driver.nic.summary().counters.page_faults, 0);
}

#[test]
fn a_fence_waits_for_pending_writes_but_not_for_a_command() {
    let (mut verbs, mut qp, mut pager) = paged();
    verbs.driver.machine.delay_payloads();
    verbs.send(&mut qp, 1, wqe(CNUAS_WR_RDMA_WRITE), &[sge(8, 8)]);
    verbs.driver.drain();
    pager.unmap(pager.pages());
    verbs.driver.write_register(CNUAS_REG_FENCE, 0);
    verbs.driver.drain();
    assert!(!pager.finish_fence(&mut verbs));

    // Without bus mastering, the adapter leaves this command in the queue.
    verbs.driver.nic.write_config(4, &[0b010, 0]);
    verbs.driver.machine.land_payloads();
    assert_eq!(verbs.driver.submit(CNUAS_CMD_QUERY_PORT, &[], 0), None);
    assert!(pager.finish_fence(&mut verbs));
}

#[test]
fn no_translation_outlives_a_fence() {
    let (mut verbs, mut qp, mut pager) = paged();
    assert_eq!(write_from(&mut verbs, &mut qp, 0), []);
    pager.invalidate(&mut verbs, pager.pages());
    assert_eq!(write_from(&mut verbs, &mut qp, 0).len(), 1);
}

#[test]
fn a_page_table_needs_one_page_for_its_root_and_five_levels_at_most() {
    let mut verbs = Verbs::open(1);
    let mut create = |pages: &[u64], length| {
        let list = verbs.driver.load_pages(0, pages).unwrap();
        let kind = CNUAS_MR_ON_DEMAND;
        let region = cnuas_create_mr {
            key: 0x100,
            list,
            length,
            kind,
            ..Default::default()
        };
        verbs.driver.run(CNUAS_CMD_CREATE_MR, region)
    };
    assert_eq!(create(&[0, 0], 1), Err(CNUAS_STATUS_INVALID));
    assert_eq!(create(&[0], (1 << 57) + 1), Err(CNUAS_STATUS_INVALID));
    assert_eq!(create(&[0], 1 << 57), Ok(()));
}
