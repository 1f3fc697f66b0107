// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Turns Ctrl-C and similar signals into a cancelled token.
//!
//! The library then fails at its next wait, and cleans up as after any other failure.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use cnuas_lab::CancelToken;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// The number of the last signal caught, or 0.
static CAUGHT: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// Returns a token that the next SIGHUP, SIGINT or SIGTERM cancels. From now on these signals do
/// not end the process.
pub fn catch() -> Result<CancelToken> {
    catch_only(&[SIGHUP, SIGINT, SIGTERM])
}

/// Like [`catch`], for just these signals.
pub fn catch_only(signals: &[i32]) -> Result<CancelToken> {
    let flag = Arc::<AtomicBool>::default();
    for &signal in signals {
        signal_hook::flag::register_usize(signal, Arc::clone(&CAUGHT), signal.try_into()?)?;
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
    }
    Ok(flag.into())
}

/// Makes [`die_if_signalled`] ignore the signals that have been caught so far.
pub fn forget() {
    CAUGHT.store(0, Ordering::SeqCst);
}

/// Whether [`die_if_signalled`] would end the process.
pub fn was_caught() -> bool {
    CAUGHT.load(Ordering::SeqCst) != 0
}

/// Dies of the signal that was caught, if any. A shell stops its script only if the command died
/// of SIGINT, and not if it merely failed.
pub fn die_if_signalled() {
    if let Ok(signal @ 1..) = CAUGHT.load(Ordering::SeqCst).try_into() {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
}
