// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command queue, page lists, event queues and the rules of the objects.

use crate::driver::{Driver, EVENT_ENTRIES, EVENT_VECTOR};
use crate::verbs::{event, Verbs, CQN, KEY};
use cnuas_uapi::{abi::*, ring::Geometry};
use cnuas_wire::Time;

#[test]
fn a_command_interrupts_unless_the_driver_polls() {
    let mut driver = Driver::probe(1);
    for is_polling in [true, false] {
        driver.machine.take_interrupts();
        driver.set_polling(is_polling);
        driver.run(CNUAS_CMD_QUERY_PORT, ()).unwrap();
        assert_eq!(driver.machine.take_interrupts().is_empty(), is_polling);
    }
}

#[test]
fn the_device_describes_itself() {
    let mut driver = Driver::probe(9);
    driver.machine.take_interrupts();
    let info: cnuas_device_info = driver.query(CNUAS_CMD_QUERY_DEVICE, ()).unwrap();
    assert_eq!(
        driver.machine.take_interrupts(),
        [CNUAS_VECTOR_COMMAND as u16]
    );
    assert_eq!(
        (info.mac, info.capabilities, info.max_frame),
        (driver.mac, 0x1_ffff, 9216)
    );
    assert_eq!(
        (info.max_sge, info.max_inline, info.max_message),
        (60, 960, 1 << 31)
    );
}

#[test]
fn requests_and_replies_may_be_of_another_length() {
    let mut driver = Driver::probe(1);
    let mut submit =
        |request: &[u8], reply| driver.submit(CNUAS_CMD_QUERY_PORT, request, reply).unwrap();
    assert_eq!(submit(&[0; 9], 8), Ok(vec![0, 0, 0, 0, 1, 0, 0, 0]));
    assert_eq!(submit(&[], 100).unwrap()[32..], [0; 68]);
    assert_eq!(submit(&[0, 1], 8), Err(CNUAS_STATUS_UNSUPPORTED));
    assert_eq!(
        submit(&[], CNUAS_MAX_REPLY as usize + 1),
        Err(CNUAS_STATUS_INVALID)
    );
    assert_eq!(driver.run(CNUAS_CMD_DESTROY_EQ, CNUAS_EQ_ASYNC), Ok(()));
    assert_eq!(driver.run(0x7777, ()), Err(CNUAS_STATUS_UNSUPPORTED));
}

#[test]
fn a_failed_load_drops_its_list() {
    let mut driver = Driver::probe(1);
    let list = driver.load_pages(0, &[0x1000]).unwrap();
    assert_eq!(
        driver.load_pages(list, &[0x2008]),
        Err(CNUAS_STATUS_INVALID)
    );
    assert_eq!(
        driver.run_on(CNUAS_CMD_DROP_PAGES, list),
        Err(CNUAS_STATUS_NO_OBJECT)
    );
}

#[test]
fn loose_lists_are_bounded() {
    let mut driver = Driver::probe(1);
    let lists: Vec<_> = std::iter::from_fn(|| driver.load_pages(0, &[0]).ok())
        .take(5000)
        .collect();
    assert_eq!(lists.len(), 4096);
    assert_eq!(driver.load_pages(0, &[0]), Err(CNUAS_STATUS_NO_RESOURCES));
    driver.run_on(CNUAS_CMD_DROP_PAGES, lists[0]).unwrap();
    assert!(driver.load_pages(0, &[0]).is_ok());
}

#[test]
fn pages_are_bounded_and_given_back() {
    let mut driver = Driver::probe(1);
    let pages = [0; CNUAS_MAX_LOAD_PAGES as usize];
    let first = driver.load_pages(0, &pages).unwrap();
    let loads = std::iter::repeat_with(|| driver.load_pages(first, &pages)).take(10_000);
    assert_eq!(
        loads.take_while(Result::is_ok).count() + 1,
        (1 << 24) / pages.len()
    );
    assert!(driver.load_pages(0, &pages).is_ok());
}

#[test]
fn a_failed_command_drops_all_its_lists() {
    let mut driver = Verbs::open(1).driver;
    let [send, receive] =
        [(); 2].map(|()| driver.ring(Geometry::of::<cnuas_send_wqe>(4).unwrap()).1);
    let send = cnuas_ring { entries: 3, ..send };
    let request = cnuas_create_qp {
        qpn: 2,
        service: CNUAS_QP_RC,
        send,
        receive,
        ..Default::default()
    };
    assert_eq!(
        driver.run(CNUAS_CMD_CREATE_QP, request),
        Err(CNUAS_STATUS_INVALID)
    );
    for ring in [send, receive] {
        assert_eq!(
            driver.run_on(CNUAS_CMD_DROP_PAGES, ring.list),
            Err(CNUAS_STATUS_NO_OBJECT)
        );
    }
}

#[test]
fn a_ring_must_fit_its_pages_and_its_entries() {
    let mut driver = Verbs::open(1).driver;
    for (entries, entry_size) in [(64, 64), (4, 48), (4, 72), (0, 64)] {
        let list = driver.buffer(4096).1;
        let ring = cnuas_ring {
            list,
            entries,
            entry_size,
            reserved: 0,
        };
        let request = cnuas_create_cq {
            ring,
            ..Default::default()
        };
        assert_eq!(
            driver.run(CNUAS_CMD_CREATE_CQ, request),
            Err(CNUAS_STATUS_INVALID)
        );
    }
}

#[test]
fn a_region_must_fit_its_pages_and_have_a_free_key() {
    let mut driver = Verbs::open(1).driver;
    let mut register = |key, offset, length| {
        let list = driver.buffer(4096).1;
        driver.run(
            CNUAS_CMD_CREATE_MR,
            cnuas_create_mr {
                key,
                list,
                offset,
                length,
                ..Default::default()
            },
        )
    };
    assert_eq!(register(0x100, 1, 4096), Err(CNUAS_STATUS_INVALID));
    assert_eq!(register(0x100, u64::MAX, 2), Err(CNUAS_STATUS_INVALID));
    assert_eq!(register(0x001, 1, 4095), Err(CNUAS_STATUS_INVALID));
    assert_eq!(register(KEY + 1, 1, 4095), Err(CNUAS_STATUS_IN_USE));
    assert_eq!(register(0x100, 1, 4095), Ok(()));
}

#[test]
fn objects_in_use_cannot_be_destroyed() {
    let mut verbs = Verbs::open(1);
    verbs.ud(2);
    assert_eq!(
        verbs.create_qp(2, CNUAS_QP_RC, 0).err(),
        Some(CNUAS_STATUS_IN_USE)
    );
    let steps = [
        (CNUAS_CMD_DESTROY_QP, 2),
        (CNUAS_CMD_DESTROY_CQ, CQN),
        (CNUAS_CMD_DESTROY_EQ, 0),
    ];
    for (step, &(opcode, number)) in steps.iter().enumerate() {
        for &(later, number) in &steps[step + 1..] {
            assert_eq!(verbs.driver.run_on(later, number), Err(CNUAS_STATUS_IN_USE));
        }
        assert_eq!(verbs.driver.run_on(opcode, number), Ok(()));
    }
}

#[test]
fn attributes_read_back_as_they_were_set() {
    let mut verbs = Verbs::open(1);
    verbs.create_qp(2, CNUAS_QP_RC, 0).unwrap();
    let (flow_label, udp_source_port) = (0x12345, 0xc001);
    let vector = cnuas_address_vector {
        flow_label,
        udp_source_port,
        traffic_class: 8,
        sl: 3,
        ..verbs.address()
    };
    let attributes = verbs.connect(2, vector);
    assert_eq!(verbs.query(2), attributes);

    let stale = cnuas_qp_attributes {
        current_state: CNUAS_QPS_RTR,
        ..attributes
    };
    assert_eq!(
        verbs.modify(2, CNUAS_QPS_RTS, CNUAS_ATTR_CURRENT_STATE, stale),
        Err(CNUAS_STATUS_INVALID)
    );
    assert_eq!(
        verbs.modify(2, CNUAS_QPS_RTS, 1 << 14, attributes),
        Err(CNUAS_STATUS_UNSUPPORTED)
    );
}

#[test]
fn a_full_event_queue_holds_events_back_and_merges_them() {
    let mut driver = Driver::probe(1);
    for flap in 0..100 {
        driver.nic.set_link(flap % 2 == 1);
    }
    driver.nic.service(Time::ZERO);
    driver.machine.take_interrupts();
    assert_eq!(driver.events().len(), EVENT_ENTRIES as usize);
    assert_eq!(driver.machine.take_interrupts(), [EVENT_VECTOR]);
    assert_eq!(
        driver.events(),
        [cnuas_eqe {
            event: CNUAS_EVENT_PORT_CHANGE,
            object: 0,
            cookie: 0
        }]
    );
    assert_eq!(driver.events(), []);
}

#[test]
fn a_full_event_queue_loses_no_objects_event_and_keeps_their_order() {
    let mut verbs = Verbs::open(1);
    let (mut expected, mut seen) = (Vec::new(), Vec::new());
    for qpn in (2..100).rev() {
        verbs.xrc_target(qpn);
        verbs.fail(qpn);
        expected.push(event(CNUAS_EVENT_LAST_WQE_REACHED, qpn));
        // The driver falls ever further behind.
        if qpn % 10 == 0 {
            seen.extend(verbs.driver.events());
        }
    }
    assert!(seen.len() < expected.len() / 2);
    let batches = std::iter::repeat_with(|| verbs.driver.events());
    seen.extend(batches.take_while(|batch| !batch.is_empty()).flatten());
    assert_eq!(seen, expected);
}
