// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Takes away programs, drivers, guests and the daemon while traffic flows.
//!
//! Each upheaval strikes `vm-a` while it streams to `vm-b`. That stream must end, or go on, as the
//! upheaval requires. A second stream, the bystander's, must go on undisturbed. Afterwards the lab
//! must hold the same resources as before.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use cnuas_tests::{wait_until, Guest, Lab, Listens, Process};
use rustix::process::{kill_process, Pid, Signal};
use serde_json::{json, Value};

use crate::checks::{count, device_objects, row_like, shows, switch_port};
use crate::resets::{works_again, FUNCTION_RESET};
use crate::stock_programs::rping;
use crate::suite::{Setup, Suite};

const LAYERS: [(&str, Setup); 2] = [
    ("roce", Setup::With(3, &[])),
    ("ib", Setup::With(3, &["--link", "ib"])),
];

type Upheaval = fn(&Lab, Stream) -> Result<()>;

/// Each upheaval's name, the number of the guest that runs the bystander's stream to `vm-b`, and
/// its function. The bystander is in `vm-a` (1) if that guest keeps its adapter, and in `vm-c` (3)
/// otherwise.
const UPHEAVALS: [(&str, u8, Upheaval); 11] = [
    ("the_program_is_killed", 1, kill_program),
    ("a_region_is_unmapped", 1, unmap),
    ("the_driver_is_unbound", 3, unbind),
    ("the_function_is_removed", 3, remove),
    ("the_function_is_reset", 3, reset_function),
    ("the_modules_are_unloaded", 3, unload),
    ("the_mode_changes", 3, change_mode),
    ("the_peer_reboots", 3, reboot),
    ("the_peer_is_reset", 3, reset),
    ("the_peer_dies", 3, kill_guest),
    // Keep this last, after `vm-a` has rebooted. lockdep reports a false deadlock if one boot sees
    // both a fork and a device's removal.
    ("the_program_forks", 1, fork),
];

pub fn add(suite: &mut Suite) {
    for (layer, setup) in LAYERS {
        let full_name = |name| format!("upheaval::slow::{name}_on_{layer}");
        for (name, bystander, upheaval) in UPHEAVALS {
            let test = move |lab: &Lab| endure(lab, bystander, upheaval);
            suite.add_named(setup, &full_name(name), test);
        }
        let test = |lab: &Lab| endure(lab, 3, stop_daemon);
        suite.add_named(setup, &full_name("the_daemon_is_stopped"), test);
    }
    suite.add_alone(slow::the_daemon_is_stopped_under_two_cpus);
    suite.add_alone(slow::the_daemon_is_killed_on_roce);
    suite.add_alone(slow::the_daemon_is_killed_on_ib);
}

/// The settings of one of the two streams: the victim's or the bystander's.
#[derive(Clone, Copy)]
struct Role {
    tcp_port: u16,
    /// How many microseconds each end sleeps after a step.
    pause: u32,
}

const VICTIM: Role = Role {
    tcp_port: 18601,
    pause: 0,
};
/// The bystander pauses, to leave the host's CPUs to the upheaval.
const BYSTANDER: Role = Role {
    tcp_port: 18602,
    pause: 10_000,
};

const FAILED: &str = "ended in \"";

/// One end of the scenario `stream`.
struct End<'a> {
    guest: Guest<'a>,
    port: u16,
    process: Process,
}

impl<'a> End<'a> {
    /// `server` is the address to connect to, or empty for the end that listens.
    fn start(guest: Guest<'a>, role: Role, server: &str) -> Result<Self> {
        let (port, pause) = (role.tcp_port, role.pause);
        // Without RDMAV_ALLOW_DISASSOC_DESTROY, libibverbs fails every destroy call once the device
        // is removed.
        let process = guest.start(&format!(
            "echo $$ >/run/stream-{port}; export RDMAV_ALLOW_DISASSOC_DESTROY=1 PAUSE={pause}
             exec /share/verbs stream cnuas0 {} {port} {server}",
            guest.ipv4()
        ))?;
        Ok(Self {
            guest,
            port,
            process,
        })
    }

    fn signal(&self, name: &str) -> Result<()> {
        let kill = format!("read pid </run/stream-{}; kill -{name} $pid", self.port);
        self.guest.run(&kill).map(drop)
    }

    /// Waits for this end's report. The report must contain `outcome`, and must mention
    /// `DEVICE_FATAL` exactly if `is_fatal`.
    fn ends(self, outcome: &str, is_fatal: bool) -> Result<String> {
        let report = self.process.succeed()?;
        let is_right = report.contains(outcome) && report.contains("DEVICE_FATAL") == is_fatal;
        ensure!(is_right, "{} reports:\n{report}", self.guest.name());
        Ok(report)
    }

    fn loses_its_device(self) -> Result<()> {
        self.ends(FAILED, true).map(drop)
    }

    /// Checks that this end fails because its peer has gone. Either its retries run out, or it gets
    /// a remote error, if the peer's kernel frees a region before the queue pair.
    fn loses_its_peer(mut self) -> Result<()> {
        self.process.wait_for("ended in")?;
        self.signal("TERM")?;
        let report = self.ends(FAILED, false)?;
        let causes = ["\"transport retry counter exceeded", "\"remote "];
        ensure!(causes.iter().any(|it| report.contains(it)), "{report}");
        Ok(())
    }
}

/// Traffic in both directions between any guest, the `near` end, and `vm-b`, the `far` end.
struct Stream<'a> {
    near: End<'a>,
    far: End<'a>,
}

impl<'a> Stream<'a> {
    fn start(lab: &'a Lab, near: Guest<'a>, role: Role) -> Result<Self> {
        let mut far = End::start(lab.b(), role, "")?;
        lab.b()
            .wait_until(&Listens::Tcp(role.tcp_port).condition())?;
        let mut near = End::start(near, role, &lab.b().ipv4())?;
        near.process.wait_for("flowing")?;
        far.process.wait_for("flowing")?;
        Ok(Self { near, far })
    }

    /// Tells the stream to run a few more rounds and stop. Neither end may have seen an error.
    fn goes_on(self) -> Result<[String; 2]> {
        // Ignore a failure to signal: if the program has already ended, its report says why.
        let _ = self.near.signal("TERM");
        let in_order = |end: End| end.ends("ended in order", false);
        Ok([in_order(self.near)?, in_order(self.far)?])
    }
}

/// Prints how long `work` takes.
fn timed<T>(what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    let result = work()?;
    print!("{what} in {:.1} s ... ", start.elapsed().as_secs_f64());
    Ok(result)
}

/// The resources that each guest's kernel and adapter hold. The count of pinned pages lags by up to
/// a second, so the script refreshes it first.
pub fn holdings(lab: &Lab) -> Result<Vec<Value>> {
    let of_guest = |guest: Guest| {
        let kernel = guest.run(
            "rdma resource | cut -d: -f2-
             echo >/proc/sys/vm/stat_refresh
             set -- $(grep nr_foll_pin /proc/vmstat); echo pinned $(($2 - $4))",
        )?;
        Ok(json!({ "kernel": kernel, "device": device_objects(lab, guest)? }))
    };
    lab.guests().map(of_guest).collect()
}

/// Waits until the [`holdings`] are the same as `before`.
pub fn nothing_is_left(lab: &Lab, before: &[Value]) -> Result<()> {
    let mut after = Vec::new();
    let wait = wait_until("nothing is left", || {
        after = holdings(lab)?;
        Ok(after == before)
    });
    wait.with_context(|| format!("{:#} became {:#}", json!(before), json!(after)))
}

fn endure(lab: &Lab, bystander: u8, upheaval: Upheaval) -> Result<()> {
    let before = holdings(lab)?;
    let bystander = Stream::start(lab, Guest::new(lab.host(), bystander), BYSTANDER)?;
    upheaval(lab, Stream::start(lab, lab.a(), VICTIM)?)?;
    bystander.goes_on().context("the bystander")?;
    nothing_is_left(lab, &before)?;
    rping(lab.a(), lab.b(), &lab.b().ipv4())
}

fn kill_program(_: &Lab, Stream { near, far }: Stream) -> Result<()> {
    timed("ended", || {
        near.signal("KILL")?;
        near.process.finish()?.exited_with(128 + 9)?;
        far.loses_its_peer()
    })
}

/// Signals the near end to do something that must not disturb the stream, and waits until it prints
/// `answer`.
fn harmless(mut stream: Stream, signal: &str, answer: &str) -> Result<()> {
    timed("went on", || {
        stream.near.signal(signal)?;
        stream.near.process.wait_for(answer)?;
        stream.goes_on().map(drop)
    })
}

fn fork(_: &Lab, stream: Stream) -> Result<()> {
    harmless(stream, "USR1", "forked")
}

fn unmap(_: &Lab, stream: Stream) -> Result<()> {
    harmless(stream, "USR2", "unmapped")
}

/// Takes `vm-a`'s device away with the script `take`, and brings it back with `give`. In both
/// scripts, `$function` is the adapter's PCI address.
fn lose_device(lab: &Lab, Stream { near, far }: Stream, take: &str, give: &str) -> Result<()> {
    let a = lab.a();
    let function = a.run("basename /sys/bus/pci/drivers/cnuas_net/0*")?;
    timed("ended", || {
        a.run(&format!("function={function}{take}"))?;
        near.loses_its_device()?;
        far.loses_its_peer()
    })?;
    a.run("test ! -e /sys/class/infiniband/cnuas0")?;
    a.run(&format!("function={function}{give}\ncnuas-load"))
        .map(drop)
}

fn unbind(lab: &Lab, stream: Stream) -> Result<()> {
    let [take, give] =
        ["unbind", "bind"].map(|it| format!("echo $function >/sys/bus/pci/drivers/cnuas_net/{it}"));
    lose_device(lab, stream, &take, &give)
}

fn remove(lab: &Lab, stream: Stream) -> Result<()> {
    let take = "echo 1 >/sys/bus/pci/devices/$function/remove";
    lose_device(lab, stream, take, "echo 1 >/sys/bus/pci/rescan")
}

fn reset_function(lab: &Lab, Stream { near, far }: Stream) -> Result<()> {
    timed("ended", || {
        lab.a().run(FUNCTION_RESET)?;
        near.loses_its_device()?;
        far.loses_its_peer()
    })?;
    works_again(lab)
}

fn unload(lab: &Lab, stream: Stream) -> Result<()> {
    lose_device(lab, stream, "rmmod cnuas_ib cnuas_net", "")
}

fn change_mode(lab: &Lab, Stream { near, far }: Stream) -> Result<()> {
    let (a, port) = (lab.a(), switch_port(lab, 0)?);
    let set = |mode: &str| lab.host().run(&format!("switch set-mode 0 {mode}"));
    let field = |name| port.get(name).and_then(Value::as_str);
    let (other_mode, netdev, other_netdev) = match field("layer") {
        Some("ethernet") => ("STRICT_IB", "eth0", "ib0"),
        _ => ("STRICT_ETH", "ib0", "eth0"),
    };
    // The guest moves its IPv6 address last, so wait for that one.
    let addresses_reach =
        |netdev| a.wait_until(&format!("ip address show {netdev} | grep -F {}", a.ipv6()));
    timed("ended", || {
        set(other_mode)?;
        near.loses_its_device()?;
        far.loses_its_peer()
    })?;
    addresses_reach(other_netdev)?;
    set(field("mode").context("no mode")?)?;
    addresses_reach(netdev)?;
    a.wait_until("ping -c 1 -W 1 vm-b")
}

/// Runs a `script` that restarts `vm-a`.
fn restart(lab: &Lab, Stream { near, far }: Stream, script: &str) -> Result<()> {
    const BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";
    let (a, old_boot) = (lab.a(), lab.a().run(BOOT_ID)?);
    lab.check_kernel_logs()?;
    timed("ended", || {
        let _restart = a.start(script)?;
        far.loses_its_peer()
    })?;
    drop(near);
    wait_until("vm-a is back", || {
        Ok(a.run(BOOT_ID).is_ok_and(|boot| boot != old_boot))
    })?;
    lab.check_boot(a)
}

fn reboot(lab: &Lab, stream: Stream) -> Result<()> {
    restart(lab, stream, "reboot")
}

/// A hard reset: no program exits and no driver shuts down, so the adapter is still busy when the
/// machine resets.
fn reset(lab: &Lab, stream: Stream) -> Result<()> {
    restart(lab, stream, "echo b >/proc/sysrq-trigger")
}

fn pid(row: &Value, pointer: &str) -> Result<Pid> {
    Pid::from_raw(count(row, pointer)?.try_into()?).context("no process id")
}

fn kill_guest(lab: &Lab, stream: Stream) -> Result<()> {
    let host = lab.host();
    let qemu = pid(&host.list("vm list")?.into(), "/0/pid")?;
    lab.check_kernel_logs()?;
    timed("ended", || {
        kill_process(qemu, Signal::KILL)?;
        stream.far.loses_its_peer()
    })?;
    let dead = json!({ "name": "vm-a", "state": "dead" });
    wait_until("vm-a is dead", || {
        Ok(row_like(&host.list("vm list")?, &dead).is_ok())
    })?;
    let objects = device_objects(lab, lab.a())?;
    ensure!(
        count(&objects, "/pages")? == 0,
        "its adapter keeps {objects}"
    );
    host.run("vm up vm-a")?;
    lab.check_boot(lab.a())
}

/// Stops the daemon for 10 s. Meanwhile each end has a device command outstanding, each driver
/// reads its health register, and a netdev has frames to send. A driver that gave up would log a
/// fault.
fn stop_daemon(lab: &Lab, stream: Stream) -> Result<()> {
    const STOP: Duration = Duration::from_secs(10);
    let daemon = lab.daemon()?;
    let mut pings = lab.a().start("ping -i 0.002 vm-b")?;
    pings.wait_for("bytes from")?;
    kill_process(daemon, Signal::STOP)?;
    thread::sleep(STOP);
    kill_process(daemon, Signal::CONT)?;
    for report in timed("went on", || stream.goes_on())? {
        let (_, rest) = report.split_once("command took ").context("no time")?;
        let (milliseconds, _) = rest.split_once(' ').context("no unit")?;
        let wait = Duration::from_millis(milliseconds.parse()?);
        ensure!(wait > STOP / 2, "no command met the stop: {report}");
    }
    Ok(())
}

fn kill_daemon(lab: &Lab) -> Result<()> {
    let Stream { near, far } = Stream::start(lab, lab.a(), VICTIM)?;
    let daemon = lab.daemon()?;
    timed("ended", || {
        kill_process(daemon, Signal::KILL)?;
        near.loses_its_device()?;
        far.loses_its_device()
    })?;
    for guest in lab.guests() {
        shows(&guest.run("rdma resource")?, &["ctx 0"])?;
        timed("unloaded", || guest.run("rmmod cnuas_ib cnuas_net"))?;
        guest.excuse_faults("the device is dead: the health check failed")?;
    }
    shows(
        &lab.host().attempt("system health")?.exited_with(1)?.text(),
        &[
            "its switch died (it was killed",
            "vm-a FAULT up, but its adapter died with the switch",
            "lab down",
        ],
    )
}

mod slow {
    use super::*;

    /// With two CPUs, one waits for the adapter's register while the other runs the kernel's
    /// watchdogs.
    pub fn the_daemon_is_stopped_under_two_cpus() -> Result<()> {
        let lab = Setup::With(2, &["--cpus", "2"]).boot()?;
        lab.watch(|lab| endure(lab, 1, stop_daemon))
    }

    pub fn the_daemon_is_killed_on_roce() -> Result<()> {
        Setup::Plain.boot()?.watch(kill_daemon)
    }

    pub fn the_daemon_is_killed_on_ib() -> Result<()> {
        Setup::INFINIBAND.boot()?.watch(kill_daemon)
    }
}
