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
pub enum PowerAction {
    Reboot,
    PowerOff,
}

impl PowerAction {
    /// The signal that asks init for this action.
    fn signal(self) -> Signal {
        match self {
            Self::Reboot => Signal::INT,
            Self::PowerOff => Signal::USR2,
        }
    }
}

/// The commands `reboot` and `poweroff`. They tell the host before they signal init. The next `vm
/// exec` then waits for the new boot, and a guest that powers off is not reported as dead.
pub fn request(action: PowerAction) -> Result<ExitCode> {
    ensure!(geteuid().is_root(), "only root can do this");
    progress::report(match action {
        PowerAction::Reboot => "booting",
        PowerAction::PowerOff => "off",
    })?;
    kill_process(Pid::INIT, action.signal())?;
    Ok(ExitCode::SUCCESS)
}

/// Makes init act on the signals that [`request`] sends.
pub fn obey_requests() -> Result<()> {
    for action in [PowerAction::Reboot, PowerAction::PowerOff] {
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

fn shut_down(action: PowerAction) -> Result<()> {
    IS_SHUTTING_DOWN.store(true, Ordering::SeqCst);
    // Give `reboot` or `poweroff` time to return its exit status to the host.
    thread::sleep(Duration::from_millis(500));
    // This is `kill(-1)`: it kills every process but init, so peers see their connections close.
    let _ = kill_process_group(Pid::INIT, Signal::KILL);
    thread::sleep(Duration::from_millis(300));
    let key = match action {
        PowerAction::Reboot => "b",
        PowerAction::PowerOff => "o",
    };
    write_value("/proc/sysrq-trigger", key)
}
