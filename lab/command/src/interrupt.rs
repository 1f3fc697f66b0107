// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Waiting that Ctrl-C can end.
//!
//! A caught signal becomes an error at the next wait, so it is cleaned up after like any failure.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// The number of the last signal caught, or 0.
static CAUGHT: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// From now on, a signal to stop does not end the process at once.
pub fn catch() -> Result<()> {
    catch_only(&[SIGHUP, SIGINT, SIGTERM])
}

/// The same for just these signals.
pub fn catch_only(signals: &[i32]) -> Result<()> {
    for &signal in signals {
        signal_hook::flag::register_usize(signal, Arc::clone(&CAUGHT), signal.try_into()?)?;
    }
    Ok(())
}

/// Fails if a signal was caught.
pub fn check() -> Result<()> {
    ensure!(CAUGHT.load(Ordering::Relaxed) == 0, "interrupted");
    Ok(())
}

/// Takes a signal that was caught as dealt with.
pub fn forget() {
    CAUGHT.store(0, Ordering::Relaxed);
}

/// Dies of the signal that was caught, if any. That is how a shell knows to stop its script too.
pub fn die_if_signalled() {
    if let Ok(signal @ 1..) = CAUGHT.load(Ordering::Relaxed).try_into() {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
}

/// Calls `attempt` until it gives a value or fails, or a signal is caught.
pub fn poll<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    loop {
        check()?;
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        thread::sleep(Duration::from_millis(20));
    }
}

/// Like [`poll`], but fails once `limit` has passed.
pub fn poll_for<T>(limit: Duration, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    poll(|| {
        let value = attempt()?;
        ensure!(
            value.is_some() || start.elapsed() < limit,
            "timed out after {limit:?}"
        );
        Ok(value)
    })
}

/// Like [`poll_for`], until `done` says so.
pub fn wait_until(limit: Duration, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    poll_for(limit, || Ok(done()?.then_some(())))
}
