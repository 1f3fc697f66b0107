// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The parts of a guest's init that the host also uses or tests. The program itself is in `bin/`.
//!
//! ```text
//!  host                                                  guest
//!  cnuas vm exec ─┐ UNIX                      TCP               ┌─ command
//!  cnuas vm exec ─┼─ sockets ─ relay ─ QEMU ─ on mgmt0 ─ agent ─┼─ command
//!  cnuas vm shell ┘                                             └─ login shell
//! ```

pub mod agent;
pub mod copy;
pub mod diagnosis;
pub mod job;
pub mod module_index;
pub mod protocol;
pub mod rdma_devices;
pub mod root_settings;
pub mod rotation;
pub mod settings;
pub mod ssh_options;
pub mod stdio;
pub mod terminal;

/// Where the program is in a guest.
pub const PROGRAM: &str = "/usr/lib/cnuas/init";

/// Where our kernel modules are in a guest.
pub const MODULES: &str = "/usr/lib/cnuas";

/// The name of the GPUs' kernel module. Each GPU's device file has this name and its index.
pub const GPU_MODULE: &str = "cnuasgpu";

/// The socket through which `cnuas` in a guest calls the host. Only root can connect to it. It is in
/// `/dev`, because that folder never comes from the user's root.
pub const CALL_SOCKET: &str = "/dev/cnuas.sock";

/// The folder of the initramfs that init lays over the guest's root.
pub const UPPER_LAYER: &str = "/upper";
