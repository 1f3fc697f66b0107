// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Counts what a job sends over each of the two fabrics.

use anyhow::Result;

use crate::checks::count;
use crate::Lab;

/// Bytes of data, summed over all guests.
#[derive(Clone, Copy, Debug)]
pub struct Carried {
    /// What GPUs have received through CnuasLink.
    pub by_link: u64,
    /// What adapters have received by RDMA.
    pub by_rdma: u64,
}

fn totals(lab: &Lab) -> Result<[u64; 2]> {
    let sum = |listing, pointer| -> Result<u64> {
        (lab.host()
            .list(listing)?
            .iter()
            .map(|it| count(it, pointer)))
        .sum()
    };
    Ok([
        sum("gpu list", "/link_bytes_received")?,
        sum("vm counters", "/rdma_bytes_received")?,
    ])
}

/// Runs `work`, and returns its result with what the fabrics have carried meanwhile.
pub fn carried<T>(lab: &Lab, work: impl FnOnce() -> Result<T>) -> Result<(T, Carried)> {
    let ([link_before, rdma_before], result) = (totals(lab)?, work()?);
    let [link, rdma] = totals(lab)?;
    let (by_link, by_rdma) = (link - link_before, rdma - rdma_before);
    Ok((result, Carried { by_link, by_rdma }))
}
