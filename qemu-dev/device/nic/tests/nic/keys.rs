// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Keys that change: windows, fast registration and re-registration.

use crate::machine::PAGE;
use crate::verbs::*;
use cnuas_nic::Bus;
use cnuas_uapi::{abi::*, ring::Memory, Plain};
use zerocopy::IntoBytes;

const FRESH: u32 = 0x500;

fn create_key(verbs: &mut Verbs, kind: u32) {
    let key = cnuas_create_key {
        key: FRESH,
        pd: PD,
        kind,
        reserved: 0,
    };
    verbs.driver.run(CNUAS_CMD_CREATE_KEY, key).unwrap();
}

/// Runs a request that has a segment, and returns its completion's opcode and status.
fn run(verbs: &mut Verbs, qp: &mut Qp, wqe: cnuas_send_wqe, segment: impl Plain) -> (u32, u32) {
    qp.send.post_segment(0, wqe, &segment).unwrap();
    verbs.publish(&mut qp.send, CNUAS_DOORBELL_SEND, qp.qpn);
    verbs.driver.drain();
    verbs.cq.pop().map(|cqe| (cqe.opcode, cqe.status)).unwrap()
}

/// Writes "data" from the region's start, and returns the status.
fn write(verbs: &mut Verbs, qp: &mut Qp, remote_address: u64, rkey: u32) -> u32 {
    verbs.region.write_bytes(START, b"data");
    let request = cnuas_send_wqe {
        remote_address,
        rkey,
        ..wqe(CNUAS_WR_RDMA_WRITE)
    };
    verbs.send(qp, 0, request, &[sge(0, 4)]);
    verbs.driver.drain();
    verbs.poll(qp)[0].1
}

/// The queue pair is its own responder, and so fails before it can hear its own NAK.
fn assert_refused(verbs: &mut Verbs, qp: &mut Qp, remote_address: u64, rkey: u32) {
    assert_eq!(
        write(verbs, qp, remote_address, rkey),
        CNUAS_WC_WR_FLUSH_ERR
    );
    assert_eq!(
        verbs.driver.events(),
        [event(CNUAS_EVENT_QP_ACCESS_ERROR, qp.qpn)]
    );
}

/// A looped queue pair that has bound a window with the key `FRESH + 1` to 4 bytes at `IOVA + 50`.
fn with_bound_window() -> (Verbs, Qp) {
    let (mut verbs, mut qp) = looped(0);
    create_key(&mut verbs, CNUAS_KEY_WINDOW_2);
    let bind = cnuas_bind_segment {
        address: IOVA + 50,
        length: 4,
        window_key: FRESH,
        new_key: FRESH + 1,
        region_key: KEY,
        access: CNUAS_ACCESS_REMOTE_WRITE,
    };
    assert_eq!(
        run(&mut verbs, &mut qp, wqe(CNUAS_WR_BIND_MW), bind),
        (CNUAS_WC_BIND_MW, OK)
    );
    (verbs, qp)
}

#[test]
fn revoking_a_region_unbinds_its_windows() {
    let (mut verbs, mut qp) = with_bound_window();
    assert_eq!(verbs.driver.run_on(CNUAS_CMD_REVOKE_MR, KEY), Ok(()));
    // If the window were still bound, it would give access to this new region.
    let successor = cnuas_create_mr {
        key: KEY,
        pd: PD,
        list: verbs.driver.buffer(PAGE).1,
        length: PAGE as u64,
        ..Default::default()
    };
    verbs.driver.run(CNUAS_CMD_CREATE_MR, successor).unwrap();
    assert_ne!(write(&mut verbs, &mut qp, IOVA + 50, FRESH + 1), OK);
    assert_eq!(verbs.driver.run_on(CNUAS_CMD_DESTROY_MR, FRESH), Ok(()));
    assert_eq!(verbs.driver.run_on(CNUAS_CMD_DESTROY_MR, KEY), Ok(()));
}

#[test]
fn a_window_holds_its_region_until_it_is_invalidated() {
    let (mut verbs, mut qp) = with_bound_window();
    assert_eq!(write(&mut verbs, &mut qp, IOVA + 50, FRESH + 1), OK);
    assert_eq!(verbs.region.bytes(START + 50..START + 54), b"data");
    assert_eq!(
        verbs.driver.run_on(CNUAS_CMD_DESTROY_MR, KEY),
        Err(CNUAS_STATUS_IN_USE)
    );

    let invalidate = cnuas_send_wqe {
        immediate: FRESH + 1,
        ..wqe(CNUAS_WR_LOCAL_INV)
    };
    assert_eq!(
        run(&mut verbs, &mut qp, invalidate, ()),
        (CNUAS_WC_LOCAL_INV, OK)
    );
    assert_eq!(verbs.driver.run_on(CNUAS_CMD_DESTROY_MR, KEY), Ok(()));
    assert_eq!(verbs.driver.run_on(CNUAS_CMD_DESTROY_MR, FRESH), Ok(()));
}

/// Fast-registers two scattered pages. The region starts two bytes before the end of the first
/// page.
fn fast_register(flags: u32, length: u64, count: u32) -> Option<(Verbs, Qp)> {
    fast_register_on(looped(flags), length, count)
}

fn fast_register_on(
    (mut verbs, mut qp): (Verbs, Qp),
    length: u64,
    count: u32,
) -> Option<(Verbs, Qp)> {
    create_key(&mut verbs, CNUAS_KEY_FAST_REGION);
    let machine = verbs.driver.machine.clone();
    let (target, pages) = (machine.buffer(2 * PAGE), machine.allocate(2 * PAGE));
    machine.write(pages, target.pages.as_bytes()).unwrap();
    let segment = cnuas_fast_reg_segment {
        pages,
        length,
        offset: 4094,
        count,
        page_shift: 12,
        access: 3,
    };
    let request = cnuas_send_wqe {
        rkey: FRESH + 7,
        remote_address: 1000,
        ..wqe(CNUAS_WR_FAST_REG)
    };
    if run(&mut verbs, &mut qp, request, segment) != (CNUAS_WC_FAST_REG, OK) {
        return None;
    }
    assert_eq!(write(&mut verbs, &mut qp, 1000, FRESH + 7), OK);
    assert_eq!(target.bytes(4094..4098), b"data");
    Some((verbs, qp))
}

#[test]
fn fast_registration_needs_privilege_and_pages_that_cover_it() {
    assert!(fast_register(CNUAS_QP_PRIVILEGED, 4098, 2).is_some());
    assert!(fast_register(CNUAS_QP_PRIVILEGED, 4099, 2).is_none());
    assert!(fast_register(CNUAS_QP_PRIVILEGED, 4, 513).is_none());
    assert!(fast_register(0, 4, 2).is_none());
}

#[test]
fn fast_registration_goes_on_when_regions_have_taken_all_pages() {
    let (mut verbs, qp) = looped(CNUAS_QP_PRIVILEGED);
    let pages = [0; CNUAS_MAX_LOAD_PAGES as usize];
    let first = verbs.driver.load_pages(0, &pages).unwrap();
    for _ in 2..(1 << 24) / pages.len() {
        verbs.driver.load_pages(first, &pages).unwrap();
    }
    while verbs.driver.load_pages(0, &[0]).is_ok() {}
    assert!(fast_register_on((verbs, qp), 4, 2).is_some());
}

#[test]
fn a_send_with_invalidate_names_the_key_in_its_completion() {
    let (mut verbs, mut qp) = fast_register(CNUAS_QP_PRIVILEGED, 4, 2).unwrap();
    verbs.receive(&mut qp, 1, &[]);
    let send = cnuas_send_wqe {
        flags: 0,
        immediate: FRESH + 7,
        ..wqe(CNUAS_WR_SEND_WITH_INV)
    };
    verbs.send(&mut qp, 2, send, &[]);
    verbs.driver.drain();
    let cqe = verbs.cq.pop().unwrap();
    assert_eq!((cqe.flags, cqe.immediate), (CNUAS_CQE_WITH_INV, FRESH + 7));
    assert_refused(&mut verbs, &mut qp, 1000, FRESH + 7);
}

#[test]
fn a_region_can_move_and_lose_rights() {
    let (mut verbs, mut qp) = looped(0);
    let empty = cnuas_create_mr {
        key: FRESH,
        pd: PD,
        access: 3,
        ..Default::default()
    };
    verbs.driver.run(CNUAS_CMD_CREATE_MR, empty).unwrap();
    let (target, list) = verbs.driver.buffer(PAGE);
    let region = cnuas_create_mr {
        list,
        offset: 9,
        iova: 70,
        length: 4,
        ..empty
    };
    let moved = cnuas_modify_mr {
        flags: CNUAS_MR_TRANSLATION,
        reserved: 0,
        region,
    };
    verbs.driver.run(CNUAS_CMD_MODIFY_MR, moved).unwrap();
    assert_eq!(write(&mut verbs, &mut qp, 70, FRESH), OK);
    assert_eq!(target.bytes(9..13), b"data");

    let region = cnuas_create_mr { access: 1, ..empty };
    verbs
        .driver
        .run(
            CNUAS_CMD_MODIFY_MR,
            cnuas_modify_mr {
                region,
                ..Default::default()
            },
        )
        .unwrap();
    assert_refused(&mut verbs, &mut qp, 70, FRESH);
}
