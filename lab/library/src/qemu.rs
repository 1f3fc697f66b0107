// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! QEMU's command line.
//!
//! QEMU runs in the guest's folder, so the lab's own files have short names that need no quoting.
//! Every other path travels as JSON or as an argument of its own.

use std::io;
use std::path::Path;
use std::process::Command;

use cnuas_guest_init::protocol::PORT;
use cnuas_guest_init::{PROGRAM, UPPER_LAYER};
use cnuas_management_protocol::Attached;
use serde_json::json;

use crate::accel::Accel;
use crate::files::{read_log, read_lossy};
use crate::lab::Settings;
use crate::manifest::Manifest;
use crate::names::Vm;
use crate::plan::GuestPlan;
use crate::process::Record;

/// The pipe to the log of the first serial port: the kernel's console.
pub const CONSOLE: &str = "console.pipe";
/// The same for the second serial port, where init writes a word for each state that it enters.
pub const PROGRESS: &str = "progress.pipe";
/// The initramfs: the files that the guest lays over its root.
pub const ARCHIVE: &str = "boot.cpio";
/// A socket that leads to the guest's agent.
pub const AGENT_SOCKET: &str = "agent.sock";
/// The socket of the guest's virtiofsd.
pub const SHARE_SOCKET: &str = "share.sock";

/// Warnings reach the console, and a panic reboots. A busy host delays timer interrupts, which must
/// not make the kernel distrust its timers: reading any clock but the TSC is a system call.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 loglevel=5 panic=-1 no_timer_check tsc=reliable";

/// The emulator keeps code that it has translated until it sees that memory written, and it does not
/// see virtiofsd write. A program in `/share` would run the code that its pages held before, unless
/// the guest's kernel clears each page as it hands it out.
const EMULATED_SHARE_ARGUMENTS: &str = "init_on_alloc=1";

/// A machine that has `image` as its disk. `arguments` end the kernel's command line.
pub fn machine(manifest: &Manifest, accel: Accel, image: &Path, arguments: &str) -> Command {
    let mut qemu = manifest.qemu.command();
    qemu.args(["-nodefaults", "-no-user-config", "-display", "none"]);
    qemu.args(["-machine", "q35,sata=off,smbus=off"]);
    qemu.args(match accel {
        Accel::Kvm => ["-accel", "kvm", "-cpu", "host"],
        // A fifth level of page tables would slow each emulated TLB miss.
        Accel::Tcg => ["-accel", "tcg", "-cpu", "max,la57=off"],
    });
    qemu.arg("-kernel").arg(&manifest.kernel);
    let more = match accel {
        Accel::Kvm => String::new(),
        Accel::Tcg => {
            let tsc = tsc_argument(&read_lossy(Path::new("/proc/cpuinfo")));
            tsc.unwrap_or_default()
        }
    };
    let arguments = format!("{KERNEL_ARGUMENTS} {more} {arguments}");
    qemu.args(["-append", &arguments]);
    qemu.args(["-serial", &format!("file:{CONSOLE}")]);
    add_disk(&mut qemu, "image", image);
    qemu
}

/// An emulated TSC is the host's. A guest that is set aside while it measures that may get it wrong
/// many times over, so it is told. On x86, Linux's BogoMIPS are twice the TSC's megahertz.
fn tsc_argument(cpuinfo: &str) -> Option<String> {
    let line = cpuinfo.lines().find(|line| line.starts_with("bogomips"))?;
    let bogomips: f64 = line.split_once(':')?.1.trim().parse().ok()?;
    let is_x86 = cpuinfo.contains(" tsc ");
    (is_x86 && bogomips > 0.0).then(|| format!("tsc_early_khz={:.0}", bogomips * 500.0))
}

/// A guest of a lab, with its `adapter`.
pub fn guest(
    manifest: &Manifest,
    settings: &Settings,
    guest: &GuestPlan,
    adapter: &Attached,
) -> io::Result<Command> {
    let Settings { plan, accel, image } = settings;
    let for_share = match (accel, &plan.share) {
        (Accel::Tcg, Some(_)) => EMULATED_SHARE_ARGUMENTS,
        _ => "",
    };
    let arguments = format!(
        "{for_share} {} rdinit={UPPER_LAYER}{PROGRAM}",
        plan.kernel_arguments
    );
    let mut qemu = machine(manifest, *accel, image, &arguments);
    qemu.args(["-initrd", ARCHIVE]);
    qemu.args(["-name", &format!("{0},process=qemu-{0}", guest.name)]);
    qemu.args(["-smp", &guest.cpus.to_string()]);
    qemu.args(["-serial", &format!("file:{PROGRESS}")]);
    qemu.args(adapter.qemu_options(guest.memory_mib).concat());
    if matches!(accel, Accel::Tcg) {
        qemu.args(adapter.plugin_option()?);
    }

    // The path must be absolute, and the syntax has no quoting.
    let forward = format!("hostfwd=unix:/proc/self/cwd/{AGENT_SOCKET}-:{PORT}");
    let management = format!("user,id=mgmt,restrict=on,ipv6=off,{forward}");
    // Init tells the virtio interfaces apart by this order.
    qemu.args(["-netdev", &management]);
    qemu.args(["-device", "virtio-net-pci,netdev=mgmt,romfile="]);
    if plan.virtio_link {
        add_virtio_link(&mut qemu, guest.vm);
    }

    if plan.share.is_some() {
        qemu.args(["-chardev", &format!("socket,id=share,path={SHARE_SOCKET}")]);
        qemu.args(["-device", "vhost-user-fs-pci,chardev=share,tag=share"]);
    }
    Ok(qemu)
}

fn add_disk(qemu: &mut Command, name: &str, file: &Path) {
    let node = json!({
        "driver": "file",
        "node-name": name,
        "filename": file.to_string_lossy(),
        "read-only": true,
        "locking": "off",
    });
    qemu.args(["-blockdev", &node.to_string()]);
    qemu.args(["-device", &format!("virtio-blk-pci,drive={name}")]);
}

/// Datagrams need no framing, and measured a little faster than a stream.
fn add_virtio_link(qemu: &mut Command, vm: Vm) {
    let (local, remote) = match vm {
        Vm::FIRST => ('a', 'b'),
        _ => ('b', 'a'),
    };
    let netdev = format!(
        "dgram,id=link,local.type=unix,local.path=../virtio_{local}.sock,\
         remote.type=unix,remote.path=../virtio_{remote}.sock"
    );
    let mac = vm.virtio_mac();
    let device =
        format!("virtio-net-pci,netdev=link,romfile=,mac={mac},host_mtu=9000,rx_queue_size=1024");
    qemu.args(["-netdev", &netdev, "-device", &device]);
}

/// Whether KVM gave up on the guest. QEMU then stays up, and only its log tells.
pub fn kvm_failed(qemu: &Record) -> bool {
    let log = read_log(&qemu.log());
    let signs = ["KVM internal error", "KVM: entry failed", "kvm run failed"];
    signs.iter().any(|sign| log.contains(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_x86_host_tells_the_rate_of_its_tsc() {
        let x86 = "cpu MHz\t\t: 800.000\nflags\t\t: pse tsc msr\nbogomips\t: 4890.85\n";
        assert_eq!(tsc_argument(x86).unwrap(), "tsc_early_khz=2445425");
        for other in ["", "bogomips\t: 50.00\n", &x86.replace("4890.85", "0.00")] {
            assert_eq!(tsc_argument(other), None);
        }
    }
}
