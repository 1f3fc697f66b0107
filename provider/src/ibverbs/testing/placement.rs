// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Where the linker puts the fast paths.

use super::operations;

#[test]
fn each_post_verb_starts_a_page() {
    let operations = operations();
    let addresses = [
        operations.post_send.unwrap() as usize,
        operations.post_recv.unwrap() as usize,
        operations.post_srq_recv.unwrap() as usize,
    ];
    assert_eq!(addresses.map(|address| address % 4096), [0; 3]);
}
