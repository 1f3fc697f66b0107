// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Hints to the processor's cache.
//!
//! A large simulation visits each switch and host in turn, and their state does not stay in the
//! cache from one visit to the next. Fetching all of it at once takes little longer than one miss.

use std::arch::x86_64::{_mm_prefetch, _MM_HINT_T0};
use std::collections::VecDeque;
use std::ptr;

const CACHE_LINE: usize = 64;

/// Starts to fetch all of `value` into the cache, and does not wait for it.
#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    prefetch_at(ptr::from_ref(value).cast(), size_of_val(value));
}

/// Does the same for the next few items that `queue` will give, and for the room behind its last.
#[inline]
pub fn prefetch_ends<T>(queue: &VecDeque<T>) {
    let (first, last) = queue.as_slices();
    let end = if last.is_empty() { first } else { last }
        .as_ptr_range()
        .end;
    prefetch_at(
        first.as_ptr().cast(),
        size_of_val(first).min(16 * CACHE_LINE),
    );
    prefetch_at(end.cast(), 3 * CACHE_LINE);
}

/// Does the same for `len` bytes from `start` on.
#[inline]
pub fn prefetch_at(start: *const i8, len: usize) {
    let skew = start.addr() % CACHE_LINE;
    for offset in (0..skew + len).step_by(CACHE_LINE) {
        #[allow(unsafe_code)]
        // SAFETY: A prefetch is only a hint, so any address will do.
        unsafe {
            _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(offset).wrapping_sub(skew));
        }
    }
}
