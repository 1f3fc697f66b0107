// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas switch fault` in a guest, through the real agent and the real relay.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::thread;

use cnuas_guest_init::protocol::{Decoder, Message, Reply, Request, CALL_CHANNEL, MAX_CALL_BYTES};

use crate::install::{call_socket, Install};

/// The status and the two outputs of `cnuas` with the words of `line`, in the guest.
fn call(cnuas: &Install, line: &str) -> (i32, String, String) {
    let mut agent = UnixStream::connect_addr(&call_socket(&cnuas.file(""))).unwrap();
    let words = line.split_whitespace().map(Into::into).collect();
    agent
        .write_all(&Reply::Call(words).frame(CALL_CHANNEL))
        .unwrap();
    let outcome = match Decoder::default().receive(&agent).unwrap() {
        Request::Answer(outcome) => Ok(outcome),
        other => Err(other),
    };
    let outcome = outcome.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        outcome.status.into(),
        text(outcome.stdout),
        text(outcome.stderr),
    )
}

#[test]
fn a_guest_gets_the_hosts_own_output_and_errors() {
    let cnuas = Install::new(&[]);
    cnuas.ok("lab up UP --nodes 1 --guest-faults --lab other");
    let set = call(&cnuas, "switch fault vm-a --down --loss 1%");
    assert_eq!(set, (0, String::new(), String::new()));
    assert!(cnuas.rows("--lab other switch fault 0")[1].starts_with("0 down 1%"));
    // The calls come at once, and each must get its own answer.
    thread::scope(|scope| {
        for line in [
            "switch fault vm-a",
            "--json switch --switch switch fault all",
            "switch fault vm-z --down",
            "switch fault 0 --loss much",
            "switch fault 0 --down --up",
            "switch fault",
        ] {
            let cnuas = &cnuas;
            scope.spawn(move || {
                let host = cnuas.run(&format!("--lab other {line}"));
                assert_eq!(
                    call(cnuas, line),
                    (host.code.unwrap(), host.stdout, host.stderr)
                );
            });
        }
    });
}

#[test]
fn a_guest_can_ask_for_nothing_but_a_fault_in_its_own_lab() {
    let cnuas = Install::new(&[]);
    cnuas.ok("lab up UP --nodes 1 --guest-faults");
    for (line, complaint) in [
        ("lab down", "only `switch fault`"),
        ("lab up --share /no/such", "only `switch fault`"),
        ("relay", "only `switch fault`"),
        ("switch link 0 --rate 1M", "only `switch fault`"),
        ("--lab default switch fault 0 --down", "'--lab'"),
        ("switch fault 0 --down --lab=default", "'--lab'"),
        ("switch --run-dir . fault 0 --down", "'--run-dir'"),
        ("-- switch fault 0 --down", "'switch'"),
        ("", "Usage"),
    ] {
        let (status, _, stderr) = call(&cnuas, line);
        assert!(
            status == 2 && stderr.contains(complaint),
            "{line}: {stderr}"
        );
    }
    assert!(cnuas.take_requests("change").is_empty());
    call(&cnuas, "switch fault 0 --down");
    assert_eq!(cnuas.take_requests("change").len(), 1);
}

#[test]
fn a_lab_that_does_not_allow_faults_names_the_key() {
    let cnuas = Install::new(&[]);
    cnuas.ok("lab up UP --nodes 1");
    let (status, _, stderr) = call(&cnuas, "switch fault 0 --down");
    assert!(
        status == 1 && stderr.contains("guest_faults = true"),
        "{stderr}"
    );
    assert!(cnuas.take_requests("change").is_empty());
}

/// Answers pings. Meets the first job with calls of `BYTES`, and does not wait for their answers.
fn flooding_agent<const BYTES: usize>(mut stream: UnixStream, _: PathBuf) {
    let mut decoder = Decoder::default();
    let call = Reply::Call(vec!["x".repeat(BYTES - 1).into()]).frame(CALL_CHANNEL);
    while decoder.read_from(&stream).is_ok() {
        while let Some((channel, request)) = decoder.take().unwrap() {
            match request {
                Request::Ping => _ = stream.write_all(&Reply::Pong.frame(channel)),
                Request::Run(_) => while stream.write_all(&call).is_ok() {},
                _ => {}
            }
        }
    }
}

#[test]
fn a_guest_whose_calls_are_too_long_or_too_many_is_given_up() {
    for (agent, complaint) in [
        (
            flooding_agent::<{ MAX_CALL_BYTES + 1 }> as fn(_, _),
            "4097 bytes long",
        ),
        (flooding_agent::<MAX_CALL_BYTES>, "more output than it may"),
    ] {
        let cnuas = Install::with_agent(&[], agent);
        cnuas.ok("lab up UP --nodes 1 --guest-faults");
        cnuas.fails("vm exec vm-a -- true", 255, &[complaint]);
    }
}
