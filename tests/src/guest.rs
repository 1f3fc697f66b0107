// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Runs commands in one guest, and knows the guest's addresses.

use std::process::Command;

use anyhow::{ensure, Context, Result};
use serde_json::Value;

use crate::{kernel_log, Host, Output, Process};

const PORT: &str = "/sys/class/infiniband/cnuas0/ports/1";

/// One guest of a running lab.
#[derive(Clone, Copy)]
pub struct Guest<'a> {
    host: &'a Host,
    /// 1 for `vm-a`, 2 for `vm-b`, and so on. Each of the guest's addresses ends in this number.
    number: u8,
}

/// How to tell that a server is ready.
#[derive(Clone, Copy)]
pub enum Listens {
    /// The server listens on this TCP port.
    Tcp(u16),
    /// The server listens on an rdma_cm id.
    RdmaCm,
}

impl Listens {
    /// A shell command that succeeds once the server is listening.
    pub fn condition(self) -> String {
        match self {
            Self::Tcp(port) => format!("grep ':{port:04X} 0*:0000 0A' /proc/net/tcp*"),
            Self::RdmaCm => "rdma resource show cm_id | grep LISTEN".to_owned(),
        }
    }
}

/// A server that is ready for its client.
pub struct Server(Process);

impl Server {
    /// Runs the client's `command` in `guest`, and waits until client and server have succeeded.
    /// Returns their outputs, the client's first.
    pub fn with_client(self, guest: Guest, command: &str) -> Result<[Output; 2]> {
        guest.start(command)?.succeed_with(self.0)
    }
}

impl<'a> Guest<'a> {
    /// A guest of the lab on `host`. `vm-a` has the number 1.
    pub fn new(host: &'a Host, number: u8) -> Self {
        Self { host, number }
    }

    /// The guest's name, such as `vm-a`.
    pub fn name(self) -> String {
        format!("vm-{}", char::from(b'a' + self.number - 1))
    }

    /// The adapter's IPv4 address.
    pub fn ipv4(self) -> String {
        format!("192.0.2.{}", self.number)
    }

    /// The adapter's IPv6 address.
    pub fn ipv6(self) -> String {
        format!("2001:db8::{:x}", self.number)
    }

    /// The adapter's permanent MAC address.
    pub fn mac(self) -> String {
        format!("02:43:4e:00:00:{:02x}", self.number)
    }

    /// The guest's address on the virtio-net link that joins it directly to another guest.
    pub fn virtio_address(self) -> String {
        format!("198.51.100.{}", self.number)
    }

    /// Builds the `cnuas vm exec` command that runs `words` in the guest.
    pub fn exec(self, words: &[&str]) -> Command {
        let mut command = self.host.cnuas(&format!("vm exec {} --", self.name()));
        command.args(words);
        command
    }

    /// Starts a shell script in the guest. The script stops at the first command that fails.
    pub fn start(self, script: &str) -> Result<Process> {
        Process::start(&mut self.exec(&["sh", "-ec", script]))
    }

    /// Runs a script to its end. A non-zero exit status is not an error.
    pub fn attempt(self, script: &str) -> Result<Output> {
        self.start(script)?.finish()
    }

    /// Runs a script, which must succeed, and returns its standard output.
    pub fn run(self, script: &str) -> Result<String> {
        self.start(script)?.succeed()
    }

    /// Runs a script that prints JSON.
    pub fn json(self, script: &str) -> Result<Value> {
        let text = self.run(script)?;
        serde_json::from_str(&text).with_context(|| format!("`{script}` printed {text}"))
    }

    /// Waits until the shell command `condition` succeeds.
    pub fn wait_until(self, condition: &str) -> Result<()> {
        self.run(&format!("until {condition}; do sleep 0.03; done"))?;
        Ok(())
    }

    /// Starts a server with the shell command `command`, and waits until it listens. The shell
    /// `exec`s the command, so it must be a single program.
    pub fn serve(self, listens: Listens, command: &str) -> Result<Server> {
        let condition = listens.condition();
        let mut exec = self.exec(&["sh", "-c", include_str!("serve.sh"), &condition]);
        let mut process = Process::start(exec.arg(command))?;
        process.wait_for("ready to serve")?;
        Ok(Server(process))
    }

    /// Waits until `device` has a GID for an IPv4 address, and returns that GID's index.
    pub fn gid_index(self, device: &str, address: &str) -> Result<u8> {
        let [a, b, c, d] = address.parse::<std::net::Ipv4Addr>()?.octets();
        let file = self.run(&format!(
            "cd /sys/class/infiniband/{device}/ports/1/gids
             until grep -ls ':ffff:{a:02x}{b:02x}:{c:02x}{d:02x}$' ?; do sleep 0.03; done"
        ))?;
        let index = file.trim().parse();
        index.with_context(|| format!("{address} is in these GIDs: {file}"))
    }

    /// An attribute of `cnuas0`'s port in sysfs, such as `link_layer` or `pkeys/0`.
    pub fn port_attribute(self, name: &str) -> Result<String> {
        Ok(self.run(&format!("cat {PORT}/{name}"))?.trim().to_owned())
    }

    /// Waits until the port's sysfs attribute `name` contains `text`.
    pub fn wait_for_port(self, name: &str, text: &str) -> Result<()> {
        self.wait_until(&format!("grep -sF '{text}' {PORT}/{name}"))
    }

    /// The LID of the guest's InfiniBand port.
    pub fn lid(self) -> Result<u16> {
        let lid = self.port_attribute("lid")?;
        Ok(u16::from_str_radix(lid.trim_start_matches("0x"), 16)?)
    }

    /// Waits until the guest's InfiniBand port is active, and IPoIB can be used.
    pub fn wait_for_infiniband(self) -> Result<()> {
        self.wait_until(&format!(
            "grep -s ACTIVE {PORT}/state && grep -sx 1 /sys/class/net/ib0/carrier &&
             ip address show ib0 | grep -F {}",
            self.ipv6()
        ))
    }

    /// Reads and clears the kernel's log, so that expected faults do not fail the test. Each fault
    /// in the log must contain `text`.
    pub fn excuse_faults(self, text: &str) -> Result<()> {
        let log = Process::start(&mut self.exec(kernel_log::TAKE))?.succeed()?;
        let faults = kernel_log::faults(&log);
        ensure!(faults.iter().all(|line| line.contains(text)), "{log}");
        Ok(())
    }

    /// Adds the Soft-RoCE device `rxe0` on `netdev`, and waits until its port is active.
    pub fn add_soft_roce(self, netdev: &str) -> Result<()> {
        self.run(&format!(
            "modprobe rdma_rxe; rdma link add rxe0 type rxe netdev {netdev}"
        ))?;
        self.wait_until("grep ACTIVE /sys/class/infiniband/rxe0/ports/1/state")
    }
}
