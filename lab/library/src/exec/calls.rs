// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Answers a guest's calls: what its programs ask for by running `cnuas` there.
//!
//! The guest is not trusted. Its words go, as arguments, to `cnuas guest-call`, whose parser knows
//! only `switch fault` and has no option that names another lab or a file.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use cnuas_guest_init::protocol::{
    Decoder, Message, Reply, Request, CALL_CHANNEL, MAX_ANSWER_BYTES,
};

use crate::error::Context;
use crate::{helpers, JobOutcome, Lab, Result};

/// The least time from the start of one of a guest's calls to the start of the next.
const CALL_INTERVAL: Duration = Duration::from_millis(50);

/// Answers the calls that come through `relay`, one after another, until that socket closes.
pub fn serve(lab: &Lab, mut relay: UnixStream) {
    let mut decoder = Decoder::default();
    while let Ok(reply) = decoder.receive(&relay) {
        let next_call = Instant::now() + CALL_INTERVAL;
        if let Reply::Call(words) = reply {
            let outcome = run(lab, &words).unwrap_or_else(|error| JobOutcome {
                status: 1,
                stdout: Vec::new(),
                stderr: format!("error: {error:#}\n").into(),
            });
            // If the relay has gone, the next read ends the loop.
            let _ = relay.write_all(&Request::Answer(outcome).frame(CALL_CHANNEL));
        }
        thread::sleep(next_call.saturating_duration_since(Instant::now()));
    }
}

fn run(lab: &Lab, words: &[OsString]) -> Result<JobOutcome> {
    ensure!(
        lab.plan()?.guest_faults,
        InvalidInput,
        "in a guest, cnuas has only `switch fault`, and this lab does not allow that; \
         put `guest_faults = true` in its lab file, or start it with --guest-faults"
    );
    let mut command = helpers::command_for(lab, "guest-call", Stdio::null());
    command
        .arg("--")
        .args(words)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let output = command.output().context("cannot run cnuas on the host")?;
    ensure!(
        output.stdout.len() + output.stderr.len() <= MAX_ANSWER_BYTES,
        InvalidInput,
        "the output is over {} KiB, which is the limit in a guest; ask for fewer ports",
        MAX_ANSWER_BYTES >> 10
    );
    Ok(JobOutcome {
        status: output
            .status
            .code()
            .and_then(|it| it.try_into().ok())
            .unwrap_or(1),
        stdout: output.stdout,
        stderr: output.stderr,
    })
}
