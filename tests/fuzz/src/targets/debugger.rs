// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The debugger. Two programs write any reports to their doorbell pages, and post any requests, while
//! the adapters check, trace and inject. The CM's datagrams are any bytes too.
//!
//! No read of a doorbell page may show the bystander's memory, no incident may be blamed on the
//! bystander's queue pair, and all text must be printable. However late the adapters are, each
//! request must complete once, and in order.

use std::time::Duration;

use cnuas_diagnostics::{Address, IncidentKind, Injection, JOURNAL_ENTRIES};
use cnuas_simulation::verbs::{sge, CONTEXT};
use cnuas_uapi::abi::*;
use zerocopy::IntoBytes;

use crate::input::{steps, Script, Step};
use crate::lab::{valid_receive, Bystander, Lab, SCENES};
use crate::RequestCounts;

#[derive(Clone, Copy)]
enum Action {
    Send,
    Receive,
    Wait,
    Report,
    Read,
    Inject,
    Datagram,
}
use Action::*;

const PROGRAM: &str = "user";

pub fn run(input: &[u8]) -> RequestCounts {
    let (scene, steps) = steps(input);
    let mut lab = Lab::new(scene, 0, input);
    let guards = lab.users.each_ref().map(|user| user.guard(&lab.fabric));
    for host in [0, 1] {
        let driver = &mut lab.fabric.host_mut(host).driver;
        let mut open = cnuas_open_context {
            context: CONTEXT,
            ..Default::default()
        };
        open.name[..PROGRAM.len()].copy_from_slice(PROGRAM.as_bytes());
        driver.run(CNUAS_CMD_OPEN_CONTEXT, open).unwrap();
        driver
            .nic
            .debug(|it| it.set_check(Some(input.len() as u64)));
        driver
            .nic
            .debug(|it| it.fetch_trace(1, false, driver.now))
            .unwrap();
    }
    steps.for_each(|step| act(&mut lab, step));
    for host in [0, 1] {
        let driver = &mut lab.fabric.host_mut(host).driver;
        driver.nic.look_for_stalls(driver.now);
        driver.nic.debug(|it| it.set_check(None));
        driver.nic.debug(|it| it.clear_injections());
        let incidents = Vec::from_iter(driver.nic.debugger().journal().entries());
        assert!(incidents.len() <= JOURNAL_ENTRIES);
        for it in incidents {
            let is_reported = matches!(it.kind, IncidentKind::Refusal | IncidentKind::Misuse);
            assert!(!is_reported || it.qpn != Some(Bystander::QPN), "{it:?}");
            assert!(
                ![&it.name, &it.text, &it.remedy]
                    .iter()
                    .any(|text| text.contains(char::is_control)),
                "{it:?}"
            );
        }
    }
    lab.fabric.stall(Duration::from_millis(2));
    lab.settle();
    for (host, guard) in guards.iter().enumerate() {
        lab.check_user(host, guard);
    }
    lab.bystander.check(&mut lab.fabric);
    lab.users[0].counts
}

fn act(lab: &mut Lab, mut step: Step) {
    let action = step.choose(&[Send, Receive, Wait, Report, Read, Inject, Datagram]);
    let host = step.choose(&[0, 1]);
    let (user, fabric) = (&mut lab.users[host], &mut lab.fabric);
    match action {
        Send => user.send(fabric, step),
        Receive => user.receive(fabric, step),
        Wait => {
            fabric.stall(step.duration());
            lab.settle();
        }
        Report => {
            let (verbs, kind) = (fabric.host_mut(host), step.take::<u8>());
            for (offset, word) in (0..CNUAS_REPORT_SIZE).step_by(4).zip(step.0.chunks(4)) {
                verbs.doorbell(CONTEXT, offset, Step(word).take());
            }
            verbs.doorbell(CONTEXT, CNUAS_DOORBELL_REPORT, kind.into());
        }
        Read => {
            let (offset, mut word) = (u32::from(step.take::<u16>()) % CNUAS_PAGE_SIZE, [0; 8]);
            let nic = &mut fabric.host_mut(host).driver.nic;
            nic.read_bar(
                CNUAS_BAR_DOORBELLS as usize,
                (CONTEXT * CNUAS_PAGE_SIZE + offset).into(),
                &mut word,
            );
            lab.bystander.check_sample(word);
        }
        Inject => {
            // Only faults that can be confined to the program are let through. An overrun loses
            // completions.
            if let Ok(injection) = serde_json::from_slice::<Injection>(step.0) {
                user.has_sound_rings &= injection.fault.0.to_string() != "cq-overrun";
                let confined = Injection {
                    program: Some(PROGRAM.into()),
                    ..injection
                };
                let _ = fabric
                    .host_mut(host)
                    .driver
                    .nic
                    .debug(|it| it.inject(confined));
            }
        }
        Datagram => {
            let (driver, is_sent) = (
                &mut fabric.host_mut(host).driver,
                step.choose(&[false, true]),
            );
            driver
                .nic
                .debug(|it| it.follow_cm(step.0, Address::Lid(1), is_sent, driver.now));
        }
    }
}

/// A datagram of the CM with this attribute, whose two communication IDs are 1.
fn cm_datagram(attribute: u8) -> [u8; 64] {
    let mut mad = [0; 64];
    (mad[1], mad[17], mad[27], mad[31]) = (7, attribute, 1, 1);
    mad
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |scene: [u8; 3]| {
        let (lab, mut script) = (Lab::new(Step(&scene), 0, &[]), Script(scene.into()));
        let qpn = lab.users[0].qp.qpn;
        let request = |tag| cnuas_request_report {
            number: qpn,
            tag,
            index: tag,
            sample: sge(0, 8),
            ..Default::default()
        };
        let mut report =
            |kind: u32, bytes: &[u8]| _ = script.add(&[&[Report as u8, 0, kind as u8], bytes]);
        report(CNUAS_REPORT_FULL, request(0).as_bytes());
        let finding = cnuas_finding_report {
            qpn,
            ..Default::default()
        };
        report(
            CNUAS_REPORT_FINDING,
            &[finding.as_bytes(), b"name\0text\0remedy"].concat(),
        );
        let (verb, error, mask) = (CNUAS_VERB_MODIFY_QP, 22, CNUAS_ATTR_STATE);
        report(
            CNUAS_REPORT_ATTRIBUTES,
            cnuas_attributes_report {
                verb,
                error,
                qpn,
                mask,
                ..Default::default()
            }
            .as_bytes(),
        );
        for host in [0, 1].repeat(4) {
            script.add(&[&[Receive as u8, host], &valid_receive()]);
        }
        for (tag, entry) in (0..8).zip(lab.valid_requests(0)) {
            script.add(&[&[Send as u8, 0], &entry]);
            script.add(&[
                &[Report as u8, 0, CNUAS_REPORT_POSTED as u8],
                request(tag).as_bytes(),
            ]);
            script.add(&[&[Wait as u8, 0, 11]]);
            script.add(&[
                &[Report as u8, 0, CNUAS_REPORT_POLLED as u8],
                request(tag).as_bytes(),
            ]);
        }
        script.add(&[
            &[Read as u8, 0],
            &(CNUAS_DOORBELL_SAMPLE as u16).to_ne_bytes(),
        ]);
        script.add(&[
            &[Inject as u8, 1],
            br#"{"fault":"send","status":"LOC_LEN_ERR","nth":2,"after":"1k"}"#,
        ]);
        for (is_sent, attribute) in [(1, 0x10), (1, 0x10), (0, 0x12), (1, 0x17), (0, 0x18)] {
            script.add(&[&[Datagram as u8, 0, is_sent], &cm_datagram(attribute)]);
        }
        script.0
    };
    // The script's sender is host 0, which sends nothing where it is an XRC target.
    let can_send = |scene: &[u8; 3]| !Lab::new(Step(scene), 0, &[]).valid_requests(0).is_empty();
    SCENES.into_iter().filter(can_send).map(seed).collect()
}
