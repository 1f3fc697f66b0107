// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The lab's options for GPUs, and what the host says about a guest's GPUs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{ensure, Context, Result};
use cnuas_tests::{checkout, wait_until, Guest, Host, Lab, Process};
use serde_json::{json, Value};

use crate::checks::{count, row_like, shows};
use crate::life_cycle::check_nothing_is_left;
use crate::suite::{Setup, Suite};

pub fn add(suite: &mut Suite) {
    suite.add(Setup::Plain, a_guest_without_gpus_has_none_of_their_files);
    suite.add(Setup::GPUS, gpu_list_agrees_with_the_guest);
    suite.add(
        Setup::GPUS,
        no_compatibility_library_is_found_unless_asked_for,
    );
    suite.add(
        Setup::GPUS,
        health_misses_the_module_and_cnuas_load_brings_it_back,
    );
    suite.add_alone(slow::eight_gpus_of_64_gib_fit_beside_eight_adapters);
    suite.add_alone(slow::vm_up_gives_gpus_that_outlast_a_reboot);
    suite.add_alone(slow::the_hosts_root_keeps_its_own_library_path);
    suite.add_alone(slow::a_root_whose_libraries_are_in_lib64_gets_links_there);
}

/// A program that uses a guest's last GPU, under a name that would clear a terminal. It fills the
/// last MiB of an allocation of `argv[1]` MiB, and then holds that memory until its input ends.
const HOLDER: &str = r#"
    #include <assert.h>
    #include <cnuasrt.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <sys/prctl.h>
    #define MIB (1L << 20)
    int main(int, char **arguments) {
        static float values[MIB / 4] = { 21 };
        long size = atol(arguments[1]) * MIB;
        int gpus;
        char *memory;
        prctl(PR_SET_NAME, "a\tb\033[2J");
        assert(!cnuasGetDeviceCount(&gpus) && !cnuasSetDevice(gpus - 1));
        assert(!cnuasMalloc((void **)&memory, size));
        float *end = (float *)(memory + size - MIB);
        assert(!cnuasMemcpy(end, values, MIB, cnuasMemcpyHostToDevice));
        assert(!cnuasVectorScaleF32(end, 2, MIB / 4, NULL));
        assert(!cnuasMemcpy(values, end, MIB, cnuasMemcpyDeviceToHost));
        printf("holding %g\n", values[0]);
        fflush(stdout);
        getchar();
    }"#;

/// Compiles [`HOLDER`] as a user would, with no path to the library in the program.
fn build_holder(host: &Host) -> Result<PathBuf> {
    let program = host.scratch("holder")?.join("holder");
    let script = r#"printf %s "$0" | cc -xc - -o "$1" -I"$2/include" -L"$2/lib" -lcnuasrt"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, HOLDER]).arg(&program);
    Process::start(shell.arg(checkout("build/gpu/usr")))?.succeed()?;
    Ok(program)
}

/// Puts [`HOLDER`] at `/tmp/holder` in `guest`.
fn install_holder(host: &Host, guest: Guest) -> Result<()> {
    let mut copy = host.cnuas("vm cp");
    copy.arg(build_holder(host)?);
    Process::start(copy.arg(format!("{}:/tmp/holder", guest.name())))?.succeed()?;
    Ok(())
}

/// Checks that the host and `cnuassmi` report the same of each of the guest's GPUs, and returns the
/// rows of `cnuassmi`.
fn check_listings_agree(host: &Host, guest: Guest, gpus: usize) -> Result<Vec<Value>> {
    let inside: Vec<Value> = serde_json::from_value(guest.json("cnuassmi --json")?)?;
    let mut outside = host.list("gpu list")?;
    outside.retain(|gpu| gpu["guest"] == guest.name());
    ensure!(
        [inside.len(), outside.len()] == [gpus; 2],
        "{inside:?} {outside:?}"
    );
    let fields = "/index /gpu_id /sm_count /memory_bytes /memory_used_bytes /launches \
                  /bytes_to_device /bytes_to_host";
    for (inside, outside) in inside.iter().zip(&outside) {
        for field in fields.split(' ') {
            let agree = count(inside, field)? == count(outside, field)?;
            ensure!(agree, "{field} differs: {inside:#} {outside:#}");
        }
    }
    Ok(inside)
}

fn a_guest_without_gpus_has_none_of_their_files(lab: &Lab) -> Result<()> {
    let found = lab.a().run(
        "lspci -d 1af4:10f9; printenv LD_LIBRARY_PATH UCX_TLS || true
         for file in /dev/cnuasgpu* /usr/bin/cnuassmi /usr/include/cnuas* /usr/lib/libcnuas* \
             /usr/lib/cnuas/cnuasgpu.ko /usr/lib/cnuas/cuda /usr/lib/cnuas/rocm; do
             test ! -e $file || echo $file
         done",
    )?;
    ensure!(found.is_empty(), "{found}");
    ensure!(lab.host().list("gpu list")?.is_empty());
    Ok(())
}

fn gpu_list_agrees_with_the_guest(lab: &Lab) -> Result<()> {
    let (host, guest) = (lab.host(), lab.b());
    let last_gpu = || {
        let wanted = json!({ "guest": "vm-b", "index": 1, "gpu_id": 9, "memory_bytes": 256 << 20 });
        row_like(&host.list("gpu list")?, &wanted).cloned()
    };
    install_holder(host, guest)?;
    let mut holder = guest.start("mkfifo /tmp/held; exec /tmp/holder 4 <>/tmp/held")?;
    holder.wait_for("holding 42")?;

    let inside = check_listings_agree(host, guest, 2)?;
    let pid = count(inside.last().context("no GPU")?, "/processes/0/pid")?;
    let gpu = last_gpu()?;
    ensure!(count(&gpu, "/memory_used_bytes")? == 4 << 20, "{gpu:#}");
    ensure!(count(&gpu, "/bytes_to_host")? >= 1 << 20, "{gpu:#}");
    let table = host.run("gpu list")?;
    shows(&table, &[&format!("vm-b 1 9 {pid} 4M a?b?[2J")])?;
    let part = json!({ "kind": "gpu", "name": "vm-b", "device": "cnuasgpu1", "gpu_id": 9 });
    row_like(&host.list("system inventory")?, &part)?;

    guest.run("echo >/tmp/held; rm /tmp/held /tmp/holder")?;
    holder.succeed()?;
    wait_until("the process leaves the list", || {
        Ok(last_gpu()?.pointer("/processes/0").is_none())
    })
}

/// Prints the path of each compatibility library that the dynamic loader finds by its name.
const FIND_LIBRARIES: &str = "LD_PRELOAD=libcuda.so.1:libhsa-runtime64.so.1:libamdhip64.so.5 \
    LD_TRACE_LOADED_OBJECTS=1 /bin/true 2>/dev/null | grep -o '/usr/lib/cnuas/[a-z]*/lib[a-z]*' | xargs";

fn no_compatibility_library_is_found_unless_asked_for(lab: &Lab) -> Result<()> {
    let found = lab.a().run(FIND_LIBRARIES)?;
    ensure!(found == "\n", "{found}");
    let by_hand = format!("export LD_LIBRARY_PATH=/usr/lib/cnuas/cuda; {FIND_LIBRARIES}");
    shows(&lab.a().run(&by_hand)?, &["/usr/lib/cnuas/cuda/libcuda"])
}

fn health_misses_the_module_and_cnuas_load_brings_it_back(lab: &Lab) -> Result<()> {
    lab.a().run("rmmod cnuasgpu")?;
    let health = lab.host().attempt("system health")?;
    let faults = ["vm-a FAULT up, but cnuasgpu is not loaded", "vm-b ok up"];
    shows(&health.exited_with(1)?.text(), &faults)?;
    lab.a().run("cnuas-load")?;
    check_listings_agree(lab.host(), lab.a(), 2).map(drop)
}

mod slow {
    use super::*;

    pub fn eight_gpus_of_64_gib_fit_beside_eight_adapters() -> Result<()> {
        let options = ["--adapters", "8", "--gpus", "8", "--gpu-memory", "64G"];
        Lab::up(1, &options)?.watch(|lab| {
            let (host, guest) = (lab.host(), lab.a());
            for (index, gpu) in check_listings_agree(host, guest, 8)?.iter().enumerate() {
                let address = format!("0000:{:02x}:00.0", 9 + index);
                let bus_id = gpu["pci_bus_id"].as_str().unwrap_or_default();
                ensure!(bus_id.to_lowercase().ends_with(&address), "{gpu:#}");
                ensure!(count(gpu, "/memory_bytes")? == 64 << 30, "{gpu:#}");
            }
            guest.run("test -e /sys/bus/pci/devices/0000:08:00.0/infiniband/cnuas7")?;
            install_holder(host, guest)?;
            shows(&guest.run("/tmp/holder 65536 </dev/null")?, &["holding 42"])
        })
    }

    pub fn vm_up_gives_gpus_that_outlast_a_reboot() -> Result<()> {
        let lab = Lab::up(2, &[])?;
        let (host, guest) = (lab.host(), lab.b());
        host.run("vm down vm-b")?;
        host.run("vm up vm-b --gpus 3 --gpu-memory 1.5G --gpu-compat ROCm")?;
        lab.check_boot(guest)?;
        let rocm = "/usr/lib/cnuas/rocm/libhsa /usr/lib/cnuas/rocm/libamdhip\n";
        let mut over_ssh = lab.a().exec(&["ssh", "vm-b", FIND_LIBRARIES]);
        for found in [
            guest.run(FIND_LIBRARIES)?,
            Process::start(&mut over_ssh)?.succeed()?,
        ] {
            ensure!(found == rocm, "{found}");
        }
        shows(&lab.a().run("ssh vm-b printenv UCX_TLS")?, &["rocm_copy"])?;
        let own = host.run("vm exec vm-b -e LD_LIBRARY_PATH=/mine -e UCX_TLS=tcp -- env")?;
        shows(&own, &["=/usr/lib/cnuas/rocm:/mine", "UCX_TLS=tcp"])?;

        // The reboot must free the memory of a process that never ends.
        install_holder(host, guest)?;
        let mut holder = guest.start("sleep 86400 | /tmp/holder 1536")?;
        holder.wait_for("holding 42")?;
        guest
            .attempt("echo b >/proc/sysrq-trigger")?
            .exited_with(255)?;
        install_holder(host, guest)?;
        shows(&guest.run("/tmp/holder 1536 </dev/null")?, &["holding 42"])?;
        lab.check_boot(guest)?;
        check_listings_agree(host, guest, 3)?;

        host.run("vm down vm-b")?;
        ensure!(host.list("gpu list")?.is_empty());
        host.run("vm up vm-b")?;
        guest.run("test ! -e /dev/cnuasgpu0 -a ! -e /usr/bin/cnuassmi")?;
        host.run("lab down")?;
        check_nothing_is_left(host)
    }

    pub fn the_hosts_root_keeps_its_own_library_path() -> Result<()> {
        let host = Host::new()?;
        let holder = build_holder(&host)?;
        let mut up = host.cnuas("lab up --root host --gpus 1 --gpu-compat cuda");
        up.current_dir(holder.parent().unwrap_or(Path::new("/")));
        Process::start(up.env("LD_LIBRARY_PATH", "/mine"))?.succeed()?;
        let script = format!("./holder 1 </dev/null; echo $LD_LIBRARY_PATH; {FIND_LIBRARIES}");
        for words in [["sh", "-c", &script], ["ssh", "vm-b", &script]] {
            let printed = Process::start(&mut Guest::new(&host, 1).exec(&words))?.succeed()?;
            let expected = "holding 42\n/usr/lib/cnuas/cuda:/mine\n/usr/lib/cnuas/cuda/libcuda\n";
            ensure!(printed == expected, "{printed}");
        }
        host.run("lab down")?;
        check_nothing_is_left(&host)
    }

    /// This root has Fedora's layout, but no working library. `cnuassmi` needs none.
    pub fn a_root_whose_libraries_are_in_lib64_gets_links_there() -> Result<()> {
        let host = Host::new()?;
        let (root, copies) = (host.scratch("root")?, host.scratch("copies")?);
        fs::write(host.scratch("root/usr/lib64")?.join("libc.so.6"), "")?;
        fs::copy("/bin/true", host.scratch("root/usr/bin")?.join("true"))?;
        let mut up = host.cnuas("lab up --nodes 1 --gpus 1 --root");
        Process::start(up.arg(root))?.succeed()?;
        shows(&host.run("vm exec vm-a -- cnuassmi -L")?, &["CnuasGPU"])?;
        Process::start(host.cnuas("vm cp vm-a:/usr/lib64").arg(&copies))?.succeed()?;
        let target = copies.join("lib64/libcnuasrt.so.1").read_link()?;
        ensure!(
            target == Path::new("/usr/lib/libcnuasrt.so.1"),
            "{target:?}"
        );
        Ok(())
    }
}
