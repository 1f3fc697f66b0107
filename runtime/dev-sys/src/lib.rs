// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! All of `cnuasdev.h`, which documents it.
//!
//! `libcnuasdev.so` holds a process's contexts and allocations. So the other libraries must call it
//! through these declarations: with the crate `cnuasdev` linked in, each would have its own.

#![no_std]
#![allow(missing_docs, non_camel_case_types)]
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

include!(concat!(env!("OUT_DIR"), "/cnuasdev.rs"));
