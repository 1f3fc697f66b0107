/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * What only the kernel shares with a CnuasGPU. docs/gpu-hardware.md gives the
 * protocols.
 *
 * The GPU has the adapter's control plane, from cnuas-hw.h: the registers from
 * CNUAS_REG_VERSION to CNUAS_REG_COMMAND_DOORBELL in CNUAS_BAR_REGISTERS, the
 * command queue with its statuses and its vector, and the commands LOAD_PAGES
 * and DROP_PAGES. It has no event queues.
 */
#ifndef CNUASGPU_HW_H
#define CNUASGPU_HW_H

#include "cnuas-hw.h"
#include "cnuasgpu-abi.h"

/* What CNUAS_REG_VERSION reads as. Changes only when an older driver could no longer work. */
#define CNUASGPU_HW_VERSION		1

/* The device's memory starts at the first byte of this BAR, whose size is a power of two. */
#define CNUASGPU_BAR_MEMORY		2

#define CNUASGPU_REG_STREAM_DOORBELL	0x30	/* write: a stream's number */

#define CNUASGPU_VECTORS		2
#define CNUASGPU_VECTOR_STREAMS		1	/* an armed completion ring has a new entry */

/*
 * Commands, with request -> reply. The driver numbers the objects of each kind,
 * with any 32 bits. A command that destroys an object takes a cnuas_object, and
 * is refused with IN_USE while another object depends on that one.
 */
#define CNUASGPU_CMD_QUERY_INFO		0x101	/* -> cnuasgpu_info */
#define CNUASGPU_CMD_QUERY_USAGE	0x102	/* -> cnuasgpu_usage */
#define CNUASGPU_CMD_QUERY_PROCESS	0x103	/* cnuas_object: the lowest context -> cnuasgpu_process */
#define CNUASGPU_CMD_QUERY_LINK		0x104	/* -> cnuasgpu_link */
#define CNUASGPU_CMD_CREATE_CONTEXT	0x110	/* cnuasgpu_create_context */
#define CNUASGPU_CMD_DESTROY_CONTEXT	0x111
#define CNUASGPU_CMD_CREATE_BUFFER	0x120	/* cnuasgpu_create_buffer -> cnuasgpu_placement */
#define CNUASGPU_CMD_DESTROY_BUFFER	0x121
#define CNUASGPU_CMD_CREATE_MAPPING	0x130	/* cnuasgpu_create_mapping */
#define CNUASGPU_CMD_DESTROY_MAPPING	0x131
#define CNUASGPU_CMD_CREATE_STREAM	0x140	/* cnuasgpu_create_stream */
#define CNUASGPU_CMD_DESTROY_STREAM	0x141

/* The device only reports the pid and the name. */
struct cnuasgpu_create_context {
	__u32 context;
	__u32 pid;			/* in the initial PID namespace */
	__u8 name[16];			/* padded with zeroes */
};

/* A buffer is contiguous, zeroed device memory. It belongs to no context. */
struct cnuasgpu_create_buffer {
	__u32 buffer;
	__u32 reserved;
	__aligned_u64 length;		/* the device rounds it up to whole pages */
};

struct cnuasgpu_placement {
	__aligned_u64 offset;		/* in CNUASGPU_BAR_MEMORY; page-aligned */
};

#define CNUASGPU_MAPPING_BUFFER		1	/* `memory` is a buffer */
#define CNUASGPU_MAPPING_HOST		2	/* `memory` is a page list, which the command takes */

/* A mapping puts `length` bytes of `memory`, from `offset` on, at `address` in a context. */
struct cnuasgpu_create_mapping {
	__u32 mapping;
	__u32 context;
	__u32 kind;			/* CNUASGPU_MAPPING_* */
	__u32 memory;
	__aligned_u64 offset;
	__aligned_u64 address;
	__aligned_u64 length;
	__u32 flags;			/* CNUASGPU_MAP_*; a buffer's mapping has WRITE */
	__u32 reserved;
};

/* Both rings start at the first byte of a page list, which the command takes. */
struct cnuasgpu_create_stream {
	__u32 stream;
	__u32 context;
	__u32 work_list;
	__u32 completion_list;
	__u32 entries;			/* of each ring; a power of two */
	__u32 reserved;
};

#endif
