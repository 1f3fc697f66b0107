// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Each of the debug kernel's checks works, and its report would fail a test. The modules in
//! `tests/drills` commit the faults.

use std::process::Command;

use anyhow::{Context, Result};
use cnuas_tests::{built, debug_kernel, kernel_log, Process};

use crate::checks::shows;
use crate::suite::{Setup, Suite};

pub fn add(suite: &mut Suite) {
    suite.add_alone(our_rust_is_instrumented);
    suite.add_alone(each_kind_of_fault_is_reported);
}

fn our_rust_is_instrumented() -> Result<()> {
    for module in ["cnuas_net", "cnuas_ib", "cnuasgpu"] {
        let object = built(&format!("modules/{module}/{module}_main.o"));
        let mut imports = Command::new("nm");
        let imports = Process::start(imports.arg("--undefined-only").arg(object))?.succeed()?;
        shows(&imports, &["__asan_report_load8", "__asan_report_store8"])?;
    }
    Ok(())
}

fn each_kind_of_fault_is_reported() -> Result<()> {
    let lab = Setup::TwoCpus.boot()?;
    // Clear each report from the log as it is checked. Otherwise the lab would count as failed, and
    // would get no audit.
    let reports = |drill: &str, phrases: &[&str]| {
        let take = kernel_log::TAKE.join(" ");
        let log = lab.a().run(&format!("{drill}; {take}"))?;
        shows(&kernel_log::faults(&log).concat(), phrases)
    };
    for (fault, report) in [
        ("dma_size", "frees DMA memory with different size"),
        ("atomic_sleep", "sleeping function called from invalid"),
        ("lock_order", "possible circular locking dependency"),
    ] {
        let drill = format!("insmod /share/drill.ko fault={fault}; rmmod drill");
        reports(&drill, &[report])?;
    }
    let use_after_free = ["KASAN: slab-use-after-free", "[rust_drill]"];
    reports("insmod /share/rust_drill.ko", &use_after_free)?;
    lab.a().run("insmod /share/drill.ko fault=leak")?;

    drop(lab);
    let audit = debug_kernel::take_audits().err();
    let audit = audit.context("the audit found nothing")?.to_string();
    shows(&audit, &["unreferenced object", "a drill", "[drill]"])?;
    shows(&audit, &["lockdep is off", "DMA debugging has counted"])
}
