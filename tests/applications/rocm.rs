// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! `--gpu-compat rocm`: our HIP and HSA libraries, and Debian's UCX and Open MPI on top of them.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::{ensure, Result};
use cnuas_tests::checks::shows;
use cnuas_tests::suite::{Setup, Suite};
use cnuas_tests::traffic::{Payload, MIB};
use cnuas_tests::{built, checkout, Lab, Process};

use crate::cuda::counting_copies;
use crate::{mpi, ucx};

const ROCE: Setup = Setup::ApplicationsWith(&["--gpus", "1", "--gpu-compat", "rocm"]);
const INFINIBAND: Setup =
    Setup::ApplicationsWith(&["--gpus", "1", "--gpu-compat", "rocm", "--link", "ib"]);

const LIBRARIES: &str = "build/gpu/usr/lib/cnuas/rocm";
const SMALL: u64 = 1024;
const LARGE: u64 = MIB / 4;
/// Sizes up to the threshold for rendezvous. By default, UCX would copy the first few with the CPU.
const EAGER: [u64; 9] = [1, 8, 255, 257, 1000, 4096, 8193, 12_000, 16_383];
/// How often `hip_mpi` sends its data each way.
const HOPS: u64 = 16;

pub fn add(suite: &mut Suite) {
    suite.add_alone(calls_on_the_host);
    suite.add_alone(exports_match_amds);
    suite.add(ROCE, calls_in_a_guest);
    for (name, test, way) in [
        ("tag", "tag_bw", Payload::a_to_b as fn(u64) -> Payload),
        ("put", "ucp_put_bw", Payload::a_to_b),
        ("get", "ucp_get", Payload::b_to_a),
    ] {
        let small = move |lab: &Lab| perftest(lab, test, SMALL, way);
        let large = move |lab: &Lab| large_perftest(lab, test, way);
        suite.add_named(ROCE, &format!("rocm::ucx_{name}_small"), small);
        suite.add_named(ROCE, &format!("rocm::ucx_{name}_large"), large);
    }
    suite.add(ROCE, mpi_eager);
    suite.add(ROCE, mpi_rendezvous);
    suite.add(ROCE, mpi_window);
    suite.add(ROCE, mpi_from_libcnuasrt);
    suite.add(ROCE, mpi_with_ucxs_memory_type_cache);
    suite.add(ROCE, mpi_from_host_memory);
    suite.add(INFINIBAND, ucx_on_infiniband);
    suite.add(INFINIBAND, mpi_on_infiniband);
}

fn calls_on_the_host() -> Result<()> {
    let run = |program: &str| {
        let mut command = Command::new(built("tests/share").join(program));
        command
            .args(["2", &(64 * MIB).to_string()])
            .env(
                "LD_LIBRARY_PATH",
                format!("{0}:{0}/../..", checkout(LIBRARIES).display()),
            )
            .env("CNUASGPU_IN_PROCESS_COUNT", "2")
            .env("CNUASGPU_IN_PROCESS_MEMORY", "64MiB");
        Process::start(&mut command)?.succeed()
    };
    shows(&run("hip_calls")?, &["HIP's calls are right"])?;
    let hsa = run("rocm_hsa_calls")?;
    shows(&hsa, &["dma-buf: refused", "HSA's calls are right"])
}

fn calls_in_a_guest(lab: &Lab) -> Result<()> {
    let run = |program| lab.a().run(&format!("/share/{program} 1 {}", 256 * MIB));
    let address = lab.a().run("lspci -D -d 1af4:10f9 | cut -d ' ' -f 1")?;
    let location = format!("CnuasGPU is at {} HIP's calls are right", address.trim());
    shows(&run("hip_calls")?, &[&location])?;
    let hsa = run("rocm_hsa_calls")?;
    shows(&hsa, &["dma-buf: exported", "HSA's calls are right"])
}

/// The functions of the two APIs that a library defines, each like `hipFree@@hip_4.2`.
fn exports(library: &Path) -> Result<BTreeSet<String>> {
    // AMD's library also holds a compiler's interface and helpers, and hooks for AMD's own tools.
    const LEFT_OUT: &str = "hiprtc __hipGetPCH __gnu_ amd_dbgapi hipGetCmdName hipRegisterTracer";
    let mut nm = Command::new("nm");
    nm.args(["--dynamic", "--defined-only", "--just-symbols"]);
    let names = Process::start(nm.arg(library))?.succeed()?;
    let names = (names.lines())
        .filter(|name| name.contains("@@hip_") || name.starts_with("hsa_"))
        .filter(|name| !LEFT_OUT.split(' ').any(|start| name.starts_with(start)));
    Ok(names.map(str::to_owned).collect())
}

/// So any program that loads with AMD's libraries loads with ours.
fn exports_match_amds() -> Result<()> {
    for name in ["libamdhip64.so", "libhsa-runtime64.so"] {
        let ours = exports(&checkout(LIBRARIES).join(name))?;
        let theirs = exports(&built("tests/rocm").join(name))?;
        ensure!(theirs.len() > 200, "AMD's {name} has only {theirs:?}");
        let differences: Vec<_> = ours.symmetric_difference(&theirs).collect();
        ensure!(
            differences.is_empty(),
            "only one {name} has {differences:?}"
        );
    }
    Ok(())
}

/// Runs `work`, which moves `payload` bytes between GPUs. The adapters must reach GPU memory by
/// themselves, so no GPU may copy more than an eighth of that to or from its guest's RAM.
fn directly(lab: &Lab, payload: u64, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let ((), copied) = counting_copies(lab, work)?;
    let is_direct = copied.as_flattened().iter().all(|&it| it <= payload / 8);
    ensure!(is_direct, "of {payload} bytes, the GPUs copied {copied:?}");
    Ok(())
}

/// `ucx_perftest` does not check its data. `hip_mpi` does, for the same three kinds of transfer.
fn perftest(lab: &Lab, test: &str, size: u64, way: fn(u64) -> Payload) -> Result<()> {
    let payload = way(ucx::MESSAGES * size);
    ucx::perftest(lab, "ucx_perftest -m rocm", test, size, payload)
}

fn large_perftest(lab: &Lab, test: &str, way: fn(u64) -> Payload) -> Result<()> {
    let payload = ucx::MESSAGES * LARGE;
    directly(lab, payload, || perftest(lab, test, LARGE, way))
}

fn ucx_on_infiniband(lab: &Lab) -> Result<()> {
    large_perftest(lab, "ucp_put_bw", Payload::a_to_b)
}

/// Runs `hip_mpi` with these options of `mpirun` and arguments of its own.
fn relay(lab: &Lab, options: &str, arguments: &str, sizes: &[u64]) -> Result<()> {
    let payload = Payload::each_way(HOPS * sizes.iter().sum::<u64>());
    let words: Vec<_> = sizes.iter().map(u64::to_string).collect();
    let program = format!("/share/hip_mpi {arguments} {}", words.join(" "));
    let job = format!("--host vm-a,vm-b {options} {program}");
    let verdict = format!("{} relays are right", sizes.len());
    mpi::each_rank_says(&mpi::mpirun(lab, &job, payload)?, 2, &verdict)
}

fn relay_directly(lab: &Lab, options: &str, arguments: &str) -> Result<()> {
    let sizes = [16_384, MIB + 1];
    let payload = HOPS * sizes.iter().sum::<u64>();
    directly(lab, payload, || relay(lab, options, arguments, &sizes))
}

fn mpi_eager(lab: &Lab) -> Result<()> {
    relay(lab, "", "messages hipMalloc", &EAGER)
}

fn mpi_rendezvous(lab: &Lab) -> Result<()> {
    relay_directly(lab, "", "messages hipMalloc")
}

fn mpi_window(lab: &Lab) -> Result<()> {
    relay(lab, "", "window hipMalloc", &EAGER)?;
    relay_directly(lab, "", "window hipMalloc")
}

fn mpi_from_libcnuasrt(lab: &Lab) -> Result<()> {
    relay_directly(lab, "", "messages cnuasMalloc")
}

/// That is UCX's default, with which it knows only the allocations that it has seen HSA make.
fn mpi_with_ucxs_memory_type_cache(lab: &Lab) -> Result<()> {
    relay_directly(lab, "-x UCX_MEMTYPE_CACHE=yes", "messages hipMalloc")
}

fn mpi_from_host_memory(lab: &Lab) -> Result<()> {
    mpi::collective(lab, "alltoall")
}

fn mpi_on_infiniband(lab: &Lab) -> Result<()> {
    mpi_eager(lab)?;
    mpi_rendezvous(lab)
}
