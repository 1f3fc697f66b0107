// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas sim`, `lab generate` and `lab graph`, as a user runs them. These tests need no guest, and use
//! the optimised programs that `make build` makes.

#![cfg(test)]

mod arithmetic;
mod congestion;
mod paths;
mod profiles;
mod results;
mod simulator;
mod topologies;
