// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Loading the provider, and making and destroying its objects.

use super::*;
use crate::ibverbs::testing::destroy_with;
use crate::{context::write_firmware_version, cq::Cq, qp::QpPlan};
use std::fs;

fn capabilities([send_wr, recv_wr, send_sge, recv_sge, inline]: [u32; 5]) -> sys::ibv_qp_cap {
    sys::ibv_qp_cap {
        max_send_wr: send_wr,
        max_recv_wr: recv_wr,
        max_send_sge: send_sge,
        max_recv_sge: recv_sge,
        max_inline_data: inline,
    }
}

fn granted(fixture: &TestDevice, wanted: [u32; 5]) -> Result<[u32; 5]> {
    let qp = fixture.create(QPN, sys::IBV_QPT_RC, capabilities(wanted))?;
    let it = qp.state().capabilities();
    Ok([
        it.max_send_wr,
        it.max_recv_wr,
        it.max_send_sge,
        it.max_recv_sge,
        it.max_inline_data,
    ])
}

#[test]
fn a_queue_pair_reports_what_its_rings_hold() {
    let fixture = TestDevice::new();
    assert_eq!(granted(&fixture, [0; 5]), Ok([1, 1, 2, 0, 32]));
    assert_eq!(
        granted(&fixture, [5, 100, 1, 3, 65]),
        Ok([8, 128, 5, 3, 80])
    );
}

#[test]
fn each_limit_is_reached_and_one_more_is_refused() {
    let fixture = TestDevice::new();
    let limits = [16_384, 16_384, 16, 16, 256];
    assert_eq!(granted(&fixture, limits), Ok(limits));
    for (field, limit) in limits.into_iter().enumerate() {
        for excess in [limit + 1, u32::MAX] {
            let mut wanted = [1; 5];
            wanted[field] = excess;
            assert_eq!(granted(&fixture, wanted), Err(Errno::INVALID));
        }
    }
    let entries = |count| TestCq::new(&fixture.context, count).map(|cq| cq.ring.geometry.entries());
    let refused = Err(Errno::INVALID);
    assert_eq!(
        [0, 3, 262_144, 262_145].map(entries),
        [refused, Ok(4), Ok(262_144), refused]
    );
}

#[test]
fn a_vendors_own_type_of_queue_pair_is_unsupported() {
    let refusal = Service::new(sys::IBV_QPT_DRIVER).err();
    assert_eq!(refusal, Some(Errno::UNSUPPORTED));
}

#[test]
fn a_queue_pair_needs_a_cq_for_each_queue() {
    let fixture = TestDevice::new();
    let attributes = Attributes {
        receive_cq: None,
        ..fixture.attributes(sys::IBV_QPT_RC, SMALL)
    };
    let qp = TestQp::new(&fixture.context, QPN, &attributes);
    assert_eq!(qp.err(), Some(Errno::INVALID));
}

#[test]
fn the_kernels_refusal_is_passed_on() {
    let (fixture, errno) = (TestDevice::new(), Errno(libc::EPERM));
    let attributes = fixture.attributes(sys::IBV_QPT_RC, SMALL);
    assert_eq!(
        Cq::new(&fixture.context, RingHeap::default(), 1, |_| Err(errno)).err(),
        Some(errno)
    );
    assert_eq!(
        QpPlan::new(&attributes, &fixture.context.limits)
            .unwrap()
            .create(&fixture.context, |_| Err(errno))
            .err(),
        Some(errno)
    );
}

#[test]
fn a_destroy_frees_what_the_kernel_no_longer_has() {
    assert_eq!(destroy_with(0), (true, 0));
    assert_eq!(destroy_with(libc::EIO), (true, 0));
    assert_eq!(destroy_with(libc::EBUSY), (false, libc::EBUSY));
}

#[test]
fn a_ring_is_page_aligned_and_wiped_by_fork() {
    let fixture = TestDevice::new();
    let address = fixture.cq.ring.memory.address();
    assert_eq!(address % u64::from(abi::CNUAS_PAGE_SIZE), 0);

    let holds_ring = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).ok());
        Some((start?..end?).contains(&address))
    };
    let smaps = fs::read_to_string("/proc/self/smaps").unwrap();
    let mut mapping = smaps
        .lines()
        .skip_while(|line| holds_ring(line) != Some(true));
    let flags = mapping.find(|line| line.starts_with("VmFlags")).unwrap();
    assert!(flags.split(' ').any(|flag| flag == "wf"), "{flags}");
}

#[test]
fn an_access_past_the_pages_does_nothing() {
    let mut pages = Pages::zeroed(8192).unwrap();
    pages.write(8184, &7u64);
    for offset in [8185, 8192, usize::MAX] {
        pages.write(offset, &u64::MAX);
        pages.store(offset, u32::MAX);
        assert_eq!((pages.read::<u64>(offset), pages.load(offset)), (0, 0));
    }
    assert_eq!(pages.read::<u64>(8184), 7);
}

#[test]
fn the_firmware_version_is_three_numbers() {
    let mut text = [0; 12];
    write_firmware_version((1 << 32) | (20 << 16) | 65535, &mut text);
    assert_eq!(&text, b"1.20.65535\0\0");
}
