// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests of PortInfo and the port's state machine.

use super::*;

fn enter(agent: &mut Agent, port: u32, state: PortState) -> Status {
    change_port(agent, port, |it| it.state = state)
}

#[test]
fn a_port_passes_init_and_armed_to_become_active() {
    for (mut agent, number) in [(adapter(), 1), (switch(), 1), (switch(), 0)] {
        for (asked, status, state) in [
            (PortState::ACTIVE, Status::INVALID_VALUE, PortState::INIT),
            (PortState::INIT, Status::INVALID_VALUE, PortState::INIT),
            (PortState::ARMED, Status::OK, PortState::ARMED),
            (PortState::ARMED, Status::OK, PortState::ARMED),
            (PortState::ACTIVE, Status::OK, PortState::ACTIVE),
            (PortState::ARMED, Status::INVALID_VALUE, PortState::ACTIVE),
            (PortState(9), Status::INVALID_VALUE, PortState::ACTIVE),
            (PortState::DOWN, Status::OK, PortState::INIT),
        ] {
            assert_eq!(enter(&mut agent, number.into(), asked), status);
            let port = agent.port(number).unwrap();
            assert_eq!(port.state(), state);
            assert_eq!(port.receives_data(), state != PortState::INIT);
            assert_eq!(port.sends_data(), state == PortState::ACTIVE);
        }
        let expected = PortChanges::STATE | PortChanges::RETRAINED;
        assert_eq!(changes(&mut agent), [(number, expected)]);
    }
}

#[test]
fn a_port_without_a_link_cannot_be_armed() {
    let mut agent = switch();
    assert_eq!(
        enter(&mut agent, 2, PortState::ARMED),
        Status::INVALID_VALUE
    );
    assert_eq!(enter(&mut agent, 2, PortState::DOWN), Status::OK);
    let info: PortInfo = get(&mut agent, 2);
    assert_eq!(info.state, PortState::DOWN);
    assert_eq!(info.physical_state, PhysicalState::POLLING);
    assert_eq!(changes(&mut agent), []);
}

#[test]
fn a_flap_leaves_the_port_in_init_with_its_lid() {
    let mut agent = adapter();
    enter(&mut agent, 1, PortState::ARMED);
    agent.set_link(1, true);
    assert_eq!(agent.end_port().state(), PortState::ARMED);
    agent.set_link(1, false);
    agent.set_link(1, true);
    assert_eq!(
        (agent.end_port().state(), agent.lid()),
        (PortState::INIT, OWN)
    );
    assert_eq!(count(&agent, 1, Counter::LinkDowned), 1);
}

#[test]
fn a_disabled_port_stays_down_until_it_is_told_to_poll() {
    let mut agent = switch();
    let physical =
        |agent: &mut Agent, port, state| change_port(agent, port, |it| it.physical_state = state);
    assert_eq!(physical(&mut agent, 1, PhysicalState::DISABLED), Status::OK);
    assert_eq!(
        changes(&mut agent),
        [(1, PortChanges::STATE | PortChanges::ENABLED)]
    );
    agent.set_link(1, false);
    agent.set_link(1, true);
    let info: PortInfo = get(&mut agent, 1);
    assert_eq!(
        (info.state, info.physical_state),
        (PortState::DOWN, PhysicalState::DISABLED)
    );

    assert_eq!(physical(&mut agent, 1, PhysicalState::POLLING), Status::OK);
    assert_eq!(
        changes(&mut agent),
        [(1, PortChanges::STATE | PortChanges::ENABLED)]
    );
    assert_eq!(physical(&mut agent, 1, PhysicalState::POLLING), Status::OK);
    assert_eq!(
        changes(&mut agent),
        [(1, PortChanges::STATE | PortChanges::RETRAINED)]
    );
    assert_eq!(agent.port(1).unwrap().state(), PortState::INIT);
    assert_eq!(
        physical(&mut agent, 0, PhysicalState::DISABLED),
        Status::INVALID_VALUE
    );
}

#[test]
fn an_invalid_set_changes_nothing_and_shows_what_stays() {
    let spoilers: [fn(&mut PortInfo); 10] = [
        |it| it.lid = Lid(0),
        |it| it.lid = Lid::FIRST_MULTICAST,
        |it| it.master_sm_lid = Lid::PERMISSIVE,
        |it| it.neighbor_mtu = 6,
        |it| it.operational_vls = 5,
        |it| it.link_width_enabled = 1,
        |it| it.link_speed_enabled = 3,
        |it| it.link_speed_ext_enabled = 30,
        |it| it.physical_state = PhysicalState::LINK_UP,
        |it| it.link_down_default_state = PhysicalState::SLEEP,
    ];
    let mut agent = adapter();
    let before = agent.port_info();
    for spoil in spoilers {
        let mut info = before.unchanged();
        (info.state, info.gid_prefix, info.hoq_life) = (PortState::ARMED, 7, 7);
        spoil(&mut info);
        let response = ask(&mut agent, Smp::set(PortInfo::EXTENDED_SPEEDS, &info));
        assert_eq!(
            (response.status, response.data()),
            (Status::INVALID_VALUE, before)
        );
    }
    assert_eq!(changes(&mut agent), []);
}

#[test]
fn the_software_learns_of_each_change_and_of_no_other() {
    type Change = fn(&mut PortInfo);
    let cases: [(Change, PortChanges); 6] = [
        (|it| it.lmc = 2, PortChanges::LID),
        (|it| it.gid_prefix = 0xfec0 << 48, PortChanges::GID),
        (|it| it.master_sm_sl = Sl(3), PortChanges::MANAGER),
        (|it| it.subnet_timeout = 10, PortChanges::MANAGER),
        (|it| it.client_reregister = true, PortChanges::REREGISTER),
        (|it| it.neighbor_mtu = 4, PortChanges::LANES),
    ];
    let mut agent = adapter();
    for (change, expected) in cases {
        assert_eq!(change_port(&mut agent, 1, change), Status::OK);
        assert_eq!(changes(&mut agent), [(1, expected)]);
        let status = change_port(&mut agent, 1, |it| {
            (it.link_width_enabled, it.link_speed_enabled) = (255, 15);
            it.link_speed_ext_enabled = 31;
        });
        assert_eq!((status, changes(&mut agent)), (Status::OK, vec![]));
    }
    assert_eq!(agent.gid().prefix(), 0xfec0 << 48);
    let owned: Vec<_> = (0..=u16::MAX).filter(|&lid| agent.owns(Lid(lid))).collect();
    assert_eq!(owned, [8, 9, 10, 11]);
    assert!(!Agent::adapter(Guid(1)).owns(Lid(0)));
}

#[test]
fn packets_wait_for_ever_until_a_manager_sets_a_limit() {
    let mut agent = switch();
    assert_eq!(agent.port(2).unwrap().hoq_life(), None);
    for (code, life) in [(10, Some(Duration::from_nanos(4_194_304))), (20, None)] {
        change_port(&mut agent, 2, |it| it.hoq_life = code);
        assert_eq!(agent.port(2).unwrap().hoq_life(), life);
    }
}
