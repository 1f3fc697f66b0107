// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The handles of contexts, streams and events, and the tables behind them.
//!
//! No table stays locked during a call of libcnuasdev, since many of those calls wait for the GPU.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A `CUcontext`, `CUstream` or `CUevent`. The program sees a pointer, but the value is a number
/// that is never used again. So a stale handle gives an error.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle(pub u64);

impl Handle {
    pub const NULL: Self = Self(0);

    pub fn new() -> Self {
        // CUDA gives meanings of its own to some small values.
        static NEXT: AtomicU64 = AtomicU64::new(0x1000);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    /// This handle, or `default` in place of NULL.
    pub fn or(self, default: Self) -> Self {
        if self == Self::NULL {
            default
        } else {
            self
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A map that all threads share, and that hands out copies of its values.
pub struct Table<K, V>(Mutex<BTreeMap<K, V>>);

impl<K: Ord, V: Copy> Table<K, V> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn insert(&self, key: K, value: V) {
        lock(&self.0).insert(key, value);
    }

    pub fn get(&self, key: K) -> Option<V> {
        lock(&self.0).get(&key).copied()
    }

    pub fn remove(&self, key: K) -> Option<V> {
        lock(&self.0).remove(&key)
    }

    pub fn remove_where(&self, matches: impl Fn(&V) -> bool) -> Vec<V> {
        let mut map = lock(&self.0);
        let removed = map.extract_if(.., |_, value| matches(value));
        removed.map(|(_, value)| value).collect()
    }
}
