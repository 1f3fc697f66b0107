// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! NCCL's own InfiniBand transport, from Debian's `libnccl-dev`. NCCL's collectives are GPU kernels,
//! so `programs/nccl_transport.c` drives the transport in their place.

use anyhow::Result;
use cnuas_tests::checks::shows;
use cnuas_tests::suite::Suite;
use cnuas_tests::traffic::{over_rdma, Payload, MIB};
use cnuas_tests::{Lab, Listens};

use crate::cuda::{counting_copies, LINKS};

pub fn add(suite: &mut Suite) {
    for (setup, link) in LINKS {
        for memory in ["host", "gpu"] {
            let name = format!("nccl::{memory}_memory{link}");
            suite.add_named(setup, &name, move |lab| exchange(lab, memory));
        }
    }
}

fn exchange(lab: &Lab, memory: &str) -> Result<()> {
    // NCCL connects over TCP first. It would choose mgmt0, which does not lead to other guests.
    let command = format!("env NCCL_SOCKET_IFNAME=eth0,ib0 /share/cuda/nccl_transport {memory}");
    let (outputs, copied) = counting_copies(lab, || {
        over_rdma(lab, Payload::each_way(8 * MIB), || {
            let server = lab.b().serve(Listens::Tcp(18701), &command)?;
            server.with_client(lab.a(), &format!("{command} {}", lab.b().ipv4()))
        })
    })?;
    for (output, [to_device, to_host]) in outputs.iter().zip(copied) {
        // The program copies only to set up and check its data. Any more would be staging.
        let copies = format!("copied {to_device} bytes to the GPU and {to_host} from it");
        let verdicts = ["IB transport uses cnuas0", "every byte is right", &copies];
        shows(&output.text(), &verdicts)?;
    }
    Ok(())
}
