// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a call reports while it works.

use std::time::Duration;

use crate::{Accel, Name};

/// Receives a call's progress, on the thread that made the call.
pub type ProgressSink<'a> = &'a dyn Fn(Progress);

/// A step that a call has finished, or something that its user should know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Something may not be as the user meant, but the call goes on.
    Warning(String),
    /// A remark, as a whole sentence.
    Note(String),
    /// The next piece of what the builder of an image or a kernel has printed.
    BuilderOutput(Vec<u8>),
    /// The switches are set up and joined, and the guests are about to boot.
    SwitchesReady,
    /// This guest has booted, and its agent answers.
    GuestReady(Name),
    /// The start has failed, and the lab is about to be removed. Its logs can still be read.
    StartFailed,
    /// All guests are ready.
    LabReady {
        /// The time since the switches were started.
        elapsed: Duration,
        /// How QEMU runs the guests.
        accel: Accel,
    },
}
