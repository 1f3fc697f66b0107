// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An input, read as a script of steps.
//!
//! Steps are separated by a marker, and have no length field. So when the fuzzer inserts or cuts
//! bytes, only one step changes.

use std::time::Duration;

use cnuas_uapi::Plain;
use memchr::memmem;

const MARK: &[u8] = b"\xf5\xa7\xc3\x9d";
const MAX_STEPS: usize = 64;

/// The bytes of one step. Reading past their end gives zeros.
#[derive(Clone, Copy, Default)]
pub struct Step<'a>(pub &'a [u8]);

impl Step<'_> {
    pub fn take<T: Plain>(&mut self) -> T {
        let mut value = T::new_zeroed();
        let (bytes, rest) = self.0.split_at(self.0.len().min(size_of::<T>()));
        value.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
        self.0 = rest;
        value
    }

    /// One of `choices`, by its index.
    pub fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.take::<u8>()) % choices.len()]
    }

    /// A duration from a microsecond to over half an hour.
    pub fn duration(&mut self) -> Duration {
        Duration::from_micros(1 << (self.take::<u8>() % 32))
    }
}

/// The steps of `input`. The first is returned apart, since it chooses the setup.
pub fn steps(input: &[u8]) -> (Step<'_>, impl Iterator<Item = Step<'_>>) {
    let ends = memmem::find_iter(input, MARK).chain([input.len()]);
    let mut steps = ends.scan(0, |start, end| {
        let step = Step(&input[*start..end]);
        *start = end + MARK.len();
        Some(step)
    });
    (steps.next().unwrap_or_default(), steps.take(MAX_STEPS))
}

/// A seed that is being built.
pub struct Script(pub Vec<u8>);

impl Script {
    /// Appends the step that `parts` make, and returns it.
    pub fn add(&mut self, parts: &[&[u8]]) -> Step<'_> {
        self.0.extend(MARK);
        let start = self.0.len();
        self.0.extend(parts.concat());
        Step(&self.0[start..])
    }
}
