// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Rates, buffers, PFC, ETS and ECN.

use crate::suite::Suite;

pub fn add(_suite: &mut Suite) {}
