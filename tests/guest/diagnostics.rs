// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! InfiniBand's diagnostic tools.

use crate::suite::Suite;

pub fn add(_suite: &mut Suite) {}
