// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The tests that need guests. `make test-guest` builds what they need, and runs them.

use cnuas_tests::{checks, suite, traffic};

mod verbs;

mod adapters;
mod addressing;
mod churn;
mod ci;
mod code;
mod command;
mod connectx;
mod counters;
mod data_path;
mod dcb;
mod debug_kernel;
mod debugger;
mod demo;
mod device;
mod diagnostics;
mod driver;
mod faults;
mod features;
mod gpu;
mod hardship;
mod infiniband;
mod isolation;
mod kernel_features;
mod kernel_log;
mod lessons;
mod library;
mod life_cycle;
mod modules;
mod netdev;
mod outside;
mod paging;
mod peers;
mod pitfalls;
mod provider_files;
mod raw_packets;
mod rdma_core;
mod resets;
mod roots;
mod routing;
mod selftests;
mod shaping;
mod share;
mod soft_roce;
mod stock_programs;
mod subnet_manager;
mod topologies;
mod unwinding;
mod upheaval;
mod workloads;

fn main() -> std::process::ExitCode {
    let mut suite = suite::Suite::default();
    // The churn tests come first, because they measure the daemon's heap before other tests have
    // grown it.
    churn::add(&mut suite);
    device::add(&mut suite);
    stock_programs::add(&mut suite);
    data_path::add(&mut suite);
    code::add(&mut suite);
    features::add(&mut suite);
    paging::add(&mut suite);
    raw_packets::add(&mut suite);
    connectx::add(&mut suite);
    addressing::add(&mut suite);
    counters::add(&mut suite);
    pitfalls::add(&mut suite);
    provider_files::add(&mut suite);
    rdma_core::add(&mut suite);
    kernel_features::add(&mut suite);
    netdev::add(&mut suite);
    dcb::add(&mut suite);
    infiniband::add(&mut suite);
    isolation::add(&mut suite);
    debugger::add(&mut suite);
    command::add(&mut suite);
    ci::add(&mut suite);
    peers::add(&mut suite);
    driver::add(&mut suite);
    resets::add(&mut suite);
    modules::add(&mut suite);
    selftests::add(&mut suite);
    soft_roce::add(&mut suite);
    kernel_log::add(&mut suite);
    life_cycle::add(&mut suite);
    library::add(&mut suite);
    adapters::add(&mut suite);
    gpu::add(&mut suite);
    share::add(&mut suite);
    roots::add(&mut suite);
    hardship::add(&mut suite);
    diagnostics::add(&mut suite);
    faults::add(&mut suite);
    lessons::add(&mut suite);
    outside::add(&mut suite);
    shaping::add(&mut suite);
    subnet_manager::add(&mut suite);
    topologies::add(&mut suite);
    routing::add(&mut suite);
    workloads::add(&mut suite);
    upheaval::add(&mut suite);
    demo::add(&mut suite);
    if cnuas_tests::debug_kernel::is_in_use() {
        debug_kernel::add(&mut suite);
        unwinding::add(&mut suite);
    }
    suite.run()
}
