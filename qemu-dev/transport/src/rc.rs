// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The reliable connection service.
//!
//! Each queue pair has a requester, which sends its own requests and awaits the responses, and a
//! responder, which executes the peer's. The two share nothing but their fate.

mod inbound;
mod reads;
mod request;
mod requester;
mod responder;

pub(crate) use requester::Requester;
pub(crate) use responder::Responder;
