// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Wheels from PyPI, in a guest as it boots. Both fall back on TCP without a word.

use anyhow::Result;
use cnuas_tests::checks::shows;
use cnuas_tests::suite::{Setup, Suite};
use cnuas_tests::traffic::{over_rdma, Payload, MIB};
use cnuas_tests::{checkout, Lab, Listens};

use crate::install;

/// `-B` keeps Python from writing to the cache.
const PYTHON: &str = "/share/python/bin/python -B";
/// As in `transfer.py`.
const PORT: u16 = 18700;

pub fn add(suite: &mut Suite) {
    suite.add(Setup::Libibverbs, mooncake_uses_the_systems_library);
    suite.add(Setup::Libibverbs, nixl_uses_its_bundled_library);
    suite.add(Setup::Libibverbs, one_process_uses_two_libraries);
}

fn mooncake_uses_the_systems_library(lab: &Lab) -> Result<()> {
    transfer(lab, "mooncake")
}

fn nixl_uses_its_bundled_library(lab: &Lab) -> Result<()> {
    transfer(lab, "nixl")
}

fn transfer(lab: &Lab, engine: &str) -> Result<()> {
    for guest in lab.guests() {
        install(&checkout("tests/libibverbs/transfer.py"), guest)?;
    }
    let (a, b) = (lab.a(), lab.b());
    let command = format!("{PYTHON} /tmp/transfer.py {engine}");
    let outputs = over_rdma(lab, Payload::each_way(8 * MIB), || {
        let target = b.serve(Listens::Tcp(PORT), &format!("{command} {}", b.ipv4()))?;
        target.with_client(a, &format!("{command} {} {}", a.ipv4(), b.ipv4()))
    })?;
    let is_checked = |output: &cnuas_tests::Output| shows(&output.text(), &["the data is right"]);
    outputs.iter().try_for_each(is_checked)
}

/// Releases 48 and 65 differ in every recorded way, so each context must get its own library's layout.
fn one_process_uses_two_libraries(lab: &Lab) -> Result<()> {
    install(&checkout("tests/libibverbs/two_libraries.py"), lab.a())?;
    let output = lab.a().run(&format!(
        "{PYTHON} /tmp/two_libraries.py /share/conda-65.0/lib/libibverbs.so.1 \
         /share/python/lib/python3.12/site-packages/nixl_cu12.libs/libibverbs-*"
    ))?;
    shows(&output, &["2 libraries work"])
}
