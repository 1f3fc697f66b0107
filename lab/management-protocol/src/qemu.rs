// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What QEMU must be told about adapters and GPUs.

use std::path::{Path, PathBuf};
use std::{env, io, slice};

use serde_json::json;

use crate::Attached;

/// QEMU gives up on a device for good if the daemon is silent for this long. QEMU allows no
/// longer timeout.
const TIMEOUT_MS: u32 = 600_000;

/// The plugin's path below an installation's prefix.
const PLUGIN: &str = "lib/cnuas/libcnuas_qemu_plugin.so";

/// QEMU's options, each with its value, that give `devices` to a guest with `memory_mib` of RAM.
///
/// Each device gets a root port of its own. The firmware numbers the ports' buses in order, so
/// device N is the PCI function `0000:0(N+1):00.0`. List the adapters before the GPUs, so that an
/// adapter's address does not depend on the number of GPUs.
pub fn device_options(devices: &[Attached], memory_mib: u64) -> Vec<[String; 2]> {
    // Devices reach guest RAM by mapping this memfd.
    let ram = format!("memory-backend-memfd,id=ram,size={memory_mib}M,share=on");
    let mut options = vec![
        ["-machine".into(), "q35,memory-backend=ram".into()],
        ["-object".into(), ram],
    ];
    for (index, attached) in devices.iter().enumerate() {
        // The root port must be Gen5 x16 like the device, or the guest reports a slower PCIe link.
        let chassis = index + 1;
        let port = format!("pcie-root-port,id=rp{index},chassis={chassis},x-speed=32,x-width=16");
        let device = json!({
            "driver": "vfio-user-pci",
            "bus": format!("rp{index}"),
            "socket": { "type": "unix", "path": attached.socket.to_string_lossy() },
            "x-msg-timeout": TIMEOUT_MS,
        });
        options.extend([port, device.to_string()].map(|value| ["-device".into(), value]));
    }
    options
}

/// The option that loads the plugin of the installation at `prefix`, once for all `devices`.
/// Without the plugin, an emulated guest's devices are slow.
pub fn plugin_option(devices: &[Attached], prefix: &Path) -> [String; 2] {
    // This option takes no JSON. A comma in a value is escaped by writing it twice.
    let escape = |path: &Path| path.to_string_lossy().replace(',', ",,");
    let mut value = format!("file={}", escape(&prefix.join(PLUGIN)));
    for device in devices {
        value += &format!(",adapter={}", escape(&device.socket));
    }
    ["-plugin".into(), value]
}

/// The prefix of the installation that the running program belongs to: `/usr` for `/usr/bin/cnuas`.
pub fn own_prefix() -> io::Result<PathBuf> {
    let executable = env::current_exe()?;
    Ok(executable
        .ancestors()
        .nth(2)
        .unwrap_or(Path::new("/"))
        .into())
}

/// All that a user's own QEMU needs for `devices`, as a line that is quoted for a shell.
/// `prefix` is the installation that has QEMU's plugin.
pub fn qemu_arguments(devices: &[Attached], memory_mib: u64, prefix: &Path) -> String {
    let mut options = device_options(devices, memory_mib);
    options.push(plugin_option(devices, prefix));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-=,".contains(c);
    let quote = |word: String| match word.chars().all(is_plain) {
        true => word,
        false => format!("'{}'", word.replace('\'', r"'\''")),
    };
    Vec::from_iter(options.into_iter().flatten().map(quote)).join(" ")
}

impl Attached {
    /// The [`qemu_arguments`] for this device alone.
    pub fn qemu_arguments(&self, memory_mib: u64) -> io::Result<String> {
        Ok(qemu_arguments(
            slice::from_ref(self),
            memory_mib,
            &own_prefix()?,
        ))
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
