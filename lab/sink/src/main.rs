// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The program with which a guest receives the flows of simulated hosts. A lab starts it in each
//! guest that a workload sends to.
//!
//! It accepts every connection to its port, and answers with the address, key and length of one
//! buffer. The hosts then write into that buffer, and the program has nothing more to do.

#[allow(unsafe_code)]
mod rdmacm;

use std::collections::HashMap;
use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, ExitCode, Stdio};

use rdmacm::{Event, Listener};

/// This is `SINK_PORT` of `cnuas-scenario`.
const PORT: u16 = 18_600;
const BUFFER_BYTES: u32 = 1 << 20;
/// The argument with which the program runs itself in the background.
const SERVE: &str = "--serve";

fn main() -> ExitCode {
    let outcome = match env::args_os().nth(1) {
        Some(argument) if argument == SERVE => serve(),
        _ => start(),
    };
    outcome.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "cnuas-sink: {error}");
        ExitCode::FAILURE
    })
}

/// Starts the server, and returns once that listens.
fn start() -> io::Result<()> {
    let mut server = Command::new(env::current_exe()?)
        .arg(SERVE)
        .stdout(Stdio::piped())
        .spawn()?;
    let line = server
        .stdout
        .take()
        .and_then(|out| BufReader::new(out).lines().next());
    line.ok_or(io::Error::other("the server did not start"))?
        .map(drop)
}

fn serve() -> io::Result<()> {
    let listener = Listener::new(PORT, BUFFER_BYTES)?;
    writeln!(io::stdout(), "listening")?;
    let mut connections = HashMap::new();
    loop {
        match listener.next_event()? {
            Event::Request(mut connection) => match connection.accept() {
                Ok(()) => _ = connections.insert(connection.key(), connection),
                Err(error) => {
                    _ = writeln!(io::stderr(), "cnuas-sink: cannot accept a flow: {error}")
                }
            },
            Event::Ended(key) => _ = connections.remove(&key),
            Event::Other => {}
        }
    }
}
