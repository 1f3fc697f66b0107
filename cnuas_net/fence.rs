// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The fence with which `cnuas_ib` takes pages back from the adapter.
//!
//! It runs in an MMU notifier, and so perhaps during memory reclaim. It therefore takes no lock,
//! and leaves a device that does not answer to the [service](crate::service).

use crate::{
    abstractions::auxiliary::Parent,
    common::{abi, command::Channel},
    device::Device,
    service_requests::ServiceRequest,
};
use kernel::time::{delay::fsleep, Delta};

const POLL: Delta = Delta::from_micros(200);
/// Polls are counted instead of time, because the host may stop the device's process together with
/// the guest. This many take at least a minute.
const MAX_POLLS: u32 = 300_000;

// SAFETY: `fence` returns only if the device has confirmed the fence, or is no longer alive. Then
// it has made its last access to memory.
unsafe impl Parent for Device {
    fn fence(&self) {
        let registers = self.registers();
        registers.ring::<{ abi::CNUAS_REG_FENCE }>(0);
        let mut polls_left = MAX_POLLS;
        while self.is_alive() && registers.read::<{ abi::CNUAS_REG_FENCE }>() != abi::CNUAS_FENCED {
            polls_left = polls_left.saturating_sub(1);
            if polls_left == 0 {
                self.service().request(ServiceRequest::EndFence);
            }
            fsleep(POLL);
        }
    }
}
