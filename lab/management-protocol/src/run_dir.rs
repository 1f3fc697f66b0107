// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The names of the files in a switch's run folder.

use std::path::{Path, PathBuf};

/// The folder given to `cnuas-vswitchd --run-dir`.
#[derive(Clone, Debug)]
pub struct RunDir(PathBuf);

impl RunDir {
    /// Names a run folder, which need not exist yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The stream socket of the management protocol. It appears once the switch is ready.
    pub fn management_socket(&self) -> PathBuf {
        self.0.join("management.sock")
    }

    /// The vfio-user socket of the built-in adapter on `port`.
    pub fn nic_socket(&self, port: u8) -> PathBuf {
        self.0.join(format!("nic_{port}.sock"))
    }

    /// The vfio-user socket of a GPU.
    pub fn gpu_socket(&self, gpu_id: u32) -> PathBuf {
        self.0.join(format!("gpu_{gpu_id}.sock"))
    }

    /// The `SOCK_SEQPACKET` socket of a port that holds no adapter.
    pub fn port_socket(&self, port: u8) -> PathBuf {
        self.0.join(format!("port_{port}.sock"))
    }
}
