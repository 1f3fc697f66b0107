// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The messages between the host and a guest's agent.
//!
//! One stream carries all commands, each on a channel of its own. A frame is the payload's length
//! (4 bytes), the channel (8), the kind of message (1) and the payload. Numbers are little-endian.
//!
//! On each channel and in each direction, at most [`WINDOW`] chunks of data are unacknowledged.
//! Each side therefore has room for all that can arrive, and never stops reading the stream. A
//! command whose output nobody reads holds up no other command.
//!
//! One kind of exchange starts in the guest: a *call* asks the host to run `cnuas switch fault`.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

use anyhow::{bail, ensure, Context, Result};

use crate::job::{Job, JobOutcome, WindowSize};

/// The agent's TCP port. Only root can listen on it.
pub const PORT: u16 = 23;
/// The most data that one message carries.
pub const CHUNK_BYTES: usize = 32 * 1024;
/// How many chunks may be unacknowledged.
pub const WINDOW: usize = 4;
/// The most that a call's arguments may take, counting one more byte for each.
pub const MAX_CALL_BYTES: usize = 4096;
/// The most that the two outputs in a call's answer may take.
pub const MAX_ANSWER_BYTES: usize = 256 * 1024;

/// Enough for a job with the longest command and the largest environment.
const MAX_PAYLOAD_BYTES: usize = 512 * 1024;

/// Tells one command's messages from another's.
pub type Channel = u64;

/// The channel of the relay's own pings, which no job has.
pub const PING_CHANNEL: Channel = 0;
/// The channel of calls and their answers. The agent sends one call at a time.
pub const CALL_CHANNEL: Channel = Channel::MAX;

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
    /// Answers [`Reply::Call`].
    Answer(JobOutcome),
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
    /// A program in the guest has run `cnuas` with these arguments.
    Call(Vec<OsString>),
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
            Self::Answer(outcome) => {
                let stdout_bytes = u32::try_from(outcome.stdout.len()).unwrap_or(u32::MAX);
                out.push(outcome.status);
                out.extend(stdout_bytes.to_le_bytes());
                out.extend_from_slice(&outcome.stdout);
                out.extend_from_slice(&outcome.stderr);
                b'n'
            }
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
            (b'n', &[status, a, b, c, d, ref outputs @ ..]) => {
                let outputs =
                    outputs.split_at_checked(u32::from_le_bytes([a, b, c, d]).try_into()?);
                let (stdout, stderr) = outputs.context("an answer is cut short")?;
                let (stdout, stderr) = (stdout.into(), stderr.into());
                Self::Answer(JobOutcome {
                    status,
                    stdout,
                    stderr,
                })
            }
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
            Self::Call(words) => {
                out.extend(
                    words
                        .iter()
                        .flat_map(|word| word.as_bytes().iter().chain(&[0])),
                );
                (b'C', &[])
            }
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
            (b'C', []) => Self::Call(Vec::new()),
            (b'C', [words @ .., 0]) if payload.len() <= MAX_CALL_BYTES => {
                let words = words.split(|&byte| byte == 0);
                Self::Call(words.map(|word| OsStr::from_bytes(word).into()).collect())
            }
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
