// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What QEMU must be told about an adapter.

use std::path::Path;
use std::{env, io};

use serde_json::json;

use crate::Attached;

/// QEMU gives up on the adapter for good after this silence. It allows no longer one.
const TIMEOUT_MS: u32 = 600_000;

/// Where the plugin is, seen from the folder above that of this program.
const PLUGIN: &str = "lib/cnuas/libcnuas_qemu_plugin.so";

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

    /// The option that loads the plugin, without which an emulated guest's adapter is slow.
    pub fn plugin_option(&self) -> io::Result<[String; 2]> {
        let executable = env::current_exe()?;
        let prefix = executable.ancestors().nth(2).unwrap_or(Path::new("/"));
        // The option takes no JSON, and a comma in a value is written twice.
        let [file, adapter] = [&prefix.join(PLUGIN), &self.socket]
            .map(|path| path.to_string_lossy().replace(',', ",,"));
        Ok(["-plugin".into(), format!("file={file},adapter={adapter}")])
    }

    /// All of these options as one line, quoted for a shell.
    pub fn qemu_arguments(&self, memory_mib: u64) -> io::Result<String> {
        let [plain @ .., adapter] = self.qemu_options(memory_mib);
        let quoted = [adapter, self.plugin_option()?]
            .map(|[option, value]| format!("{option} '{}'", value.replace('\'', r"'\''")));
        Ok([plain.concat(), quoted.into()].concat().join(" "))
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
        let arguments = Attached { socket }.qemu_arguments(512).unwrap();
        let word = |number| {
            let script = format!("set -- {arguments}; printf %s \"${{{number}}}\"");
            Command::new("sh")
                .args(["-c", &script])
                .output()
                .unwrap()
                .stdout
        };
        let adapter: Value = serde_json::from_slice(&word(8)).unwrap();
        assert_eq!(adapter["socket"]["path"], path);
        let plugin = format!("{PLUGIN},adapter={}", path.replace(',', ",,"));
        assert!(word(10).ends_with(plugin.as_bytes()));
    }
}
