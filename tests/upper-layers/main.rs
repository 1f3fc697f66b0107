// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Linux's own users of RDMA, on the full kernel. `vm-a` is the client, and `vm-b` the server.
//! `make test-upper-layers` builds and runs these tests.

mod disk;
mod gdb;
mod iser;
mod kernel;
mod rnbd;
mod smb;
mod sockets;
mod srp;

use anyhow::{ensure, Result};
use cnuas_tests::suite::{Setup, Suite};
use cnuas_tests::{kernel_log, Lab, Process};

const PACKAGES: &str = include_str!("packages").trim_ascii();

/// The second adapter is multipath's second path.
const ROCE: Setup = Setup::With(
    2,
    &[
        "--kernel",
        "full",
        "--packages",
        PACKAGES,
        "--adapters",
        "2",
        "--gdb",
    ],
);
const INFINIBAND: Setup = Setup::With(
    2,
    &["--kernel", "full", "--packages", PACKAGES, "--link", "ib"],
);

fn main() -> std::process::ExitCode {
    let mut suite = Suite::default();
    kernel::add(&mut suite);
    gdb::add(&mut suite);
    srp::add(&mut suite);
    iser::add(&mut suite);
    rnbd::add(&mut suite);
    smb::add(&mut suite);
    sockets::add(&mut suite);
    suite.run()
}

/// Adds a test on RoCE under its own name, and on InfiniBand under `infiniband_name`.
fn add_on_both(
    suite: &mut Suite,
    infiniband_name: &str,
    test: impl Fn(&Lab) -> Result<()> + Copy + Send + 'static,
) {
    suite.add(ROCE, test);
    suite.add_named(INFINIBAND, infiniband_name, test);
}

/// Clears the guests' kernel logs, in which each warning must contain one of `expected`. Several
/// upper layers report ordinary events, such as a disconnection, at that level.
fn expect_warnings(lab: &Lab, expected: &[&str]) -> Result<()> {
    lab.guests().try_for_each(|guest| {
        let log = Process::start(&mut guest.exec(kernel_log::TAKE))?.succeed()?;
        let mut faults = kernel_log::faults(&log);
        faults.retain(|line| !expected.iter().any(|text| line.contains(text)));
        ensure!(
            faults.is_empty(),
            "{} logged:\n{}",
            guest.name(),
            faults.join("\n")
        );
        Ok(())
    })
}
