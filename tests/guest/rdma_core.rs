// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! rdma-core's own tests.

use crate::suite::Suite;

pub fn add(_: &mut Suite) {}
