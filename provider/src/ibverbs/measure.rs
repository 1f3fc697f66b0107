// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Measures the layout of a libibverbs, by calling two of its functions on scratch memory.
//!
//! A file name proves little: a copy may be renamed, and a vendor may patch a release. Both
//! functions only copy or test words, in every release that has a known private interface.

use super::{qp::QpCore, sys};
use crate::release::{TableUse, MAX_SLOTS};
use std::{array, mem::offset_of};

/// Stands in for one of libibverbs' structures. It is several times the size of the largest.
type Scratch = [usize; SCRATCH_WORDS];

const SCRATCH_WORDS: usize = 512;

const WORD: usize = size_of::<usize>();

/// Gives `verbs_set_ops` a table whose slots hold 1, 2, 3 and so on, and sees where the numbers go.
/// The function copies every slot to the context's private part, and some to the context itself.
///
/// # Safety
///
/// The library's private interface has a known version.
pub unsafe fn table_use(library: &sys::Functions) -> TableUse {
    let table: Scratch = array::from_fn(|slot| slot.wrapping_add(1));
    let mut private: Scratch = [0; SCRATCH_WORDS];
    // The offset of the pointer to the private part is not known yet, so every word is that pointer.
    let mut context: Scratch = [private.as_mut_ptr() as usize; SCRATCH_WORDS];
    // SAFETY: By the caller's promise, the function stays within these three and calls no slot.
    unsafe { library.verbs_set_ops(context.as_mut_ptr().cast(), table.as_ptr().cast()) };

    let mut copies = [None; MAX_SLOTS];
    for (offset, number) in (0..).step_by(WORD).zip(context) {
        if let Some(copy) = copies.get_mut(number.wrapping_sub(1)) {
            *copy = Some(offset);
        }
    }
    let slots = private.into_iter().max().unwrap_or(0);
    TableUse { slots, copies }
}

/// The size of the library's `ibv_qp_ex`, which grew in releases 44 and 45. In a `verbs_qp` a mask
/// follows that structure, and `ibv_qp_to_qp_ex` succeeds only if a bit of that mask is set.
///
/// Returns `None` if the library's `verbs_qp` would not fit into a [`QpCore`].
///
/// # Safety
///
/// As for [`table_use`].
pub unsafe fn qp_ex_size(library: &sys::Functions) -> Option<usize> {
    /// The mask and the pointer to the XRC domain.
    const REST: usize = 2 * WORD;
    let smallest = offset_of!(sys::ibv_qp_ex, wr_atomic_write);
    let mut sizes = (smallest..=const { size_of::<QpCore>() - REST }).step_by(WORD);
    sizes.find(|size| {
        let mut qp: Scratch = array::from_fn(|word| {
            let is_mask = word == size / WORD;
            (if is_mask { sys::VERBS_QP_EX } else { 0 }) as usize
        });
        // SAFETY: The function only reads the mask.
        !unsafe { library.ibv_qp_to_qp_ex(qp.as_mut_ptr().cast()) }.is_null()
    })
}
