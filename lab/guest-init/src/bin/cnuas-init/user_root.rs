// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A root that `--root` names, whose layout is not known in advance.
//!
//! Our files cannot be a layer over such a root, because a folder in an upper layer hides a symbolic
//! link below it: our `/usr/sbin` would hide a root's `/usr/sbin -> bin`. So init enters the root
//! first, and then copies each file to wherever its path leads there.
//!
//! Meanwhile the working folder stays in the initramfs. In this file a relative path is thus one of
//! the initramfs, and an absolute path is one of the new root.

use std::ffi::{CString, OsString};
use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{chown, symlink, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};
use cnuas_guest_init::agent::login::{OUR_COMMANDS, PATH};
use cnuas_guest_init::root_settings::{RootKind, RootSettings};
use cnuas_guest_init::{PROGRAM, UPPER_LAYER};
use rustix::mount::{mount_bind, MountFlags};
use rustix::process::fchdir;

use crate::root::{self, mount};
use crate::write_value;

/// Init, under the name that makes it load modules.
const MODPROBE: &str = "/usr/lib/cnuas/modprobe";
const MODULES: &str = "/usr/lib/modules";
/// Where the GPU's libraries are.
const LIBRARIES: &str = "/usr/lib";
const ENVIRONMENT: &str = "/etc/environment";

/// Switches to the user's root, and adds what a lab needs to it.
pub fn switch(settings: &RootSettings) -> Result<()> {
    let initramfs = File::open("/")?;
    let mut overlays = Overlays::default();
    mount_layers(settings.kind)?;
    overlays.mount(Path::new("lower"), Path::new("new"))?;
    root::enter("new")?;
    fchdir(initramfs)?;

    for place in &settings.submounts {
        overlays.mount(&below("lower", place), place)?;
    }
    root::mount_kernel_file_systems()?;
    if settings.kind == RootKind::Host {
        mount("run", "/run", "tmpfs", MountFlags::empty(), c"mode=755")?;
    }
    for place in ["/boot", MODULES].map(Path::new) {
        overlays.mount(&below("kernel", place), place)?;
    }
    let libraries = our_libraries()?;
    add_our_files(settings.kind)?;
    link_into_lib64(&libraries)?;
    add_modprobe()?;
    add_usual_folders()?;
    if let (RootKind::Image, Some(folder)) = (settings.kind, &settings.working_folder) {
        make_folder(folder)?;
    }
    Ok(env::set_current_dir("/")?)
}

/// Mounts the user's root at `lower`, and the kernel's disk at `kernel`.
fn mount_layers(kind: RootKind) -> Result<()> {
    let (source, file_system, kernel_disk) = match kind {
        RootKind::Image => ("/dev/vda", "ext4", "/dev/vdb"),
        RootKind::Folder | RootKind::Host => ("root", "virtiofs", "/dev/vda"),
    };
    mount(source, "lower", file_system, MountFlags::RDONLY, c"")?;
    mount(kernel_disk, "kernel", "ext4", MountFlags::RDONLY, c"")
}

/// The absolute `path`, moved below `folder`.
fn below(folder: &str, path: &Path) -> PathBuf {
    Path::new(folder).join(path.strip_prefix("/").unwrap_or(path))
}

/// Makes writable views of read-only folders. What is written to them stays in the initramfs.
#[derive(Default)]
struct Overlays {
    count: usize,
}

impl Overlays {
    fn mount(&mut self, source: &Path, place: &Path) -> Result<()> {
        self.count += 1;
        let [lower, upper, work] =
            ["lower", "upper", "work"].map(|it| format!("overlay{}/{it}", self.count));
        let mount_overlay = || {
            for folder in [&lower, &upper, &work] {
                fs::create_dir_all(folder)?;
            }
            // The options need no quoting if the source gets a plain name first.
            mount_bind(source, &lower)?;
            // An overlay's top folder has the owner and the mode of its upper layer.
            let top = fs::metadata(&lower)?;
            chown(&upper, Some(top.uid()), Some(top.gid()))?;
            fs::set_permissions(&upper, top.permissions())?;
            // Without `redirect_dir`, a folder of the lower layer cannot be renamed.
            let options =
                format!("lowerdir={lower},upperdir={upper},workdir={work},redirect_dir=on");
            let options = CString::new(options)?;
            mount("root", place, "overlay", MountFlags::empty(), &options)
        };
        mount_overlay().with_context(|| format!("cannot make {} writable", place.display()))
    }
}

/// Moves the initramfs's [`UPPER_LAYER`] into the root.
fn add_our_files(kind: RootKind) -> Result<()> {
    let ours = below(".", Path::new(UPPER_LAYER));
    // Only a folder keeps its own variables. The host's are among the caller's already, and a
    // container does not read the file.
    let own_variables = fs::read(ENVIRONMENT).ok();
    copy_tree(&ours, Path::new("/"))?;
    if let (RootKind::Folder, Some(own)) = (kind, own_variables) {
        let our_variables = fs::read(ENVIRONMENT).unwrap_or_default();
        fs::write(ENVIRONMENT, [own, our_variables].join(&b'\n'))?;
    }
    Ok(fs::remove_dir_all(ours)?)
}

fn copy_tree(source: &Path, place: &Path) -> Result<()> {
    make_folder(place)?;
    if File::open(place).is_err_and(|it| it.kind() == ErrorKind::PermissionDenied) {
        // The lab's user may not read this folder of the host, as is usual for /root. overlayfs
        // could then neither list it nor write to it.
        mount("private", place, "tmpfs", MountFlags::empty(), c"mode=700")?;
    }
    for entry in fs::read_dir(source)? {
        let entry = entry?;
        let (source, place) = (entry.path(), place.join(entry.file_name()));
        match entry.file_type()? {
            kind if kind.is_dir() => copy_tree(&source, &place)?,
            kind if kind.is_symlink() => link(&fs::read_link(source)?, &place)?,
            _ => replace(&place, || fs::copy(source, &place).map(drop))?,
        }
    }
    Ok(())
}

/// The names of the files that we add to [`LIBRARIES`]. A guest without GPUs has none.
fn our_libraries() -> Result<Vec<OsString>> {
    let entries = fs::read_dir(format!(".{UPPER_LAYER}{LIBRARIES}"))?.flatten();
    let files = entries.filter(|entry| entry.path().is_file());
    Ok(files.map(|entry| entry.file_name()).collect())
}

/// On Fedora, SUSE and their like, the dynamic loader searches `/usr/lib64` and not [`LIBRARIES`].
fn link_into_lib64(names: &[OsString]) -> Result<()> {
    let (lib, lib64) = (Path::new(LIBRARIES), Path::new("/usr/lib64"));
    // On Arch, the one folder is a link to the other.
    if names.is_empty()
        || !lib64.join("libc.so.6").exists()
        || fs::canonicalize(lib)? == fs::canonicalize(lib64)?
    {
        return Ok(());
    }
    names
        .iter()
        .try_for_each(|name| link(&lib.join(name), &lib64.join(name)))
}

/// Gives the kernel our `modprobe`, and programs too if the root has none.
fn add_modprobe() -> Result<()> {
    link(Path::new(PROGRAM), Path::new(MODPROBE))?;
    write_value("/proc/sys/kernel/modprobe", MODPROBE)?;
    if !env::split_paths(PATH).any(|folder| folder.join("modprobe").exists()) {
        link(
            Path::new(PROGRAM),
            &Path::new(OUR_COMMANDS).join("modprobe"),
        )?;
    }
    // kmod looks in /lib/modules, which is another folder unless the root has merged /lib into /usr.
    let old_place = Path::new("/lib/modules");
    make_folder(old_place)?;
    if fs::canonicalize(old_place)? != fs::canonicalize(MODULES)? {
        mount_bind(MODULES, old_place).context("cannot mount /lib/modules")?;
    }
    Ok(())
}

/// Adds the folders that programs take for granted, where the root lacks them.
fn add_usual_folders() -> Result<()> {
    for (folder, mode) in [
        ("/run", 0o755),
        ("/run/lock", 0o1777),
        ("/share", 0o755),
        ("/tmp", 0o1777),
        ("/var/tmp", 0o1777),
    ] {
        if !Path::new(folder).is_dir() {
            make_folder(Path::new(folder))?;
            fs::set_permissions(folder, Permissions::from_mode(mode))?;
        }
    }
    Ok(())
}

/// Makes `path` a folder, unless it leads to one. A file or a dangling link in the way is replaced.
pub fn make_folder(path: &Path) -> Result<()> {
    if path.as_os_str().is_empty() || path.is_dir() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), make_folder)?;
    // `a/..` leads to a folder as soon as `a` does.
    match path.is_dir() {
        true => Ok(()),
        false => replace(path, || fs::create_dir(path)),
    }
}

fn link(target: &Path, place: &Path) -> Result<()> {
    replace(place, || symlink(target, place))
}

/// Calls `make` after removing what is at `place`. Writing over a file instead would follow a link,
/// keep the old mode, and fail if the lab's user may not read the old content.
fn replace(place: &Path, make: impl FnOnce() -> io::Result<()>) -> Result<()> {
    let removed = match fs::symlink_metadata(place) {
        Ok(old) if old.is_dir() => fs::remove_dir_all(place),
        Ok(_) => fs::remove_file(place),
        Err(_) => Ok(()),
    };
    let made = removed.and_then(|()| make());
    made.with_context(|| format!("cannot make {}", place.display()))
}
