// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! CnuasGPU in guests.

use crate::suite::Suite;

mod collectives;
mod driver;
mod lab;
mod link;
mod rdma;
mod runtime;
mod upheaval;

pub fn add(suite: &mut Suite) {
    lab::add(suite);
    runtime::add(suite);
    link::add(suite);
    collectives::add(suite);
    rdma::add(suite);
    driver::add(suite);
    upheaval::add(suite);
}
