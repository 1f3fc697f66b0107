// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Peers that join a lab from outside.

use crate::suite::Suite;

pub fn add(_suite: &mut Suite) {}
