// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reads freed memory on purpose. KASAN sees that only if rustc has instrumented the read.

use kernel::prelude::*;

module! {
    type: Drill,
    name: "rust_drill",
    description: "A fault for KASAN to report",
    license: "Dual MIT/GPL",
}

struct Drill;

impl kernel::Module for Drill {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let value = KBox::new(0u64, GFP_KERNEL)?;
        let dangling = core::hint::black_box(&raw const *value);
        drop(value);
        // SAFETY: It is not, which is the point. The memory is mapped, and in KASAN's quarantine.
        unsafe { dangling.read_volatile() };
        Ok(Self)
    }
}
