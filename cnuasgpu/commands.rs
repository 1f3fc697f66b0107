// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The GPU's commands. `uapi/cnuasgpu-hw.h` describes each.

use crate::common::{
    abi::*,
    command::{commands, object},
    loan::ObjectCommand,
};

commands! {
    CNUASGPU_CMD_QUERY_INFO: QueryInfo -> cnuasgpu_info;
    CNUASGPU_CMD_QUERY_USAGE: QueryUsage -> cnuasgpu_usage;
    CNUASGPU_CMD_QUERY_LINK: QueryLink -> cnuasgpu_link;
    CNUASGPU_CMD_QUERY_PROCESS: QueryProcess(cnuas_object) -> cnuasgpu_process;
    CNUASGPU_CMD_CREATE_CONTEXT: CreateContext(cnuasgpu_create_context);
    CNUASGPU_CMD_DESTROY_CONTEXT: DestroyContext(cnuas_object);
    CNUASGPU_CMD_CREATE_BUFFER: CreateBuffer(cnuasgpu_create_buffer) -> cnuasgpu_placement;
    CNUASGPU_CMD_DESTROY_BUFFER: DestroyBuffer(cnuas_object);
    CNUASGPU_CMD_CREATE_MAPPING: CreateMapping(cnuasgpu_create_mapping);
    CNUASGPU_CMD_DESTROY_MAPPING: DestroyMapping(cnuas_object);
    CNUASGPU_CMD_CREATE_STREAM: CreateStream(cnuasgpu_create_stream);
    CNUASGPU_CMD_DESTROY_STREAM: DestroyStream(cnuas_object);
}

// SAFETY: The command names no memory.
unsafe impl ObjectCommand for CreateContext {
    type Destroy = DestroyContext;

    fn destroy(&self) -> DestroyContext {
        DestroyContext(object(self.0.context))
    }
}

// SAFETY: The command names no memory of the host.
unsafe impl ObjectCommand for CreateBuffer {
    type Destroy = DestroyBuffer;

    fn destroy(&self) -> DestroyBuffer {
        DestroyBuffer(object(self.0.buffer))
    }
}

// SAFETY: `DESTROY_MAPPING` makes the device forget the pages, and fails the work that needs them.
unsafe impl ObjectCommand for CreateMapping {
    type Destroy = DestroyMapping;

    fn destroy(&self) -> DestroyMapping {
        DestroyMapping(object(self.0.mapping))
    }
}

// SAFETY: `DESTROY_STREAM` makes the device forget both rings.
unsafe impl ObjectCommand for CreateStream {
    type Destroy = DestroyStream;

    fn destroy(&self) -> DestroyStream {
        DestroyStream(object(self.0.stream))
    }
}
