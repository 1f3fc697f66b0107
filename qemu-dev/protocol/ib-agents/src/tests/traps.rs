// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests that traps are sent, and repeated until the master represses them.

use cnuas_wire::infiniband::Route;
use cnuas_wire::packet::Headers;

use super::*;

fn repress(agent: &mut Agent, trap: &Datagram) -> Outcome {
    offer(agent, trap.smp().response(Status::OK), Time::ZERO)
}

#[test]
fn a_switch_reports_a_link_until_the_master_represses_it() {
    let mut agent = switch();
    assert_eq!(agent.deadline(), None);
    agent.set_link(2, true);
    let trap = agent.next_trap(after(5)).unwrap();
    assert_eq!((trap.route.source, trap.route.destination), (OWN, MASTER));
    let notice: Notice = trap.smp().data();
    assert_eq!(
        (notice.trap, notice.producer, notice.issuer_lid),
        (Trap::LINK_STATE, 2, OWN)
    );
    assert_eq!(agent.next_trap(after(1_000)), None);
    assert_eq!(agent.next_trap(after(1_100)), Some(trap));

    agent.set_link(2, false);
    assert_eq!(
        repress(&mut agent, &trap),
        Outcome::Dropped(DropReason::Unexpected)
    );
    let second = agent.next_trap(after(1_100)).unwrap();
    assert_eq!(repress(&mut agent, &second), Outcome::Consumed);
    assert_eq!(agent.deadline(), None);
}

#[test]
fn port_state_change_stays_until_it_is_written_back() {
    let mut agent = switch();
    set(&mut agent, 0, &SwitchInfo::default());
    let info: SwitchInfo = get(&mut agent, 0);
    assert!(info.port_state_change);
    set(&mut agent, 0, &info);
    change_port(&mut agent, 1, |it| it.state = PortState::ARMED);
    assert!(!get::<SwitchInfo>(&mut agent, 0).port_state_change);
}

#[test]
fn an_adapter_reports_what_its_software_changes() {
    let mut agent = adapter();
    let own = agent.capabilities();
    agent.change_capabilities(Capabilities(1), Capabilities::TRAP);
    assert_eq!((agent.capabilities(), agent.deadline()), (own, None));

    agent.set_description(NodeDescription::new("vm-a"));
    agent.change_capabilities(Capabilities::IS_SM, Capabilities(0));
    agent.set_link(1, false);
    assert_eq!(agent.deadline(), None);
    agent.set_link(1, true);
    let notice: Notice = agent.next_trap(Time::ZERO).unwrap().smp().data();
    let change = CapabilityChange::read(&notice.details);
    assert!(change.description_changed && change.capabilities.contains(Capabilities::IS_SM));
    assert_eq!(agent.next_trap(Time::ZERO), None);

    agent.forget_software();
    assert_eq!((agent.capabilities(), agent.lid()), (own, OWN));
    assert_eq!(agent.description(), adapter().description());
}

#[test]
fn a_flood_of_violations_makes_one_trap_in_each_subnet_timeout() {
    let mut agent = adapter();
    let mut traps = 0;
    for tenths in 0..70_000 {
        agent.report_bad_pkey(&Route::default(), &Headers::default());
        if let Some(trap) = agent.next_trap(after(tenths / 10)) {
            assert_eq!(repress(&mut agent, &trap), Outcome::Consumed);
            traps += 1;
        }
    }
    assert_eq!((traps, agent.port_info().p_key_violations), (7, u16::MAX));
}
