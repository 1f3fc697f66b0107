// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Turns a user's command-line [`options`] and [`lab_file`] into the [`plan`] of a lab.

pub mod adapter;
pub mod cnuaslink;
pub mod generate;
pub mod gpu;
pub mod graph;
pub mod host;
pub mod kernel;
pub mod lab_file;
mod live;
pub mod names;
pub mod options;
pub mod plan;
pub mod ranges;
pub mod root;
pub mod startup;
mod subnets;
