// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Debugging programs in a lab: why things have failed, traces of requests, and injected faults.

mod explain;
mod inject;
mod trace;

pub use explain::{parse_since, Explanations, VendorError};
pub use inject::GuestInjection;
pub use trace::{Trace, Tracer};

use cnuas_management_protocol::Error;

use crate::Result;

/// The answer of an adapter, or `None` if its guest is down and so has none.
fn unless_down<T>(answer: Result<T, Error>) -> Result<Option<T>> {
    match answer {
        Err(Error::Refused(_)) => Ok(None),
        answer => Ok(Some(answer?)),
    }
}
