// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Turns a user's command-line [`options`] and [`lab_file`] into the [`plan`] of a lab.

pub mod adapter;
pub mod gpu;
pub mod kernel;
pub mod lab_file;
pub mod names;
pub mod options;
pub mod plan;
pub mod root;
pub mod startup;
