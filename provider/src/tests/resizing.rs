// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A CQ that changes its ring.

use super::*;

/// Moves the waiting entries to the new ring, as the device does.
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
    let mut fixture = TestDevice::new();
    let qp = fixture.rc(QPN);
    let mut addresses = Vec::new();
    for (tag, entries) in (0..).zip([64, 1, 64, 64, 1]) {
        qp.send(tag.into()).unwrap();
        fixture.cq.push(qp.sent(tag));
        fixture.cq.notify(false);
        fixture
            .cq
            .resize(&fixture.context, entries, move_entries)
            .unwrap();
        assert_eq!(fixture.cq.ring.geometry.entries(), entries);
        assert_eq!(fixture.cq.drain(), [tag.into()]);
        assert!(fixture.cq.state().is_idle());
        addresses.push(fixture.cq.ring.memory.address());
    }
    let [large, small] = [addresses[0], addresses[1]];
    assert_eq!(addresses, [large, small, large, large, small]);
}

#[test]
fn a_refused_resize_changes_nothing() {
    let mut fixture = TestDevice::new();
    let qp = fixture.rc(QPN);
    qp.send(1).and(qp.send(2)).unwrap();
    fixture.cq.push(qp.sent(0));
    fixture.cq.push(qp.sent(1));
    for entries in [0, 1, 262_145] {
        let outcome = fixture.cq.resize(&fixture.context, entries, move_entries);
        assert_eq!(outcome, Err(Errno::INVALID));
    }
    assert_eq!(fixture.cq.drain(), [1, 2]);
    assert!(fixture.cq.state().is_idle());
}

#[test]
fn no_poll_trusts_the_old_ring_once_the_device_may_have_left_it() {
    let mut fixture = TestDevice::new();
    let mut idle = None;
    let look = |cq: &TestCq, _: &Ring| {
        idle = Some(cq.state().is_idle());
        Ok(())
    };
    fixture.cq.resize(&fixture.context, 64, look).unwrap();
    assert_eq!(idle, Some(false));
}
