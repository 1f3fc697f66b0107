// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests of the checks of M_Keys, P_Keys and Q_Keys.

use cnuas_wire::Qkey;

use super::*;

const KEY: u64 = 0x5ec2e7;

fn locked(protect: u8, lease_period: u16) -> Agent {
    let mut agent = adapter();
    change_port(&mut agent, 1, |it| {
        (it.m_key, it.m_key_protect, it.m_key_lease_period) = (KEY, protect, lease_period);
    });
    agent
}

/// Sends a Get of PortInfo with `m_key`. Returns the M_Key in the answer, or `None` if there is no
/// answer.
fn seen(agent: &mut Agent, m_key: u64, now: Time) -> Option<u64> {
    match offer(
        agent,
        Smp {
            m_key,
            ..Smp::get::<PortInfo>(1)
        },
        now,
    ) {
        Outcome::Route(reply) => Some(reply.mad.data::<PortInfo>().m_key),
        _ => None,
    }
}

#[test]
fn without_the_m_key_nothing_is_set_and_the_protect_bits_say_what_is_seen() {
    for (protect, visible) in [(0, Some(KEY)), (1, Some(0)), (2, None), (3, None)] {
        let mut agent = locked(protect, 0);
        assert_eq!(seen(&mut agent, 1, Time::ZERO), visible);
        assert_eq!(seen(&mut agent, KEY, Time::ZERO), Some(KEY));
        let outcome = offer(&mut agent, Smp::set(0, &pkeys(&[])), Time::ZERO);
        assert_eq!(outcome, Outcome::Dropped(DropReason::MKey));
        assert_eq!(agent.end_port().pkeys()[0], Pkey::DEFAULT);
        assert_eq!(
            agent.port_info().m_key_violations,
            1 + u16::from(visible.is_none())
        );
        let trap = agent.next_trap(Time::ZERO).unwrap();
        assert_eq!(trap.smp().data::<Notice>().trap, Trap::BAD_M_KEY);
    }
}

#[test]
fn the_lease_ends_unless_the_holder_of_the_key_shows_up() {
    let mut agent = locked(2, 10);
    for (offered, time, visible) in [
        (0, 0, None),
        (KEY, 9_000, Some(KEY)),
        (0, 11_000, None),
        (0, 20_999, None),
        (0, 21_000, Some(KEY)),
    ] {
        assert_eq!(seen(&mut agent, offered, after(time)), visible);
    }
}

#[test]
fn qp1_checks_both_keys_and_answers_with_its_own() {
    let mut agent = adapter();
    set(&mut agent, 0, &pkeys(&[0x7fff, 0x8002]));
    assert_eq!(changes(&mut agent), [(1, PortChanges::PKEYS)]);
    let mad = Mad::request(Class::PERFORMANCE, Method::GET, PortCounters::ID);
    let mut offer = |pkey, qkey| {
        let datagram = Datagram {
            pkey: Pkey(pkey),
            qkey,
            ..Datagram::new(MASTER, OWN, mad)
        };
        match agent.receive_datagram(1, &datagram, Time::ZERO) {
            Outcome::Route(reply) => Ok(reply.pkey.0),
            Outcome::Dropped(reason) => Err(reason),
            other => panic!("neither a reply nor a drop: {other:?}"),
        }
    };
    assert_eq!(offer(0xffff, Qkey::GSI), Ok(0x7fff));
    assert_eq!(offer(0x0002, Qkey::GSI), Ok(0x8002));
    assert_eq!(offer(0x7fff, Qkey::GSI), Err(DropReason::PKey));
    assert_eq!(offer(0xffff, Qkey(1)), Err(DropReason::QKey));
    assert_eq!(count(&agent, 1, Counter::Qp1Dropped), 2);

    change_port(&mut agent, 1, |it| it.q_key_violations = 0);
    let info = agent.port_info();
    assert_eq!((info.p_key_violations, info.q_key_violations), (1, 0));
}

#[test]
fn a_switch_port_enforces_partitions_when_told_to() {
    let mut agent = switch();
    assert_eq!(
        set(&mut agent, 3 << 16, &pkeys(&[0x8001, 0x0002])),
        Status::OK
    );
    let port = agent.port_mut(3).unwrap();
    assert!(port.admit_inbound(|| panic!("asked")) && port.admit_outbound(|| panic!("asked")));
    change_port(&mut agent, 3, |it| {
        (
            it.partition_enforcement_inbound,
            it.partition_enforcement_outbound,
        ) = (true, true);
    });
    let port = agent.port_mut(3).unwrap();
    let keys = [0x8001, 0x0001, 0x8002, 0x0002, 0xffff, 0].map(Pkey);
    let inbound = keys.map(|key| port.admit_inbound(|| key));
    assert_eq!(inbound, [true, true, false, true, false, false]);
    let outbound = keys.map(|key| port.admit_outbound(|| key));
    assert_eq!(outbound, [true, true, true, false, false, false]);
    assert_eq!(count(&agent, 3, Counter::RcvConstraintErrors), 3);
    assert_eq!(count(&agent, 3, Counter::XmitConstraintErrors), 3);
}
