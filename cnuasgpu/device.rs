// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What sets the GPU apart from other devices with the same control plane.

use crate::common::{self, abi::*, device::Model, injection::word, task::Task};
use core::mem::offset_of;
use kernel::prelude::*;

/// The registers and the command queue of one GPU.
pub(crate) type Device = common::device::Device<CnuasGpu>;

pub(crate) struct CnuasGpu;

impl Model for CnuasGpu {
    const NAME: &'static CStr = crate::NAME;
    const HW_VERSION: u32 = CNUASGPU_HW_VERSION;

    type Service = Task;

    fn new_service() -> impl PinInit<Task> {
        Task::new()
    }

    fn wake(service: &Task) {
        service.run_soon();
    }

    fn list_offsets(opcode: u32, request: &[u8]) -> &'static [usize] {
        let kind = word(request, offset_of!(cnuasgpu_create_mapping, kind));
        match opcode {
            CNUASGPU_CMD_CREATE_MAPPING if kind == Some(CNUASGPU_MAPPING_HOST) => {
                &[offset_of!(cnuasgpu_create_mapping, memory)]
            }
            CNUASGPU_CMD_CREATE_STREAM => &[
                offset_of!(cnuasgpu_create_stream, work_list),
                offset_of!(cnuasgpu_create_stream, completion_list),
            ],
            _ => &[],
        }
    }
}
