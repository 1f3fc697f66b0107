// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A CQ that changes its ring.

use super::*;

/// Does what the device does with the entries that wait.
fn move_entries(cq: &TestCq, new: &Ring) -> Result {
    let waiting = cq.ring.driver_index()..cq.ring.memory.load(control::DEVICE_INDEX);
    if waiting.len() > new.geometry.entries() as usize {
        return Err(Errno::INVALID);
    }
    assert_eq!(new.memory.read::<[u64; 16]>(0), [0; 16]);
    let mut memory = new.memory.clone();
    for (to, from) in (0..).zip(waiting) {
        memory.write(
            new.geometry.offset(to),
            &cq.ring.entry::<cnuas_cqe>(from, 0),
        );
        memory.store(control::DEVICE_INDEX, to + 1);
    }
    Ok(())
}

#[test]
fn completions_survive_and_a_ring_of_each_size_is_allocated_once() {
    let mut bench = Bench::new();
    let qp = bench.rc(QPN);
    let mut addresses = Vec::new();
    for (tag, entries) in (0..).zip([64, 1, 64, 64, 1]) {
        qp.send(tag.into()).unwrap();
        bench.cq.push(qp.sent(tag));
        bench.cq.notify(false);
        bench
            .cq
            .resize(&bench.context, entries, move_entries)
            .unwrap();
        assert_eq!(bench.cq.ring.geometry.entries(), entries);
        assert_eq!(bench.cq.drain(), [tag.into()]);
        assert!(bench.cq.state().is_idle());
        addresses.push(bench.cq.ring.memory.address());
    }
    let [large, small] = [addresses[0], addresses[1]];
    assert_eq!(addresses, [large, small, large, large, small]);
}

#[test]
fn a_refused_resize_changes_nothing() {
    let mut bench = Bench::new();
    let qp = bench.rc(QPN);
    qp.send(1).and(qp.send(2)).unwrap();
    bench.cq.push(qp.sent(0));
    bench.cq.push(qp.sent(1));
    for entries in [0, 1, 262_145] {
        let outcome = bench.cq.resize(&bench.context, entries, move_entries);
        assert_eq!(outcome, Err(Errno::INVALID));
    }
    assert_eq!(bench.cq.drain(), [1, 2]);
    assert!(bench.cq.state().is_idle());
}

#[test]
fn no_poll_trusts_the_old_ring_once_the_device_may_have_left_it() {
    let mut bench = Bench::new();
    let mut idle = None;
    let look = |cq: &TestCq, _: &Ring| {
        idle = Some(cq.state().is_idle());
        Ok(())
    };
    bench.cq.resize(&bench.context, 64, look).unwrap();
    assert_eq!(idle, Some(false));
}
