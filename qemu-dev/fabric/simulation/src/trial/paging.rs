// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! On-demand paging under a trial: some hosts lose pages at random, and serve their faults late.

use cnuas_uapi::abi::cnuas_page_fault;
use fastrand::Rng;

use super::Trial;
use crate::fabric::SIZES;
use crate::pager::{take_faults, Pager};
use crate::verbs::Verbs;

/// The arena lends its lowest slots first, so most traffic is in this many pages.
const BUSY_PAGES: u64 = 96;

/// The paging of a host whose region is not pinned.
pub struct HostPaging {
    pager: Pager,
    /// The faults that have been taken and not served.
    faults: Vec<cnuas_page_fault>,
}

impl HostPaging {
    /// Decides whether a host pages on demand. If so, it starts with all pages present.
    pub fn choose(rng: &mut Rng, verbs: &mut Verbs) -> Option<Self> {
        (rng.u8(..3) == 0).then(|| {
            let mut pager = Pager::take_over(verbs, SIZES.region);
            pager.map(pager.pages(), true);
            Self {
                pager,
                faults: Vec::new(),
            }
        })
    }

    /// Is called for each `PAGE_FAULT` event.
    pub fn take_faults(&mut self, verbs: &mut Verbs) {
        self.faults.extend(take_faults(verbs));
    }
}

impl Trial {
    /// Takes a few pages, or all, from a host.
    pub(super) fn invalidate_pages(&mut self) {
        let host = self.rng.usize(..self.guests.len());
        if let Some(paging) = &mut self.guests[host].paging {
            let first = self.rng.u64(..BUSY_PAGES);
            let pages = match self.rng.bool() {
                true => paging.pager.pages(),
                false => first..first + self.rng.u64(1..16),
            };
            log::debug!("host {host} loses pages {pages:?}");
            paging.pager.invalidate(self.fabric.host_mut(host), pages);
        }
    }

    /// Serves each fault that has been taken with this `probability`, in any order.
    pub(super) fn serve_faults(&mut self, probability: f64) {
        for (host, guest) in self.guests.iter_mut().enumerate() {
            let Some(HostPaging { pager, faults }) = &mut guest.paging else {
                continue;
            };
            self.rng.shuffle(faults);
            for fault in faults.extract_if(.., |_| self.rng.f64() < probability) {
                log::debug!("host {host} serves {fault:x?}");
                pager.serve(self.fabric.host_mut(host), &fault);
                self.counts.page_faults += 1;
            }
        }
    }

    /// Whether a fault waits for its host.
    pub(super) fn has_faults(&self) -> bool {
        let mut pagings = self.guests.iter().flat_map(|guest| &guest.paging);
        pagings.any(|paging| !paging.faults.is_empty())
    }
}
