// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rings that the driver fills.

use crate::{for_each_seed, memory::Shared};
use cnuas_uapi::abi::{self, cnuas_receive_wqe, cnuas_send_wqe, cnuas_sge};
use cnuas_uapi::ring::{control, Geometry, Memory, PostError, Producer, WorkQueue};
use std::{collections::VecDeque, iter};

const HEADER: usize = size_of::<cnuas_send_wqe>();
const SGE: cnuas_sge = cnuas_sge {
    address: 1,
    length: 2,
    lkey: 3,
};

type Queue = WorkQueue<Shared, Vec<u64>>;

/// A queue whose entries hold two scatter entries or 32 inline bytes behind a send's header.
fn queue(entries: u32) -> (Queue, Shared, Geometry) {
    let geometry = Geometry::send_queue(entries, 2, 32).unwrap();
    let memory = Shared::new(geometry);
    let wr_ids = vec![0; entries as usize];
    (
        Queue::new(memory.clone(), geometry, wr_ids),
        memory,
        geometry,
    )
}

fn post(queue: &mut Queue, wr_id: u64) -> Result<(), PostError> {
    queue.post_send(wr_id, cnuas_send_wqe::default(), [])
}

#[test]
fn the_device_sees_requests_only_once_they_are_published() {
    let (mut queue, memory, geometry) = queue(4);
    let wqe = cnuas_send_wqe {
        rkey: 9,
        ..Default::default()
    };
    queue.post_send(0, wqe, [SGE; 2]).unwrap();
    queue
        .post_inline(1, wqe, [&b"abc"[..], b"", b"de"])
        .unwrap();
    assert_eq!(memory.load(control::DRIVER_INDEX), 0);
    queue.publish(|| ());
    assert_eq!(memory.load(control::DRIVER_INDEX), 2);

    let [first, second] = [0, 1].map(|index| geometry.offset(index));
    assert_eq!(cnuas_send_wqe { num_sge: 2, ..wqe }, memory.read(first));
    assert_eq!([SGE; 2], memory.read::<[_; 2]>(first + HEADER));
    let inline = cnuas_send_wqe {
        flags: abi::CNUAS_SEND_INLINE,
        inline_length: 5,
        ..wqe
    };
    assert_eq!(inline, memory.read(second));
    assert_eq!(memory.bytes(second + HEADER, 5), b"abcde");
}

#[test]
fn an_oversize_request_takes_no_entry_and_spares_its_neighbour() {
    let (mut queue, memory, geometry) = queue(2);
    let (wqe, refused) = (cnuas_send_wqe::default(), Err(PostError::TooLarge));
    assert_eq!(queue.post_send(0, wqe, [SGE; 3]), refused);
    assert_eq!(queue.post_send(0, wqe, iter::repeat(SGE)), refused);
    assert_eq!(queue.post_inline(0, wqe, [&[1; 33][..]]), refused);
    assert_eq!(queue.post_inline(0, wqe, [&[1; 32][..], &[1]]), refused);
    assert_eq!(queue.post_receive(0, [SGE; 6]), refused);
    assert_eq!(queue.ring().outstanding(), 0);
    assert_eq!(memory.bytes(geometry.offset(1), HEADER), [0; HEADER]);

    assert_eq!(queue.post_inline(0, wqe, [&[1; 32][..]]), Ok(()));
    assert_eq!(queue.post_receive(0, [SGE; 5]), Ok(()));
}

#[test]
fn a_receive_is_tagged_with_its_index_lap_after_lap() {
    let (mut queue, memory, geometry) = queue(2);
    for index in 0..7 {
        queue.post_receive(index.into(), [SGE]).unwrap();
        let wqe: cnuas_receive_wqe = memory.read(geometry.offset(index));
        assert_eq!((wqe.tag, wqe.num_sge), (index, 1));
        assert_eq!(queue.complete(wqe.tag), Some(index.into()));
    }
}

#[test]
fn a_tag_that_is_not_outstanding_retires_nothing() {
    let (mut queue, ..) = queue(4);
    (10..13)
        .try_for_each(|wr_id| post(&mut queue, wr_id))
        .unwrap();
    assert_eq!(queue.complete(0), Some(10));
    // 5 and 6 share their slots with the outstanding 1 and 2.
    for tag in [0, 3, 5, 6, 1 << 31, u32::MAX] {
        assert_eq!(queue.complete(tag), None, "tag {tag}");
    }
    assert_eq!([(); 3].map(|()| queue.flush()), [Some(11), Some(12), None]);
}

#[test]
fn a_queue_behaves_as_a_bounded_list() {
    for_each_seed(|rng| {
        let entries = 1 << rng.u32(0..4);
        let (mut queue, memory, _) = queue(entries);
        let (mut model, mut head) = (VecDeque::new(), 0);
        for _ in 0..200 {
            match rng.u32(0..40) {
                0 => {
                    queue.reset();
                    assert_eq!(memory.load(control::DRIVER_INDEX), 0);
                    (model, head) = (VecDeque::new(), 0);
                }
                1..4 => assert_eq!(queue.flush(), model.pop_front().map(|(_, wr_id)| wr_id)),
                4..20 => {
                    let tag = u32::wrapping_sub(head, rng.u32(0..entries + 2));
                    let position = model.iter().position(|&(it, _)| it == tag);
                    let retired = position.and_then(|last| model.drain(..=last).next_back());
                    assert_eq!(queue.complete(tag), retired.map(|(_, wr_id)| wr_id));
                }
                _ if model.len() == entries as usize => {
                    assert_eq!(post(&mut queue, 0), Err(PostError::Full));
                }
                _ => {
                    let wr_id = rng.u64(..);
                    post(&mut queue, wr_id).unwrap();
                    queue.publish(|| ());
                    model.push_back((head, wr_id));
                    head += 1;
                    assert_eq!(memory.load(control::DRIVER_INDEX), head);
                }
            }
            assert_eq!(queue.ring().outstanding() as usize, model.len());
        }
    });
}

#[test]
fn an_entry_that_is_dropped_is_not_taken() {
    let geometry = Geometry::new(1, 16).unwrap();
    let mut ring = Producer::new(Shared::new(geometry), geometry);
    let mut entry = ring.entry().unwrap();
    assert_eq!(entry.write(8, &1u64), Some(()));
    assert_eq!(entry.write(16, &1u8), None);
    assert_eq!(entry.write_bytes(usize::MAX, &[1]), None);
    assert_eq!(ring.oldest(), None);

    ring.entry().unwrap().commit();
    assert_eq!(ring.oldest(), Some(0));
    assert!(ring.entry().is_none());
}
