// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The lab library, called by a process that is not `cnuas`.

use std::cell::RefCell;
use std::{fs, thread};

use cnuas_lab::{
    AccelChoice, CancelToken, ErrorKind, Event, GpuOptions, GuestState, LabState, Options,
};
use cnuas_lab::{OwnedLab, PortName, Progress, ProgressSink, Result};
use cnuas_management_protocol::LinkState;

use crate::install::{crash, eventually, Install, HANGS};
use crate::REACHED;

fn try_start(
    cnuas: &Install,
    name: &str,
    cancel: &CancelToken,
    progress: ProgressSink,
) -> Result<OwnedLab> {
    let options = Options {
        accel: Some(AccelChoice::Tcg),
        nodes: Some(1),
        no_driver: true,
        ..Options::default()
    };
    let (name, plan) = (name.parse().unwrap(), cnuas_lab::plan(&options)?);
    cnuas.host().start(&name, plan, cancel, progress)
}

fn start(cnuas: &Install, name: &str) -> OwnedLab {
    try_start(cnuas, name, &CancelToken::default(), &drop).unwrap()
}

#[test]
fn one_process_owns_two_labs_and_loses_only_the_one_that_is_taken_down() {
    let cnuas = Install::new(&[]);
    let [first, second] = ["default", "other"].map(|name| start(&cnuas, name));
    let old_id = first.lab().id().unwrap();
    assert_ne!(old_id, second.lab().id().unwrap());
    cnuas.ok("lab down");

    // The old owner must not remove a new lab that has its lab's name.
    let successor = start(&cnuas, "default");
    assert_ne!(old_id, successor.lab().id().unwrap());
    drop(first);
    assert_eq!(cnuas.column("lab list", "state"), ["running"; 2]);
    let script = ["sh", "-c", "echo out; echo err >&2; exit 3"];
    let outcome = second.lab().guests()[0]
        .run(script, &CancelToken::default())
        .unwrap();
    assert_eq!(
        (outcome.status, &*outcome.stdout, &*outcome.stderr),
        (3, &b"out\n"[..], &b"err\n"[..])
    );

    drop((second, successor));
    cnuas.assert_nothing_left();
}

#[test]
fn a_start_ends_when_it_is_cancelled_or_its_lab_is_taken_down() {
    for reason in ["interrupted", "lab default was taken down"] {
        let cnuas = Install::new(&[("qemu", &format!("{REACHED}; {HANGS}"))]);
        let cancel = CancelToken::default();
        let error = thread::scope(|scope| {
            let starter = scope.spawn(|| try_start(&cnuas, "default", &cancel, &drop));
            eventually(|| cnuas.file("reached").exists());
            match reason {
                "interrupted" => cancel.cancel(),
                _ => assert!(cnuas.host().down(&Default::default()).unwrap()),
            }
            starter.join().unwrap().unwrap_err()
        });
        assert_eq!(error.kind(), ErrorKind::Cancelled);
        assert!(format!("{error:#}").contains(reason), "{error:#}");
        cnuas.assert_nothing_left();
    }
}

#[test]
fn a_start_reports_its_steps_and_the_builders_words() {
    let cnuas = Install::new(&[("image_builder", "echo working >&2; echo /dev/null")]);
    cnuas.remove_image();
    let seen = RefCell::new(Vec::new());
    let record = |progress| seen.borrow_mut().push(progress);
    try_start(&cnuas, "default", &CancelToken::default(), &record).unwrap();
    let mut seen = seen.into_inner();
    // A host with less than 1 GiB of memory would add a warning.
    seen.retain(|it| !matches!(it, Progress::Warning(_)));
    assert!(matches!(seen.pop(), Some(Progress::LabReady { .. })));
    let steps = [
        Progress::BuilderOutput(b"working\n".into()),
        Progress::SwitchesReady,
        Progress::GuestReady("vm-a".parse().unwrap()),
    ];
    assert_eq!(seen, steps);
}

#[test]
fn each_error_has_a_kind() {
    let (cnuas, never) = (Install::new(&[]), &CancelToken::default());
    let owned = start(&cnuas, "default");
    let (lab, host) = (owned.lab(), cnuas.host());
    let (guest, fabric) = (&lab.guests()[0], lab.fabric().unwrap());
    let port = |text: &str| text.parse::<PortName>().unwrap();
    let bad_file = Options {
        file: Some("/dev/null".into()),
        ..Options::default()
    };
    guest.down().unwrap();
    for (error, kind) in [
        (
            host.lab(&"other".parse().unwrap()).err(),
            ErrorKind::NotFound,
        ),
        (
            lab.guest(&"vm-x".parse().unwrap()).err(),
            ErrorKind::NotFound,
        ),
        (fabric.ports(&port("99")).err(), ErrorKind::NotFound),
        (cnuas_lab::plan(&bad_file).err(), ErrorKind::InvalidInput),
        (fabric.detach(&port("vm-a")).err(), ErrorKind::Conflict),
        (
            try_start(&cnuas, "default", never, &drop).err(),
            ErrorKind::Conflict,
        ),
        (guest.run(["true"], never).err(), ErrorKind::Conflict),
    ] {
        assert_eq!(
            error.as_ref().map(cnuas_lab::Error::kind),
            Some(kind),
            "{error:?}"
        );
    }
    fs::write(cnuas.file("qemu-answers"), "").unwrap();
    assert_eq!(
        guest
            .up(&GpuOptions::default(), never, &drop)
            .unwrap_err()
            .kind(),
        ErrorKind::Installation
    );
    drop(owned);
    assert_eq!(
        fabric.ports(&PortName::ALL).unwrap_err().kind(),
        ErrorKind::Unavailable
    );
}

#[test]
fn events_give_the_present_state_and_then_what_other_processes_change() {
    let cnuas = Install::new(&[]);
    let lab = start(&cnuas, "default").keep().unwrap();
    let mut events = lab.events(&CancelToken::default()).unwrap();
    let guest = |state| Event::Guest {
        name: "vm-a".parse().unwrap(),
        state,
    };
    let link = |port, state| Event::Link {
        switch: "switch".parse().unwrap(),
        port,
        state,
    };
    let whole = |state, running| [Event::Lab { state }, Event::Switches { running }];
    let mut next = |count| Vec::from_iter(events.by_ref().take(count));

    assert_eq!(next(2), whole(LabState::Running, true));
    assert_eq!(next(1), [guest(GuestState::Up)]);
    assert_eq!(
        next(10),
        Vec::from_iter((0..10).map(|port| link(port, LinkState::Up)))
    );
    cnuas.ok("switch fault 3 --down");
    assert_eq!(next(1), [link(3, LinkState::Down)]);
    cnuas.ok("vm down vm-a");
    assert_eq!(next(1), [guest(GuestState::Down)]);
    crash(&cnuas.column("lab list", "switch_pid")[0]);
    eventually(|| lab.state() == LabState::Stale);
    assert_eq!(next(2), whole(LabState::Stale, false));
    cnuas.ok("lab down");
    assert_eq!(next(2), [Event::Removed]);
}
