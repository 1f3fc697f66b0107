// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Programs that use CUDA's driver API, on our `libcuda.so.1`. The tests named `on_the_host` need no
//! guest, because they use the in-process GPU.

use std::ffi::OsStr;
use std::process::Command;

use anyhow::{ensure, Result};
use cnuas_tests::checks::{count, growth, row_like, shows};
use cnuas_tests::perftest::{self, Column};
use cnuas_tests::suite::{Setup, Suite};
use cnuas_tests::traffic::{over_rdma, Payload, MIB};
use cnuas_tests::{built, checkout, Guest, Lab, Listens, Process};
use serde_json::json;

const ROCE: Setup = Setup::ApplicationsWith(&["--gpus", "1", "--gpu-compat", "cuda"]);
const INFINIBAND: Setup =
    Setup::ApplicationsWith(&["--gpus", "1", "--gpu-compat", "cuda", "--link", "ib"]);

/// The labs with libcuda, and what each adds to the name of a test.
pub const LINKS: [(Setup, &str); 2] = [(ROCE, ""), (INFINIBAND, "_on_infiniband")];

/// The releases of CUDA whose headers the tests are built with.
const RELEASES: [u8; 2] = [12, 13];

const BINDINGS: &str = "env PYTHONPATH=/share/cuda/python python3 -B /share/cuda/cuda_bindings.py";
const BINDINGS_VERDICTS: [&str; 3] = [
    "device 0 is CnuasGPU",
    "the copies are right",
    "a kernel gives: operation not supported on CnuasGPU",
];

pub fn add(suite: &mut Suite) {
    suite.add_alone(symbols_on_the_host);
    suite.add_alone(driver_api_on_the_host);
    suite.add_alone(no_gpu_on_the_host);
    suite.add_alone(bindings_on_the_host);

    suite.add(ROCE, driver_api);
    suite.add(ROCE, perftest_needs_a_dma_buf);
    for (setup, link) in LINKS {
        suite.add_named(setup, &format!("cuda::bindings{link}"), bindings);
        for (verb, direction) in [
            ("write", Payload::a_to_b as fn(u64) -> Payload),
            ("read", Payload::b_to_a),
            ("send", Payload::a_to_b),
        ] {
            let test = move |lab: &Lab| bandwidth(lab, verb, direction);
            suite.add_named(setup, &format!("cuda::perftest_{verb}{link}"), test);
        }
    }
}

fn on_the_host(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command
        .env("LD_LIBRARY_PATH", checkout("build/gpu/usr/lib/cnuas/cuda"))
        .env("PYTHONPATH", built("tests/share/cuda/python"))
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("CNUASGPU_IN_PROCESS_COUNT", "2");
    command
}

fn symbols_on_the_host() -> Result<()> {
    for release in RELEASES {
        let mut python = on_the_host("python3");
        python.arg(checkout("tests/applications/programs/cuda_symbols.py"));
        python.arg(built(&format!("tests/cuda/downloads/cuda-{release}")));
        Process::start(&mut python)?.succeed()?;
    }
    Ok(())
}

fn driver_api_on_the_host() -> Result<()> {
    for release in RELEASES {
        let program = built(&format!("tests/share/cuda/cuda_driver-{release}"));
        let output = Process::start(&mut on_the_host(program))?.succeed()?;
        shows(&output, &["dma-buf is not supported"])?;
    }
    Ok(())
}

fn no_gpu_on_the_host() -> Result<()> {
    const NO_DEVICE: &str = "cuInit(0) gave 100";
    for (gpus, complaint) in [("0", NO_DEVICE), ("many", "CNUASGPU_IN_PROCESS")] {
        let mut program = on_the_host(built("tests/share/cuda/cuda_driver-12"));
        let output = Process::start(program.env("CNUASGPU_IN_PROCESS_COUNT", gpus))?.finish()?;
        output.complained_of(NO_DEVICE)?.complained_of(complaint)?;
    }
    Ok(())
}

fn bindings_on_the_host() -> Result<()> {
    let script = built("tests/share/cuda/cuda_bindings.py");
    let output = Process::start(on_the_host("python3").arg(script))?.succeed()?;
    shows(&output, &BINDINGS_VERDICTS)?;
    shows(&output, &["an export gives: CUDA_ERROR_NOT_SUPPORTED"])
}

fn driver_api(lab: &Lab) -> Result<()> {
    for release in RELEASES {
        let output = lab.a().run(&format!("/share/cuda/cuda_driver-{release}"))?;
        shows(&output, &["dma-buf is supported"])?;
    }
    Ok(())
}

fn bindings(lab: &Lab) -> Result<()> {
    let outputs = over_rdma(lab, Payload::a_to_b(4 * MIB), || {
        let receive = format!("{BINDINGS} receive");
        let receiver = lab.b().serve(Listens::RdmaCm, &receive)?;
        receiver.with_client(lab.a(), &format!("{BINDINGS} send {}", lab.b().ipv4()))
    })?;
    for output in outputs {
        shows(&output.text(), &BINDINGS_VERDICTS)?;
        shows(&output.text(), &["the exported memory holds the message"])?;
    }
    Ok(())
}

/// perftest never looks at its data. [`bindings`] checks data that takes the same way.
fn bandwidth(lab: &Lab, verb: &str, direction: fn(u64) -> Payload) -> Result<()> {
    const MESSAGES: u32 = 500;
    const SIZE: u64 = 65536;
    let command = format!(
        "/share/cuda/perftest/ib_{verb}_bw --use_cuda=0 --use_cuda_dmabuf -s {SIZE} -n {MESSAGES}"
    );
    let (report, copied) = counting_copies(lab, || {
        over_rdma(lab, direction(u64::from(MESSAGES) * SIZE), || {
            perftest::run(&command, lab.a(), lab.b(), &lab.b().ipv4())
        })
    })?;
    ensure!(report.get(Column::ITERATIONS)? == f64::from(MESSAGES));
    ensure!(copied == [[0, 0]; 2], "the GPUs copied {copied:?} bytes");
    Ok(())
}

/// Without a dma-buf, perftest gives the device pointer to `ibv_reg_mr`.
fn perftest_needs_a_dma_buf(lab: &Lab) -> Result<()> {
    let command = "/share/cuda/perftest/ib_write_bw --use_cuda=0";
    let server = lab.b().start(command)?;
    lab.b().wait_until(&Listens::Tcp(18515).condition())?;
    let client = lab.a().attempt(&format!("{command} {}", lab.b().ipv4()))?;
    for output in [client, server.finish()?] {
        output.exited_with(1)?;
        output.complained_of("Couldn't allocate MR")?;
        shows(&output.text(), &["device name = [CnuasGPU]"])?;
    }
    Ok(())
}

/// Runs `work`, which must leave no GPU memory allocated. Also returns the bytes that were copied
/// meanwhile to and from the GPU of `vm-a`, and then that of `vm-b`.
pub fn counting_copies<T>(
    lab: &Lab,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, [[u64; 2]; 2])> {
    let before = lab.host().list("gpu list")?;
    let result = work()?;
    let after = lab.host().list("gpu list")?;
    let copied = |guest: Guest| -> Result<_> {
        let wanted = json!({ "guest": guest.name() });
        let (before, after) = (row_like(&before, &wanted)?, row_like(&after, &wanted)?);
        ensure!(count(after, "/memory_used_bytes")? == 0, "{after:#}");
        let grown = |pointer| growth(before, after, pointer);
        Ok([grown("/bytes_to_device")?, grown("/bytes_to_host")?])
    };
    Ok((result, [copied(lab.a())?, copied(lab.b())?]))
}
