// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Where the parts of a lab are, in a checkout and when installed alike.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{anyhow, Context, Result};
use fs_err as fs;
use serde::Deserialize;

/// What mends a missing part.
pub const REBUILD: &str = "run `make build`, or install the packages again";

/// The content of `../share/cnuas/manifest.json`, seen from the executable. Paths are absolute.
#[derive(Deserialize)]
pub struct Manifest {
    pub qemu: Program,
    pub virtiofsd: Program,
    pub switch: Program,
    /// Takes names of packages, and prints the path of an image that also holds them.
    pub image_builder: Program,
    /// The image with no extra packages. If there is none, the builder makes that too.
    pub image: Option<PathBuf>,
    pub kernel: PathBuf,
    /// Trees that a guest lays over its root, in order.
    pub overlays: Vec<PathBuf>,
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
    pub fn load() -> Result<Self> {
        let executable = env::current_exe().context("cannot find this program's own path")?;
        let prefix = executable.ancestors().nth(2).unwrap_or(Path::new("/"));
        let path = prefix.join("share/cnuas/manifest.json");
        let text = fs::read(&path).with_context(|| format!("no manifest ({REBUILD})"))?;
        serde_json::from_slice(&text)
            .with_context(|| format!("cannot understand {} ({REBUILD})", path.display()))
    }

    /// Fails if a part that every lab needs is not there.
    pub fn check(&self) -> Result<()> {
        let programs = [&self.qemu, &self.virtiofsd, &self.switch];
        let files = self.image.iter().chain([&self.kernel]);
        let files = files.chain(&self.overlays);
        let paths = programs.map(Program::path).into_iter();
        for path in paths.chain(files.map(PathBuf::as_path)) {
            fs::metadata(path).with_context(|| format!("a part is missing ({REBUILD})"))?;
        }
        let init = cnuas_guest_init::PROGRAM.trim_start_matches('/');
        if !self.has_guest_file(init) {
            let cause = anyhow!("the guests' {init} is missing");
            return Err(cause.context(format!("a part is missing ({REBUILD})")));
        }
        Ok(())
    }

    fn has_guest_file(&self, file: &str) -> bool {
        self.overlays.iter().any(|tree| tree.join(file).exists())
    }

    /// The first file that is missing of those with which a guest drives its adapter.
    pub fn missing_driver(&self) -> Option<&'static str> {
        let files = [
            "usr/lib/cnuas/cnuas_net.ko",
            "usr/lib/cnuas/cnuas_ib.ko",
            "etc/libibverbs.d/cnuas.driver",
        ];
        files.into_iter().find(|&file| !self.has_guest_file(file))
    }
}
