// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The TCP connections between ranks, which carry everything but data: a line of JSON for each
//! message.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::Serialize;

const MAX_MESSAGE: u64 = 64 << 10;

pub fn send(mut socket: &TcpStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

pub struct Connection {
    reader: BufReader<TcpStream>,
    /// What has come of a message when a read has timed out.
    line: Vec<u8>,
}

impl Connection {
    pub fn new(socket: TcpStream, timeout: Duration) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let connection = Self {
            reader: BufReader::new(socket),
            line: Vec::new(),
        };
        connection.set_timeout(timeout).map(|()| connection)
    }

    pub fn socket(&self) -> &TcpStream {
        self.reader.get_ref()
    }

    pub fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.socket().set_read_timeout(Some(timeout))?;
        self.socket().set_write_timeout(Some(timeout))
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        send(self.socket(), message)
    }

    /// After `ErrorKind::TimedOut`, this may be called again.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let room = MAX_MESSAGE - self.line.len() as u64;
        match self
            .reader
            .by_ref()
            .take(room)
            .read_until(b'\n', &mut self.line)
        {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(ErrorKind::TimedOut.into()),
            Err(error) => Err(error),
            Ok(_) if self.line.ends_with(b"\n") => {
                Ok(serde_json::from_slice(&std::mem::take(&mut self.line))?)
            }
            Ok(_) => Err(io::Error::new(
                ErrorKind::UnexpectedEof,
                "the connection has ended",
            )),
        }
    }
}
