// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The key with which a manager keeps others from a node.

use std::time::Duration;

use cnuas_ib_mad::Method;
use cnuas_wire::Time;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MKey {
    /// 0 lets everyone in.
    pub key: u64,
    /// M_KeyProtectBits.
    pub protect: u8,
    /// In seconds; 0 is for ever.
    pub lease_period: u16,
    pub violations: u16,
    /// When the key becomes readable, unless its holder shows up. So a new manager can take over a
    /// subnet whose master has died with the key.
    lease_end: Option<Time>,
}

/// What a request may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MKeyAccess {
    Full,
    /// It may read all but the key.
    KeyHidden,
    Denied,
}

impl MKey {
    pub fn check(&mut self, offered: u64, method: Method, now: Time) -> MKeyAccess {
        if self.lease_end.take_if(|end| *end <= now).is_some() {
            self.protect = 0;
        }
        if self.key == 0 || offered == self.key {
            self.lease_end = None;
            return MKeyAccess::Full;
        }
        match (method, self.protect) {
            (Method::GET, 0) => MKeyAccess::Full,
            (Method::GET, 1) => MKeyAccess::KeyHidden,
            _ => {
                self.violations = self.violations.saturating_add(1);
                if self.lease_period != 0 {
                    let period = Duration::from_secs(self.lease_period.into());
                    self.lease_end.get_or_insert(now + period);
                }
                MKeyAccess::Denied
            }
        }
    }
}
