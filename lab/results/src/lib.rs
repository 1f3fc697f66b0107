// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a simulation or a recording produces, and the files that it is written to.
//!
//! A [`Series`] holds the ports' counters over time. [`job`] is how the lab library talks to the
//! simulator, which is a program of its own so that it can be optimised.

mod files;
pub mod job;
mod plot;
mod port_interval;
mod series;

pub use files::ResultFolder;
pub use plot::{draw, Chart, Line};
pub use port_interval::{PortHistory, PortInterval};
pub use series::Series;
