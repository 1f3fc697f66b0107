// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The files in `/sys/class/misc/cnuasgpuN`, which describe the GPU's CnuasLink port.

use crate::{abstractions::miscdevice::Attribute, gpu::Gpu, GpuFile};
use core::fmt::Write;
use kernel::{prelude::*, str::Formatter};

type File = Attribute<GpuFile>;

pub(crate) static ATTRIBUTES: [File; 8] = [
    File::new(c"gpu_id", |gpu, out| {
        number(gpu.epoch()?.info.gpu_id.into(), out)
    }),
    File::new(c"link_state", |gpu, out| link_state(gpu, out)),
    File::new(c"link_peers", |gpu, out| link_peers(gpu, out)),
    File::new(c"link_rate", |gpu, out| {
        number(gpu.epoch()?.link()?.rate, out)
    }),
    File::new(c"link_bytes_sent", |gpu, out| {
        number(gpu.epoch()?.link()?.bytes_sent, out)
    }),
    File::new(c"link_bytes_received", |gpu, out| {
        number(gpu.epoch()?.link()?.bytes_received, out)
    }),
    File::new(c"link_retransmissions", |gpu, out| {
        number(gpu.epoch()?.link()?.retransmissions, out)
    }),
    File::new(c"link_crc_errors", |gpu, out| {
        number(gpu.epoch()?.link()?.crc_errors, out)
    }),
];

fn number(value: u64, out: &mut Formatter<'_>) -> Result {
    Ok(writeln!(out, "{value}")?)
}

fn link_state(gpu: &Gpu, out: &mut Formatter<'_>) -> Result {
    let is_up = gpu.epoch()?.link()?.is_up != 0;
    Ok(out.write_str(if is_up { "up\n" } else { "down\n" })?)
}

fn link_peers(gpu: &Gpu, out: &mut Formatter<'_>) -> Result {
    let (link, mut separator) = (gpu.epoch()?.link()?, "");
    for peer in link.peers.iter().take(link.peer_count as usize) {
        write!(out, "{separator}{peer}")?;
        separator = " ";
    }
    Ok(writeln!(out)?)
}
