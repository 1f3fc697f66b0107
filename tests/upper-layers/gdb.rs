// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! QEMU's gdb stub. The SDK has no gdb, so the test speaks the remote protocol itself.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use cnuas_tests::suite::Suite;
use cnuas_tests::{checkout, Lab, Process};

use crate::ROCE;

pub fn add(suite: &mut Suite) {
    suite.add(ROCE, symbols_are_where_the_kernels_build_says);
}

struct Stub(BufReader<UnixStream>);

impl Stub {
    /// Sends a packet and returns the reply. Skips the stub's notice that the guest has stopped.
    fn ask(&mut self, request: &str) -> Result<String> {
        let checksum = request.bytes().fold(0, u8::wrapping_add);
        write!(self.0.get_mut(), "+${request}#{checksum:02x}")?;
        loop {
            let mut bytes = Vec::new();
            self.0.read_until(b'#', &mut bytes)?;
            let text = String::from_utf8(bytes)?;
            let (_, reply) = text.split_once('$').context("the stub has hung up")?;
            if !reply.starts_with('T') {
                return Ok(reply.trim_end_matches('#').into());
            }
        }
    }
}

fn address_of(lab: &Lab, symbol: &str) -> Result<String> {
    let mut build = lab.host().command(checkout("scripts/build-kernel"));
    let entry = Process::start(build.arg("full"))?.succeed()?;
    let map = fs::read_to_string(Path::new(entry.trim_end()).join("build/System.map"))?;
    let line = map
        .lines()
        .find(|line| line.ends_with(&format!(" {symbol}")));
    let address = line.and_then(|line| line.split(' ').next());
    Ok(address.context("System.map lacks the symbol")?.into())
}

fn symbols_are_where_the_kernels_build_says(lab: &Lab) -> Result<()> {
    let banner = address_of(lab, "linux_banner")?;
    let labs = lab.host().list("lab list")?;
    let folder = labs.first().and_then(|lab| lab["folder"].as_str());
    let socket = UnixStream::connect(Path::new(folder.context("no lab")?).join("vm-a/gdb.sock"))?;
    socket.set_read_timeout(Some(Duration::from_secs(200)))?;
    let mut stub = Stub(BufReader::new(socket));

    let memory = stub.ask(&format!("m{banner},5"))?;
    ensure!(
        memory == "4c696e7578",
        "linux_banner holds {memory}, and not \"Linux\""
    );
    ensure!(stub.ask("D")? == "OK", "the stub did not let the guest go");
    lab.a().run("true").map(drop)
}
