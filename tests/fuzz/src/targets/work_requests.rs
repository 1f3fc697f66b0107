// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Work requests. Two unprivileged programs write arbitrary bytes into their rings.
//!
//! The adapters must write only those rings and the programs' regions, and read none of the
//! bystander's memory. Unless a step has overwritten a ring directly, each request must complete
//! once, and in order.

use cnuas_simulation::machine::PAGE;
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::{control, Memory};
use zerocopy::IntoBytes;

use crate::input::{steps, Script, Step};
use crate::lab::{valid_receive, Lab, SCENES};
use crate::RequestCounts;

#[derive(Clone, Copy)]
enum Action {
    Send,
    Receive,
    /// Lets the adapters run. Until then, requests pile up.
    Wait,
    Enter,
    Ring,
    Scribble,
}
use Action::*;

pub fn run(input: &[u8]) -> RequestCounts {
    let (scene, steps) = steps(input);
    let mut lab = Lab::new(scene, 0, input);
    let guards = lab.users.each_ref().map(|user| user.guard(&lab.fabric));
    steps.for_each(|step| act(&mut lab, step));
    lab.settle();
    for (host, guard) in guards.iter().enumerate() {
        lab.check_user(host, guard);
    }
    lab.bystander.check(&mut lab.fabric);
    let [ours, theirs] = lab.users.map(|user| user.counts);
    RequestCounts {
        accepted: ours.accepted + theirs.accepted,
        refused: ours.refused + theirs.refused,
    }
}

fn act(lab: &mut Lab, mut step: Step) {
    let action = step.choose(&[Send, Receive, Wait, Enter, Ring, Scribble]);
    let (user, fabric) = (&mut lab.users[step.choose(&[0, 1])], &mut lab.fabric);
    match action {
        Send => user.send(fabric, step),
        Receive => user.receive(fabric, step),
        Wait => {
            fabric.stall(step.duration());
            lab.settle();
        }
        Enter => {
            let state = step.choose(&[CNUAS_QPS_SQD, CNUAS_QPS_RTS, CNUAS_QPS_ERROR]);
            user.enter(fabric, state);
        }
        Ring => user.ring(fabric, step),
        Scribble => {
            let mut ring = user.rings(fabric)[step.choose(&[0, 1, 2])].clone();
            let offset = 4 * usize::from(step.take::<u16>()) % (ring.pages.len() * PAGE);
            ring.store(offset, step.take());
            user.has_sound_rings = false;
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |scene: [u8; 3]| {
        let (lab, mut script) = (Lab::new(Step(&scene), 0, &[]), Script(scene.into()));
        let requests = [0, 1].map(|host| lab.valid_requests(host));
        for host in [0, 1].repeat(4) {
            script.add(&[&[Receive as u8, host], &valid_receive()]);
        }
        for index in 0..requests[0].len().max(requests[1].len()) {
            for (host, requests) in (0..).zip(&requests) {
                if let Some(request) = requests.get(index) {
                    script.add(&[&[Send as u8, host], request]);
                }
            }
            script.add(&[&[Wait as u8, 0, 0]]);
        }
        let arm = (control::ARM_NEXT as u16 / 4).to_ne_bytes();
        script.add(&[&[Scribble as u8, 1, 1], &arm, 1u32.as_bytes()]);
        script.add(&[&[Enter as u8, 1, 0]]);
        script.add(&[&[Ring as u8, 1, 0], lab.users[1].qp.qpn.as_bytes()]);
        script.0
    };
    SCENES.map(seed).into()
}
