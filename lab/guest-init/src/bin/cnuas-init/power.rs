// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `reboot` and `poweroff`, and what init does for them.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{ensure, Result};
use rustix::process::{geteuid, kill_process, kill_process_group, Pid, Signal};

use crate::{complain, progress, write_value};

static IS_SHUTTING_DOWN: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub enum Action {
    Reboot,
    PowerOff,
}

impl Action {
    /// The signal that asks init for this.
    fn signal(self) -> Signal {
        match self {
            Self::Reboot => Signal::INT,
            Self::PowerOff => Signal::USR2,
        }
    }
}

/// The commands. The host learns first, so that its next `vm exec` waits for the new boot, and so
/// that it does not take a guest that stops for one that crashed.
pub fn request(action: Action) -> Result<ExitCode> {
    ensure!(geteuid().is_root(), "only root can do this");
    progress::report(match action {
        Action::Reboot => "booting",
        Action::PowerOff => "off",
    })?;
    kill_process(Pid::INIT, action.signal())?;
    Ok(ExitCode::SUCCESS)
}

/// Makes init obey those commands from now on.
pub fn obey_requests() -> Result<()> {
    for action in [Action::Reboot, Action::PowerOff] {
        let (mut receiver, sender) = UnixStream::pair()?;
        signal_hook::low_level::pipe::register(action.signal().as_raw(), sender)?;
        thread::Builder::new().spawn(move || {
            if let Err(error) = receiver
                .read_exact(&mut [0])
                .map_err(Into::into)
                .and_then(|()| shut_down(action))
            {
                complain(format_args!("init: cannot shut down: {error:#}"));
            }
        })?;
    }
    Ok(())
}

pub fn is_shutting_down() -> bool {
    IS_SHUTTING_DOWN.load(Ordering::SeqCst)
}

fn shut_down(action: Action) -> Result<()> {
    IS_SHUTTING_DOWN.store(true, Ordering::SeqCst);
    // The command that asked gets time to return its status.
    thread::sleep(Duration::from_millis(500));
    // To Linux, "process group 1" is every process but init. Peers then see their connections close.
    let _ = kill_process_group(Pid::INIT, Signal::KILL);
    thread::sleep(Duration::from_millis(300));
    let key = match action {
        Action::Reboot => "b",
        Action::PowerOff => "o",
    };
    write_value("/proc/sysrq-trigger", key)
}
