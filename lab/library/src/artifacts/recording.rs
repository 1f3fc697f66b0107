// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Capturing every switch of a lab into its artifacts.

use std::fs::File;
use std::io::{self, Read};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cnuas_management_protocol::CaptureStopper;

use super::Artifacts;
use crate::error::Context;
use crate::{CancelToken, Error, Lab, Name, Result, SwitchCapture};

/// A capture stops once its file has this size. A busy link fills that within seconds.
const MAX_BYTES: u64 = 256 << 20;
/// How long a switch has for the last frames, once its capture is told to end.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// The running captures of a lab's switches.
pub struct Recording(Vec<SwitchRecording>);

struct SwitchRecording {
    file_name: String,
    stopper: CaptureStopper,
    copier: JoinHandle<Result<()>>,
}

impl Artifacts {
    /// Starts to capture all ports of each switch, into `SWITCH.pcapng`.
    pub fn record(&self, lab: &Lab) -> Result<Recording> {
        let start = |switch: &Name| {
            let capture = lab.fabric()?.narrowed_to(switch)?.capture(None, None)?;
            let file_name = format!("{switch}.pcapng");
            let (file, stopper) = (self.create(&file_name)?, capture.stopper()?);
            Ok(SwitchRecording {
                file_name,
                stopper,
                copier: thread::Builder::new().spawn(|| copy(capture, file, MAX_BYTES))?,
            })
        };
        let switches = lab.switch_names();
        let recordings: Result<_> = switches.iter().map(start).collect();
        recordings
            .map(Recording)
            .context("cannot start the capture")
    }
}

impl Recording {
    /// Ends the captures. Returns an error for each file that lacks some frames.
    pub fn finish(self) -> Vec<Error> {
        self.0.iter().for_each(|it| it.stopper.stop());
        let deadline = CancelToken::default().with_timeout(DRAIN_TIMEOUT);
        let finish = |SwitchRecording {
                          file_name, copier, ..
                      }| {
            let ended = deadline.wait_until(Duration::MAX, || Ok(copier.is_finished()));
            let result = match copier.is_finished() {
                true => copier
                    .join()
                    .unwrap_or_else(|_| bail!(Internal, "a thread has panicked")),
                false => ended,
            };
            result
                .context(format_args!("{file_name} is incomplete"))
                .err()
        };
        self.0.into_iter().filter_map(finish).collect()
    }
}

fn copy(mut capture: SwitchCapture, mut file: File, limit: u64) -> Result<()> {
    let is_full = io::copy(&mut capture.by_ref().take(limit), &mut file)? == limit;
    // The switch ends the capture after a whole block, so the file stays readable.
    capture.stopper()?.stop();
    io::copy(&mut capture, &mut file)?;
    ensure!(
        !is_full,
        OutOfResources,
        "it has reached its limit of {} MiB",
        limit >> 20
    );
    let missed = capture.status()?.missed;
    ensure!(
        missed == 0,
        OutOfResources,
        "{missed} frames came faster than they could be written"
    );
    Ok(())
}
