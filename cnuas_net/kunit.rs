// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! KUnit suites for page lists, loans of memory, and the checks of the device's limits. They need
//! no device.

// `kunit_tests` makes a table of C functions, and the fakes implement unsafe traits.
#![allow(unsafe_code)]

use crate::common::{
    abi::{self, cnuas_ring, CNUAS_CMD_CREATE_CQ, CNUAS_CMD_DESTROY_CQ},
    command::{commands, object, Channel},
    command_queue::status_to_result,
    dma::DmaPages,
    loan::{DeviceObject, Lend, Loan, ObjectCommand},
    page_list::{DropPages, PageList},
};
use core::{
    cell::Cell,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};
use kernel::{macros::kunit_tests, prelude::*, sync::Arc, transmute::AsBytes};

const DOORBELL_PAGES: u32 = 1024;
const LIST: u32 = 7;
const PAGE_SHIFT: u32 = 12;
const MOST: u64 = abi::CNUAS_MAX_LOAD_PAGES as u64;

commands! {
    CNUAS_CMD_CREATE_CQ: Create(cnuas_ring);
    CNUAS_CMD_DESTROY_CQ: Destroy;
}

// SAFETY: Only the fake device runs these commands, and it touches no memory.
unsafe impl ObjectCommand for Create {
    type Destroy = Destroy;

    fn destroy(&self) -> Destroy {
        Destroy
    }
}

/// Returns a command that lends `list` to the device.
fn create(list: PageList<'_, FakeDevice>, loan: &mut Loan) -> Create {
    Create(cnuas_ring {
        list: list.lend(loan),
        ..Default::default()
    })
}

/// The pages 0, 1, 2 and so on, with no memory behind them.
struct FakePages {
    count: u64,
    /// Counts the `FakePages` that exist.
    live: Arc<AtomicU32>,
}

// SAFETY: Only the fake device gets the addresses, and it touches no memory.
unsafe impl DmaPages for FakePages {
    fn page_shift(&self) -> u32 {
        PAGE_SHIFT
    }

    unsafe fn addresses(&self) -> impl Iterator<Item = u64> + '_ {
        (0..self.count).map(|page| page << PAGE_SHIFT)
    }
}

impl Drop for FakePages {
    fn drop(&mut self) {
        self.live.fetch_sub(1, Relaxed);
    }
}

/// A device that expects the pages 0, 1, 2 and so on, and counts the commands that it gets.
struct FakeDevice {
    /// The device refuses this command, counted from 1, and all later ones.
    refuses_from: Option<u32>,
    commands: Cell<u32>,
    pages: Cell<u64>,
    drops: Cell<u32>,
    is_dead: Cell<bool>,
    live_pages: Arc<AtomicU32>,
    /// How many `FakePages` existed when the object was destroyed, or the device was killed.
    live_pages_at_end: Cell<Option<u32>>,
}

impl FakeDevice {
    fn new(refuses_from: Option<u32>) -> Result<Arc<Self>> {
        let device = Self {
            refuses_from,
            commands: Cell::new(0),
            pages: Cell::new(0),
            drops: Cell::new(0),
            is_dead: Cell::new(false),
            live_pages: Arc::new(AtomicU32::new(0), GFP_KERNEL)?,
            live_pages_at_end: Cell::new(None),
        };
        Ok(Arc::new(device, GFP_KERNEL)?)
    }

    /// Loads `count` new pages, of which the list is the only owner.
    fn load(&self, count: u64) -> Result<PageList<'_, Self>> {
        self.pages.set(0);
        self.live_pages.fetch_add(1, Relaxed);
        let live = self.live_pages.clone();
        PageList::load(self, &Arc::new(FakePages { count, live }, GFP_KERNEL)?)
    }

    fn live_pages(&self) -> u32 {
        self.live_pages.load(Relaxed)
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

// SAFETY: The fake device touches no memory.
unsafe impl Channel for FakeDevice {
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
            CNUAS_CMD_CREATE_CQ if request.starts_with(LIST.as_bytes()) => {}
            CNUAS_CMD_DESTROY_CQ => self.live_pages_at_end.set(Some(self.live_pages())),
            _ => return Err(EINVAL),
        }
        Ok(())
    }

    fn kill(&self) {
        self.is_dead.set(true);
        self.live_pages_at_end.set(Some(self.live_pages()));
    }

    fn is_alive(&self) -> bool {
        !self.is_dead.get()
    }
}

#[kunit_tests(cnuas_net_commands)]
mod tests {
    use super::*;

    #[test]
    fn a_list_goes_in_as_few_pieces_as_fit() -> Result {
        for (pages, commands) in [(1, 1), (MOST, 1), (MOST + 1, 2), (3 * MOST, 3)] {
            let device = FakeDevice::new(None)?;
            let list = device.load(pages)?;
            assert_eq!(device.pages.get(), pages);
            assert_eq!(device.commands.get(), commands);
            DeviceObject::create(&device, (), |loan| create(list, loan))?;
            assert_eq!(device.drops.get(), 0);
        }
        Ok(())
    }

    #[test]
    fn no_pages_need_no_command() -> Result {
        let device = FakeDevice::new(None)?;
        drop(device.load(0)?);
        assert_eq!(device.commands.get(), 0);
        Ok(())
    }

    #[test]
    fn a_list_that_nothing_takes_is_dropped() -> Result {
        let device = FakeDevice::new(None)?;
        drop(device.load(5)?);
        assert_eq!(device.drops.get(), 1);
        assert!(!device.is_dead.get());
        Ok(())
    }

    #[test]
    fn a_refused_piece_leaves_the_list_to_the_device() -> Result {
        let device = FakeDevice::new(Some(2))?;
        assert_eq!(device.load(3 * MOST).err(), Some(ENOMEM));
        assert_eq!(device.commands.get(), 2);
        Ok(())
    }

    #[test]
    fn a_refused_teardown_kills_the_device() -> Result {
        let device = FakeDevice::new(Some(1))?;
        device.tear_down(DropPages(object(LIST)));
        assert!(device.is_dead.get());
        Ok(())
    }

    #[test]
    fn lent_pages_outlive_their_object_even_if_the_destroy_is_refused() -> Result {
        for refuses_from in [None, Some(3)] {
            let device = FakeDevice::new(refuses_from)?;
            let list = device.load(5)?;
            let object = DeviceObject::create(&device, (), |loan| create(list, loan))?;
            assert_eq!(device.live_pages_at_end.get(), None);
            drop(object);
            assert_eq!(device.live_pages_at_end.get(), Some(1));
            assert_eq!(device.live_pages(), 0);
            assert_eq!(device.is_dead.get(), refuses_from.is_some());
        }
        Ok(())
    }

    #[test]
    fn a_refused_create_frees_its_pages_and_destroys_nothing() -> Result {
        let device = FakeDevice::new(Some(2))?;
        let list = device.load(5)?;
        let object = DeviceObject::create(&device, (), |loan| create(list, loan));
        assert_eq!(object.err(), Some(ENOMEM));
        assert_eq!((device.commands.get(), device.live_pages()), (2, 0));
        Ok(())
    }

    #[test]
    fn an_object_keeps_one_set_of_pages_whether_or_not_a_change_succeeds() -> Result {
        for refuses_from in [None, Some(4)] {
            let device = FakeDevice::new(refuses_from)?;
            let list = device.load(5)?;
            let mut object = DeviceObject::create(&device, (), |loan| create(list, loan))?;
            let list = device.load(5)?;
            assert_eq!(device.live_pages(), 2);
            let result = object.modify(|loan| create(list, loan));
            assert_eq!(result.is_err(), refuses_from.is_some());
            assert_eq!(device.live_pages(), 1);
        }
        Ok(())
    }

    #[test]
    fn an_unknown_status_is_an_error() {
        assert_eq!(status_to_result(u32::MAX), Err(EIO));
    }
}

/// Limits that pass the checks.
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
        max_dm: 4096,
        max_flows: 1024,
        max_rss_entries: 2048,
        ..Default::default()
    }
}

#[kunit_tests(cnuas_net_reports)]
mod reports {
    use super::*;
    use crate::{common::reports::assert_refused, limits::check_device};

    #[test]
    fn each_impossible_limit_is_named() {
        let check = |info: &_| check_device(info, DOORBELL_PAGES);
        assert_eq!(check(&sound_limits()), Ok(()));
        assert_refused! { check, sound_limits(),
            max_pd | max_mr | max_cq | max_qp | max_ah | max_srq | max_xrcd = [0, 64, u32::MAX];
            max_frame | max_gid | max_sge | max_rd_atomic | max_message = [0, u32::MAX];
            max_multicast_groups | max_multicast_qps | max_fast_reg_pages = [0, u32::MAX];
            max_dm | max_flows | max_rss_entries = [0, u32::MAX];
            max_wr | max_cqe = [0, 512, 5000, 1 << 31];
            max_contexts = [0, 1, DOORBELL_PAGES + 1, u32::MAX];
            max_eq = [0, 1];
            max_inline = [abi::CNUAS_MAX_ENTRY_SIZE];
            max_pages = [0, u64::MAX];
        }
    }
}
