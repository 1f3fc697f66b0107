// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Waits that another thread or a signal handler can end.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Ends the calls that were given this token or a clone of it.
///
/// A call notices at its next wait, cleans up as after any failure, and fails with
/// [`crate::ErrorKind::Cancelled`].
#[derive(Clone, Debug, Default)]
pub struct CancelToken {
    flag: Arc<AtomicBool>,
    /// When a time limit began, and its length.
    limit: Option<(Instant, Duration)>,
}

/// A token that is cancelled once `flag` is set, for example by a signal handler.
impl From<Arc<AtomicBool>> for CancelToken {
    fn from(flag: Arc<AtomicBool>) -> Self {
        Self { flag, limit: None }
    }
}

impl CancelToken {
    /// Cancels the token, for good.
    pub fn cancel(&self) {
        self.flag.store(true, Ordering::SeqCst);
    }

    /// A clone that also ends calls once `limit` has passed from now, with
    /// [`crate::ErrorKind::TimedOut`]. That replaces any earlier limit.
    pub fn with_timeout(&self, limit: Duration) -> Self {
        Self {
            flag: Arc::clone(&self.flag),
            limit: Some((Instant::now(), limit)),
        }
    }

    /// Fails if the token is cancelled, or its time is up.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.flag.load(Ordering::SeqCst), Cancelled, "interrupted");
        if let Some((start, limit)) = self.limit {
            ensure!(
                start.elapsed() < limit,
                TimedOut,
                "timed out after {limit:?}"
            );
        }
        Ok(())
    }

    /// Calls `attempt` every 20 ms until it gives a value or fails, or the token is cancelled.
    pub fn poll<T>(&self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        loop {
            self.check()?;
            if let Some(value) = attempt()? {
                return Ok(value);
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Like [`CancelToken::poll`], but fails once `limit` has passed.
    pub(crate) fn poll_for<T>(
        &self,
        limit: Duration,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let start = Instant::now();
        self.poll(|| {
            let value = attempt()?;
            ensure!(
                value.is_some() || start.elapsed() < limit,
                TimedOut,
                "timed out after {limit:?}"
            );
            Ok(value)
        })
    }

    /// Waits until `is_done` returns true. Fails once `limit` has passed, or the token is cancelled.
    pub fn wait_until(
        &self,
        limit: Duration,
        mut is_done: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        self.poll_for(limit, || Ok(is_done()?.then_some(())))
    }
}
