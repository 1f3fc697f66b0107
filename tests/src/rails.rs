// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Shows which adapters of a guest carried its RDMA traffic, by each adapter's own counters.

use anyhow::Result;

use crate::checks::growth;
use crate::Guest;

/// Does `work`, and returns the bytes of RDMA that each of `guest`'s first `adapters` received.
pub fn received_by_each(
    guest: Guest,
    adapters: u8,
    work: impl FnOnce() -> Result<()>,
) -> Result<Vec<u64>> {
    let script = format!(
        "echo [; for n in $(seq 0 {}); do rdma --json statistic show link cnuas$n/1; echo ,; done; echo 0 ]",
        adapters - 1
    );
    let before = guest.json(&script)?;
    work()?;
    let after = guest.json(&script)?;
    (0..adapters)
        .map(|index| growth(&before, &after, &format!("/{index}/0/received_bytes")))
        .collect()
}
