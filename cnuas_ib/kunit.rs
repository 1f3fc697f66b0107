// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The KUnit suites of the numbers that objects get, and of completions. They need no device.

// The suite's macro makes a table of C functions.
#![allow(unsafe_code)]

use crate::numbers::{
    Numbers,
    Owner::{Kernel, User},
};
use kernel::{macros::kunit_tests, prelude::*};

#[kunit_tests(cnuas_ib_numbers)]
mod tests {
    use super::*;

    #[test]
    fn a_number_returns_only_after_all_others() -> Result {
        let numbers = Numbers::new(2..6, 4)?;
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
            let numbers = Numbers::new(2..2000, 1)?;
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
        let numbers = Numbers::new(0..2, 1)?;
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
        let numbers = Numbers::new(2..3, 1)?;
        let _gsi = numbers.claim(1, ())?;
        assert_eq!(numbers.claim(1, ()).err(), Some(EBUSY));
        assert_eq!(numbers.claim(3, ()).err(), Some(EINVAL));
        Ok(())
    }

    #[test]
    fn a_late_event_finds_no_successor() -> Result {
        let numbers = Numbers::new(0..1, 1)?;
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
        // A write's length is not that of the receive request which it uses up.
        let write = check(abi::CNUAS_WC_RECV_RDMA_WITH_IMM, 101);
        assert_eq!(write, (abi::CNUAS_WC_SUCCESS, 101));
    }
}
