// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The limits that the process puts on itself before it reads its object.

use cnuas_gpu::limits::{COMPILE_SECONDS, MODULE_MEMORY};
use landlock::{Access, AccessFs, AccessNet, Ruleset, RulesetAttr, Scope, ABI};
use rustix::process::{getrlimit, setrlimit, Resource, Rlimit};
use wasmtime::Result;

/// Bounds memory and the compiler's time. Where Linux has Landlock, the process also loses the
/// right to open files, to use TCP, and to signal other processes.
pub fn enter() -> Result<()> {
    lower(Resource::Core, Some(0))?;
    lower(Resource::Data, Some(MODULE_MEMORY))?;
    lower(Resource::Cpu, Some(COMPILE_SECONDS))?;
    Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V6))?
        .handle_access(AccessNet::from_all(ABI::V6))?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .restrict_self()?;
    Ok(())
}

/// From now on, each launch has its own limit on time.
pub fn end_compilation() -> Result<()> {
    lower(Resource::Cpu, None)
}

/// Sets a soft limit, within the hard one. `None` is no limit.
fn lower(resource: Resource, limit: Option<u64>) -> Result<()> {
    let maximum = getrlimit(resource).maximum;
    let current = limit.into_iter().chain(maximum).min();
    Ok(setrlimit(resource, Rlimit { current, maximum })?)
}
