// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Commands in guests, through OpenSSH.
//!
//! A key exchange is slow under emulation, so each guest has one lasting connection that all
//! commands share. ssh runs in the guest's folder, so its options hold no path that needs quoting.

use std::ffi::{OsStr, OsString};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::process::Command;

use anyhow::{ensure, Context, Result};
use fs_err as fs;
use rustix::net::{sendmsg, SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use crate::files::unless_absent;
use crate::guest::{Guest, BOOT_TIMEOUT};
use crate::lab::Lab;
use crate::manifest::Manifest;
use crate::shortage::{self, Shortage};
use crate::{interrupt, qemu};

/// The whole line is one argument of the guest's shell, and Linux allows 128 KiB for one.
const MAX_LINE_BYTES: usize = 100_000;

/// The socket of the shared connection. It appears once the guest has accepted the key.
const SHARED_SOCKET: &str = "shared.sock";

const OPTIONS: &[&str] = &[
    "User=root",
    "BatchMode=yes",
    "LogLevel=ERROR",
    "IdentityFile=../key",
    "IdentityAgent=none",
    "UserKnownHostsFile=../known_hosts",
    "GlobalKnownHostsFile=none",
    "UpdateHostKeys=no",
    // The fastest under emulation.
    "Ciphers=aes128-gcm@openssh.com",
    // ssh cannot connect to a UNIX socket by itself.
    "ProxyCommand=\"$CNUAS_EXECUTABLE\" connect",
    "ProxyUseFdpass=yes",
    // A probe also reveals a guest that was reset: it answers that it knows no such connection.
    "ServerAliveInterval=5",
    "ServerAliveCountMax=24",
];

/// Makes the lab's key.
pub fn make_key(manifest: &Manifest, lab: &Lab) -> Result<()> {
    let mut keygen = manifest.ssh_keygen.command();
    keygen.args(["-q", "-t", "ed25519", "-N", "", "-C", "cnuas", "-f"]);
    let output = lab.mark()?.put_on(&mut keygen).arg(lab.key()).output();
    let output = output.context("cannot run ssh-keygen")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = complaint.trim_end();
    ensure!(output.status.success(), "ssh-keygen failed: {complaint}");
    let public_key = fs::read_to_string(lab.key().with_extension("pub"))?;
    let known_hosts = lab.folder().join("known_hosts");
    Ok(fs::write(known_hosts, format!("* {public_key}"))?)
}

/// The line that makes a guest's shell run `command` with its arguments intact.
pub fn command_line(command: &[OsString]) -> Result<OsString> {
    let words = shlex::bytes::try_join(command.iter().map(|word| word.as_bytes()))?;
    ensure!(
        words.len() <= MAX_LINE_BYTES,
        "the command is {} bytes long and the limit is {MAX_LINE_BYTES}; pass data on standard input",
        words.len()
    );
    Ok(OsString::from_vec(
        [b". /usr/lib/cnuas/exec ", words.as_slice()].concat(),
    ))
}

/// An ssh command for one guest, still without its destination.
pub struct Ssh {
    command: Command,
    destination: String,
}

impl Ssh {
    fn new(manifest: &Manifest, guest: &Guest) -> Self {
        let mut command = manifest.ssh.command();
        command.current_dir(guest.folder());
        command.env("CNUAS_EXECUTABLE", &manifest.executable);
        command.env("SHELL", "/bin/sh").env_remove("CNUAS_LAB");
        command.args(["-F", "none", "-S", SHARED_SOCKET]);
        command.args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        let destination = guest.name().to_string();
        Self {
            command,
            destination,
        }
    }

    /// Waits until the guest has booted and its shared connection stands.
    pub fn connect(manifest: &Manifest, guest: &Guest) -> Result<Self> {
        let mut link = Link::new(guest);
        interrupt::wait_until(BOOT_TIMEOUT, || link.advance(manifest))
            .map_err(|cause| guest.failure("cannot be reached", &cause))
            .map_err(|error| shortage::explain(error, Shortage::of(guest.lab)))?;
        Ok(Self::new(manifest, guest))
    }

    /// Runs a [`command_line`].
    pub fn exec(mut self, line: &OsStr) -> Command {
        self.command.args(["-T", &self.destination]).arg(line);
        self.command
    }

    pub fn shell(mut self) -> Command {
        self.command.arg(&self.destination);
        self.command
    }

    fn shared_connection(mut self) -> Command {
        self.command.args(["-M", "-N", &self.destination]);
        self.command
    }
}

/// The making of a guest's shared connection, in steps that do not block.
pub struct Link<'a> {
    pub guest: &'a Guest<'a>,
    attempts: u8,
}

impl<'a> Link<'a> {
    /// An attempt can meet an sshd that is just starting, or a guest that is just being reset.
    const MAX_ATTEMPTS: u8 = 20;

    pub fn new(guest: &'a Guest) -> Self {
        Self { guest, attempts: 0 }
    }

    /// Whether the connection stands. Starts it if the guest has booted and nobody else has.
    pub fn advance(&mut self, manifest: &Manifest) -> Result<bool> {
        let guest = self.guest;
        let _lock = guest.lock()?;
        if !guest.has_booted()? {
            return Ok(false);
        }
        let socket = guest.folder().join(SHARED_SOCKET);
        if guest.connection().running().is_some() {
            return Ok(socket.exists());
        }
        ensure!(self.attempts < Self::MAX_ATTEMPTS, "ssh failed");
        self.attempts += 1;
        unless_absent(fs::remove_file(socket))?;
        let command = Ssh::new(manifest, guest).shared_connection();
        guest.connection().spawn(command, &guest.lab.mark()?)?;
        Ok(false)
    }
}

/// The `ProxyCommand`: connects to the guest and hands the socket to ssh, through standard output.
pub fn pass_connection() -> Result<()> {
    let socket = UnixStream::connect(qemu::SSH_SOCKET).context("cannot connect to QEMU")?;
    let fds = [socket.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    let data = [IoSlice::new(&[0])];
    sendmsg(io::stdout(), &data, &mut control, SendFlags::empty())?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_of_every_argument_survives_the_shell() {
        let tricky = [
            "", " ", "a b", "$(x)", "`x`", "'\"", "*", "~", "{a,b}", "#", "a=b", "\\\n",
        ];
        let mut words: Vec<OsString> = tricky.map(OsString::from).into();
        words.extend((1..=255).map(|byte| OsString::from_vec(vec![byte])));
        words.push(OsString::from_vec((1..=255).collect()));

        // A function named `.` stands in for the guest's script, and prints what it would get.
        let mut script = OsString::from(".() { shift; printf '%s\\0' \"$@\"; }; ");
        script.push(command_line(&words).unwrap());
        let output = Command::new("bash").arg("-c").arg(script).output().unwrap();
        let expected = words.iter().map(|word| [word.as_bytes(), b"\0"].concat());
        assert_eq!(output.stdout, expected.collect::<Vec<_>>().concat());
    }

    #[test]
    fn a_line_past_the_limit_is_refused() {
        let line = |bytes| command_line(&["x".repeat(bytes).into()]);
        assert!(line(MAX_LINE_BYTES).is_ok());
        let error = line(MAX_LINE_BYTES + 1).unwrap_err();
        assert!(error.to_string().contains("the limit is 100000"));
    }
}
