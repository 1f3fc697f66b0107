// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests that malformed and unsupported packets get an error status, or are dropped and counted.

use cnuas_wire::packet::{Headers, Packet};
use cnuas_wire::Qpn;

use super::*;

fn performance(method: Method, attribute: AttributeId) -> Mad {
    Mad::request(Class::PERFORMANCE, method, attribute)
}

#[test]
fn a_bad_request_gets_the_status_that_says_why() {
    let smp = Mad::from(Smp::get::<NodeInfo>(0));
    let counters = performance(Method::GET, PortCounters::ID);
    let no_port = PortCounters {
        port_select: 21,
        ..PortCounters::default()
    };
    let unknown = AttributeId(0xff90);
    for mut agent in [adapter(), switch()] {
        let mut check = |request: Mad, status| {
            let response = ask(
                &mut agent,
                Mad {
                    transaction: 77,
                    ..request
                },
            );
            assert_eq!((response.status, response.transaction), (status, 77));
            assert!(response.method.is_response() && response.base_version == 1);
        };
        for good in [smp, counters] {
            check(
                Mad {
                    base_version: 2,
                    ..good
                },
                Status::BAD_VERSION,
            );
            check(
                Mad {
                    class_version: 2,
                    ..good
                },
                Status::BAD_VERSION,
            );
            check(
                Mad {
                    method: Method(0x20),
                    ..good
                },
                Status::UNSUPPORTED_METHOD,
            );
            check(
                Mad {
                    attribute: unknown,
                    ..good
                },
                Status::UNSUPPORTED_ATTRIBUTE,
            );
        }
        check(
            Mad {
                method: Method::SET,
                ..smp
            },
            Status::UNSUPPORTED_ATTRIBUTE,
        );
        check(
            performance(Method::SET, ClassPortInfo::ID),
            Status::UNSUPPORTED_ATTRIBUTE,
        );
        check(Mad { modifier: 1, ..smp }, Status::INVALID_VALUE);
        check(Smp::get::<PortInfo>(21).into(), Status::INVALID_VALUE);
        check(Smp::get::<PkeyTable>(1).into(), Status::INVALID_VALUE);
        check(counters.with_data(&no_port), Status::INVALID_VALUE);
    }
    let status = ask(&mut adapter(), Smp::get::<SwitchInfo>(0)).status;
    assert_eq!(status, Status::UNSUPPORTED_ATTRIBUTE);
}

#[test]
fn other_classes_go_to_software_if_there_is_any() {
    let passes = |agent: &mut Agent, class| {
        let request = Mad::request(class, Method::GET, AttributeId(1));
        match offer(agent, request, Time::ZERO) {
            Outcome::Route(reply) if reply.mad.status == Status::UNSUPPORTED_ATTRIBUTE => false,
            Outcome::Software(datagram) if datagram.mad == request => true,
            other => panic!("{other:?}"),
        }
    };
    let classes = [Class::ADMINISTRATION, Class(0x32)];
    assert_eq!(classes.map(|it| passes(&mut adapter(), it)), [true, true]);
    let mut agent = switch();
    assert_eq!(classes.map(|it| passes(&mut agent, it)), [false, false]);
    agent.change_capabilities(Capabilities::IS_SM, Capabilities(0));
    assert_eq!(classes.map(|it| passes(&mut agent, it)), [true, false]);
}

#[test]
fn what_cannot_be_answered_is_counted() {
    let smp = Datagram::new(MASTER, OWN, Smp::get::<NodeInfo>(0));
    let general = Datagram::new(MASTER, OWN, performance(Method::GET, PortCounters::ID));
    let mut agent = switch();
    for (good, other) in [(smp, general), (general, smp)] {
        let with = |method| Datagram {
            mad: Mad { method, ..good.mad },
            ..good
        };
        for (bad, reason) in [
            (
                Datagram {
                    mad: other.mad,
                    ..good
                },
                DropReason::Malformed,
            ),
            (
                Datagram {
                    destination: other.destination,
                    ..good
                },
                DropReason::Malformed,
            ),
            (with(Method::SEND), DropReason::Unexpected),
            (with(Method::TRAP), DropReason::Unexpected),
            (with(Method::GET_RESPONSE), DropReason::Unexpected),
        ] {
            assert_eq!(
                agent.receive_datagram(1, &bad, Time::ZERO),
                Outcome::Dropped(reason)
            );
        }
        let short = Packet {
            headers: Headers::default(),
            payload: &[1; 24],
        };
        let outcome = agent.receive(1, good.route, &short, Time::ZERO);
        assert_eq!(outcome, Outcome::Dropped(DropReason::Malformed));
    }
    assert_eq!(count(&agent, 1, Counter::Vl15Dropped), 6);
    assert_eq!(count(&agent, 1, Counter::Qp1Dropped), 6);
}

/// Returns a request with valid headers and random data, in which a few bytes are then changed at
/// random.
fn mutant(random: &mut fastrand::Rng, agent: &Agent) -> Datagram {
    let method = [Method::GET, Method::SET][random.usize(..2)];
    let class = [Class::SUBNET, Class::PERFORMANCE][usize::from(random.u8(..4) == 0)];
    let mut smp = Smp::from(Mad::request(
        class,
        method,
        AttributeId(random.u16(0x10..=0x20)),
    ));
    smp.modifier = random.u32(..4) << [0, 8, 16, 28][random.usize(..4)];
    smp.m_key = agent.port_info().m_key;
    random.fill(&mut smp.data);
    if smp.attribute == PortInfo::ID {
        smp.data = agent.port_info().unchanged().padded();
        smp.data[random.usize(..64)] = random.u8(..);
    }
    let mut datagram = Datagram::new(MASTER, OWN, smp);
    if class == Class::SUBNET && random.bool() {
        smp = smp.along(&[1, 1][..random.usize(..3)]).unwrap();
        smp.hop_pointer = random.u8(..4);
        datagram = Datagram::new(MASTER, [OWN, Lid::PERMISSIVE][random.usize(..2)], smp);
    }
    let mut bytes = datagram.mad.to_bytes();
    match random.u8(..20) {
        0 => random.fill(&mut bytes),
        1 => datagram.source = Qpn::new(random.u32(..3)),
        2..10 => bytes[random.usize(..36)] = random.u8(..),
        _ => {}
    }
    Datagram {
        mad: Mad::read(&bytes),
        ..datagram
    }
}

#[test]
fn each_random_or_mutated_packet_is_answered_passed_on_or_counted() {
    let mut random = fastrand::Rng::with_seed(4);
    let (mut answered, mut dropped) = (0, 0);
    for mut agent in [adapter(), switch()] {
        for time in 0..1500 {
            let drops = |agent: &Agent| {
                count(agent, 1, Counter::Vl15Dropped) + count(agent, 1, Counter::Qp1Dropped)
            };
            let (request, before) = (mutant(&mut random, &agent), drops(&agent));
            let outcome = agent.receive_datagram(1, &request, after(time));
            let is_dropped = matches!(outcome, Outcome::Dropped(_));
            assert_eq!(drops(&agent), before + u64::from(is_dropped));
            dropped += u32::from(is_dropped);
            if let Outcome::Route(sent) | Outcome::Transmit(_, sent) = outcome {
                assert_eq!(sent.mad.transaction, request.mad.transaction);
                answered += u32::from(sent.mad.method.is_response());
            }
            for (number, _) in changes(&mut agent) {
                let port = agent.port(number).unwrap();
                assert_eq!(
                    port.is_up(),
                    port.physical_state() == PhysicalState::LINK_UP
                );
                assert!(agent.lane(0, number, Sl(16)).is_none());
                port.shares();
            }
            while agent.next_trap(after(time)).is_some() {}
        }
    }
    assert!(answered > 500 && dropped > 500, "{answered} {dropped}");
}
