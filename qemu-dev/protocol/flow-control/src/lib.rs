// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What an adapter and a switch port do alike to decide which lane may send next. Between the two
//! pass only frames, so they work the same in one process and across a socket.

mod arbiter;
mod credits;
mod pauses;

pub use arbiter::{Arbiter, Shares};
pub use credits::{Credits, LANE_BUFFER};
pub use pauses::{Pauses, LONGEST_PAUSE, QUANTUM};
