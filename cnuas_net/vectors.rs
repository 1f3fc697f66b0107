// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which MSI-X vector does what, besides `CNUAS_VECTOR_COMMAND`.

use crate::common::abi;
use core::ops::Range;

pub(crate) const ETHERNET: u32 = 1;
/// The vector of event queue N is the Nth of this range.
pub(crate) const EVENT_QUEUES: Range<u32> = 2..abi::CNUAS_VECTORS;
