// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a user asks of a lab, in [`options`] or in a [`lab_file`], and the [`plan`] that follows.

pub mod lab_file;
pub mod names;
pub mod options;
pub mod plan;
