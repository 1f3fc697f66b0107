// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a QEMU of the user's own must be told about an adapter.

use serde_json::json;

use crate::Attached;

impl Attached {
    /// The arguments that give this adapter to a guest with `memory_mib` of RAM, quoted for a shell.
    pub fn qemu_arguments(&self, memory_mib: u64) -> String {
        let adapter = json!({
            "driver": "vfio-user-pci",
            "bus": "rp0",
            "socket": { "type": "unix", "path": self.socket.to_string_lossy() },
            // QEMU gives up on the adapter for good after this silence. It allows no longer one.
            "x-msg-timeout": 600_000,
        });
        let adapter = adapter.to_string().replace('\'', r"'\''");
        format!(
            "-machine q35,memory-backend=ram \
             -object memory-backend-memfd,id=ram,size={memory_mib}M,share=on \
             -device pcie-root-port,id=rp0,chassis=1,x-speed=32,x-width=16 -device '{adapter}'"
        )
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
