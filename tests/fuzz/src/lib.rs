// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A fuzz target for each parser of ours.
//!
//! A target takes any bytes, sets up the real code afresh, feeds it, and panics if a property is
//! broken. `scripts/fuzz` runs them under libFuzzer, and the tests run them on mutated seeds.

// This is test code, and a panic is how it reports a fault of the product.
#![allow(
    clippy::cast_possible_truncation,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod daemon;
mod input;
mod lab;
mod targets;
#[cfg(test)]
mod tests;

pub use targets::TARGETS;

/// One parser, and all the code that acts on its results.
pub struct Target {
    /// The name by which `make fuzz ONLY=` selects the target.
    pub name: &'static str,
    /// Tries an input.
    pub run: fn(&[u8]) -> RequestCounts,
    /// Makes valid inputs, from which the search starts.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// How many of an input's requests were accepted and refused. That shows whether a seed is still
/// valid.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestCounts {
    /// The requests that were carried out.
    pub accepted: usize,
    /// The requests that got an error.
    pub refused: usize,
}

impl RequestCounts {
    fn count(&mut self, is_accepted: bool) {
        self.accepted += usize::from(is_accepted);
        self.refused += usize::from(!is_accepted);
    }
}
