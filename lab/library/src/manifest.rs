// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The manifest, which says where QEMU, the kernel and a lab's other parts are. A checkout, the
//! Debian packages and the prebuilt archive each have their own.

use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Context, WithKind};
use crate::{ErrorKind, Host, Result};

/// The remedy for a missing part. It fits every kind of installation, because the missing part may
/// be the manifest.
pub const REBUILD: &str =
    "unpack the archive or install the packages again, or in a checkout run `make build`";

/// The GPU's module. Each kernel's overlay holds it beside the adapter's modules.
pub const GPU_MODULE_FILE: &str = "/usr/lib/cnuas/cnuasgpu.ko";

/// The content of `share/cnuas/manifest.json` below an installation's prefix.
///
/// In the file, a string that starts with `./` is a path below the prefix, so that the installation
/// can be moved. That holds for a program's arguments too. Once loaded, every path is absolute.
#[derive(Deserialize)]
pub struct Manifest {
    pub qemu: Program,
    pub virtiofsd: Program,
    pub switch: Program,
    /// Runs lab files in virtual time. A checkout lacks it after `make demo`.
    pub simulator: Program,
    /// The archive has none. See [`Self::image_builder`].
    image_builder: Option<Program>,
    /// The image with no extra packages. If this is not set, the builder makes that image too.
    pub image: Option<PathBuf>,
    pub kernel: PathBuf,
    /// An ext4 image with the kernel's `/usr/lib/modules` and `/boot`.
    pub kernel_disk: PathBuf,
    /// Builds the other kernels. Only a checkout has it.
    pub kernel_builder: Option<Program>,
    pub skopeo: Program,
    /// One that can read a tarball.
    pub mke2fs: Program,
    /// Trees that a guest lays over its root, in order.
    pub overlays: Vec<PathBuf>,
    /// One more tree, for guests with GPUs: the GPU's libraries and tools. A checkout lacks it after
    /// `make demo`.
    gpu_overlay: Option<PathBuf>,
}

/// An executable and its first arguments.
#[derive(Deserialize)]
pub struct Program(Vec<String>);

impl Program {
    fn path(&self) -> &Path {
        Path::new(self.0.first().map_or("", String::as_str))
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(self.path());
        command.args(self.0.iter().skip(1));
        command
    }
}

impl Manifest {
    pub fn load(host: &Host) -> Result<Self> {
        let path = host.prefix.join("share/cnuas/manifest.json");
        let text = fs::read(&path).with_kind(ErrorKind::Installation);
        let text = text.context(format_args!("no manifest ({REBUILD})"))?;
        // A lab's settings and QEMU's options hold these paths as JSON.
        let Some(prefix) = host.prefix.to_str() else {
            let prefix = host.prefix.display();
            bail!(Installation, "the path {prefix} is not UTF-8; rename it");
        };
        serde_json::from_slice(&text)
            .and_then(|value| serde_json::from_value(resolve_paths(value, prefix)))
            .with_kind(ErrorKind::Installation)
            .context(format_args!(
                "cannot understand {} ({REBUILD})",
                path.display()
            ))
    }

    /// The program that takes names of packages, and prints the path of an image that also holds
    /// them.
    pub fn image_builder(&self) -> Result<&Program> {
        self.image_builder.as_ref().ok_or_else(|| {
            error!(
                Installation,
                "this installation cannot build images, so it cannot add --packages; give --root a \
                 folder, an OCI image or `host` that has them, or use Cnuas's Debian packages or \
                 a checkout"
            )
        })
    }

    /// Fails if a part that every lab needs is not there.
    pub fn check(&self) -> Result<()> {
        let programs = [&self.qemu, &self.virtiofsd, &self.switch];
        let files = self.image.iter().chain([&self.kernel, &self.kernel_disk]);
        let files = files.chain(&self.overlays);
        let paths = programs.map(Program::path).into_iter();
        for path in paths.chain(files.map(PathBuf::as_path)) {
            fs::metadata(path)
                .with_kind(ErrorKind::Installation)
                .context(format_args!("a part is missing ({REBUILD})"))?;
        }
        if let Some(init) = self.first_missing([cnuas_guest_init::PROGRAM]) {
            let cause = error!(Installation, "the guests' {init} is missing");
            return Err(cause.context(format!("a part is missing ({REBUILD})")));
        }
        Ok(())
    }

    /// The tree for guests with GPUs, if it has been built.
    pub fn gpu_overlay(&self) -> Option<&PathBuf> {
        self.gpu_overlay.as_ref().filter(|tree| tree.exists())
    }

    fn has_guest_file(&self, file: &str) -> bool {
        let mut trees = self.overlays.iter().chain(&self.gpu_overlay);
        trees.any(|tree| tree.join(file).exists())
    }

    /// The first of `files` that no overlay has, if any.
    pub fn first_missing<'a>(&self, files: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        let mut files = files.into_iter().map(|file| file.trim_start_matches('/'));
        files.find(|file| !self.has_guest_file(file))
    }

    /// The first of the modules and the provider's file that the overlays lack, if any.
    pub fn missing_driver(&self) -> Option<&'static str> {
        self.first_missing([
            "usr/lib/cnuas/cnuas_net.ko",
            "usr/lib/cnuas/cnuas_ib.ko",
            "etc/libibverbs.d/cnuas.driver",
        ])
    }

    /// The GPU's module or its base library, if the overlays lack one.
    pub fn missing_gpu_driver(&self) -> Option<&'static str> {
        self.first_missing([GPU_MODULE_FILE, "/usr/lib/libcnuasdev.so.1"])
    }
}

/// Replaces the `.` with `prefix` in each string of `value` that starts with `./`.
fn resolve_paths(mut value: Value, prefix: &str) -> Value {
    let resolve = |item: &mut Value| *item = resolve_paths(item.take(), prefix);
    match &mut value {
        Value::String(text) if text.starts_with("./") => text.replace_range(..1, prefix),
        Value::Array(items) => items.iter_mut().for_each(resolve),
        Value::Object(fields) => fields.values_mut().for_each(resolve),
        _ => {}
    }
    value
}
