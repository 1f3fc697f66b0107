// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! cuda

use cnuas_tests::suite::Suite;

pub fn add(_: &mut Suite) {}
