// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What QEMU must be told about an adapter.

use serde_json::json;

use crate::Attached;

/// QEMU gives up on the adapter for good after this silence. It allows no longer one.
const TIMEOUT_MS: u32 = 600_000;

impl Attached {
    /// QEMU's options, with their values, that give this adapter to a guest with `memory_mib` of RAM.
    pub fn qemu_options(&self, memory_mib: u64) -> [[String; 2]; 4] {
        // The adapter reaches guest RAM by mapping this memfd.
        let ram = format!("memory-backend-memfd,id=ram,size={memory_mib}M,share=on");
        // The port must be Gen5 x16 too, or the guest takes it for the limit of the adapter's speed.
        let port = "pcie-root-port,id=rp0,chassis=1,x-speed=32,x-width=16";
        let adapter = json!({
            "driver": "vfio-user-pci",
            "bus": "rp0",
            "socket": { "type": "unix", "path": self.socket.to_string_lossy() },
            "x-msg-timeout": TIMEOUT_MS,
        });
        [
            ["-machine", "q35,memory-backend=ram"],
            ["-object", &ram],
            ["-device", port],
            ["-device", &adapter.to_string()],
        ]
        .map(|option| option.map(String::from))
    }

    /// The same as one line, quoted for a shell.
    pub fn qemu_arguments(&self, memory_mib: u64) -> String {
        let [plain @ .., [option, adapter]] = self.qemu_options(memory_mib);
        let (plain, adapter) = (plain.concat().join(" "), adapter.replace('\'', r"'\''"));
        format!("{plain} {option} '{adapter}'")
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use serde_json::Value;

    use super::*;

    #[test]
    fn a_shell_passes_any_path_on_as_it_is() {
        let path = "/a b/it's \"$HOME\",`x`\\\n/nic_0.sock";
        let socket = path.into();
        let arguments = Attached { socket }.qemu_arguments(512);
        let script = format!("set -- {arguments}; printf %s \"$8\"");
        let output = Command::new("sh").args(["-c", &script]).output().unwrap();
        let adapter: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(adapter["socket"]["path"], path);
    }
}
