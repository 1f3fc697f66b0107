// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The built-in subnet manager, and OpenSM.

use crate::suite::Suite;

pub fn add(_suite: &mut Suite) {}
