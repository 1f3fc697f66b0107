// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The server's limits. `docs/api.md` lists them for users.

use std::time::Duration;

/// The connections that are served at once. Further ones are refused.
pub const CONNECTIONS: usize = 128;
/// The longest request line with its headers.
pub const HEAD_BYTES: usize = 16 << 10;
/// How long a connection may take to send that, or stay idle.
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client may take to send a body, and how long it may leave an answer unread.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest JSON body. It has room for a lab file of 1 MiB, with its escapes.
pub const JSON_BYTES: usize = 2 << 20;
/// The most that one request copies into or out of a guest.
pub const FILE_BYTES: usize = 1 << 30;
/// The longest message to a terminal.
pub const TERMINAL_MESSAGE_BYTES: usize = 1 << 20;

/// The short calls that run at once; further ones wait. With [`STREAMS`] and [`RUNNING_JOBS`], this
/// leaves some of a daemon's 64 connections to the command.
pub const CALLS: usize = 8;
/// The streams, terminals, commands and waits that run at once. Further ones are refused.
pub const STREAMS: usize = 32;
/// The pieces of a stream that wait for its client. Its producer then stops, and asks the lab for
/// nothing more.
pub const STREAM_BACKLOG: usize = 4;
/// The shortest interval of streamed counters.
pub const SHORTEST_COUNTER_INTERVAL: Duration = Duration::from_millis(100);
/// The longest command, recording, trace or wait.
pub const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// The most that is kept of each output of a command.
pub const OUTPUT_BYTES: usize = 1 << 20;

/// The jobs that run at once.
pub const RUNNING_JOBS: usize = 8;
/// The jobs that are remembered after their end, with their results.
pub const ENDED_JOBS: usize = 32;
/// The most that is kept of a job's log.
pub const JOB_LOG_BYTES: usize = 32 << 10;
