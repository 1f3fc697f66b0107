// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The management key (M_Key), with which a subnet manager stops others from reconfiguring a node.

use std::time::Duration;

use cnuas_ib_mad::Method;
use cnuas_wire::Time;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MKey {
    /// The key that SMPs must carry. 0 turns the check off.
    pub key: u64,
    /// What a Get without the key may read (M_KeyProtectBits): everything at 0, all but the key at
    /// 1, and nothing at 2 or 3.
    pub protect: u8,
    /// The length of the lease in seconds. 0 means that the lease never ends.
    pub lease_period: u16,
    pub violations: u16,
    /// The end of the lease, which a violation starts and an SMP with the right key cancels. When
    /// the lease ends, anyone may read the key. That lets a new manager take over a subnet whose
    /// master has died and taken the key with it.
    lease_end: Option<Time>,
}

/// The result of checking an SMP's M_Key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MKeyAccess {
    Full,
    /// The request may read everything except the M_Key.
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
