// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The stream between the host and a guest's agent, read as either end reads it.
//!
//! Encoding the decoded messages must give the input again, however the stream is cut into reads.
//! The parsers of init's files get the same input, and only must not panic.

use std::iter;

use cnuas_guest_init::agent::login::Login;
use cnuas_guest_init::job::{Job, JobEnvironment, JobOutcome, Program, WindowSize};
use cnuas_guest_init::protocol::{Decoder, Message, Reply, Request};
use cnuas_guest_init::settings::GuestSettings;

use crate::RequestCounts;

/// The lowest bit of the first byte says which end is reading. Its other bits give the length of
/// each read.
pub fn run(input: &[u8]) -> RequestCounts {
    let text = String::from_utf8_lossy(input);
    let _ = (text.parse::<GuestSettings>(), Login::parse(&text, &text));
    match input {
        [choice, stream @ ..] if choice % 2 == 0 => decode::<Request>(stream, choice / 2),
        [choice, stream @ ..] => decode::<Reply>(stream, choice / 2),
        [] => RequestCounts::default(),
    }
}

fn decode<M: Message>(stream: &[u8], more_per_read: u8) -> RequestCounts {
    let (mut decoder, mut counts, mut unmatched) =
        (Decoder::default(), RequestCounts::default(), stream);
    for piece in stream.chunks(usize::from(more_per_read) + 1) {
        decoder.read_from(piece).unwrap();
        for result in iter::from_fn(|| decoder.take::<M>().transpose()) {
            counts.count(result.is_ok());
            let Ok((channel, message)) = result else {
                return counts;
            };
            unmatched = unmatched.strip_prefix(&*message.frame(channel)).unwrap();
        }
    }
    counts
}

pub fn seeds() -> Vec<Vec<u8>> {
    let size = WindowSize {
        rows: 24,
        columns: 80,
    };
    let requests = [
        Request::Ping,
        Request::Run(Program::Words(vec!["echo".into(), "".into()]).into()),
        Request::Run(Job {
            program: Program::ShellLine("echo $A".into()),
            environment: JobEnvironment {
                variables: vec![("A".into(), "b=c".into())],
                folder: "/tmp".into(),
            },
            terminal: Some(size),
            outlives_client: true,
        }),
        Request::Input(b"input".into()),
        Request::InputEnd,
        Request::OutputTaken,
        Request::Resize(size),
        Request::Close,
        Request::Answer(JobOutcome {
            status: 1,
            stdout: b"out".into(),
            stderr: b"error".into(),
        }),
    ];
    let replies = [
        Reply::Pong,
        Reply::Stdout(b"out".into()),
        Reply::Stderr(b"error".into()),
        Reply::InputTaken,
        Reply::Exit(3),
        Reply::Failed("why".into()),
        Reply::Call(vec!["switch".into(), "".into()]),
    ];
    vec![
        [vec![12], requests.map(|it| it.frame(1)).concat()].concat(),
        [vec![13], replies.map(|it| it.frame(2)).concat()].concat(),
    ]
}
