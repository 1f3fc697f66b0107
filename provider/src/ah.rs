// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Address handles.

use cnuas_uapi::abi::cnuas_create_ah_response;

/// An entry of the kernel's table of destinations. A request names it by its index.
#[derive(Clone, Copy)]
pub struct Ah {
    /// The entry's index in the table.
    pub index: u32,
}

impl From<cnuas_create_ah_response> for Ah {
    fn from(response: cnuas_create_ah_response) -> Self {
        Self { index: response.ah }
    }
}
