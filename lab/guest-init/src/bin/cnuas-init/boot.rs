// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Process 1.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{bail, Context, Result};
use cnuas_guest_init::settings::GuestSettings;
use rustix::process::{setrlimit, wait, Pid, Resource, Rlimit, WaitOptions};
use rustix::system::sethostname;

use crate::netlink::Interface;
use crate::{adapter, complain, power, progress, read_settings, root, server, sshd, write_value};

/// Boots the guest and then looks after it. If init ended, the kernel would panic.
pub fn run() -> ! {
    match boot() {
        Ok(listener) => supervise(&listener),
        Err(error) => {
            complain(format_args!("init: {error:#}"));
            // The host shows the console as soon as it hears of the failure.
            let _ = rustix::termios::tcdrain(std::io::stderr());
            let _ = progress::report("failed");
        }
    }
    loop {
        thread::park();
    }
}

fn boot() -> Result<server::Listener> {
    root::mount_devices()?;
    progress::report("booting")?;
    root::switch()?;
    power::obey_requests()?;

    let settings = read_settings()?;
    if settings.share {
        root::mount_share()?;
    }
    let unlimited = Rlimit {
        current: None,
        maximum: None,
    };
    setrlimit(Resource::Memlock, unlimited)?;
    server::limit_open_files(server::USUAL_OPEN_FILES)?;
    sethostname(settings.name.as_bytes())?;
    configure_network(&settings)?;

    let sshd = sshd::start()?;
    let link_layer_events = adapter::Events::open()?;
    if settings.driver {
        load_driver()?;
    }
    thread::Builder::new().spawn(move || link_layer_events.follow(&settings))?;
    sshd.wait();
    // The host's connection waits in the listener's queue until the agent has started.
    let listener = server::Listener::bind()?;
    progress::report("ready")?;
    Ok(listener)
}

fn configure_network(settings: &GuestSettings) -> Result<()> {
    write_value("/proc/sys/net/ipv6/conf/default/accept_dad", "0")?;
    Interface::named("lo")?.set_up(None)?;
    // The virtio interfaces got their names in PCI order. Renaming them frees eth0 for the adapter.
    let management = Interface::named("eth0")?.rename("mgmt0")?;
    management.set_up(None)?;
    management.add_address(server::GUEST_ADDRESS.into())?;
    if let Some(address) = settings.virtio_address {
        let link = Interface::named("eth1")?.rename("virtio0")?;
        link.set_up(Some(adapter::MTU))?;
        link.add_address(address.into())?;
    }
    Ok(())
}

fn load_driver() -> Result<()> {
    let mut load = Command::new("/usr/sbin/cnuas-load");
    let status = load
        .process_group(0)
        .status()
        .context("cannot run cnuas-load")?;
    match status.code() {
        Some(0) => Ok(()),
        // A guest that reboots while its link is down must still come up.
        Some(code) if code == i32::from(adapter::NO_LINK) => progress::report("unlinked"),
        _ => bail!("cnuas-load failed ({status})"),
    }
}

/// Reaps orphans, and keeps an agent running: a command such as `kill -KILL -1` ends that too.
fn supervise(listener: &server::Listener) {
    while !power::is_shutting_down() {
        match listener.start_agent() {
            Ok(agent) => reap_until(agent),
            Err(error) => complain(format_args!("init: cannot start the agent: {error}")),
        }
        thread::sleep(Duration::from_millis(100));
    }
}

fn reap_until(child: Pid) {
    while !matches!(wait(WaitOptions::empty()), Ok(Some((pid, _))) if pid == child) {}
}
