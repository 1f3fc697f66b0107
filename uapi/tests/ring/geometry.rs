// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The shapes of rings.

use crate::for_each_seed;
use cnuas_uapi::abi::{cnuas_cqe, cnuas_receive_wqe, cnuas_send_wqe};
use cnuas_uapi::ring::{control, Geometry};

#[test]
fn a_shape_that_the_device_would_refuse_is_not_made() {
    for (entries, size) in [(0, 64), (3, 64), (4, 0), (4, 24), (4, 1040)] {
        assert_eq!(Geometry::new(entries, size), None, "{entries} of {size}");
    }
    assert_eq!(Geometry::of::<cnuas_cqe>(u32::MAX), None);
    assert_eq!(Geometry::send_queue(1, u32::MAX, 0), None);
    assert_eq!(Geometry::send_queue(1, 0, u32::MAX), None);
    assert_eq!(Geometry::receive_queue(1, u32::MAX), None);
}

#[test]
fn an_entry_smaller_than_a_header_holds_nothing() {
    let small = Geometry::new(1, 16).unwrap();
    assert!(small.holds::<cnuas_receive_wqe>() && !small.holds::<cnuas_send_wqe>());
    assert_eq!(small.max_inline::<cnuas_send_wqe>(), 0);
    assert_eq!(small.max_sge::<cnuas_send_wqe>(), 0);
}

#[test]
fn a_work_queue_holds_what_was_asked_and_little_more() {
    for_each_seed(|rng| {
        let (requests, sges, inline) = (rng.u32(1..=16_384), rng.u32(0..=16), rng.u32(0..=256));
        let send = Geometry::send_queue(requests, sges, inline).unwrap();
        assert!((requests..2 * requests).contains(&send.entries()));
        assert!(send.max_sge::<cnuas_send_wqe>() >= sges);
        assert!((inline..=256).contains(&send.max_inline::<cnuas_send_wqe>()));

        let receive = Geometry::receive_queue(requests, sges).unwrap();
        assert_eq!(receive.entries(), send.entries());
        assert_eq!(receive.max_sge::<cnuas_receive_wqe>(), sges);
    });
}

#[test]
fn indexes_pass_from_the_last_entry_to_the_first_as_they_wrap() {
    for_each_seed(|rng| {
        let geometry = Geometry::new(1 << rng.u32(0..=31), 16 * rng.u32(1..=64)).unwrap();
        let last = geometry.bytes() - geometry.entry_size() as usize;
        assert_eq!(geometry.offset(u32::MAX), last);
        assert_eq!(geometry.offset(0), control::SIZE);

        let index = rng.u32(..);
        let next_lap = index.wrapping_add(geometry.entries());
        assert_eq!(geometry.offset(index), geometry.offset(next_lap));
        assert!((control::SIZE..=last).contains(&geometry.offset(index)));
    });
}
