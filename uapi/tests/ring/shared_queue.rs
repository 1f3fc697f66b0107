// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared receive queues.

use crate::{for_each_seed, memory::Shared};
use cnuas_uapi::abi::{cnuas_receive_wqe, cnuas_sge};
use cnuas_uapi::ring::{control, Geometry, Memory, PostError, SharedQueue, Tag};
use std::collections::VecDeque;

const ENTRIES: u32 = 8;

fn queue() -> (SharedQueue<Shared, Vec<Tag>>, Shared, Geometry) {
    let geometry = Geometry::receive_queue(ENTRIES, 1).unwrap();
    let memory = Shared::new(geometry);
    let tags = vec![Tag::default(); ENTRIES as usize];
    (
        SharedQueue::new(memory.clone(), geometry, tags),
        memory,
        geometry,
    )
}

#[test]
fn receives_that_complete_in_any_order_keep_their_names_and_their_entries() {
    for_each_seed(|rng| {
        let (mut queue, memory, geometry) = queue();
        // The `wr_id`s that wait in the ring, and the receives that the device is filling.
        let (mut waiting, mut taken, mut index) = (VecDeque::new(), Vec::new(), 0);
        for wr_id in 0..300 {
            match rng.u8(..3) {
                0 if waiting.len() + taken.len() == ENTRIES as usize => {
                    assert_eq!(queue.post_receive(wr_id, []), Err(PostError::Full));
                }
                0 => {
                    let sge = cnuas_sge {
                        address: wr_id,
                        ..Default::default()
                    };
                    queue.post_receive(wr_id, [sge]).unwrap();
                    waiting.push_back(wr_id);
                }
                1 if index != memory.load(control::DRIVER_INDEX) => {
                    let offset = geometry.offset(index);
                    let wqe: cnuas_receive_wqe = memory.read(offset);
                    let sge: cnuas_sge = memory.read(offset + size_of_val(&wqe));
                    assert_eq!(Some(sge.address), waiting.pop_front());
                    taken.push((wqe.tag, sge.address));
                    index += 1;
                }
                1 => assert!(waiting.is_empty(), "each post is published"),
                _ if taken.is_empty() => {}
                _ => {
                    let (tag, wr_id) = taken.swap_remove(rng.usize(..taken.len()));
                    assert_eq!([tag, tag].map(|it| queue.complete(it)), [Some(wr_id), None]);
                }
            }
        }
    });
}

#[test]
fn a_refused_receive_and_a_false_tag_change_nothing() {
    let (mut queue, memory, _) = queue();
    let too_many = [cnuas_sge::default(); 2];
    assert_eq!(queue.post_receive(0, too_many), Err(PostError::TooLarge));
    for tag in [0, ENTRIES, u32::MAX] {
        assert_eq!(queue.complete(tag), None);
    }
    let posted = (0..).take_while(|&wr_id| queue.post_receive(wr_id, []).is_ok());
    assert_eq!(posted.count(), ENTRIES as usize);
    assert_eq!(memory.load(control::DRIVER_INDEX), ENTRIES);
}
