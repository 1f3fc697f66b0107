// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How one guest's `ssh` is let in by another guest's agent.
//!
//! The client sends the lab's key, which only root can read, and the agent replies with one byte.
//! The client then speaks the host's protocol. The key travels unencrypted, but only to a port that
//! init holds from boot on, and over a network that only root and the host can watch.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use cnuas_guest_init::protocol::PORT;

/// All guests of a lab have the same key here.
const KEY: &str = "/etc/ssh/ssh_host_ed25519_key";
const WELCOME: [u8; 1] = *b"+";
/// How long an agent waits for more of the key.
const KEY_TIMEOUT: Duration = Duration::from_secs(60);
/// How many connections from guests an agent holds at once, with those that have not sent the key.
pub const MAX_CONNECTIONS: usize = 256;

fn read_key() -> Result<Vec<u8>> {
    let key = match fs::read(KEY) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("only root can reach other guests")
        }
        key => key.with_context(|| format!("cannot read {KEY}"))?,
    };
    ensure!(!key.is_empty(), "{KEY} is empty");
    Ok(key)
}

/// Connects to the agent at `address`, and returns once it takes jobs.
pub fn connect(address: IpAddr, timeout: Option<Duration>) -> Result<TcpStream> {
    let (key, address) = (read_key()?, SocketAddr::new(address, PORT));
    let mut agent = match timeout {
        Some(timeout) => TcpStream::connect_timeout(&address, timeout)?,
        None => TcpStream::connect(address)?,
    };
    agent.set_nodelay(true)?;
    agent.set_read_timeout(timeout)?;
    match agent
        .write_all(&key)
        .and_then(|()| agent.read_exact(&mut [0]))
    {
        Ok(()) => {}
        Err(error) if error.kind() == ErrorKind::WouldBlock => bail!("its agent does not answer"),
        Err(_) => bail!("it has {MAX_CONNECTIONS} connections already, or another key in {KEY}"),
    }
    agent.set_read_timeout(None)?;
    Ok(agent)
}

/// Fails unless `client` sends the lab's key.
pub fn admit(mut client: &TcpStream) -> Result<()> {
    let key = read_key()?;
    let mut offered = vec![0; key.len()];
    client.set_read_timeout(Some(KEY_TIMEOUT))?;
    client.read_exact(&mut offered)?;
    // Compare every byte, so that the time taken does not show how many were right.
    let difference = key.iter().zip(offered).fold(0, |sum, (a, b)| sum | (a ^ b));
    ensure!(difference == 0, "the key is wrong");
    client.set_read_timeout(None)?;
    Ok(client.write_all(&WELCOME)?)
}
