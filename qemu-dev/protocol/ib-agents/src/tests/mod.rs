// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests that drive the agents with management packets, as a subnet manager would. This file holds
//! their helpers.

mod attributes;
mod keys;
mod performance;
mod refusals;
mod routes;
mod states;
mod traps;

use std::iter;
use std::time::Duration;

use cnuas_ib_mad::*;
use cnuas_wire::infiniband::{Sl, Vl};
use cnuas_wire::{Guid, Lid, Pkey, Time};

use crate::*;

const MASTER: Lid = Lid(1);
const OWN: Lid = Lid(8);

fn after(milliseconds: u64) -> Time {
    Time::ZERO + Duration::from_millis(milliseconds)
}

/// An adapter in Init, whose LID is [`OWN`].
fn adapter() -> Agent {
    addressed(Agent::adapter(Guid(0xa)), OWN)
}

/// A switch whose LID is [`OWN`], with 20 ports of which the first is in Init.
fn switch() -> Agent {
    addressed(Agent::switch(Guid(0x5), "spine", 20), OWN)
}

fn addressed(mut agent: Agent, lid: Lid) -> Agent {
    agent.set_link(1, true);
    let status = change_port(&mut agent, 0, |it| {
        (it.lid, it.master_sm_lid) = (lid, MASTER)
    });
    assert_eq!(status, Status::OK);
    changes(&mut agent);
    agent
}

/// Delivers `mad` to the agent, as if it came from the master through port 1.
fn offer(agent: &mut Agent, mad: impl Into<Mad>, now: Time) -> Outcome {
    agent.receive_datagram(1, &Datagram::new(MASTER, OWN, mad), now)
}

fn ask(agent: &mut Agent, mad: impl Into<Mad>) -> Mad {
    match offer(agent, mad, Time::ZERO) {
        Outcome::Route(reply) => reply.mad,
        other => panic!("no reply, but {other:?}"),
    }
}

fn get<A: Attribute + Default>(agent: &mut Agent, modifier: u32) -> A {
    let response = ask(agent, Smp::get::<A>(modifier));
    assert_eq!(response.status, Status::OK);
    response.data()
}

fn set<A: Attribute>(agent: &mut Agent, modifier: u32, value: &A) -> Status {
    ask(agent, Smp::set(modifier, value)).status
}

fn change_port(agent: &mut Agent, port: u32, change: impl FnOnce(&mut PortInfo)) -> Status {
    let mut info = get::<PortInfo>(agent, port).unchanged();
    change(&mut info);
    set(agent, port | PortInfo::EXTENDED_SPEEDS, &info)
}

fn changes(agent: &mut Agent) -> Vec<(u8, PortChanges)> {
    iter::from_fn(|| agent.take_changes()).collect()
}

fn count(agent: &Agent, port: u8, counter: Counter) -> u64 {
    agent.port(port).unwrap().counters[counter]
}

fn pkeys(keys: &[u16]) -> PkeyTable {
    let pkeys = std::array::from_fn(|index| Pkey(keys.get(index).copied().unwrap_or(0)));
    PkeyTable { pkeys }
}
