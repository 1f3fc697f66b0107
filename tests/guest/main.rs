// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The tests that need guests. `make test-guest` builds what they need, and runs them.

use cnuas_tests::{checks, suite, traffic};

mod verbs;

mod addressing;
mod command;
mod counters;
mod data_path;
mod demo;
mod device;
mod driver;
mod features;
mod kernel_log;
mod life_cycle;
mod modules;
mod netdev;
mod pitfalls;
mod rdma_core;
mod soft_roce;
mod stock_programs;

fn main() -> std::process::ExitCode {
    let mut suite = suite::Suite::default();
    device::add(&mut suite);
    stock_programs::add(&mut suite);
    data_path::add(&mut suite);
    features::add(&mut suite);
    addressing::add(&mut suite);
    counters::add(&mut suite);
    pitfalls::add(&mut suite);
    rdma_core::add(&mut suite);
    netdev::add(&mut suite);
    command::add(&mut suite);
    driver::add(&mut suite);
    modules::add(&mut suite);
    soft_roce::add(&mut suite);
    kernel_log::add(&mut suite);
    life_cycle::add(&mut suite);
    demo::add(&mut suite);
    suite.run()
}
