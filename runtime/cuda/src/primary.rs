// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A GPU's primary context, which the libraries of a process share by counting references.

use std::ffi::c_uint;
use std::sync::Mutex;

use cnuasdev_client::Gpu;

use crate::context;
use crate::error::{Error, Result};
use crate::handle::{lock, Handle};

pub struct PrimaryContext {
    /// Stays the same when the context is reset or released, and becomes active again.
    pub handle: Handle,
    gpu: Gpu,
    /// Locked while the context is opened or closed, and so before any table.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    references: u64,
    flags: c_uint,
}

impl PrimaryContext {
    pub fn new(gpu: Gpu) -> Self {
        Self {
            handle: Handle::new(),
            gpu,
            state: Mutex::default(),
        }
    }

    pub fn is_active(&self) -> bool {
        context::get(self.handle).is_ok()
    }

    pub fn retain(&self) -> Result<Handle> {
        let mut state = lock(&self.state);
        if !self.is_active() {
            context::open(self.handle, self.gpu, state.flags)?;
        }
        state.references += 1;
        Ok(self.handle)
    }

    pub fn release(&self) -> Result {
        let mut state = lock(&self.state);
        let rest = state.references.checked_sub(1);
        state.references = rest.ok_or(Error::INVALID_CONTEXT)?;
        if state.references == 0 {
            context::close(self.handle);
        }
        Ok(())
    }

    /// Frees all that the context owns. The references stay, but the context is inactive until it
    /// is retained again.
    pub fn reset(&self) -> Result {
        let mut state = lock(&self.state);
        state.flags = 0;
        context::close(self.handle);
        Ok(())
    }

    pub fn flags(&self) -> c_uint {
        lock(&self.state).flags
    }

    pub fn set_flags(&self, flags: c_uint) -> Result {
        context::check_flags(flags)?;
        let mut state = lock(&self.state);
        state.flags = flags;
        context::set_flags(self.handle, flags);
        Ok(())
    }
}
