// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The verbs beyond plain RC and UD, and the limits. The checks themselves are in `tests/verbs`.

use anyhow::{ensure, Result};
use cnuas_tests::{Guest, Lab};

use crate::suite::{Setup, Suite};
use crate::verbs::{self, End};

const ACROSS: &[&str] = &[
    "atomics::atomic_values",
    "atomics::atomic_across_queue_pairs",
    "unreliable::unreliable_messages",
    "windows::send_with_invalidate",
    "placement::flush_and_atomic_write",
    "multicast::attach_and_detach",
    "multicast::joins_through_rdma_cm",
];

const ALONE: &[&str] = &[
    "shared_receives::queue_pairs_share_receives",
    "shared_receives::shared_queue_misuse",
    "shared_receives::limit_event",
    "shared_receives::resizing_keeps_receives",
    "device_memory::copies_and_the_pool",
    "device_memory::requests_reach_device_memory",
    "options::a_connection_can_decline_ecn",
    "xrc::every_operation_reaches_its_queue",
    "xrc::domains_join_and_divide",
    "atomics::atomic_errors",
    "states::send_queue_drain",
    "states::send_queue_error",
    "states::responder_events",
    "states::port_events",
    "windows::window_of_type_1",
    "windows::window_of_type_2",
    "windows::bad_binds",
    "windows::send_with_invalidate_on_uc",
    "regions::reregistration",
    "regions::chosen_iova",
    "regions::dma_buf",
    "regions::imported_objects",
    "extended::one_batch_of_every_kind",
    "extended::failed_batches_post_nothing",
    "extended::parent_and_thread_domains",
    "completion_queues::timestamps",
    "completion_queues::clock_rate",
    "completion_queues::overrun",
    "limits::domains_and_address_handles",
    "limits::sizes_of_queues",
    "limits::reads_in_flight_and_partitions",
    "limits::longest_message",
    "limits::largest_requests",
    "limits::deep_queue",
    "limits::huge_pinned_region",
];

/// Each of these makes thousands of objects, which takes an emulated guest up to a minute. The
/// `slow::` in their names leaves them to `make test-full`.
const EXHAUSTIVE: &[&str] = &[
    "limits::slow::all_shared_queues",
    "limits::slow::all_completion_queues",
    "limits::slow::all_queue_pairs",
    "limits::slow::all_regions",
    "limits::slow::all_windows",
    "limits::slow::all_multicast_groups",
];

pub fn add(suite: &mut Suite) {
    verbs::add_across(suite, ACROSS);
    verbs::add_alone(suite, Setup::Plain, ALONE);
    verbs::add_alone(suite, Setup::Plain, EXHAUSTIVE);
    suite.add(Setup::Plain, multicast_over_ipv6);
    suite.add(Setup::Plain, fresh_guests_give_out_different_numbers);
    suite.add(Setup::TwoCpus, each_completion_vector_has_its_interrupt);
}

/// Attaches to the group directly, because Linux's rdma_cm cannot join an IPv6 group on RoCEv2 with
/// any device.
fn multicast_over_ipv6(lab: &Lab) -> Result<()> {
    let (a, b) = (End::ipv6(lab.a()), End::ipv6(lab.b()));
    verbs::between("attach_and_detach", &a, &b)
}

fn fresh_guests_give_out_different_numbers(lab: &Lab) -> Result<()> {
    for guest in lab.guests() {
        guest.run("rmmod cnuas_ib && cnuas-load")?;
    }
    verbs::across("own_numbers_are_not_the_peers", lab)
}

fn each_completion_vector_has_its_interrupt(lab: &Lab) -> Result<()> {
    let before = interrupts(lab.a())?;
    verbs::alone("vectors", lab.a())?;
    let after = interrupts(lab.a())?;
    // The scenario waits for 100 events on each vector, and there is a vector for each CPU.
    let grown = before
        .iter()
        .zip(&after)
        .filter(|&(old, &new)| new >= old + 100);
    ensure!(grown.count() >= 2, "from {before:?} to {after:?}");
    Ok(())
}

/// The number of interrupts from each of the adapter's event queues, summed over both CPUs.
fn interrupts(guest: Guest) -> Result<Vec<u64>> {
    let counts = guest.run("awk '/events/ { print $2 + $3 }' /proc/interrupts")?;
    counts.lines().map(|count| Ok(count.parse()?)).collect()
}
