// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The reliable connection services, RC and XRC.
//!
//! An RC queue pair has a requester, which sends its own requests and awaits the responses, and a
//! responder, which executes the peer's. The two share nothing but their fate. An XRC
//! initiator uses only the first, and an XRC target only the second.

mod atomics;
mod placement;
mod requester;
mod responder;
mod responses;
mod window;

pub(crate) use requester::Requester;
pub(crate) use responder::Responder;
pub(crate) use window::WindowPool;
