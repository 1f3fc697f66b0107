// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Carries calls from programs in the guest to the host, and brings the answers back.
//!
//! The agent takes one call at a time. Other callers wait in the listener's queue.

use std::io::Write;
use std::mem;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use crate::protocol::{Decoder, Message, Reply, Request, CALL_CHANNEL};

/// How long a caller that does not read a long answer can hold up the agent.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
enum CallState {
    #[default]
    Idle,
    Reading(UnixStream, Decoder),
    AwaitingAnswer(UnixStream),
}

pub struct Calls<'a> {
    listener: Option<&'a UnixListener>,
    state: CallState,
}

impl<'a> Calls<'a> {
    /// Without a listener, there is never a call.
    pub fn new(listener: Option<&'a UnixListener>) -> Self {
        let state = CallState::Idle;
        Self { listener, state }
    }

    /// What to wait for before [`Calls::advance`].
    pub fn awaited(&self) -> Option<PollFd<'_>> {
        match &self.state {
            CallState::Idle => Some(PollFd::new(self.listener?, PollFlags::IN)),
            CallState::Reading(caller, _) => Some(PollFd::new(caller, PollFlags::IN)),
            CallState::AwaitingAnswer(_) => None,
        }
    }

    /// Acts on what `poll` has reported. Returns the call, once all of it has been read.
    pub fn advance(&mut self, events: PollFlags) -> Option<Reply> {
        match mem::take(&mut self.state) {
            CallState::Idle => {
                let (caller, _) = self.listener?.accept().ok()?;
                self.state = CallState::Reading(caller, Decoder::default());
            }
            // The caller has given up waiting, so its fault must not be set now.
            CallState::Reading(..) if events.contains(PollFlags::HUP) => {}
            CallState::Reading(caller, mut decoder) => {
                decoder.read_from(&caller).ok()?;
                match decoder.take().ok()? {
                    None => self.state = CallState::Reading(caller, decoder),
                    Some((_, call @ Reply::Call(_))) => {
                        self.state = CallState::AwaitingAnswer(caller);
                        return Some(call);
                    }
                    Some(_) => {}
                }
            }
            waiting @ CallState::AwaitingAnswer(_) => self.state = waiting,
        }
        None
    }

    /// Passes the host's answer on, unless the caller has gone.
    pub fn answer(&mut self, answer: &Request) {
        if let CallState::AwaitingAnswer(mut caller) = mem::take(&mut self.state) {
            let timed = caller.set_write_timeout(Some(WRITE_TIMEOUT));
            let _ = timed.and_then(|()| caller.write_all(&answer.frame(CALL_CHANNEL)));
        }
    }
}
