// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! KUnit suites for object numbers, completions and the checks of the port's figures. They need no
//! device.

// `kunit_tests` makes a table of C functions.
#![allow(unsafe_code)]

use crate::numbers::{
    NumberTable,
    Owner::{Kernel, User},
};
use kernel::{macros::kunit_tests, prelude::*};

#[kunit_tests(cnuas_ib_numbers)]
mod tests {
    use super::*;

    #[test]
    fn a_number_returns_only_after_all_others() -> Result {
        let numbers = NumberTable::new(2..6, 4)?;
        let held = numbers.allocate(User, ())?;
        for expected in [3, 4, 5, 3] {
            assert_eq!(numbers.allocate(User, ())?.get(), expected);
        }
        assert_eq!(held.get(), 2);
        Ok(())
    }

    #[test]
    fn neighbours_and_restarts_start_far_apart() -> Result {
        let mut firsts = [0u32; 26];
        for (index, first) in (0..).zip(&mut firsts) {
            let numbers = NumberTable::new(2..2000, 1)?;
            numbers.start_by([2, 0x43, 0x4e, 0, 0, 1 + index % 13], (index / 13).into());
            *first = numbers.allocate(User, ())?.get();
        }
        for first in firsts {
            let neighbours = firsts.iter().filter(|&&other| first.abs_diff(other) <= 10);
            assert_eq!(neighbours.count(), 1);
        }
        Ok(())
    }

    #[test]
    fn programs_cannot_take_the_kernels_share() -> Result {
        let numbers = NumberTable::new(0..2, 1)?;
        let user = numbers.allocate(User, ())?;
        assert_eq!(numbers.allocate(User, ()).err(), Some(ENOMEM));
        let _kernel = numbers.allocate(Kernel, ())?;
        assert_eq!(numbers.allocate(Kernel, ()).err(), Some(ENOMEM));
        drop(user);
        assert!(numbers.allocate(User, ()).is_ok());
        Ok(())
    }

    #[test]
    fn a_fixed_number_has_one_holder() -> Result {
        let numbers = NumberTable::new(2..3, 1)?;
        let _gsi = numbers.claim(1, ())?;
        assert_eq!(numbers.claim(1, ()).err(), Some(EBUSY));
        assert_eq!(numbers.claim(3, ()).err(), Some(EINVAL));
        Ok(())
    }

    #[test]
    fn a_late_event_finds_no_successor() -> Result {
        let numbers = NumberTable::new(0..1, 1)?;
        let old = numbers.allocate(User, 'a')?.cookie();
        assert_eq!(numbers.find(0, old), None);
        let new = numbers.allocate(User, 'b')?;
        assert_eq!(numbers.find(0, old), None);
        assert_eq!(numbers.find(0, new.cookie()), Some('b'));
        assert_eq!(numbers.find(u32::MAX, new.cookie()), None);
        Ok(())
    }
}

#[kunit_tests(cnuas_ib_completions)]
mod completions {
    use crate::{common::abi, rdma::wr::Sge, requests::LargestReceive};

    #[test]
    fn a_message_that_no_receive_could_hold_is_a_failure() {
        let piece = Sge {
            length: 50,
            ..Default::default()
        };
        let mut largest = LargestReceive::default();
        largest.include(&[piece, piece]);
        largest.include(&[piece]);
        let check = |opcode, byte_length| {
            let cqe = largest.check(&abi::cnuas_cqe {
                opcode,
                byte_length,
                ..Default::default()
            });
            (cqe.status, cqe.byte_length)
        };
        assert_eq!(check(abi::CNUAS_WC_RECV, 100), (abi::CNUAS_WC_SUCCESS, 100));
        assert_eq!(
            check(abi::CNUAS_WC_RECV, 101),
            (abi::CNUAS_WC_GENERAL_ERR, 0)
        );
        // An RDMA write with immediate data uses up a receive request, but may be longer than that.
        let write = check(abi::CNUAS_WC_RECV_RDMA_WITH_IMM, 101);
        assert_eq!(write, (abi::CNUAS_WC_SUCCESS, 101));
    }
}

#[kunit_tests(cnuas_ib_reports)]
mod reports {
    use crate::{
        common::{abi, reports::assert_refused},
        port::check_port,
    };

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
