// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! KUnit suites for object numbers, address ranges, page sizes, and the checks of the device's
//! figures. They need no device.

// `kunit_tests` makes a table of C functions.
#![allow(unsafe_code)]

use kernel::{macros::kunit_tests, prelude::*};

#[kunit_tests(cnuasgpu_numbers)]
mod numbers {
    use super::*;
    use crate::numbers::NumberTable;

    #[test]
    fn a_freed_number_is_not_given_out_next() -> Result {
        let table = NumberTable::new()?;
        let first = table.allocate(())?.get();
        assert_eq!(table.get(first), None);
        assert_eq!(table.allocate(())?.get(), first + 1);
        Ok(())
    }

    #[test]
    fn numbers_wrap_around_those_in_use() -> Result {
        let table = NumberTable::new()?;
        let old = table.allocate('a')?;
        table.skip_to(u32::MAX - 1);
        let new = [
            table.allocate('b')?,
            table.allocate('c')?,
            table.allocate('d')?,
        ];
        assert_eq!(old.get(), 1);
        assert_eq!(new.each_ref().map(|it| it.get()), [u32::MAX, 0, 2]);
        assert!(table.values().eq(['c', 'a', 'd', 'b']));
        Ok(())
    }
}

#[kunit_tests(cnuasgpu_ranges)]
mod ranges {
    use super::*;
    use crate::{
        abstractions::user_pages::largest_page_shift,
        ranges::{RangeMap, Span},
    };

    #[test]
    fn a_span_is_not_empty_and_holds_no_zero() {
        for (address, length) in [(0, 1), (1, 0), (u64::MAX, 2), (2, u64::MAX)] {
            assert_eq!(Span::new(address, length).err(), Some(EINVAL));
        }
    }

    #[test]
    fn ranges_may_touch_but_not_overlap() -> Result {
        let mut map = RangeMap::new(3);
        map.insert(Span::new(100, 50)?, || Ok(()))?;
        for (address, length) in [(100, 50), (99, 2), (149, 2), (120, 1), (1, 1000)] {
            assert_eq!(
                map.insert(Span::new(address, length)?, || Err(EIO)),
                Err(EBUSY)
            );
        }
        map.insert(Span::new(99, 1)?, || Ok(()))?;
        map.insert(Span::new(150, 1)?, || Ok(()))
    }

    #[test]
    fn a_range_is_found_by_any_address_and_removed_by_its_first() -> Result {
        let mut map = RangeMap::new(3);
        map.insert(Span::new(100, 50)?, || Ok('a'))?;
        let offsets = [99, 100, 149, 150].map(|address| map.find(address).map(|it| it.0));
        assert_eq!(offsets, [None, Some(0), Some(49), None]);
        assert_eq!(
            [99, 101, 100, 100].map(|it| map.remove(it)),
            [None, None, Some('a'), None]
        );
        Ok(())
    }

    #[test]
    fn a_full_map_takes_no_more_until_a_range_is_removed() -> Result {
        let mut map = RangeMap::new(3);
        (1..=3).try_for_each(|address| map.insert(Span::new(address, 1)?, || Ok(())))?;
        let one_more = Span::new(4, 1)?;
        assert_eq!(map.insert(one_more, || Ok(())), Err(ENOMEM));
        assert_eq!(map.remove(1), Some(()));
        map.insert(one_more, || Ok(()))
    }

    #[test]
    fn pages_are_as_large_as_every_segment_allows() {
        const HUGE: u64 = 1 << 21;
        let shift = |segments: &[_]| largest_page_shift(segments.iter().copied());
        assert_eq!(shift(&[(HUGE, HUGE), (5 * HUGE, 2 * HUGE)]), 21);
        assert_eq!(shift(&[(HUGE, HUGE), (5 * HUGE, 4096)]), 12);
        assert_eq!(shift(&[(HUGE + 8192, HUGE)]), 13);
        assert_eq!(shift(&[(1 << 40, 1 << 31)]), 30);
    }
}

#[kunit_tests(cnuasgpu_reports)]
mod reports {
    use crate::{
        common::{abi, reports::assert_refused},
        reports::{check_info, check_usage},
    };

    const BAR: u64 = 1 << 28;

    #[test]
    fn each_impossible_property_is_named() {
        let sound = abi::cnuasgpu_info {
            abi_version: abi::CNUASGPU_ABI_VERSION,
            memory_size: BAR,
            sm_count: 1,
            max_stream_entries: 1024,
            ..Default::default()
        };
        let check = |info: &_| check_info(info, BAR);
        assert_eq!(check(&sound), Ok(()));
        assert_refused! { check, sound,
            abi_version = [0, 2];
            memory_size = [0, BAR - 1, 2 * BAR];
            sm_count = [0];
            max_stream_entries = [0, 1000, 1 << 31];
        }
    }

    #[test]
    fn each_impossible_use_is_named() {
        let sound = abi::cnuasgpu_usage::default();
        let check = |usage: &_| check_usage(usage, BAR);
        assert_eq!(check(&sound), Ok(()));
        assert_refused! { check, sound,
            memory_used = [BAR + 1];
            utilization = [101];
        }
    }
}
