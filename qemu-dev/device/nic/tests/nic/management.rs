// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The port's mode, its agents, and the queue pairs 0 and 1.

use crate::driver::Driver;
use crate::infiniband::*;
use crate::machine::Machine;
use crate::verbs::*;
use cnuas_ib_mad::{
    Attribute, Capabilities, Class, Datagram, Layout, Mad, Method, NodeDescription, NodeInfo,
    PortCounters, PortInfo, SmInfo, Smp, Status,
};
use cnuas_nic::{Nic, PortState};
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::Memory;
use cnuas_wire::infiniband::Vl;
use cnuas_wire::{Guid, Layer, Lid, MacAddr, Pkey, Time};

/// Makes QP0 or QP1 as Linux does, with a receive posted.
fn special(verbs: &mut Verbs, qpn: u32) -> Qp {
    let mut qp = verbs.create_qp(qpn, qpn, 0).unwrap();
    let masks = [
        CNUAS_ATTR_PKEY_INDEX | CNUAS_ATTR_QKEY,
        0,
        CNUAS_ATTR_SQ_PSN,
    ];
    verbs.bring_up(qpn, masks, Default::default());
    verbs.receive(&mut qp, 7, &[sge(1000, 296)]);
    qp
}

fn received(verbs: &Verbs) -> Mad {
    Mad::read(&verbs.region.bytes(START + 1040..START + 1296))
}

/// A directed-route request, as it looks on the only link of its path.
fn one_hop<A: Attribute + Default>() -> Smp {
    Smp {
        hop_pointer: 1,
        ..Smp::get::<A>(0).along(&[1]).unwrap()
    }
}

fn offer(driver: &mut Driver, datagram: Datagram) -> Vec<Datagram> {
    driver.nic.receive(&datagram.frame().unwrap(), driver.now);
    sent(driver)
}

fn sent(driver: &mut Driver) -> Vec<Datagram> {
    packets(driver)
        .iter()
        .map(|frame| Datagram::parse(frame).unwrap())
        .collect()
}

fn query_port(driver: &mut Driver) -> cnuas_port_info {
    driver.query(CNUAS_CMD_QUERY_PORT, ()).unwrap()
}

fn counters_request() -> Mad {
    Mad::request(Class::PERFORMANCE, Method::GET, PortCounters::ID)
}

#[test]
fn the_agents_answer_before_there_is_a_driver() {
    let mac = MacAddr([2, 0, 0, 0, 0, 1]);
    let mut nic = Nic::new(Machine::default(), mac);
    nic.set_layer(Layer::InfiniBand);
    nic.set_link(true);
    assert_eq!(nic.summary().state, PortState::Init);
    nic.receive(
        &Datagram::directed(one_hop::<NodeInfo>()).frame().unwrap(),
        Time::ZERO,
    );
    let frames = std::iter::from_fn(|| nic.transmit(Time::ZERO));
    let answers: Vec<_> = frames.filter_map(|frame| Datagram::parse(&frame)).collect();
    let guids = answers
        .iter()
        .map(|it| it.smp().data::<NodeInfo>().port_guid);
    assert_eq!(guids.collect::<Vec<_>>(), [Guid::from(mac)]);
    assert!(!nic.has_frames() && nic.deadline().is_none());
}

#[test]
fn qp0_works_in_init_and_gets_unchanged_what_is_for_software() {
    let (mut a, mut b) = (unmanaged(1), unmanaged(2));
    let mut qp = special(&mut a, CNUAS_QP_SMI);
    a.region
        .write_bytes(START, &Mad::from(one_hop::<NodeInfo>()).to_bytes());
    post(&mut a, &mut qp, to(0xffff), datagram(0), 256);
    a.driver.exchange(&mut b.driver);
    assert_eq!(a.poll(&mut qp), [(0, OK), (7, OK)]);
    let answer = Smp::from(received(&a));
    assert_eq!((answer.returning, answer.hop_pointer), (true, 1));
    assert_eq!(
        answer.data::<NodeInfo>().port_guid,
        b.driver.nic.summary().guid
    );

    assert_eq!(offer(&mut a.driver, Datagram::directed(answer)), []);
    let (_, counters) = process(&mut a.driver, 0, counters_request());
    assert_eq!(
        counters.data::<PortCounters>().vl15_dropped,
        1,
        "no receive was posted"
    );
}

#[test]
fn a_request_for_the_own_lid_loops_through_the_agents() {
    let mut a = active(1);
    let mut qp = special(&mut a, CNUAS_QP_GSI);
    a.region.write_bytes(START, &counters_request().to_bytes());
    post(&mut a, &mut qp, to(4), datagram(1), 256);
    assert_eq!(sent(&mut a.driver), []);
    assert_eq!(a.poll(&mut qp), [(0, OK), (7, OK)]);
    assert_eq!(
        (received(&a).method, received(&a).status),
        (Method::GET.response(), Status::OK)
    );
}

#[test]
fn qp1_takes_any_partition_of_the_port_and_sends_in_the_one_named() {
    let mut a = active(1);
    let mut qp = special(&mut a, CNUAS_QP_GSI);
    set_pkeys(&mut a.driver, &[0xffff, 0x0005, 0x8005]);
    let mad = Mad {
        class: Class(7),
        ..counters_request()
    };
    for (pkey, index) in [(0x8006, None), (0x8005, Some(2))] {
        offer(
            &mut a.driver,
            Datagram {
                pkey: Pkey(pkey),
                ..Datagram::new(Lid(8), Lid(4), mad)
            },
        );
        assert_eq!(a.cq.pop().map(|cqe| cqe.pkey_index), index);
    }
    assert_eq!(query_port(&mut a.driver).bad_pkeys, 1);

    let from = |pkey_index| cnuas_send_wqe {
        pkey_index,
        ..datagram(1)
    };
    post(&mut a, &mut qp, to(8), from(1), 256);
    assert_eq!(sent(&mut a.driver)[0].pkey, Pkey(5));
    post(&mut a, &mut qp, to(8), from(32), 256);
    assert_eq!(sent(&mut a.driver), []);
    assert_eq!(a.poll(&mut qp), [(0, OK), (0, CNUAS_WC_LOC_QP_OP_ERR)]);
}

#[test]
fn only_vl15_reaches_qp0_and_it_reaches_nothing_else() {
    let mut a = active(1);
    let (_smi, _gsi) = (special(&mut a, 0), special(&mut a, 1));
    let response = Smp::get::<SmInfo>(0).response(Status::OK);
    for (mad, vl) in [
        (response.into(), 0),
        (counters_request().response(Status::OK), 15),
    ] {
        let mut datagram = Datagram::new(Lid(8), Lid(4), mad);
        datagram.route.vl = Vl(vl);
        assert_eq!((offer(&mut a.driver, datagram), a.cq.pop()), (vec![], None));
    }
}

#[test]
fn answers_wait_for_credit_in_a_bounded_queue_that_cannot_block_vl15() {
    let mut a = active(1);
    grant(&mut a.driver, 0, 0);
    for _ in 0..1000 {
        assert_eq!(
            offer(
                &mut a.driver,
                Datagram::new(Lid(8), Lid(4), counters_request())
            ),
            []
        );
    }
    assert_eq!(
        offer(&mut a.driver, Datagram::directed(one_hop::<NodeInfo>())).len(),
        1
    );
    grant(&mut a.driver, 0, 2048);
    assert_eq!(sent(&mut a.driver).len(), 64);
}

#[test]
fn the_driver_hears_of_each_change_and_can_miss_none() {
    let mut a = active(1);
    while !a.driver.events().is_empty() {}
    let before = query_port(&mut a.driver);
    assert_eq!(
        (before.lid, before.lmc, before.state.into()),
        (4, 2, CNUAS_PORT_ACTIVE)
    );
    let changes: [fn(&mut Driver); 5] = [
        |driver| change_port(driver, |info| info.client_reregister = true),
        |driver| set_pkeys(driver, &[0x7fff]),
        |driver| driver.nic.set_rate(Some(1_000_000_000)),
        |driver| {
            [false, true]
                .into_iter()
                .for_each(|up| driver.nic.set_link(up))
        },
        |driver| {
            [Layer::Ethernet, Layer::InfiniBand]
                .into_iter()
                .for_each(|it| driver.nic.set_layer(it))
        },
    ];
    for change in changes {
        change(&mut a.driver);
        assert_eq!(a.driver.events()[0].event, CNUAS_EVENT_PORT_CHANGE);
    }
    let after = query_port(&mut a.driver);
    assert_eq!(
        (after.pkeys[0], after.speed, after.state.into()),
        (0x7fff, 1000, CNUAS_PORT_DOWN)
    );
    assert_eq!(after.reregistrations, before.reregistrations + 1);
    assert_eq!(after.link_losses, before.link_losses + 2);
    assert_eq!(after.mode_changes, before.mode_changes + 2);
}

#[test]
fn a_new_capability_is_trapped_and_a_reset_forgets_only_what_the_driver_set() {
    let mut a = active(1);
    change_port(&mut a.driver, |info| info.master_sm_lid = Lid(1));
    let change = cnuas_modify_port {
        set_capabilities: Capabilities::IS_SM.0,
        ..Default::default()
    };
    a.driver.run(CNUAS_CMD_MODIFY_PORT, change).unwrap();
    let trap = sent(&mut a.driver)[0];
    assert_eq!(
        (trap.mad.method, trap.route.destination),
        (Method::TRAP, Lid(1))
    );

    let name = NodeDescription::new("vm-a cnuas0");
    a.driver
        .run(
            CNUAS_CMD_SET_DESCRIPTION,
            cnuas_description { text: name.text },
        )
        .unwrap();
    let look = |driver: &mut Driver| {
        let (_, answer) = process(driver, 0, Smp::get::<NodeDescription>(0));
        let info = port_info(driver);
        let is_named = Smp::from(answer).data::<NodeDescription>() == name;
        (
            is_named,
            info.capabilities.contains(Capabilities::IS_SM),
            info.lid,
        )
    };
    assert_eq!(look(&mut a.driver), (true, true, Lid(4)));
    a.driver.write_register(CNUAS_REG_RESET, 0);
    a.driver.attach_command_queue();
    assert_eq!(look(&mut a.driver), (false, false, Lid(4)));
    assert_eq!(a.driver.nic.summary().state, PortState::Active);
}

#[test]
fn a_local_request_needs_the_m_key_unless_the_driver_vouches_for_it() {
    let (mut a, mut b) = (active(1), active(2));
    let (mut ours, _) = (a.ud(2), b.ud(9));
    post(
        &mut a,
        &mut ours,
        to(8),
        cnuas_send_wqe {
            remote_qkey: 5,
            ..datagram(9)
        },
        5,
    );
    a.driver.exchange(&mut b.driver);
    change_port(&mut b.driver, |info| {
        (info.m_key, info.m_key_protect) = (77, 2)
    });
    assert_eq!(
        process(&mut b.driver, 0, Smp::get::<PortInfo>(0)).0,
        CNUAS_MAD_CONSUMED
    );
    assert_eq!(port_info(&mut b.driver).q_key_violations, 1);
    let reset = cnuas_modify_port {
        flags: CNUAS_PORT_RESET_BAD_QKEYS,
        ..Default::default()
    };
    b.driver.run(CNUAS_CMD_MODIFY_PORT, reset).unwrap();
    assert_eq!(query_port(&mut b.driver).bad_qkeys, 0);
}

#[test]
fn rdma_runs_only_in_the_mode_that_it_was_started_in() {
    let mut a = Verbs::open(1);
    assert_eq!(
        a.create_qp(0, CNUAS_QP_SMI, 0).err(),
        Some(CNUAS_STATUS_INVALID)
    );
    let mut qp = a.rc(2, 0, Verbs::open(2).address());
    a.driver.nic.set_layer(Layer::InfiniBand);
    a.driver.nic.set_link(true);
    a.send(&mut qp, 1, wqe(CNUAS_WR_RDMA_WRITE), &[sge(0, 8)]);
    assert!(a
        .driver
        .drain()
        .iter()
        .all(|frame| frame.kind().layer() == Layer::InfiniBand));

    a.driver.run(CNUAS_CMD_STOP_RDMA, ()).unwrap();
    for (mode, outcome) in [
        (CNUAS_PORT_ETHERNET, Err(CNUAS_STATUS_INVALID)),
        (CNUAS_PORT_INFINIBAND, Ok(())),
    ] {
        let ah_list = a.driver.buffer(64).1;
        let start = cnuas_start_rdma {
            ah_list,
            mode,
            ..Default::default()
        };
        assert_eq!(a.driver.run(CNUAS_CMD_START_RDMA, start), outcome);
    }
}
