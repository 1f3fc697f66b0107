// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! QEMU's command line.
//!
//! QEMU runs in the guest's folder, so the lab's own files have short names that need no quoting.
//! Every other path is passed in JSON or as an argument of its own.

use std::path::Path;
use std::process::Command;

use cnuas_guest_init::protocol::PORT;
use cnuas_guest_init::{PROGRAM, UPPER_LAYER};
use cnuas_lab_file::names::GuestIndex;
use cnuas_management_protocol::{device_options, plugin_option, Attached};
use procfs::{CpuInfo, Current};
use serde_json::json;

use crate::files::read_log;
use crate::lab::LabSettings;
use crate::manifest::Manifest;
use crate::process::PidFile;
use crate::root::RootSource;
use crate::{Accel, GuestPlan, Host};

/// The pipe to the log of the first serial port: the kernel's console.
pub const CONSOLE: &str = "console.pipe";
/// The pipe to the log of the second serial port, where init reports each state that it enters.
pub const PROGRESS: &str = "progress.pipe";
/// The initramfs: the files that the guest lays over its root.
pub const ARCHIVE: &str = "boot.cpio";
/// A socket that leads to the guest's agent.
pub const AGENT_SOCKET: &str = "agent.sock";
/// The socket of QEMU's gdb stub.
pub const GDB_SOCKET: &str = "gdb.sock";
/// The socket of the virtiofsd that serves `/share`.
pub const SHARE_SOCKET: &str = "share.sock";
/// The socket of the virtiofsd that serves a root that is a folder.
pub const ROOT_SOCKET: &str = "root.sock";

/// Warnings reach the console, and a panic reboots the guest. The last two arguments keep the
/// kernel on the TSC when a busy host delays timer interrupts. With any other clock source, each
/// reading of the time is a system call.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 loglevel=5 panic=-1 no_timer_check tsc=reliable";

/// QEMU keeps its translation of a page's code until it sees the page written, and it does not see
/// virtiofsd's writes. A program loaded through virtiofs could thus run the code that its pages held
/// before. With this argument the guest's kernel clears each page that it hands out, and QEMU sees
/// that.
const EMULATED_VIRTIOFS_ARGUMENTS: &str = "init_on_alloc=1";

/// An emulated processor has 40 address bits, and a hole just below their top. Eight BARs of 64 GiB
/// do not fit there. Under KVM, the guest has the host's address bits.
const WIDE_ADDRESSES: &str = "x86_64-cpu.phys-bits=44";

/// A machine with no disk. `arguments` end the kernel's command line.
pub fn machine(manifest: &Manifest, accel: Accel, kernel: &Path, arguments: &str) -> Command {
    let mut qemu = manifest.qemu.command();
    qemu.args(["-nodefaults", "-no-user-config", "-display", "none"]);
    qemu.args(["-machine", "q35,sata=off,smbus=off"]);
    qemu.args(match accel {
        Accel::Kvm => ["-accel", "kvm", "-cpu", "host"],
        // A fifth level of page tables would slow each emulated TLB miss.
        Accel::Tcg => ["-accel", "tcg", "-cpu", "max,la57=off"],
    });
    qemu.arg("-kernel").arg(kernel);
    let more = match accel {
        Accel::Kvm => String::new(),
        Accel::Tcg => {
            let cpus = CpuInfo::current().ok();
            cpus.and_then(|it| tsc_argument(&it)).unwrap_or_default()
        }
    };
    let arguments = format!("{KERNEL_ARGUMENTS} {more} {arguments}");
    qemu.args(["-append", &arguments]);
    qemu.args(["-serial", &format!("file:{CONSOLE}")]);
    qemu
}

/// The kernel argument that tells an emulated guest the rate of its TSC, which is the host's.
///
/// If the guest measured the rate itself, and the host descheduled it meanwhile, the result could
/// be wrong by a large factor. On x86, Linux's BogoMIPS are twice the TSC's megahertz.
fn tsc_argument(cpus: &CpuInfo) -> Option<String> {
    let bogomips: f64 = cpus.get_field(0, "bogomips")?.parse().ok()?;
    let is_x86 = cpus.flags(0)?.contains(&"tsc");
    (is_x86 && bogomips > 0.0).then(|| format!("tsc_early_khz={:.0}", bogomips * 500.0))
}

/// A guest of a lab, with its `devices`: the adapters, and then the GPUs.
pub fn guest(
    host: &Host,
    manifest: &Manifest,
    settings: &LabSettings,
    guest: &GuestPlan,
    devices: &[Attached],
) -> Command {
    let LabSettings {
        plan,
        accel,
        image,
        kernel,
        ..
    } = settings;
    let has_virtiofs = plan.share.is_some() || matches!(image.source, RootSource::Folder(_));
    let for_virtiofs = match (accel, has_virtiofs) {
        (Accel::Tcg, true) => EMULATED_VIRTIOFS_ARGUMENTS,
        _ => "",
    };
    let arguments = format!(
        "{for_virtiofs} {} rdinit={UPPER_LAYER}{PROGRAM}",
        plan.kernel_arguments
    );
    let mut qemu = machine(manifest, *accel, &kernel.image, &arguments);
    // Init tells the disks apart by this order.
    match &image.source {
        RootSource::Disk(file) => add_disk(&mut qemu, "image", file),
        RootSource::Folder(_) => add_virtiofs(&mut qemu, "root", ROOT_SOCKET),
    }
    add_disk(&mut qemu, "kernel", &kernel.disk);
    if plan.gdb {
        qemu.args(["-gdb", &format!("unix:{GDB_SOCKET},server=on,wait=off")]);
    }
    qemu.args(["-initrd", ARCHIVE]);
    qemu.args(["-name", &format!("{0},process=qemu-{0}", guest.name)]);
    qemu.args(["-smp", &guest.cpus.to_string()]);
    qemu.args(["-serial", &format!("file:{PROGRESS}")]);
    qemu.args(device_options(devices, guest.memory_mib).concat());
    if matches!(accel, Accel::Tcg) {
        qemu.args(plugin_option(devices, &host.prefix));
        if guest.gpus.count > 0 {
            qemu.args(["-global", WIDE_ADDRESSES]);
        }
    }

    // hostfwd needs an absolute path and has no quoting, so reach the guest's folder through /proc.
    let forward = format!("hostfwd=unix:/proc/self/cwd/{AGENT_SOCKET}-:{PORT}");
    let management = format!("user,id=mgmt,restrict=on,ipv6=off,{forward}");
    // Init tells the virtio interfaces apart by this order.
    qemu.args(["-netdev", &management]);
    qemu.args(["-device", "virtio-net-pci,netdev=mgmt,romfile="]);
    if plan.virtio_link {
        add_virtio_link(&mut qemu, guest.index);
    }

    if plan.share.is_some() {
        add_virtiofs(&mut qemu, "share", SHARE_SOCKET);
    }
    qemu
}

fn add_virtiofs(qemu: &mut Command, tag: &str, socket: &str) {
    let device = format!("vhost-user-fs-pci,chardev={tag},tag={tag}");
    qemu.args(["-chardev", &format!("socket,id={tag},path={socket}")]);
    qemu.args(["-device", &device]);
}

/// Adds the image in `file` as a read-only disk.
pub fn add_disk(qemu: &mut Command, name: &str, file: &Path) {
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

/// Adds `virtio0`. Datagram sockets need no framing, and measured a little faster than a stream.
fn add_virtio_link(qemu: &mut Command, index: GuestIndex) {
    let (local, remote) = match index {
        GuestIndex::FIRST => ('a', 'b'),
        _ => ('b', 'a'),
    };
    let netdev = format!(
        "dgram,id=link,local.type=unix,local.path=../virtio_{local}.sock,\
         remote.type=unix,remote.path=../virtio_{remote}.sock"
    );
    let mac = index.virtio_mac();
    let device =
        format!("virtio-net-pci,netdev=link,romfile=,mac={mac},host_mtu=9000,rx_queue_size=1024");
    qemu.args(["-netdev", &netdev, "-device", &device]);
}

/// Whether KVM gave up on the guest. QEMU keeps running then, so only its log shows the failure.
pub fn kvm_failed(qemu: &PidFile) -> bool {
    let log = read_log(&qemu.log());
    let signs = ["KVM internal error", "KVM: entry failed", "kvm run failed"];
    signs.iter().any(|sign| log.contains(sign))
}

#[cfg(test)]
mod tests {
    use procfs::FromRead;

    use super::*;

    #[test]
    fn only_an_x86_host_tells_the_rate_of_its_tsc() {
        let argument = |text: &str| {
            let text = format!("processor\t: 0\n{text}\n");
            tsc_argument(&CpuInfo::from_read(text.as_bytes()).unwrap())
        };
        let x86 = "cpu MHz\t\t: 800.000\nflags\t\t: pse tsc msr\nbogomips\t: 4890.85\n";
        assert_eq!(argument(x86).unwrap(), "tsc_early_khz=2445425");
        for other in ["", "bogomips\t: 50.00\n", &x86.replace("4890.85", "0.00")] {
            assert_eq!(argument(other), None);
        }
    }
}
