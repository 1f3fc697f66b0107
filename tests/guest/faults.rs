// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Links that fail.

use crate::suite::Suite;

pub fn add(_suite: &mut Suite) {}
