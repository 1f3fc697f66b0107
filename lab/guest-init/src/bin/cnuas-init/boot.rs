// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Process 1: boots the guest, and keeps the agent running.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{bail, Context, Result};
use cnuas_guest_init::settings::GuestSettings;
use rustix::process::{setrlimit, wait, Pid, Resource, Rlimit, WaitOptions};
use rustix::system::sethostname;

use crate::netlink::Interface;
use crate::{
    addresses, commands, complain, load, power, progress, read_settings, root, server, sshd,
    write_value,
};

/// Never returns, even after a failure, because the kernel panics if init ends.
pub fn run() -> ! {
    match boot() {
        Ok(listener) => supervise(&listener),
        Err(error) => {
            complain(format_args!("init: {error:#}"));
            // The host prints the console as soon as it reads "failed", so send the error first.
            let _ = rustix::termios::tcdrain(std::io::stderr());
            let _ = progress::report("failed");
        }
    }
    loop {
        thread::park();
    }
}

fn boot() -> Result<server::AgentListener> {
    root::mount_devices()?;
    progress::report("booting")?;
    root::switch()?;
    power::obey_requests()?;

    let settings = read_settings()?;
    commands::install(&settings);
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

    let sshd = sshd::start(&settings)?;
    let link_layer_events = addresses::DeviceEvents::open()?;
    if settings.driver {
        load_driver()?;
    }
    let for_events = settings.clone();
    thread::Builder::new().spawn(move || link_layer_events.follow(&for_events))?;
    sshd.wait();
    // The host's connection waits in the listener's queue until the agent has started.
    let listener = server::AgentListener::bind(&settings)?;
    progress::report("ready")?;
    Ok(listener)
}

fn configure_network(settings: &GuestSettings) -> Result<()> {
    write_value("/proc/sys/net/ipv6/conf/default/accept_dad", "0")?;
    if settings.adapters.len() > 1 {
        // By default, every netdev that hears an ARP request answers it, for any of the guest's
        // addresses. A peer could then send one adapter's RDMA packets to another, which drops them.
        write_value("/proc/sys/net/ipv4/conf/all/arp_ignore", "1")?;
        // A request must likewise carry an address of the netdev that sends it.
        write_value("/proc/sys/net/ipv4/conf/all/arp_announce", "2")?;
    }
    Interface::named("lo")?.set_up(None)?;
    // The kernel named the virtio interfaces eth0 and eth1, in PCI order. Renaming them frees those
    // names for the adapters.
    let management = Interface::named("eth0")?.rename("mgmt0")?;
    management.set_up(None)?;
    management.add_address(server::GUEST_ADDRESS.into())?;
    if let Some(address) = settings.virtio_address {
        let link = Interface::named("eth1")?.rename("virtio0")?;
        link.set_up(Some(addresses::MTU))?;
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
        Some(code) if code == i32::from(load::NO_LINK) => progress::report("unlinked"),
        _ => bail!("cnuas-load failed ({status})"),
    }
}

/// Reaps orphans, and restarts the agent if it ends, as it does after `kill -KILL -1`.
fn supervise(listener: &server::AgentListener) {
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
