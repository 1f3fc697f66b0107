// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The first seeds of the random trials. The example `trials` runs any number of them.

use cnuas_simulation::trial::{self, TrialCounts};

#[test]
fn random_verbs_agree_with_the_model() {
    let mut total = TrialCounts::default();
    (0..40).for_each(|seed| total += trial::run(seed).unwrap());
    println!("{total:?}");
    assert!(total.succeeded > 4 * total.failed.min(total.abandoned));
    assert!(total.failed > 0 && total.abandoned > 0 && total.retransmissions > 0);
    assert!(total.key_changes > 0 && total.multicast > 0 && total.page_faults > 0);
}

#[test]
fn a_seed_gives_the_same_trial_again() {
    for seed in 40..44 {
        assert_eq!(trial::run(seed).unwrap(), trial::run(seed).unwrap());
    }
}
