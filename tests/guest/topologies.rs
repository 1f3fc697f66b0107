// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Labs from files.

use crate::suite::Suite;

pub fn add(_suite: &mut Suite) {}
