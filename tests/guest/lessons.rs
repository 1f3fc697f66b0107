// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The commands of the lessons.

use crate::suite::Suite;

pub fn add(_suite: &mut Suite) {}
