/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * libcnuasdev: the lowest layer of CnuasGPU's stack, like CUDA's driver API.
 *
 * A process has one address space on each GPU, which all its threads and all
 * our libraries share. A device pointer is unique in the process, whichever GPU
 * it is on, and faults if the CPU touches it. Any thread may call any function.
 * The child of a fork() starts afresh, without its parent's pointers or handles.
 *
 * On a machine with no CnuasGPU, the library holds one inside the process.
 * CNUASGPU_IN_PROCESS_COUNT (0 to 8) and CNUASGPU_IN_PROCESS_MEMORY (such as
 * 1GiB) change how many there are, and their size.
 */
#ifndef CNUASDEV_H
#define CNUASDEV_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
	CNUASDEV_SUCCESS = 0,
	CNUASDEV_ERROR_INVALID_VALUE = 1,
	CNUASDEV_ERROR_OUT_OF_MEMORY = 2,
	CNUASDEV_ERROR_INVALID_DEVICE = 3,	/* no GPU has that index */
	CNUASDEV_ERROR_INVALID_HANDLE = 4,
	CNUASDEV_ERROR_NOT_READY = 5,		/* the work has not finished yet */
	CNUASDEV_ERROR_NOT_SUPPORTED = 6,
	CNUASDEV_ERROR_ILLEGAL_ADDRESS = 7,	/* work reached outside its allocation */
	CNUASDEV_ERROR_DEVICE_LOST = 8,		/* the GPU was removed or reset */
	CNUASDEV_ERROR_ALREADY_REGISTERED = 9,
	CNUASDEV_ERROR_NOT_REGISTERED = 10,
	CNUASDEV_ERROR_NOT_PERMITTED = 11,	/* /dev/cnuasgpuN may not be opened */
	CNUASDEV_ERROR_NO_DRIVER = 12,		/* there is a GPU, but no cnuasgpu.ko of ABI 1 */
	CNUASDEV_ERROR_BAD_ENVIRONMENT = 13,	/* a variable CNUASGPU_* has a bad value */
	CNUASDEV_ERROR_SYSTEM = 14,		/* some other system call failed */
	CNUASDEV_ERROR_CANCELLED = 15,		/* the work depends on work that has failed */
	CNUASDEV_ERROR_INVALID_IMAGE = 16,	/* an object is not CnuasIR */
	CNUASDEV_ERROR_NOT_FOUND = 17,		/* a module has no kernel of that name */
	CNUASDEV_ERROR_INVALID_GRID = 18,
	CNUASDEV_ERROR_LAUNCH_TIMEOUT = 19,
	CNUASDEV_ERROR_LAUNCH_FAILED = 20,	/* a thread has trapped, or missed a barrier */
	CNUASDEV_ERROR_LINK_DOWN = 21,		/* this GPU's link, or the peer's */
	CNUASDEV_ERROR_NOT_EXPORTED = 22,	/* the peer has no export that allows the copy */
} cnuasdev_status_t;

/* A sentence about any status. It is never NULL, and is never freed. */
const char *cnuasdev_status_str(cnuasdev_status_t status);

/*
 * What is known about the last failure that a call has returned to this thread,
 * such as the kernel and the thread that caused it. The text lasts until the
 * thread's next failure.
 */
const char *cnuasdev_last_message(void);

/* Handles are checked: one that is NULL or was destroyed gives INVALID_HANDLE. */
typedef struct cnuasdev_device *cnuasdev_t;
typedef struct cnuasdev_stream *cnuasdev_stream_t;
typedef struct cnuasdev_event *cnuasdev_event_t;
typedef struct cnuasdev_module *cnuasdev_module_t;
typedef struct cnuasdev_function *cnuasdev_function_t;

/* Devices. They are numbered from 0, and the queries need no open device. */

typedef struct {
	char name[32];			/* "CnuasGPU" */
	char pci_bus_id[16];		/* such as "0000:02:00.0"; empty if in_process */
	uint8_t uuid[16];
	uint64_t memory_size;
	uint32_t gpu_id;		/* as in `cnuas gpu list` */
	uint32_t sm_count;		/* how many kernels can run at once */
	uint32_t in_process;		/* 1 if the library holds the GPU, which then has no dma-buf */
	uint32_t reserved[13];
} cnuasdev_info_t;

typedef struct {
	uint64_t memory_used;		/* by all processes */
	uint64_t bytes_to_device;	/* copied from host memory since the GPU's last reset */
	uint64_t bytes_to_host;
	uint64_t launches;
	uint32_t utilization;		/* percent of the last 250 ms in which a kernel ran */
	uint32_t reserved[7];
} cnuasdev_usage_t;

typedef struct {
	uint64_t memory_used;
	uint32_t pid;			/* 0 for a process in another PID namespace */
	char name[20];
} cnuasdev_process_t;

cnuasdev_status_t cnuasdev_get_device_count(int *count);
cnuasdev_status_t cnuasdev_query_info(int index, cnuasdev_info_t *info);
cnuasdev_status_t cnuasdev_query_usage(int index, cnuasdev_usage_t *usage);

/* Fills in up to `capacity` processes, and sets *count to how many there are. */
cnuasdev_status_t cnuasdev_query_processes(int index, cnuasdev_process_t *processes,
					   size_t capacity, size_t *count);

/*
 * Opening a GPU again gives the same handle. The last close waits for the GPU's
 * work, and frees the process's device memory and streams on it.
 */
cnuasdev_status_t cnuasdev_open(int index, cnuasdev_t *device);
cnuasdev_status_t cnuasdev_close(cnuasdev_t device);

/* Waits for the process's work on all streams, and returns its first unreported failure. */
cnuasdev_status_t cnuasdev_synchronize(cnuasdev_t device);

/* Memory. A size of zero is invalid, except in a copy or a fill. */

/* The memory is zeroed, and starts on a page of 4,096 bytes. */
cnuasdev_status_t cnuasdev_alloc(cnuasdev_t device, size_t size, void **pointer);

/*
 * Waits for the process's work on that GPU first. Memory that a dma-buf or a
 * cnuasdev_mmap() still has is not reused until they let go.
 */
cnuasdev_status_t cnuasdev_free(void *pointer);

/*
 * Pinned host memory. Copies from and to it are asynchronous, and faster. Every
 * GPU can use it, and `device` only says which one pins it first. Freeing or
 * unregistering it waits for the work of those GPUs.
 */
cnuasdev_status_t cnuasdev_host_alloc(cnuasdev_t device, size_t size, void **pointer);
cnuasdev_status_t cnuasdev_host_free(void *pointer);
cnuasdev_status_t cnuasdev_host_register(cnuasdev_t device, void *pointer, size_t size);
cnuasdev_status_t cnuasdev_host_unregister(void *pointer);

typedef enum {
	CNUASDEV_MEMORY_UNKNOWN = 0,	/* any other address; the other fields are zero */
	CNUASDEV_MEMORY_HOST = 1,	/* pinned */
	CNUASDEV_MEMORY_DEVICE = 2,
} cnuasdev_memory_t;

typedef struct {
	cnuasdev_memory_t kind;
	int index;			/* of the GPU */
	void *base;			/* of the whole allocation or registration */
	size_t size;
	uint64_t id;			/* never the same for two allocations of a process */
} cnuasdev_pointer_info_t;

/* Succeeds for any address. It makes no system call, and opens no device. */
cnuasdev_status_t cnuasdev_query_pointer(const void *pointer, cnuasdev_pointer_info_t *info);

/*
 * Maps `size` bytes of one allocation for the CPU, through the GPU's BAR. In an
 * emulated guest that is far slower than a copy.
 */
cnuasdev_status_t cnuasdev_mmap(void *pointer, size_t size, void **mapping);
cnuasdev_status_t cnuasdev_munmap(void *mapping);

/*
 * Makes a dma-buf of the pages that hold `size` bytes of one allocation. *offset
 * says where `pointer` is in it. The range may reach to the end of the
 * allocation's last page. The caller closes *fd.
 */
cnuasdev_status_t cnuasdev_export_dmabuf(void *pointer, size_t size, int *fd, uint64_t *offset);

/*
 * Streams. Each does its work in order. As in CUDA, the default stream also
 * waits for earlier work on the other streams, and they for its earlier work.
 *
 * Work that fails on the device does not stop later work. The next call that
 * waits for that stream, or queries it, returns the failure, once.
 */

#define CNUASDEV_STREAM_NON_BLOCKING 1	/* keeps no order with the default stream */
#define CNUASDEV_STREAM_STOP_AT_FAILURE 2	/* with the above: a failure cancels all later work */

cnuasdev_status_t cnuasdev_default_stream(cnuasdev_t device, cnuasdev_stream_t *stream);
cnuasdev_status_t cnuasdev_stream_create(cnuasdev_t device, unsigned int flags,
					 cnuasdev_stream_t *stream);
/* Waits for the stream's work first. */
cnuasdev_status_t cnuasdev_stream_destroy(cnuasdev_stream_t stream);
cnuasdev_status_t cnuasdev_stream_query(cnuasdev_stream_t stream);
cnuasdev_status_t cnuasdev_stream_synchronize(cnuasdev_stream_t stream);
/* For an event of another GPU, the call itself waits. */
cnuasdev_status_t cnuasdev_stream_wait_event(cnuasdev_stream_t stream, cnuasdev_event_t event);

#define CNUASDEV_VALUE_FAILED 0x80000000u

/*
 * Makes later work wait until an aligned word in the memory of the stream's GPU
 * has reached `value`, modulo 2^31. Work of another stream may write the word,
 * or a peer through CnuasLink, but not an adapter or the CPU. A word with the bit
 * CNUASDEV_VALUE_FAILED makes the wait fail with CANCELLED.
 */
cnuasdev_status_t cnuasdev_stream_wait_value(cnuasdev_stream_t stream, const uint32_t *word,
					     uint32_t value);

/* Events. One that was never recorded counts as complete. */

cnuasdev_status_t cnuasdev_event_create(cnuasdev_event_t *event);
cnuasdev_status_t cnuasdev_event_destroy(cnuasdev_event_t event);
cnuasdev_status_t cnuasdev_event_record(cnuasdev_event_t event, cnuasdev_stream_t stream);
cnuasdev_status_t cnuasdev_event_query(cnuasdev_event_t event);
cnuasdev_status_t cnuasdev_event_synchronize(cnuasdev_event_t event);
/* Both must have been recorded on one GPU, or the result is INVALID_HANDLE. */
cnuasdev_status_t cnuasdev_event_elapsed(cnuasdev_event_t start, cnuasdev_event_t end,
					 int64_t *nanoseconds);

/* Work */

/*
 * Either side may be host memory or any GPU's. A side that starts in device
 * memory must lie within that allocation. The two may not overlap.
 *
 * cnuasdev_memcpy() uses the default stream, and returns when the copy is done.
 * cnuasdev_memcpy_async() returns at once if each side is pinned or is on the
 * stream's own GPU. Otherwise it too returns only when the copy is done.
 */
cnuasdev_status_t cnuasdev_memcpy(cnuasdev_t device, void *destination, const void *source,
				  size_t size);
cnuasdev_status_t cnuasdev_memcpy_async(cnuasdev_stream_t stream, void *destination,
					const void *source, size_t size);

/* Fills device or pinned memory by repeating the four bytes of `pattern`, lowest first. */
cnuasdev_status_t cnuasdev_fill_async(cnuasdev_stream_t stream, void *destination,
				      uint32_t pattern, size_t size);

/*
 * Launches one of the kernels of <cnuasgpu-abi.h>, with its structure of
 * arguments. If `result` is not NULL, the call waits, and stores the kernel's
 * result there.
 */
cnuasdev_status_t cnuasdev_launch(cnuasdev_stream_t stream, uint32_t kernel, const void *arguments,
				  size_t size, uint64_t *result);

/* Loadable kernels, which cnuascc compiles. <cnuasrt.h> describes these calls' namesakes. */

typedef struct {
	uint32_t blocks[3];
	uint32_t threads[3];		/* of each block */
	size_t shared_size;		/* of the arrays that are `extern __shared__` */
} cnuasdev_grid_t;

cnuasdev_status_t cnuasdev_module_load(cnuasdev_t device, const void *object, size_t size,
				       cnuasdev_module_t *module);
cnuasdev_status_t cnuasdev_module_unload(cnuasdev_module_t module);
cnuasdev_status_t cnuasdev_module_get_function(cnuasdev_module_t module, const char *name,
					       cnuasdev_function_t *function);
cnuasdev_status_t cnuasdev_launch_grid(cnuasdev_stream_t stream, cnuasdev_function_t function,
				       const cnuasdev_grid_t *grid, void *const *arguments);

/*
 * CnuasLink, which joins the GPUs of a rack, in whichever guest they are. A GPU
 * inside the process has no link.
 */

#define CNUASDEV_MAX_PEERS 31

typedef struct {
	uint64_t rate;			/* in bit/s; zero unless the link is shaped */
	uint64_t bytes_sent;		/* of device memory; retransmissions count again */
	uint64_t bytes_received;
	uint64_t retransmissions;
	uint64_t crc_errors;
	uint32_t is_up;
	uint32_t peer_count;
	uint32_t peers[CNUASDEV_MAX_PEERS];	/* the gpu_id of each GPU that this one hears */
	uint32_t reserved[5];
} cnuasdev_link_t;

cnuasdev_status_t cnuasdev_query_link(int index, cnuasdev_link_t *link);

/* Exported memory. Pass these bytes to a process on another GPU, and to nobody else. */
typedef struct {
	uint64_t key;			/* random */
	uint64_t size;
	uint32_t gpu_id;
	uint32_t reserved;
} cnuasdev_remote_t;

#define CNUASDEV_LINK_READABLE 1
#define CNUASDEV_LINK_WRITABLE 2

/* Opens device memory to the GPU's peers, until it is revoked or freed. */
cnuasdev_status_t cnuasdev_link_export(void *pointer, size_t size, unsigned int flags,
				       cnuasdev_remote_t *remote);
/* No peer reaches the memory once this has returned. */
cnuasdev_status_t cnuasdev_link_revoke(const cnuasdev_remote_t *remote);

/*
 * These copy between the memory of the stream's GPU and a peer's export, from
 * `offset` in that. Lost packets are sent again. A copy fails with LINK_DOWN if
 * this GPU's link is down, or if the peer gives no answer for 5 seconds.
 */
cnuasdev_status_t cnuasdev_link_write_async(cnuasdev_stream_t stream,
					    const cnuasdev_remote_t *destination, uint64_t offset,
					    const void *source, size_t size);
cnuasdev_status_t cnuasdev_link_read_async(cnuasdev_stream_t stream, void *destination,
					   const cnuasdev_remote_t *source, uint64_t offset,
					   size_t size);

#ifdef __cplusplus
}
#endif

#endif
