// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A root from an OCI image.
//!
//! ```text
//!  image ── skopeo ──► plain layers ── flatten ──► one tarball ── mke2fs ──► root.ext4, cached
//! ```
//!
//! No file of the image is ever made on the host, so nothing here needs root or a namespace.
//!
//! The cache's key is the digest of the image's configuration, which lists the digest of each plain
//! layer. skopeo checks each blob that it reads against the image's manifest, and names each plain
//! layer by its digest. So a layer is intact if a file has the name that the configuration lists.

use std::env;
use std::ffi::OsString;
use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use cnuas_guest_init::root_settings::{RootKind, RootSettings};
use cnuas_image_layers::{FileTree, Footprint, MAX_BYTES, MAX_LAYERS};
use cnuas_lab_file::root::ImageName;
use fs_err as fs;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{architecture, tool, RootImage, RootSource};
use crate::error::{Context, WithKind};
use crate::files::unless_absent;
use crate::start::Startup;
use crate::{ErrorKind, Progress, Result};

/// Part of each cache entry's name. Raise it when the same image would give another file system.
const CACHE_FORMAT: u32 = 1;
const DISK: &str = "root.ext4";
const TARBALL: &str = "root.tar";

/// The parts of an image's configuration that matter here.
#[derive(Deserialize)]
struct ImageConfig {
    architecture: String,
    os: String,
    config: Option<ProcessConfig>,
    rootfs: LayerList,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ProcessConfig {
    env: Option<Vec<String>>,
    working_dir: Option<String>,
}

#[derive(Deserialize)]
struct LayerList {
    /// The digest of each layer without its compression, lowest layer first.
    diff_ids: Vec<String>,
}

/// Checks `image`, and makes its disk unless that is cached.
pub fn prepare(startup: &Startup, image: &ImageName) -> Result<RootImage> {
    let lab = startup.lab;
    let cache = lab.host().cache_dir.as_deref().unwrap_or(lab.folder());
    fs::create_dir_all(cache.join("locks"))?;
    let scratch = tempfile::TempDir::with_prefix_in("oci-scratch.", cache)?;
    let skopeo = Skopeo {
        startup,
        image,
        scratch: scratch.path(),
    };
    let text = skopeo.read_config()?;
    let config = serde_json::from_slice(&text).with_kind(ErrorKind::InvalidInput);
    let config: ImageConfig = config.context("its configuration is damaged")?;
    config.check()?;
    let settings = config.settings()?;

    let name = format!("oci-{CACHE_FORMAT}-{:x}", Sha256::digest(&text));
    let entry = cache.join(&name);
    if !entry.join(DISK).exists() {
        let note = format!("Making a root from {image}; the next lab will find it cached.");
        (startup.progress)(Progress::Note(note));
        fill_once(startup, &entry, &cache.join("locks").join(name), |folder| {
            let layers = folder.join("layers");
            skopeo.copy_plain_layers(&layers)?;
            let footprint = flatten(startup, &layers, &config, &folder.join(TARBALL))?;
            fs::remove_dir_all(layers)?;
            make_disk(startup, folder, footprint)
        })?;
    }
    Ok(RootImage {
        source: RootSource::Disk(entry.join(DISK)),
        settings: Some(settings.encode()),
    })
}

impl ImageConfig {
    fn check(&self) -> Result<()> {
        let (os, layers) = (self.os.escape_debug(), self.rootfs.diff_ids.len());
        ensure!(
            self.os == "linux",
            InvalidInput,
            "it is for {os}, and guests run linux"
        );
        architecture::check(&self.architecture)?;
        ensure!(
            (1..=MAX_LAYERS).contains(&layers),
            InvalidInput,
            "it has {layers} layers, and a root has from 1 to {MAX_LAYERS}"
        );
        Ok(())
    }

    /// The settings with which jobs start as they would in a container of this image.
    fn settings(&self) -> Result<RootSettings> {
        let nothing = ProcessConfig::default();
        let ProcessConfig { env, working_dir } = self.config.as_ref().unwrap_or(&nothing);
        let variables = env.iter().flatten();
        ensure!(
            !variables
                .clone()
                .chain(working_dir)
                .any(|it| it.contains('\0')),
            InvalidInput,
            "its Env or WorkingDir holds a NUL"
        );
        let variables = variables.filter_map(|it| it.split_once('='));
        let folder = working_dir.as_deref().unwrap_or_default();
        Ok(RootSettings {
            working_folder: Some(Path::new("/").join(folder)),
            environment: variables.map(|(a, b)| (a.into(), b.into())).collect(),
            ..RootSettings::new(RootKind::Image)
        })
    }
}

/// Runs skopeo on one image.
struct Skopeo<'a> {
    startup: &'a Startup<'a>,
    image: &'a ImageName,
    /// Where skopeo may unpack an archive.
    scratch: &'a Path,
}

impl Skopeo<'_> {
    fn command(&self) -> Command {
        let mut command = self.startup.manifest.skopeo.command();
        command.current_dir(&self.image.folder);
        command.arg("--tmpdir").arg(self.scratch);
        command.args(["--override-os=linux", "--override-arch"]);
        command.arg(architecture::GUESTS);
        // skopeo refuses to run without a policy on signatures, and a host with no container tools
        // has none. A policy that is there is obeyed.
        let own = env::home_dir().map(|it| it.join(".config/containers/policy.json"));
        let mut policies = own
            .into_iter()
            .chain(["/etc/containers/policy.json".into()]);
        if !policies.any(|it| it.exists()) {
            command.arg("--insecure-policy");
        }
        command
    }

    fn read_config(&self) -> Result<Vec<u8>> {
        let mut command = self.command();
        command.args(["inspect", "--config", "--raw", "--", &self.image.name]);
        tool::run(self.startup, "skopeo", command, || check_size(self.scratch))
    }

    /// Fills the new `folder` with the image's layers, decompressed and named by their digests.
    fn copy_plain_layers(&self, folder: &Path) -> Result<()> {
        let mut command = self.command();
        command.args([
            "copy",
            "--quiet",
            "--dest-decompress",
            "--remove-signatures",
        ]);
        let mut destination = OsString::from("dir:");
        destination.push(folder);
        command.args(["--", &self.image.name]).arg(destination);
        let watch = || check_size(folder).and_then(|()| check_size(self.scratch));
        tool::run(self.startup, "skopeo", command, watch).map(drop)
    }
}

/// Fails if the files below `folder` have grown past the limit on an image's size.
fn check_size(folder: &Path) -> Result<()> {
    fn size(folder: &Path) -> u64 {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let sizes = entries.map(|entry| match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => size(&entry.path()),
            metadata => metadata.map_or(0, |it| it.len()),
        });
        sizes.fold(0, u64::saturating_add)
    }
    let limit = MAX_BYTES >> 30;
    ensure!(
        size(folder) <= MAX_BYTES,
        InvalidInput,
        "its layers unpack to over {limit} GiB"
    );
    Ok(())
}

/// Makes the cache's `entry`, unless another lab does so first. `fill` gets an empty folder, which
/// takes the entry's name only when it is complete.
fn fill_once(
    startup: &Startup,
    entry: &Path,
    lock: &Path,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let lock = fs::File::create(lock)?.into_file();
    startup.wait_until(Duration::MAX, || match lock.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(false),
        result => Ok(result.map(|()| true).map_err(io::Error::from)?),
    })?;
    if entry.join(DISK).exists() {
        return Ok(());
    }
    let partial = entry.with_extension("partial");
    for leftover in [entry, &partial] {
        unless_absent(fs::remove_dir_all(leftover))?;
    }
    // The image may be private.
    DirBuilder::new().mode(0o700).create(&partial)?;
    let filled = fill(&partial).and_then(|()| Ok(fs::rename(&partial, entry)?));
    filled.inspect_err(|_| _ = fs::remove_dir_all(&partial))
}

/// Merges the plain layers in the folder `layers` into `tarball`.
fn flatten(
    startup: &Startup,
    layers: &Path,
    config: &ImageConfig,
    tarball: &Path,
) -> Result<Footprint> {
    let mut tree = FileTree::default();
    for (number, digest) in (1..).zip(&config.rootfs.diff_ids) {
        startup.check()?;
        let Some(layer) = layer_file(layers, digest).and_then(|it| File::open(it).ok()) else {
            let digest = digest.escape_debug();
            bail!(
                InvalidInput,
                "layer {number} is damaged: its digest is not {digest}"
            );
        };
        let added = tree.add_layer(layer).with_kind(ErrorKind::InvalidInput);
        added.context(format_args!("cannot read layer {number}"))?;
    }
    let file = fs::File::create(tarball)?;
    let written = tree.write(BufWriter::with_capacity(
        1 << 20,
        Cancellable(file, startup),
    ));
    startup.check()?;
    Ok(written?)
}

fn layer_file(layers: &Path, digest: &str) -> Option<PathBuf> {
    let hex = digest.strip_prefix("sha256:")?;
    let is_hex = hex.len() == 64 && hex.bytes().all(|it| it.is_ascii_hexdigit());
    is_hex.then(|| layers.join(hex))
}

/// A file whose writes fail once the start has been cancelled.
struct Cancellable<'a>(fs::File, &'a Startup<'a>);

impl Write for Cancellable<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.check().map_err(io::Error::other)?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Replaces the [`TARBALL`] in `folder` with a [`DISK`] that holds the same files.
fn make_disk(startup: &Startup, folder: &Path, footprint: Footprint) -> Result<()> {
    // The disk is a sparse file, so room to spare costs nothing. Each entry may take a block that is
    // partly empty, an inode and a part of a folder.
    let kibibytes = footprint.bytes / 900 + footprint.entries * 9 + 32 * 1024;
    let mut command = startup.manifest.mke2fs.command();
    // mke2fs gives `?` in a path a meaning, so it gets plain names. If its configuration file does
    // not exist, it takes its built-in settings in place of the host's.
    command.current_dir(folder).env("MKE2FS_CONFIG", "none");
    command.args(["-q", "-t", "ext4", "-b", "4096", "-I", "256"]);
    command.args(["-O", "^has_journal,^resize_inode", "-d", TARBALL]);
    command.args(["-N", &(footprint.entries + 1024).to_string()]);
    command.args([DISK, &format!("{kibibytes}k")]);
    tool::run(startup, "mke2fs", command, || Ok(()))?;
    fs::remove_file(folder.join(TARBALL))?;
    Ok(fs::File::open(folder.join(DISK))?.sync_all()?)
}
