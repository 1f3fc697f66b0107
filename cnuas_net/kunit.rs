// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The KUnit suites of the code that gives the device its commands, and checks its answers. They
//! need no device.

// The suite's macro makes a table of C functions.
#![allow(unsafe_code)]

use crate::common::{
    abi,
    command::{object, status_to_result, Channel, DropPages},
    page_list::PageList,
    Plain,
};
use core::cell::Cell;
use kernel::{macros::kunit_tests, prelude::*};

const DOORBELL_PAGES: u32 = 1024;
const LIST: u32 = 7;
const PAGE_SHIFT: u32 = 12;
const MOST: u64 = abi::CNUAS_MAX_LOAD_PAGES as u64;

/// A device that takes the pages 0, 1, 2 and so on, and counts what it is asked.
#[derive(Default)]
struct Device {
    /// It refuses all commands from this one on, counted from 1.
    refuses_from: Option<u32>,
    commands: Cell<u32>,
    pages: Cell<u64>,
    drops: Cell<u32>,
    is_dead: Cell<bool>,
}

impl Device {
    fn refusing_from(command: u32) -> Self {
        Self {
            refuses_from: Some(command),
            ..Self::default()
        }
    }

    fn load(&self, pages: u64) -> Result<PageList<'_, Self>> {
        PageList::load(self, PAGE_SHIFT, (0..pages).map(|page| page << PAGE_SHIFT))
    }

    fn take_pages(&self, request: &[u8]) -> Option<()> {
        let length = size_of::<abi::cnuas_load_pages>();
        let (header, addresses) = (request.get(..length)?, request.get(length..)?);
        let expected = abi::cnuas_load_pages {
            list: if self.pages.get() == 0 { 0 } else { LIST },
            page_shift: PAGE_SHIFT,
            count: (addresses.len() / size_of::<u64>()).try_into().ok()?,
            reserved: 0,
        };
        let is_next = |address| {
            let page = self.pages.replace(self.pages.get() + 1);
            (page << PAGE_SHIFT).as_bytes() == address
        };
        (header == expected.as_bytes() && addresses.chunks(size_of::<u64>()).all(is_next))
            .then_some(())
    }
}

impl Channel for Device {
    fn execute(&self, opcode: u32, request: &[u8], reply: &mut [u8]) -> Result {
        self.commands.set(self.commands.get() + 1);
        if self
            .refuses_from
            .is_some_and(|it| it <= self.commands.get())
        {
            return status_to_result(abi::CNUAS_STATUS_NO_RESOURCES);
        }
        match opcode {
            abi::CNUAS_CMD_LOAD_PAGES => {
                self.take_pages(request).ok_or(EINVAL)?;
                reply.copy_from_slice(object(LIST).as_bytes());
            }
            abi::CNUAS_CMD_DROP_PAGES if request == object(LIST).as_bytes() => {
                self.drops.set(self.drops.get() + 1);
            }
            _ => return Err(EINVAL),
        }
        Ok(())
    }

    fn kill(&self) {
        self.is_dead.set(true);
    }
}

#[kunit_tests(cnuas_net_commands)]
mod tests {
    use super::*;

    #[test]
    fn a_list_goes_in_as_few_pieces_as_fit() -> Result {
        for (pages, commands) in [(1, 1), (MOST, 1), (MOST + 1, 2), (3 * MOST, 3)] {
            let device = Device::default();
            assert_eq!(device.load(pages)?.into_number(), LIST);
            assert_eq!(device.pages.get(), pages);
            assert_eq!(device.commands.get(), commands);
        }
        Ok(())
    }

    #[test]
    fn no_pages_need_no_command() -> Result {
        let device = Device::default();
        drop(device.load(0)?);
        assert_eq!(device.commands.get(), 0);
        Ok(())
    }

    #[test]
    fn a_list_that_nothing_takes_is_dropped() -> Result {
        let device = Device::default();
        drop(device.load(5)?);
        assert_eq!(device.drops.get(), 1);
        assert!(!device.is_dead.get());
        Ok(())
    }

    #[test]
    fn a_refused_piece_leaves_the_list_to_the_device() {
        let device = Device::refusing_from(2);
        assert_eq!(device.load(3 * MOST).err(), Some(ENOMEM));
        assert_eq!(device.commands.get(), 2);
    }

    #[test]
    fn a_refused_teardown_kills_the_device() {
        let device = Device::refusing_from(1);
        device.tear_down(DropPages(object(LIST)));
        assert!(device.is_dead.get());
    }

    #[test]
    fn an_unknown_status_is_an_error() {
        assert_eq!(status_to_result(u32::MAX), Err(EIO));
    }
}

/// The limits of the present device.
fn sound_limits() -> abi::cnuas_device_info {
    const TABLE: u32 = 4160;
    abi::cnuas_device_info {
        max_pages: 1 << 24,
        max_frame: 9216,
        max_contexts: DOORBELL_PAGES,
        max_eq: 8,
        max_pd: TABLE,
        max_mr: TABLE,
        max_cq: TABLE,
        max_qp: TABLE,
        max_ah: TABLE,
        max_srq: TABLE,
        max_xrcd: TABLE,
        max_gid: 64,
        max_wr: 1 << 14,
        max_cqe: 1 << 18,
        max_sge: 16,
        max_rd_atomic: 16,
        max_message: 1 << 31,
        max_multicast_groups: 1024,
        max_multicast_qps: 64,
        max_fast_reg_pages: 512,
        ..Default::default()
    }
}

/// Asserts that `$check` names each field as bad when the field has each of its values.
macro_rules! assert_refused {
    ($check:expr, $sound:expr, $($($field:ident)|+ = $values:expr;)*) => {$($(
        for value in $values {
            let mut report = $sound;
            report.$field = value;
            let name = $check(&report).map_err(|figure| figure.name);
            assert_eq!(name, Err(stringify!($field)));
        }
    )+)*};
}

#[kunit_tests(cnuas_net_reports)]
mod reports {
    use super::*;
    use crate::common::reports::{check_device, check_port};

    #[test]
    fn each_impossible_limit_is_named() {
        let check = |info: &_| check_device(info, DOORBELL_PAGES);
        assert_eq!(check(&sound_limits()), Ok(()));
        assert_refused! { check, sound_limits(),
            max_pd | max_mr | max_cq | max_qp | max_ah | max_srq | max_xrcd = [0, 64, u32::MAX];
            max_frame | max_gid | max_sge | max_rd_atomic | max_message = [0, u32::MAX];
            max_multicast_groups | max_multicast_qps | max_fast_reg_pages = [0, u32::MAX];
            max_wr | max_cqe = [0, 512, 5000, 1 << 31];
            max_contexts = [0, 1, DOORBELL_PAGES + 1, u32::MAX];
            max_eq = [0, 1];
            max_inline = [abi::CNUAS_MAX_ENTRY_SIZE];
            max_pages = [0, u64::MAX];
        }
    }

    #[test]
    fn each_impossible_field_of_a_port_is_named() {
        let sound = abi::cnuas_port_info {
            mode: abi::CNUAS_PORT_INFINIBAND,
            state: 4,
            physical_state: 5,
            active_mtu: 5,
            vl_capability: 4,
            ..Default::default()
        };
        assert_eq!(check_port(&sound), Ok(()));
        assert_eq!(check_port(&Default::default()), Ok(()));
        assert_refused! { check_port, sound,
            mode = [2];
            state | physical_state | active_mtu | vl_capability = [0, 8];
            lmc | sm_sl | subnet_timeout = [32];
        }
    }
}
