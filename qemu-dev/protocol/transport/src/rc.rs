// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The reliable connection services, RC and XRC.
//!
//! An RC queue pair has two halves. The requester sends the queue pair's own requests and awaits
//! the responses. The responder executes the peer's requests. They share no state, but an error in
//! either fails the whole queue pair. An XRC initiator uses only the requester, and an XRC target
//! only the responder.

mod atomics;
mod placement;
mod requester;
mod responder;
mod responses;
mod window;

pub(crate) use requester::Requester;
pub(crate) use responder::Responder;
pub(crate) use window::WindowPool;
