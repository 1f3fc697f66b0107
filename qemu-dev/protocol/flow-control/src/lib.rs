// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Link-level flow control and arbitration: decides which of a link's eight lanes may send next. A
//! lane is an Ethernet priority or an InfiniBand virtual lane. Adapters and switch ports both use
//! this code.
//!
//! - [`Credits`] is InfiniBand's flow control: a lane sends only what the receiver has room for.
//! - [`Pauses`] is Ethernet's priority-based flow control: a lane stops when the receiver asks.
//! - [`Arbiter`] picks one of the lanes that have a frame and may send it.
//!
//! The two ends of a link share no state and exchange only frames, so they behave the same in one
//! process as across a socket. Start with `credits.rs`. `tests/link.rs` shows all three in use.

mod arbiter;
mod credits;
mod pauses;

pub use arbiter::{Arbiter, Shares};
pub use credits::{Credits, LANE_BUFFER};
pub use pauses::{Pauses, LONGEST_PAUSE, QUANTUM};
