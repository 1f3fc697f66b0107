// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Tests the error paths of probe and of the create calls. The debug kernel's fault injection fails
//! each allocation and each device command in turn; these are the injection "points". Kernel memory
//! that an error path leaks shows in the lab's audit.

use anyhow::{ensure, Result};
use cnuas_tests::{kernel_log, Guest, Lab};

use crate::checks::{count, device_objects};
use crate::stock_programs::rping;
use crate::suite::{Setup, Suite};

/// What Linux logs about failures that it has handled. These lines are expected here.
const COMPLAINTS: &[&str] = &[
    "probe with driver cnuas",
    "can't reserve [mem ",
    "memtype_reserve failed -12",
    "adding auxiliary device failed",
    "infiniband cnuas0: Couldn't ",
    "ib_query_port failed",
    "ib_query_pkey failed",
    "query_gid failed",
    "GID add failed",
    "unable to add gid",
    "Couldn't query port",
    "Couldn't find index for default PKey",
];

const ONE_GPU: Setup = Setup::With(1, &["--gpus", "1"]);

pub fn add(suite: &mut Suite) {
    suite.add(Setup::TwoCpus, user_verbs);
    suite.add(Setup::TwoCpus, kernel_verbs);
    suite.add(Setup::TwoCpus, a_refused_teardown_kills_the_device);
    suite.add(Setup::TwoCpus, probe_of_cnuas_net);
    suite.add(Setup::TwoCpus, opening_the_netdev);
    suite.add(Setup::TwoCpus, probe_of_cnuas_ib);
    suite.add(Setup::TwoCpus, a_refused_port_query_is_repeated);
    suite.add(ONE_GPU, gpu_ioctls);
    suite.add(ONE_GPU, probe_of_cnuasgpu);
    suite.add_alone(on_infiniband);
}

/// Runs a script that may use the functions of `unwinding.sh`.
fn inject(guest: Guest, script: &str) -> Result<String> {
    guest.run(&format!("{}\n{script}", include_str!("unwinding.sh")))
}

/// Checks that the device holds the same objects after `walk` as before, and prints the walk's
/// count of points.
fn leaves_nothing(lab: &Lab, walk: impl FnOnce(Guest) -> Result<String>) -> Result<()> {
    let before = device_objects(lab, lab.a())?;
    print!("\n{}", walk(lab.a())?);
    let after = device_objects(lab, lab.a())?;
    ensure!(before == after, "the device had {before}, and has {after}");
    Ok(())
}

/// For an XRC target, only the points near our modules are failed. If an allocation in Linux's
/// `__ib_open_qp` fails, the RDMA core keeps the reference to the XRC domain that it has just
/// taken, and the domain can never be closed.
fn user_verbs(lab: &Lab) -> Result<()> {
    let walk = "prepare; everywhere; /share/verbs unwinding cnuas0 192.0.2.1
        near_modules; /share/verbs unwinding_xrc_target cnuas0 192.0.2.1";
    leaves_nothing(lab, |a| inject(a, walk))
}

fn gpu_ioctls(lab: &Lab) -> Result<()> {
    let walk = "prepare; everywhere; /share/gpu_driver unwinding cnuas0 192.0.2.1";
    leaves_nothing(lab, |a| inject(a, walk))
}

fn on_infiniband() -> Result<()> {
    Setup::With(1, &["--link", "ib"]).boot()?.watch(|lab| {
        // Unload IPoIB, whose multicast groups come and go by themselves.
        lab.a().run("rmmod ib_ipoib")?;
        user_verbs(lab)?;
        probe_of_cnuas_ib(lab)
    })
}

fn kernel_verbs(lab: &Lab) -> Result<()> {
    let walk = "prepare; everywhere
        insmod /share/kernel_verbs.ko scenario=unwinding; rmmod kernel_verbs
        dmesg --notime | grep refusals";
    leaves_nothing(lab, |a| inject(a, walk))
}

/// Runs the shell command `walk`, which calls the function of that name in `unwinding.sh`.
/// `functions` defines the `make`, `unmake` and `is_made` that it needs.
fn walk(lab: &Lab, functions: &str, walk: &str) -> Result<()> {
    let a = lab.a();
    inject(a, &format!("{functions}; unmake"))?;
    // While this lock is held, init does not configure each new device, or load IPoIB for it.
    let hold_init = "exec 9>>/run/cnuas-load.lock; flock 9";
    leaves_nothing(lab, |a| {
        let script = format!("{hold_init}; {functions}; prepare; near_modules; {walk}");
        inject(a, &script)
    })?;

    let log = a.run(&kernel_log::TAKE.join(" "))?;
    let mut faults = kernel_log::faults(&log);
    faults.retain(|line| !COMPLAINTS.iter().any(|text| line.contains(text)));
    ensure!(faults.is_empty(), "vm-a logged:\n{}", faults.join("\n"));

    inject(a, &format!("{functions}; make; cnuas-load"))?;
    rping(a, a, &a.ipv4())
}

fn probe_of_cnuas_net(lab: &Lab) -> Result<()> {
    let functions = "cd /sys/bus/pci/drivers/cnuas_net; it=$(lspci -Dd 1af4:10f8 | cut -c 1-12)
        make() { echo $it >bind; }
        unmake() { echo $it >unbind; }
        is_made() { test -e /sys/class/net/eth0 -o -e ../../devices/$it/msi_irqs; }";
    lab.a().run("rmmod cnuas_ib")?;
    walk(lab, functions, "walk")
}

fn probe_of_cnuasgpu(lab: &Lab) -> Result<()> {
    let functions = "cd /sys/bus/pci/drivers/cnuasgpu; it=$(lspci -Dd 1af4:10f9 | cut -c 1-12)
        make() { echo $it >bind; }
        unmake() { echo $it >unbind; }
        is_made() { test -e /sys/class/misc/cnuasgpu0 -o -e ../../devices/$it/msi_irqs; }";
    walk(lab, functions, "walk")
}

/// Skips the middle of the loop that makes 1,024 receive buffers, with two points for each.
fn opening_the_netdev(lab: &Lab) -> Result<()> {
    let functions = "cd /sys/class/net/eth0
        make() { echo 0x1003 >flags; }
        unmake() { echo 0x1002 >flags; }
        is_made() { read -r flags <flags; test $flags = 0x1003; }";
    walk(lab, functions, "walk 60 2040")
}

/// Skips the middle of the loop that makes the 385 pages of the address handle table.
fn probe_of_cnuas_ib(lab: &Lab) -> Result<()> {
    let functions = "cd /sys/bus/auxiliary/drivers/cnuas_ib*; it=$(ls ../../devices)
        make() { echo $it >bind; }
        unmake() { echo $it >unbind; }
        is_made() { test -e /sys/class/infiniband/cnuas0; }";
    walk(lab, functions, "walk 11 388")
}

/// The driver may free a ring only once the device has stopped using it. If the device refuses to
/// stop, the driver must kill the device.
fn a_refused_teardown_kills_the_device(lab: &Lab) -> Result<()> {
    let a = lab.a();
    let script = "rmmod cnuas_ib
        echo Y >$controls/fail_cnuas_command/task-filter; echo 1 >/proc/self/make-it-fail
        refuse_command 1; ip link set eth0 down; await_refusal
        dmesg | grep 'refused a command that may not fail'";
    inject(a, script)?;
    a.excuse_faults("the device is dead")?;
    let objects = device_objects(lab, a)?;
    ensure!(
        count(&objects, "/pages")? == 0,
        "the device still has {objects}"
    );
    a.run("rmmod cnuas_net; cnuas-load")?;
    rping(a, a, &a.ipv4())
}

/// The driver must retry by itself, since no further event would make it query the port again.
fn a_refused_port_query_is_repeated(lab: &Lab) -> Result<()> {
    let a = lab.a();
    inject(a, "refuse_command 1")?;
    lab.host().run("switch fault vm-a --down")?;
    a.wait_for_port("state", "DOWN")?;
    inject(a, "await_refusal; dmesg | grep 'cannot query the port'")?;
    a.excuse_faults("cannot query the port")?;
    lab.host().run("switch fault vm-a --up")?;
    a.run("cnuas-load").map(drop)
}
