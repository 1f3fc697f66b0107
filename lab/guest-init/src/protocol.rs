// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The messages between the host and a guest's agent.
//!
//! One stream carries all commands, each on a channel of its own. A frame is the payload's length
//! (4 bytes), the channel (8), the kind of message (1) and the payload. Numbers are little-endian.
//!
//! On each channel and in each direction, at most [`WINDOW`] chunks of data are unacknowledged.
//! Each side therefore has room for all that can arrive, and never stops reading the stream. A
//! command whose output nobody reads holds up no other command.

use std::io::{self, Read};

use anyhow::{bail, ensure, Result};

use crate::job::{Job, WindowSize};

/// The agent's TCP port. Only root can listen on it.
pub const PORT: u16 = 23;
/// The most data that one message carries.
pub const CHUNK_BYTES: usize = 32 * 1024;
/// How many chunks may be unacknowledged.
pub const WINDOW: usize = 4;

/// Enough for a job with the longest command and the largest environment.
const MAX_PAYLOAD_BYTES: usize = 512 * 1024;

/// Tells one command's messages from another's.
pub type Channel = u64;

/// The channel of the relay's own pings, which no job has.
pub const PING_CHANNEL: Channel = 0;

/// A message from the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Asks for [`Reply::Pong`].
    Ping,
    /// Starts the channel's job.
    Run(Job),
    /// A chunk of standard input.
    Input(Vec<u8>),
    /// Standard input has ended.
    InputEnd,
    /// Acknowledges one chunk of either output.
    OutputTaken,
    /// The terminal's size has changed.
    Resize(WindowSize),
    /// The client has gone.
    Close,
}

/// A message from the guest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// Answers [`Request::Ping`]. The agent also sends one on [`PING_CHANNEL`] as it starts each job.
    Pong,
    /// A chunk of standard output, or of the terminal's.
    Stdout(Vec<u8>),
    /// A chunk of standard error.
    Stderr(Vec<u8>),
    /// Acknowledges one chunk of input.
    InputTaken,
    /// The job has ended with this status, as a shell would give it, and all its output is sent.
    Exit(u8),
    /// The job could not be started or followed, for this reason.
    Failed(String),
}

/// A [`Request`] or a [`Reply`].
pub trait Message: Sized {
    /// Appends the payload to `out`, and returns the kind.
    fn write_payload(&self, out: &mut Vec<u8>) -> u8;

    /// The opposite of [`Message::write_payload`].
    fn parse(kind: u8, payload: &[u8]) -> Result<Self>;

    /// The message as a frame.
    fn frame(&self, channel: Channel) -> Vec<u8> {
        let mut payload = Vec::new();
        let kind = self.write_payload(&mut payload);
        // A payload too long for the length field gets a length that the receiver refuses.
        let length = u32::try_from(payload.len()).unwrap_or(u32::MAX);
        [
            &length.to_le_bytes()[..],
            &channel.to_le_bytes(),
            &[kind],
            &payload,
        ]
        .concat()
    }
}

impl Message for Request {
    fn write_payload(&self, out: &mut Vec<u8>) -> u8 {
        match self {
            Self::Ping => b'p',
            Self::Run(job) => {
                job.write(out);
                b'j'
            }
            Self::Input(data) => {
                out.extend_from_slice(data);
                b'i'
            }
            Self::InputEnd => b'e',
            Self::OutputTaken => b'a',
            Self::Resize(size) => {
                out.extend(size.to_bytes());
                b'r'
            }
            Self::Close => b'x',
        }
    }

    fn parse(kind: u8, payload: &[u8]) -> Result<Self> {
        Ok(match (kind, payload) {
            (b'p', []) => Self::Ping,
            (b'j', _) => Self::Run(Job::parse(payload)?),
            (b'i', _) => Self::Input(chunk(payload)?),
            (b'e', []) => Self::InputEnd,
            (b'a', []) => Self::OutputTaken,
            (b'r', &[a, b, c, d]) => Self::Resize(WindowSize::from_bytes([a, b, c, d])),
            (b'x', []) => Self::Close,
            _ => bail!(
                "no request is of kind {kind} and {} bytes long",
                payload.len()
            ),
        })
    }
}

impl Message for Reply {
    fn write_payload(&self, out: &mut Vec<u8>) -> u8 {
        let (kind, payload): (u8, &[u8]) = match self {
            Self::Pong => (b'P', &[]),
            Self::Stdout(data) => (b'O', data),
            Self::Stderr(data) => (b'E', data),
            Self::InputTaken => (b'A', &[]),
            Self::Exit(status) => (b'X', std::slice::from_ref(status)),
            Self::Failed(reason) => (b'F', reason.as_bytes()),
        };
        out.extend_from_slice(payload);
        kind
    }

    fn parse(kind: u8, payload: &[u8]) -> Result<Self> {
        Ok(match (kind, payload) {
            (b'P', []) => Self::Pong,
            (b'O', _) => Self::Stdout(chunk(payload)?),
            (b'E', _) => Self::Stderr(chunk(payload)?),
            (b'A', []) => Self::InputTaken,
            (b'X', &[status]) => Self::Exit(status),
            (b'F', _) => Self::Failed(String::from_utf8(chunk(payload)?)?),
            _ => bail!(
                "no reply is of kind {kind} and {} bytes long",
                payload.len()
            ),
        })
    }
}

pub(crate) fn chunk(payload: &[u8]) -> Result<Vec<u8>> {
    let length = payload.len();
    ensure!(
        (1..=CHUNK_BYTES).contains(&length),
        "a chunk is {length} bytes long"
    );
    Ok(payload.to_vec())
}

/// Cuts a stream into messages. If the caller takes all messages after each read, the buffer never
/// holds more than one frame and one read.
#[derive(Default)]
pub struct Decoder {
    bytes: Vec<u8>,
    /// How many of `bytes` have been decoded.
    used: usize,
}

impl Decoder {
    /// Reads once from `stream`. The end of the stream gives the error `UnexpectedEof`.
    pub fn read_from(&mut self, mut stream: impl Read) -> io::Result<()> {
        self.bytes.drain(..std::mem::take(&mut self.used));
        let mut buffer = [0; CHUNK_BYTES];
        match stream.read(&mut buffer)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            count => {
                self.bytes
                    .extend_from_slice(buffer.get(..count).unwrap_or_default());
                Ok(())
            }
        }
    }

    /// Reads from a blocking `stream` until there is a message, and ignores its channel.
    pub fn receive<M: Message>(&mut self, mut stream: impl Read) -> Result<M> {
        loop {
            if let Some((_, message)) = self.take()? {
                return Ok(message);
            }
            match self.read_from(&mut stream) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => result?,
            }
        }
    }

    /// The next message, if all of it has been read. After an error the stream is of no more use.
    pub fn take<M: Message>(&mut self) -> Result<Option<(Channel, M)>> {
        let unused = self.bytes.get(self.used..).unwrap_or_default();
        let Some((&[a, b, c, d, channel @ .., kind], rest)) = unused.split_first_chunk::<13>()
        else {
            return Ok(None);
        };
        let length = usize::try_from(u32::from_le_bytes([a, b, c, d]))?;
        ensure!(
            length <= MAX_PAYLOAD_BYTES,
            "a frame is {length} bytes long"
        );
        let Some((payload, rest)) = rest.split_at_checked(length) else {
            return Ok(None);
        };
        let message = M::parse(kind, payload)?;
        self.used = self.bytes.len() - rest.len();
        Ok(Some((Channel::from_le_bytes(channel), message)))
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;

    use super::*;
    use crate::job::Program;

    #[test]
    fn every_byte_of_every_argument_survives_however_the_stream_is_cut() {
        let every_byte = OsString::from_vec((1..=255).collect());
        let request = Request::Run(Program::Words(vec!["".into(), every_byte, "".into()]).into());
        let stream = [request.frame(7), Request::Close.frame(u64::MAX)].concat();
        for size in 1..=stream.len() {
            let (mut decoder, mut messages) = (Decoder::default(), Vec::new());
            for piece in stream.chunks(size) {
                decoder.read_from(piece).unwrap();
                messages.extend(std::iter::from_fn(|| decoder.take().unwrap()));
            }
            assert_eq!(messages, [(7, request.clone()), (u64::MAX, Request::Close)]);
        }
    }

    #[test]
    fn a_frame_that_is_too_long_is_refused_from_its_header() {
        let mut decoder = Decoder::default();
        decoder.read_from(&[0xff; 13][..]).unwrap();
        let error = decoder.take::<Reply>().unwrap_err();
        assert_eq!(error.to_string(), "a frame is 4294967295 bytes long");
    }
}
