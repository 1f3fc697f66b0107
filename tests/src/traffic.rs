// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Checks that a stack's data really went over RDMA. Most stacks fall back on TCP without a word.

use anyhow::{ensure, Result};
use serde_json::Value;

use crate::checks::growth;
use crate::{Guest, Lab};

/// The bytes in a mebibyte.
pub const MIB: u64 = 1 << 20;

/// The least payload, in bytes, that a test moves in each direction.
#[derive(Clone, Copy)]
pub struct Payload {
    a_to_b: u64,
    b_to_a: u64,
}

impl Payload {
    /// From `vm-a` to `vm-b`.
    pub fn a_to_b(bytes: u64) -> Self {
        Self {
            a_to_b: bytes,
            b_to_a: 0,
        }
    }

    /// From `vm-b` to `vm-a`.
    pub fn b_to_a(bytes: u64) -> Self {
        Self {
            a_to_b: 0,
            b_to_a: bytes,
        }
    }

    /// From each guest to the other.
    pub fn each_way(bytes: u64) -> Self {
        Self {
            a_to_b: bytes,
            b_to_a: bytes,
        }
    }
}

/// Runs `work`, and checks that its payload went over RDMA.
///
/// Both adapters' RDMA counters must grow by at least the payload. Each netdev, which would carry
/// any TCP between the guests, must send less than a tenth of the larger direction's payload.
pub fn over_rdma<T>(lab: &Lab, payload: Payload, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (a_before, b_before) = (counters(lab.a())?, counters(lab.b())?);
    let result = work()?;
    let a = (a_before, counters(lab.a())?);
    let b = (b_before, counters(lab.b())?);
    let grown = |(before, after): &(Value, Value), pointer| growth(before, after, pointer);

    let Payload { a_to_b, b_to_a } = payload;
    for (from, to, bytes) in [(&a, &b, a_to_b), (&b, &a, b_to_a)] {
        let sent = grown(from, "/0/0/sent_bytes")?;
        let received = grown(to, "/0/0/received_bytes")?;
        ensure!(
            sent >= bytes && received >= bytes,
            "of {bytes} bytes, RDMA sent {sent} and received {received}"
        );
        let by_ip = grown(from, "/1/0/stats64/tx/bytes")?;
        ensure!(
            by_ip < a_to_b.max(b_to_a) / 10,
            "a netdev sent {by_ip} bytes"
        );
    }
    Ok(result)
}

/// A JSON array of two items: the counters of the RDMA port, and those of the netdev that has the
/// guest's addresses.
fn counters(guest: Guest) -> Result<Value> {
    guest.json(
        "netdev=ib0; [ -e /sys/class/net/ib0 ] || netdev=eth0
         echo [; rdma --json statistic show link $(ls /sys/class/infiniband | head -1)/1
         echo ,; ip -json -statistics link show $netdev; echo ]",
    )
}
